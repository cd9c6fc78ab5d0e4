#include "index/describe.h"

#include <ctype.h>
#include <strings.h>

#include "array/field.h"
#include "array/ragged.h"

enum {
    MAX_COORDINATE_CELLS = 64 << 20,
    MAX_MEASURED_CELLS = 1 << 20, /* of all other variables of a file together */
    MAX_TEXT_CELLS = 1 << 16,
    SLAB_CELLS = 1 << 20,
    /* Every query loads the ranges of all the files that it lists, so they must stay small. */
    MAX_VARIABLE_RANGES = 128,
    MAX_ATTRIBUTE_RANGES = 32,
    MAX_TEXT_BOUND = 48,
};

typedef struct {
    Dataset *dataset;
    const Summary *summary;
    Reader *reader;
    Arena *arena; /* holds the text that ranges borrow */
    Arena cells;
    uint64_t measured_cells;
    size_t variables, attributes; /* given a range so far, coordinates aside */
} Ranging;

char field_direction(const Field *field) {
    const char *units = field->units;
    if (!units || strncasecmp(units, "degree", 6) != 0) return 0;
    int letter = toupper((unsigned char)units[6 + strspn(units + 6, "s_ ")]);
    return letter == 'N' || letter == 'E' ? (char)letter : 0;
}

static bool is_coordinate(const Schema *schema, const Field *field) {
    if (field->kind == FIELD_ATTRIBUTE) return false;
    if (field->kind != FIELD_VARIABLE) return field->rank <= 1;
    if (field->rank == 1 && !strcmp(field->name, schema->dimensions[field->dimensions[0]].name))
        return true;
    if (field->rank > 2) return false;
    if (type_is_time(field->type) || field->type == TYPE_CALENDAR) return true;
    return field_direction(field);
}

/* Decides whether a field gets a range, and charges it to the file's allowance if so. */
static bool take_allowance(Ranging *ranging, const Field *field, uint64_t cells) {
    if (field->unsupported || field->is_list || field->type == TYPE_BLOB) return false;
    if (field->kind == FIELD_ATTRIBUTE)
        return field->is_owned_by_group && ranging->attributes < MAX_ATTRIBUTE_RANGES;
    if (type_is_text(field->type) && cells > MAX_TEXT_CELLS) return false;
    if (is_coordinate(ranging->summary->schema, field)) return cells <= MAX_COORDINATE_CELLS;
    if (ranging->variables == MAX_VARIABLE_RANGES ||
        cells > MAX_MEASURED_CELLS - ranging->measured_cells)
        return false;
    ranging->variables++;
    ranging->measured_cells += cells;
    return true;
}

/* Reads slabs of whole chunks along the first axis, so that memory stays small. */
static Status read_range(Ranging *ranging, const Field *field, Box box, Range *out, Error *err) {
    FieldReader reader;
    TRY(field_open(ranging->dataset, ranging->summary->schema, field, ranging->reader,
                   ranging->arena, &reader, err));
    uint64_t length = box.rank ? box.count[0] : 1, chunk = MAX(reader.chunk[0], 1);
    uint64_t step = MAX(SLAB_CELLS / (box_cells(&box) / length) / chunk, 1) * chunk;
    Arena *arena = type_is_text(field->type) ? ranging->arena : &ranging->cells;
    for (; box.start[0] < length; box.start[0] += step) {
        box.count[0] = MIN(step, length - box.start[0]);
        arena_reset(&ranging->cells);
        Values values;
        TRY(field_read(&reader, &box, ranging->reader, arena, &values, err));
        range_include(out, &values);
    }
    return ST_OK;
}

static Status add_range(Ranging *ranging, size_t position, Buffer *ranges, Error *err) {
    const Field *field = &ranging->summary->schema->fields[position];
    Box box = {.rank = field->rank};
    uint64_t cells = 1;
    for (size_t d = 0; d < field->rank; d++) {
        box.count[d] = ranging->summary->lengths[field->dimensions[d]];
        if (__builtin_mul_overflow(cells, box.count[d], &cells)) return ST_OK;
    }
    if (!take_allowance(ranging, field, cells)) return ST_OK;
    Range range = {0};
    Status st = cells ? read_range(ranging, field, box, &range, err) : ST_OK;
    if (st) return st == ST_UNSUPPORTED ? ST_OK : st;
    if (type_is_text(field->type) && MAX(range.min.text.size, range.max.text.size) > MAX_TEXT_BOUND)
        return ST_OK;
    ranging->attributes += field->kind == FIELD_ATTRIBUTE;
    range_append(ranges, ranging->summary->schema, position, &range);
    return buffer_status(ranges, err);
}

static Status add_ranges(Dataset *dataset, Reader *reader, Arena *arena, Summary *summary,
                         Error *err) {
    Ranging ranging = {.dataset = dataset, .summary = summary, .reader = reader, .arena = arena};
    Buffer ranges = {0};
    Status st = ST_OK;
    for (size_t i = 0; !st && i < summary->schema->field_count; i++)
        st = add_range(&ranging, i, &ranges, err);
    summary->ranges = (Bytes){arena_copy(arena, ranges.data, ranges.size), ranges.size};
    if (!st && !summary->ranges.data) st = error_nomem(err);
    buffer_free(&ranges);
    arena_free(&ranging.cells);
    return st;
}

static int64_t count_rows(Dataset *dataset, Reader *reader, const Summary *summary, Arena *arena) {
    Table table;
    Error ignored;
    TableOptions no_columns = {.wanted = &(Wanted){.lengths = 0}};
    if (table_merge(summary, &reader->entry->path, 1, &no_columns, arena, &table, &ignored))
        return -1;
    const Layout *layout = table.layouts[0];
    if (!layout) return 0;
    if (!layout->grid.ragged)
        return (int64_t)MIN(grid_cells(&layout->grid, summary->lengths), (uint64_t)INT64_MAX);
    const Ragged *ragged;
    if (ragged_open(dataset, layout, reader, NULL, arena, &ragged, &ignored)) return -1;
    return (int64_t)ragged_rows(ragged);
}

Status describe(const Format *format, Reader *reader, const OpenOptions *options, bool with_ranges,
                SchemaSet *schemas, Arena *arena, Description *out, Error *err) {
    Dataset *dataset;
    *out = (Description){0};
    TRY(format_open(format, reader, options, &dataset, err));
    Status st = summary_of(schemas, dataset, NULL, arena, &out->summary, err);
    if (!st && with_ranges) st = add_ranges(dataset, reader, arena, &out->summary, err);
    if (!st) out->rows = count_rows(dataset, reader, &out->summary, arena);
    dataset_release(dataset);
    return st;
}
