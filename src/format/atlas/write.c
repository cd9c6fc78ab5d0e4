/* Writing data.atlas: a record for each array of each dataset. */
#include "format/atlas/ledger.h"
#include "format/atlas/segment_writer.h"

static uint64_t string_number(AtlasColumn *column, Text text) {
    if (!text_make_utf8(&column->arena, &text)) column->strings.failed = true;
    MapSlot *slot = map_put(&column->string_numbers, &column->arena, text_data(&text), text.size);
    if (slot && !slot->value) {
        size_t number = column->strings.size / sizeof text;
        text = text_borrow(slot->key, text.size);
        buffer_append(&column->strings, &text, sizeof text);
        slot->value = arena_copy(&column->arena, &number, sizeof number);
    }
    column->strings.failed |= !slot || !slot->value;
    return column->strings.failed ? 0 : *(size_t *)slot->value;
}

static void set_bytes(Archiver *a, size_t place, const Text *text) {
    archiver_set_vec(a, place, archiver_numbers(a, text_data(text), text->size, 1));
}

static Target put_list(Archiver *a, AtlasColumn *column, const Values *values) {
    const Text *texts = values->data;
    if (!type_is_text(values->type))
        return archiver_numbers(a, values->data, values->count, type_size(values->type));
    if (values->type != TYPE_BLOB) {
        Target target = archiver_numbers(a, NULL, 0, sizeof(uint32_t));
        for (; target.count < values->count; target.count++)
            buffer_le(&a->out, string_number(column, texts[target.count]), sizeof(uint32_t));
        return target;
    }
    Run run = archiver_begin(a);
    for (size_t i = 0; i < values->count; i++) set_bytes(a, archiver_add(a, RKYV_VEC), &texts[i]);
    return archiver_end(a, run, RKYV_VEC);
}

static void put_attribute(Archiver *a, AtlasColumn *column, const char *key, const Values *values) {
    size_t place = archiver_add(a, ATTRIBUTE_SIZE), value = place + ATTRIBUTE_VALUE,
           size = type_size(values->type);
    archiver_set(a, place, string_number(column, text_borrow(key, (uint32_t)strlen(key))), 4);
    archiver_set(a, value, atlas_attribute_tag(values), 1);
    if (values->count != 1)
        archiver_set_vec(a, value + RKYV_PAYLOAD, put_list(a, column, values));
    else if (values->type == TYPE_BLOB)
        set_bytes(a, value + RKYV_PAYLOAD, values->data);
    else if (type_is_text(values->type))
        archiver_set(a, value + 4, string_number(column, *(const Text *)values->data), 4);
    else
        archiver_set(a, value + size, load_le(values->data, size), size);
}

/* A variable passes its own attributes as a root group. */
static Status set_attributes(Batch *batch, AtlasPart *part, size_t record, const Group *groups,
                             size_t count, Error *err) {
    AtlasColumn *column = (AtlasColumn *)part->base.column;
    Archiver *a = &part->records;
    Run run = archiver_begin(a);
    pthread_mutex_lock(&column->base.lock);
    for (const Group *group = groups; group < groups + count; group++)
        for (const Attribute *it = group->attributes.items;
             it < group->attributes.items + group->attributes.count; it++)
            put_attribute(a, column, atlas_group_key(group->path, it->name, &batch->text),
                          &it->values);
    Status st = buffer_status(&column->strings, err);
    pthread_mutex_unlock(&column->base.lock);
    archiver_set_vec(a, record + ARRAY_ATTRIBUTES, archiver_end(a, run, ATTRIBUTE_SIZE));
    return st;
}

static void set_shape(Archiver *a, size_t record, const Dataset *dataset,
                      const uint32_t *dimensions, const WrittenArray *array) {
    archiver_set_vec(a, record + ARRAY_SHAPE, archiver_numbers(a, array->shape, array->rank, 4));
    Run run = archiver_begin(a);
    for (size_t d = 0; d < array->rank; d++) {
        const char *name = dataset->dimensions[dimensions[d]].name;
        archiver_set_string(a, archiver_add(a, RKYV_STRING), name, strlen(name));
    }
    archiver_set_vec(a, record + ARRAY_DIMENSIONS, archiver_end(a, run, RKYV_STRING));
    archiver_set_vec(a, record + ARRAY_CHUNK_SHAPE,
                     archiver_numbers(a, array->chunk_shape, array->rank, 4));
}

static void set_chunks(Archiver *a, size_t record, const WrittenArray *array) {
    Run run = archiver_begin(a);
    uint32_t position[MAX_RANK] = {0};
    for (const ChunkPlace *chunk = array->chunks; chunk < array->chunks + array->chunk_count;
         chunk++) {
        size_t place = archiver_add(a, CHUNK_SIZE);
        archiver_set_vec(a, place, archiver_numbers(a, position, array->rank, 4));
        archiver_set(a, place + CHUNK_BLOCK, chunk->block, 4);
        archiver_set(a, place + CHUNK_OFFSET, chunk->offset, 4);
        archiver_set(a, place + CHUNK_LENGTH, chunk->size, 4);
        for (size_t d = array->rank;
             d-- && (uint64_t)++position[d] * array->chunk_shape[d] >= array->shape[d];)
            position[d] = 0;
    }
    archiver_set_vec(a, record + ARRAY_CHUNKS, archiver_end(a, run, CHUNK_SIZE));
}

/* Sets an option of an enum to this variant, and gives the place of its payload. */
static size_t set_variant(Archiver *a, size_t option, uint8_t tag) {
    archiver_set(a, option, 1, 1);
    archiver_set(a, option + RKYV_PAYLOAD, tag, 1);
    return option + 2 * RKYV_PAYLOAD;
}

