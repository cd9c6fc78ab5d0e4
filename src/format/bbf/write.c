/* Writing a BBF file: groups as they fill, then each column's directory and statistics. */
#include <stdlib.h>

#include "base/cursor.h"
#include "format/bbf/buffer.h"
#include "format/bundle/cells.h"
#include "format/bundle/writer.h"

/* Far below BBF's own 4 MB, so that a query for a few entries decompresses little else. */
enum { GROUP_TARGET = 128 << 10, LONGEST_BOUND = 255 };
/* An array cannot be split, so it is in memory whole. */
#define MAX_ARRAY_BYTES (UINT64_C(1) << 30)
#define LARGE_ARRAY_BYTES (UINT64_C(32) << 20)

typedef struct {
    WriterColumn base;
    Buffer groups; /* of BbfGroup */
    bool has_type;
    Type type; /* holds the types of all its arrays */
    Extent directory, statistics;
} WrittenColumn;

typedef struct {
    WriterPart base;
    Archiver arrays, dimensions; /* of the open group */
    size_t first, end;           /* its entries */
    Buffer statistics;           /* of Statistic, each followed by its bounds if they are text */
    bool has_type;
    Type type;
} BbfPart;

typedef struct {
    uint64_t entry, nulls, cells;
    Type type;
    Range range;
} Statistic;

typedef struct {
    BundleWriter *writer;
    Codecs *codecs;
    Buffer *packed;
} Wrapper;

/* Ends an archive whose root is open, and writes it as a parcel. */
static Status put_parcel(Wrapper to, Archiver *inner, Extent *out, Error *err) {
    archiver_end(inner, (Run){0}, 1);
    TRY(archiver_status(inner, err));
    TRY(writer_compress(to.codecs, &inner->out, to.packed, err));
    Archiver outer = {.out = *to.packed};
    size_t parcel = archiver_add(&outer, PARCEL_SIZE);
    archiver_set(&outer, parcel + PARCEL_LEVEL, ZSTD_LEVEL, 4);
    archiver_set(&outer, parcel + PARCEL_PLAIN, inner->out.size, 8);
    archiver_set_vec(&outer, parcel + PARCEL_PACKED, (Target){0, outer.out.size});
    archiver_end(&outer, (Run){0}, PARCEL_SIZE);
    Status st = archiver_status(&outer, err);
    *to.packed = outer.out;
    outer.out = (Buffer){0};
    archiver_free(&outer);
    inner->out.size = 0;
    return st ? st : draft_append(&to.writer->output, to.packed, out, err);
}

static Status close_group(Batch *batch, BbfPart *part, Error *err) {
    if (!part->arrays.open.size) return buffer_status(&part->arrays.open, err);
    Archiver *a = &part->arrays;
    Target arrays = archiver_end(a, (Run){0}, RKYV_PAYLOAD + BUFFER_SIZE);
    archiver_resume(a, archiver_suspend(&part->dimensions));
    part->dimensions.out.size = 0;
    Target dimensions = archiver_end(a, (Run){0}, DIMENSIONS_OPTION_SIZE);
    size_t root = archiver_add(a, GROUP_SIZE);
    archiver_set_vec(a, root, arrays);
    archiver_set_vec(a, root + GROUP_DIMENSIONS, dimensions);
    Extent extent;
    TRY(put_parcel((Wrapper){batch->writer, &batch->reader->codecs, &batch->packed}, a, &extent,
                   err));
    if (a->out.capacity > LARGE_ARRAY_BYTES) buffer_free(&a->out);
    WrittenColumn *column = (WrittenColumn *)part->base.column;
    pthread_mutex_lock(&column->base.lock);
    buffer_append(&column->groups,
                  &(BbfGroup){part->first, part->end - 1, extent.offset, extent.size},
                  sizeof(BbfGroup));
    pthread_mutex_unlock(&column->base.lock);
    return ST_OK;
}

