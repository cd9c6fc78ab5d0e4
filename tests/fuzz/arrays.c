/* The array formats, from their bytes to decoded cells and to the rows of a scan; and time units.
 */
#include "array/calendar.h"
#include "fuzz.h"
#include "scan/rows.h"
#include "scan/scan.h"

enum { MOST_MEMBERS = 4, MOST_FIELDS = 48, CORNER_CELLS = 256, MOST_SCANNED_CELLS = 1 << 14 };

static void touch_values(const Values *values) {
    if (values->valid) fuzz_touch(values->valid, values->count);
    fuzz_touch(values->data, values->count * type_size(values->type));
    const Text *texts = values->data;
    for (size_t i = 0; type_is_text(values->type) && i < values->count; i++)
        if (!values->valid || values->valid[i]) fuzz_touch(text_data(&texts[i]), texts[i].size);
}

/* The first cells of a field, or its last. False if it has none. */
static bool find_corner(const Field *field, const Summary *summary, bool is_last, Box *out) {
    *out = (Box){.rank = field->rank};
    uint64_t room = CORNER_CELLS;
    for (size_t d = field->rank; d--;) {
        uint64_t length = summary->lengths[field->dimensions[d]];
        if (!(out->count[d] = MIN(length, room))) return false;
        out->start[d] = is_last ? length - out->count[d] : 0;
        room /= out->count[d];
    }
    return true;
}

static void read_fields(Dataset *dataset, Reader *reader) {
    SchemaSet *schemas = schema_set_create();
    Arena arena = {0};
    Summary summary;
    Error err;
    size_t count = summary_of(schemas, dataset, NULL, &arena, &summary, &err)
                       ? 0
                       : MIN(summary.schema->field_count, MOST_FIELDS);
    for (size_t i = 0; i < count; i++) {
        const Field *field = &summary.schema->fields[i];
        FieldReader opened;
        if (field->unsupported ||
            field_open(dataset, summary.schema, field, reader, &arena, &opened, &err))
            continue;
        Box box;
        Values values;
        for (int is_last = 0; is_last <= 1 && find_corner(field, &summary, is_last, &box);
             is_last++)
            if (!field_read(&opened, &box, reader, &arena, &values, &err)) touch_values(&values);
    }
    arena_free(&arena);
    schema_set_destroy(schemas);
}

static void read_member(const Collection *collection, size_t member) {
    Reader reader = {0};
    Dataset *dataset = NULL;
    Error err;
    Status st = collection_dataset(collection, member, NULL, false, &reader, &dataset, &err);
    reader_detach(&reader);
    if (!st && !collection_attach(collection, member, &reader, &err)) read_fields(dataset, &reader);
    dataset_release(dataset);
    reader_detach(&reader);
    reader_free(&reader);
}

static void write_first_rows(const Block *block, size_t column_count) {
    static Text cells[VECTOR_ROWS];
    static Rows rows;
    rows = (Rows){.block = block};
    if (!rows_advance(&rows, VECTOR_ROWS)) return;
    for (size_t i = 0; i < column_count; i++) {
        const Cells *column = &block->slots[block->part->plan->slot_of_column[i]];
        if (!block->part->plan->collection->columns[i].is_list)
            rows_write(&rows, column, 0, &(Vector){.data = cells});
    }
}

/* A small file may rightly hold a huge grid of unwritten cells, which takes long to scan. */
static void scan_rows(Collection *collection) {
    uint32_t columns[MOST_FIELDS];
    ScanOptions options = {collection, columns, MIN(collection->column_count, MOST_FIELDS)};
    for (uint32_t i = 0; i < options.column_count; i++) columns[i] = i;
    Scan *scan;
    Block *block = NULL;
    Error err;
    if (collection->rows > MOST_SCANNED_CELLS || scan_open(&options, &scan, &err)) return;
    for (size_t i = 0; i < MOST_MEMBERS && !scan_next(scan, &block, 0, &err) && block; i++)
        write_first_rows(block, options.column_count);
    scan_close(scan);
}

static void read_collection(const Format *format, const char *path, const Wanted *wanted) {
    CollectionOptions options = {.format = format,
                                 .patterns = &path,
                                 .pattern_count = 1,
                                 .table.wanted = wanted,
                                 .access = &fuzz_access,
                                 .settings = &fuzz_settings,
                                 .counters = &(ScanCounters){0}};
    Collection *collection;
    Error err;
    if (collection_open(&options, &collection, &err)) return;
    for (size_t i = 0; i < MIN(collection->count, MOST_MEMBERS); i++)
        if (!wanted) read_member(collection, i);
    scan_rows(collection);
    collection_close(collection);
}

/* A query that names its columns takes a shorter way through a file. */
static void read_both_ways(const char *name, const char *path) {
    Wanted wanted = {0};
    Error err;
    const char *names[] = {"temp", "lat", "time"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        fuzz_require(wanted_add(&wanted, names[i], &err), &err);
    read_collection(format_named(name), path, NULL);
    read_collection(format_named(name), path, &wanted);
    wanted_free(&wanted);
}

static void run_file(const char *name, Bytes input) {
    fuzz_write_file(name, input);
    read_both_ways(name, name);
}

static void run_folder(const char *name, Bytes input) {
    fuzz_write_folder(name, input);
    read_both_ways(name, name);
}

/* The units, a line end, the calendar. */
static void run_time_units(const char *name, Bytes input) {
    (void)name;
    const char *text = (const char *)input.data;
    size_t length = strcspn(text, "\n"), skipped = MIN(length + 1, input.size);
    Text units = text_borrow(text, length),
         calendar = text_borrow(text + skipped, input.size - skipped);
    TimeUnits parsed;
    if (!time_units_parse(&units, calendar.size ? &calendar : NULL, &parsed)) return;
    char written[TIME_TEXT_SIZE];
    if (parsed.epoch != (int64_t)parsed.epoch) return;
    int size = time_write(parsed.calendar, (int64_t)parsed.epoch, parsed.ticks_per_second, written);
    fuzz_touch(written, (size_t)size);
}

const Target array_targets[] = {{"netcdf", run_file},
                                {"hdf5", run_file},
                                {"zarr", run_folder},
                                {"tiff", run_file},
                                {"odv", run_file},
                                {"atlas", run_folder},
                                {"bbf", run_file},
                                {"time_units", run_time_units},
                                {0}};