static void set_bound(Archiver *a, size_t option, const Dtype *dtype, const Scalar *bound) {
    size_t payload = set_variant(a, option, dtype->bound);
    if (dtype->bound == BOUND_BYTES)
        set_bytes(a, payload, &bound->text);
    else
        archiver_set(a, payload, bound->u, 8);
}

static Status put_record(Batch *batch, AtlasPart *part, const char *name, const Dataset *dataset,
                         const Variable *variable, const WrittenArray *array, Error *err) {
    Archiver *a = &part->records;
    const Dtype *dtype = &atlas_dtypes[atlas_dtype_tag(array->stored)];
    size_t record = archiver_add(a, ARRAY_SIZE), stats = record + ARRAY_STATS + RKYV_PAYLOAD;
    archiver_set_string(a, record, name, strlen(name));
    archiver_set(a, record + ARRAY_DTYPE, (uint64_t)(dtype - atlas_dtypes), 1);
    set_shape(a, record, dataset, variable ? variable->dimensions : NULL, array);
    set_chunks(a, record, array);
    if (array->range.has_null) {
        size_t payload = set_variant(a, record + ARRAY_FILL, dtype->fill);
        if (dtype->fill == FILL_STRING)
            archiver_set_string(a, payload, text_data(&array->fill.text), array->fill.text.size);
        else
            archiver_set(a, payload, array->fill.u, 8);
    }
    TRY(variable ? set_attributes(batch, part, record, &(Group){"", variable->attributes}, 1, err)
                 : set_attributes(batch, part, record, dataset->groups, dataset->group_count, err));
    archiver_set(a, record + ARRAY_STATS, 1, 1);
    archiver_set_string(a, stats, name, strlen(name));
    if (array->range.has_value) {
        set_bound(a, stats + STATS_MIN, dtype, &array->range.min);
        set_bound(a, stats + STATS_MAX, dtype, &array->range.max);
    }
    archiver_set(a, stats + STATS_NULLS, array->nulls, 8);
    archiver_set(a, stats + STATS_ROWS, array->cells, 8);
    return archiver_status(a, err);
}

static Status add_variable(Batch *batch, const char *name, Dataset *dataset,
                           const Variable *variable, uint8_t *tag, Error *err) {
    WriterPart *part;
    WrittenArray array;
    arena_reset(&batch->cells);
    TRY(batch_part(batch, atlas_escape(variable->name, &batch->text), &part, err));
    TRY(buffer_status(&batch->text, err));
    TRY(atlas_write_cells(batch, (AtlasPart *)part, dataset, variable, &array, err));
    *tag = atlas_dtype_tag(array.stored);
    ledger_put_array(&((AtlasPart *)part)->ledger, batch->first + batch->count, &array);
    return put_record(batch, (AtlasPart *)part, name, dataset, variable, &array, err);
}

static Status add(Batch *batch, const char *path, Dataset *dataset, Error *err) {
    const char *name = arena_strdup(&batch->arena, atlas_escape(path, &batch->text));
    uint8_t *tags = arena_alloc(&batch->arena, dataset->variable_count, 1);
    if (!name || !tags) return error_nomem(err);
    for (size_t v = 0; v < dataset->variable_count; v++)
        TRY(add_variable(batch, name, dataset, &dataset->variables[v], &tags[v], err));
    size_t attributes = 0;
    for (size_t g = 0; g < dataset->group_count; g++)
        attributes += dataset->groups[g].attributes.count;
    if (attributes) {
        static const WrittenArray nothing = {.stored = TYPE_U8, .cells = 1, .nulls = 1};
        WriterPart *part;
        TRY(batch_part(batch, DATASETS_SEGMENT, &part, err));
        TRY(put_record(batch, (AtlasPart *)part, name, dataset, NULL, &nothing, err));
    }
    TRY(buffer_status(&batch->text, err));
    return batch_describe(batch, name, dataset, (Bytes){tags, dataset->variable_count}, err);
}

static Status finish_part(Batch *batch, WriterPart *base, Error *err) {
    AtlasPart *part = (AtlasPart *)base;
    TRY(atlas_close_block(batch, part, err));
    Buffer *spilled = archiver_suspend(&part->records);
    buffer_append(spilled, part->ledger.data, part->ledger.size);
    buffer_le(spilled, part->ledger.size, sizeof(uint64_t));
    TRY(buffer_status(&part->ledger, err));
    return batch_spill(batch, base, spilled, err);
}

static void free_part(WriterPart *base) {
    archiver_free(&((AtlasPart *)base)->records);
    buffer_free(&((AtlasPart *)base)->block);
    buffer_free(&((AtlasPart *)base)->ledger);
}

static void free_column(WriterColumn *base) {
    AtlasColumn *column = (AtlasColumn *)base;
    buffer_free(&column->blocks);
    buffer_free(&column->strings);
    map_free(&column->string_numbers);
    arena_free(&column->arena);
}

extern const Format format_atlas;
static const uint8_t header[CONTAINER_HEADER] = {'A', 'T', 'L', 'S', CONTAINER_VERSION};

const Packer packer_atlas = {.format = &format_atlas,
                             .file_name = ATLAS_FILE,
                             .stale_name = ATLAS_MASK,
                             .header = {header, sizeof header},
                             .column_size = sizeof(AtlasColumn),
                             .part_size = sizeof(AtlasPart),
                             .add = add,
                             .finish_part = finish_part,
                             .finish = atlas_finish,
                             .free_part = free_part,
                             .free_column = free_column};