static void put_dimensions(Archiver *a, const Dimension *dimensions, size_t rank) {
    size_t option = archiver_add(a, DIMENSIONS_OPTION_SIZE);
    archiver_set(a, option, 1, 1);
    if (!rank) return;
    Run run = archiver_begin(a);
    for (size_t d = 0; d < rank; d++) {
        size_t item = archiver_add(a, DIMENSION_SIZE);
        archiver_set_string(a, item, dimensions[d].name, strlen(dimensions[d].name));
        archiver_set(a, item + RKYV_STRING, dimensions[d].length, 8);
    }
    archiver_set(a, option + RKYV_PAYLOAD, 1, 1);
    archiver_set_vec(a, option + 2 * RKYV_PAYLOAD, archiver_end(a, run, DIMENSION_SIZE));
}

static void note_statistics(BbfPart *part, size_t entry, const Values *values) {
    Statistic statistic = {entry, values_count_nulls(values), values->count, values->type, {0}};
    Range *range = &statistic.range;
    range_include(range, values);
    bool is_text = type_is_text(values->type);
    range->has_value &=
        !is_text || MAX(range->min.text.size, range->max.text.size) <= LONGEST_BOUND;
    buffer_append(&part->statistics, &statistic, sizeof statistic);
    if (!is_text || !range->has_value) return;
    buffer_append(&part->statistics, text_data(&range->min.text), range->min.text.size);
    buffer_append(&part->statistics, text_data(&range->max.text), range->max.text.size);
}

static Status add_array(Batch *batch, Label label, const Values *values,
                        const Dimension *dimensions, size_t rank, Error *err) {
    const char *name = label_text(label, &batch->text);
    size_t entry = batch->first + batch->count;
    WriterPart *base;
    TRY(buffer_status(&batch->text, err));
    TRY(batch_part(batch, name, &base, err));
    BbfPart *part = (BbfPart *)base;
    if (values->type == TYPE_BLOB)
        return error_set(err, ST_UNSUPPORTED, "%s: BBF cannot hold binary values", name);
    if (part->end > entry)
        return error_set(err, ST_UNSUPPORTED, "two columns would be named %s", name);
    if (!part->arrays.open.size) part->first = part->end = entry;
    for (; part->end < entry; part->end++) {
        archiver_add(&part->arrays, RKYV_PAYLOAD + BUFFER_SIZE);
        archiver_add(&part->dimensions, DIMENSIONS_OPTION_SIZE);
    }
    part->end++;
    part->type = part->has_type ? type_merge(part->type, values->type) : values->type;
    part->has_type = true;
    size_t option = archiver_add(&part->arrays, RKYV_PAYLOAD + BUFFER_SIZE);
    archiver_set(&part->arrays, option, 1, 1);
    TRY_IN(bbf_buffer_put(&part->arrays, option + RKYV_PAYLOAD, values, err), err, "%s", name);
    put_dimensions(&part->dimensions, dimensions, rank);
    if (!label.key) note_statistics(part, entry, values);
    return part->arrays.out.size < GROUP_TARGET ? ST_OK : close_group(batch, part, err);
}

/* Several values lie along a dimension of the attribute's own name. */
static Status add_attributes(Batch *batch, Label label, Attributes attributes, Error *err) {
    for (const Attribute *it = attributes.items; it < attributes.items + attributes.count; it++) {
        Values values = it->values;
        if (!values.count) continue;
        if (values.type == TYPE_TEXT) {
            Text *texts = values.data =
                arena_copy(&batch->cells, values.data, values.count * sizeof(Text));
            for (size_t i = 0; i < values.count; i++)
                if (!texts || !text_make_utf8(&batch->cells, &texts[i])) return error_nomem(err);
        }
        label.key = it->name;
        TRY(add_array(batch, label, &values, &(Dimension){.name = it->name, .length = values.count},
                      values.count > 1, err));
    }
    return ST_OK;
}

static Status add_variable(Batch *batch, Dataset *dataset, const Variable *variable, Error *err) {
    Box box = {.rank = variable->rank};
    Dimension dimensions[MAX_RANK];
    double bytes = (double)type_size(variable->type);
    for (size_t d = 0; d < variable->rank; d++) {
        dimensions[d] = dataset->dimensions[variable->dimensions[d]];
        bytes *= (double)(box.count[d] = dimensions[d].length);
    }
    if (bytes > MAX_ARRAY_BYTES)
        return error_set(
            err, ST_LIMIT,
            "variable %s is larger than the 1 GiB of a BBF array; Atlas has no such limit",
            variable->name);
    Values values = {.type = variable->type};
    Label label = {.owner = variable->name};
    /* Large arrays take turns and give their memory back, so that it does not grow with the
     * threads. */
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    if (bytes > LARGE_ARRAY_BYTES) pthread_mutex_lock(&turn);
    arena_reset(&batch->cells);
    Status st = bytes > 0 ? dataset->read_decoded(dataset, variable, &box, batch->reader,
                                                  &batch->cells, &values, err)
                          : ST_OK;
    if (!st) st = add_array(batch, label, &values, dimensions, variable->rank, err);
    if (bytes > LARGE_ARRAY_BYTES) {
        arena_free(&batch->cells);
        buffer_free(&batch->packed);
        pthread_mutex_unlock(&turn);
    }
    return st ? st : add_attributes(batch, label, variable->attributes, err);
}

static Status add(Batch *batch, const char *name, Dataset *dataset, Error *err) {
    bool has_key = false;
    for (size_t v = 0; v < dataset->variable_count; v++) {
        TRY(add_variable(batch, dataset, &dataset->variables[v], err));
        has_key |= !strcmp(dataset->variables[v].name, ENTRY_KEY);
    }
    for (const Group *group = dataset->groups; group < dataset->groups + dataset->group_count;
         group++)
        TRY(add_attributes(batch, (Label){group->path, NULL, true}, group->attributes, err));
    Dataset keyed = *dataset;
    if (!has_key) {
        Text key = text_borrow(name, (uint32_t)strlen(name));
        TRY(add_array(batch, (Label){.owner = ENTRY_KEY}, &(Values){TYPE_TEXT, 1, &key, NULL}, NULL,
                      0, err));
        if (!(keyed.variables = ARENA_NEW(&batch->cells, Variable, ++keyed.variable_count)))
            return error_nomem(err);
        keyed.variables[0] = (Variable){.name = ENTRY_KEY, .type = TYPE_TEXT};
        for (size_t v = 0; v < dataset->variable_count; v++)
            keyed.variables[v + 1] = dataset->variables[v];
    }
    return batch_describe(batch, name, &keyed, (Bytes){(const uint8_t *)"", 0}, err);
}

static Status finish_part(Batch *batch, WriterPart *base, Error *err) {
    BbfPart *part = (BbfPart *)base;
    WrittenColumn *column = (WrittenColumn *)base->column;
    pthread_mutex_lock(&column->base.lock);
    column->type = column->has_type ? type_merge(column->type, part->type) : part->type;
    column->has_type = true;
    pthread_mutex_unlock(&column->base.lock);
    TRY(close_group(batch, part, err));
    return part->statistics.size ? batch_spill(batch, base, &part->statistics, err) : ST_OK;
}

static void free_part(WriterPart *base) {
    BbfPart *part = (BbfPart *)base;
    archiver_free(&part->arrays);
    archiver_free(&part->dimensions);
    buffer_free(&part->statistics);
}

static void free_column(WriterColumn *base) {
    buffer_free(&((WrittenColumn *)base)->groups);
}

/* False unless the bound means exactly the same in the column's type. */
static bool take_bound(Cursor *c, Type from, Scalar bound, const Values *bounds, size_t entry,
                       Arena *arena) {
    if (type_is_text(from)) {
        const char *text = (const char *)cursor_take(c, bound.text.size);
        if (!text || !text_copy(arena, text, bound.text.size, &bound.text)) return false;
    } else if (type_is_text(bounds->type) ||
               (type_size(from) == 8 && type_is_integer(from) && from != bounds->type) ||
               !bbf_convert(bbf_types[bbf_code(from)], bound, bounds->type, &bound)) {
        return false;
    }
    values_set(bounds, entry, bound);
    return true;
}

static void take_statistics(Cursor c, Values *all, Arena *arena) {
    for (const uint8_t *bytes; (bytes = cursor_take(&c, sizeof(Statistic)));) {
        Statistic it;
        memcpy(&it, bytes, sizeof it);
        ((uint64_t *)all[STATS_NULLS].data)[it.entry] = it.nulls;
        ((uint64_t *)all[STATS_ROWS].data)[it.entry] = it.cells;
        if (!it.range.has_value) continue;
        all[STATS_MIN].valid[it.entry] =
            take_bound(&c, it.type, it.range.min, &all[STATS_MIN], it.entry, arena);
        all[STATS_MAX].valid[it.entry] =
            take_bound(&c, it.type, it.range.max, &all[STATS_MAX], it.entry, arena);
    }
}

static Status put_statistics(Wrapper to, WrittenColumn *column, Archiver *a, Arena *arena,
                             Error *err) {
    size_t count = to.writer->count;
    Values all[STATS_BUFFERS];
    for (size_t i = 0; i < STATS_BUFFERS; i++) {
        bool is_bound = i >= STATS_MIN;
        all[i] = (Values){is_bound ? column->type : TYPE_U64, count,
                          arena_zero(arena, count, sizeof(Scalar)),
                          is_bound ? arena_zero(arena, count, 1) : NULL};
        if (!all[i].data || (is_bound && !all[i].valid)) return error_nomem(err);
        /* An entry that lacks the column has one null. */
        for (size_t entry = 0; !is_bound && entry < count; entry++)
            ((uint64_t *)all[i].data)[entry] = 1;
    }
    const Note *notes = (const Note *)column->base.notes.data;
    for (size_t i = 0; i < column->base.notes.size / sizeof *notes; i++) {
        TRY(draft_read(&to.writer->spill, notes[i].extent, to.packed, err));
        take_statistics(cursor_over(to.packed->data, to.packed->size), all, arena);
    }
    size_t root = archiver_add(a, STATS_SIZE);
    for (size_t i = 0; i < STATS_BUFFERS; i++)
        TRY(bbf_buffer_put(a, root + i * BUFFER_SIZE, &all[i], err));
    return put_parcel(to, a, &column->statistics, err);
}

static int compare_groups(const void *left, const void *right) {
    const BbfGroup *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

static Status put_directory(Wrapper to, WrittenColumn *column, Archiver *a, Error *err) {
    TRY(buffer_status(&column->groups, err));
    size_t count = column->groups.size / sizeof(BbfGroup), root = archiver_add(a, COLUMN_SIZE);
    qsort(column->groups.data, count, sizeof(BbfGroup), compare_groups);
    Target groups = archiver_numbers(a, column->groups.data, column->groups.size / 8, 8);
    archiver_set_vec(a, root, (Target){groups.position, count});
    archiver_set(a, root + COLUMN_GROUP_COUNT, count, 8);
    return put_parcel(to, a, &column->directory, err);
}

typedef struct {
    BundleWriter *writer;
    WrittenColumn **columns;
} Finishing;

static Status finish_column(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Finishing *work = context;
    WrittenColumn *column = work->columns[item];
    Wrapper to = {work->writer, &(Codecs){0}, &(Buffer){0}};
    Archiver archiver = {0};
    Arena arena = {0};
    Status st = put_directory(to, column, &archiver, err);
    if (!st && column->base.notes.size) st = put_statistics(to, column, &archiver, &arena, err);
    arena_free(&arena);
    archiver_free(&archiver);
    codecs_free(to.codecs);
    buffer_free(to.packed);
    return st;
}

static void set_entries(const BundleWriter *writer, Archiver *a, size_t root) {
    Target deleted = {a->out.size, writer->count};
    for (size_t i = 0; i < writer->count; i++) buffer_le(&a->out, false, 1);
    archiver_set_vec(a, root + FOOTER_DELETED, deleted);
    Run run = archiver_begin(a);
    for (size_t i = 0; i < writer->count; i++) {
        const char *name = writer_member(writer, i)->name;
        archiver_set_string(a, archiver_add(a, ENTRY_SIZE), name, strlen(name));
    }
    archiver_set_vec(a, root + FOOTER_ENTRIES, archiver_end(a, run, ENTRY_SIZE));
}

static Status put_footer(Wrapper to, WrittenColumn *const *columns, Archiver *a, Error *err) {
    static const char version[] = "2.1.3"; /* of the library whose layout this is */
    BundleWriter *writer = to.writer;
    size_t count = writer->columns.count, indexed = 0;
    const char **names = ARENA_NEW(&writer->arena, const char *, count);
    Extent *refs = ARENA_NEW(&writer->arena, Extent, count), index, footer;
    uint8_t *codes = arena_alloc(&writer->arena, count, 1);
    if (!names || !refs || !codes) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        names[indexed] = columns[i]->base.name;
        refs[indexed] = columns[i]->statistics;
        indexed += refs[indexed].size > 0;
    }
    size_t root = archiver_add(a, INDEX_SIZE);
    archiver_set(a, root + INDEX_ENTRY_COUNT, writer->count, 8);
    archiver_set_map(a, root + INDEX_COLUMNS, names, refs, REF_SIZE, indexed);
    TRY(put_parcel(to, a, &index, err));

    uint64_t seal = 0;
    for (size_t i = 0; i < count; i++) {
        refs[i] = columns[i]->directory;
        seal = bbf_seal_column(seal, names[i] = columns[i]->base.name,
                               codes[i] = bbf_code(columns[i]->type));
    }
    TRY(writer_put_outline(writer, seal, err));
    root = archiver_add(a, FOOTER_SIZE);
    archiver_set_string(a, root, version, strlen(version));
    archiver_set_map(a, root + FOOTER_SCHEMA, names, codes, 1, count);
    archiver_set_map(a, root + FOOTER_COLUMNS, names, refs, REF_SIZE, count);
    archiver_set_map(a, root + FOOTER_INDEXES, (const char *[]){PRUNING_INDEX}, &index, REF_SIZE,
                     1);
    set_entries(writer, a, root);
    TRY(put_parcel(to, a, &footer, err));
    to.packed->size = 0;
    buffer_le(to.packed, footer.size, 8);
    buffer_append(to.packed, BBF_MAGIC, MAGIC_SIZE);
    return draft_append(&writer->output, to.packed, NULL, err);
}

static Status finish(BundleWriter *writer, Error *err) {
    WrittenColumn **columns = (WrittenColumn **)writer_columns(writer);
    if (!columns) return error_nomem(err);
    for (size_t i = 0; i < writer->columns.count; i++) {
        WrittenColumn *column = columns[i];
        if (strcmp(column->base.name, ENTRY_KEY) != 0) continue;
        memmove(columns + 1, columns, i * sizeof(WrittenColumn *));
        columns[0] = column;
    }
    TRY(pool_for(writer->pool, writer->columns.count, finish_column, &(Finishing){writer, columns},
                 err));
    Wrapper to = {writer, &(Codecs){0}, &(Buffer){0}};
    Archiver archiver = {0};
    Status st = put_footer(to, columns, &archiver, err);
    archiver_free(&archiver);
    codecs_free(to.codecs);
    buffer_free(to.packed);
    return st;
}

extern const Format format_bbf;

const Packer packer_bbf = {.format = &format_bbf,
                           .header = {(const uint8_t *)BBF_MAGIC, MAGIC_SIZE},
                           .column_size = sizeof(WrittenColumn),
                           .part_size = sizeof(BbfPart),
                           .add = add,
                           .finish_part = finish_part,
                           .finish = finish,
                           .free_part = free_part,
                           .free_column = free_column};
