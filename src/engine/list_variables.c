/* list_variables(path): the dimensions and variables of the first dataset that a path names, on its
 * grid or not. A dataset that is a plain table has neither. */
#include "array/grid.h"
#include "engine/call.h"
#include "engine/datasets.h"
#include "engine/listed_rows.h"

enum { PATH, READER, NAME, LENGTH, TYPE, DIMENSIONS, UNITS, LONG_NAME, ON_GRID, PROBLEM, WIDTH };

static const ListedColumn columns[WIDTH] = {
    {"file_name", DUCKDB_TYPE_VARCHAR}, {"reader", DUCKDB_TYPE_VARCHAR},
    {"name", DUCKDB_TYPE_VARCHAR},      {"length", DUCKDB_TYPE_UBIGINT},
    {"data_type", DUCKDB_TYPE_VARCHAR}, {"dimensions", DUCKDB_TYPE_VARCHAR},
    {"units", DUCKDB_TYPE_VARCHAR},     {"long_name", DUCKDB_TYPE_VARCHAR},
    {"on_grid", DUCKDB_TYPE_BOOLEAN},   {"problem", DUCKDB_TYPE_VARCHAR}};

typedef struct {
    Arena *arena;
    const char *path, *reader;
    Buffer cells; /* of ListedCell */
} Listing;

static ListedCell copy(Listing *listing, const char *bytes, size_t size) {
    const char *text = name_copy(listing->arena, bytes, size);
    listing->cells.failed |= !text;
    return (ListedCell){.text = text};
}

static ListedCell string(Listing *listing, const char *text) {
    return text ? copy(listing, text, strlen(text)) : (ListedCell){.text = NULL};
}

static void add_row(Listing *listing, ListedCell row[WIDTH]) {
    row[PATH].text = listing->path;
    row[READER].text = listing->reader;
    buffer_append(&listing->cells, row, WIDTH * sizeof *row);
}

static void add_variable(Listing *listing, const Layout *layout, const Field *field,
                         Attributes attributes) {
    const char *type = column_type_text(&(Column){.type = field->type}, listing->arena);
    const Text *long_name = attributes_text(attributes, "long_name");
    Buffer dimensions = {0};
    write_dimensions(&dimensions, &(Cohort){.layout = *layout, .prefix = ""}, field->dimensions,
                     field->rank);
    ListedCell row[WIDTH] = {[NAME] = string(listing, field->name),
                             [LENGTH].number = LISTED_NULL,
                             [TYPE].text = field->unsupported ? NULL : type,
                             [DIMENSIONS] = string(listing, buffer_text(&dimensions)),
                             [UNITS] = string(listing, field->units),
                             [ON_GRID].number =
                                 grid_holds(&layout->grid, field->dimensions, field->rank),
                             [PROBLEM] = string(listing, field->unsupported)};
    if (long_name) row[LONG_NAME] = copy(listing, text_data(long_name), long_name->size);
    listing->cells.failed |= !type || dimensions.failed;
    buffer_free(&dimensions);
    add_row(listing, row);
}

static void add_dataset(Listing *listing, const Collection *collection, const Dataset *dataset) {
    const Layout *layout = collection->table.layouts[0];
    const Schema *schema = layout->schema;
    for (size_t d = 0; d < schema->dimension_count; d++)
        add_row(listing, (ListedCell[WIDTH]){[NAME] = string(listing, schema->dimensions[d].name),
                                             [LENGTH].number = collection->summaries[0].lengths[d],
                                             [ON_GRID].number = layout->grid.axes[d] != OFF_GRID});
    for (const Field *field = schema->fields; field < schema->fields + schema->field_count; field++)
        if (field->kind == FIELD_VARIABLE && field->owner < dataset->variable_count)
            add_variable(listing, layout, field, dataset->variables[field->owner].attributes);
}

static Status add_entry(Listing *listing, Session *session, const Format *format, Entry entry,
                        Error *err) {
    ScanCounters counters = {0};
    CollectionOptions options = {.format = format,
                                 .patterns = &entry.path,
                                 .pattern_count = 1,
                                 .listing = &(EntryList){&entry, 1},
                                 .access = session_access(session),
                                 .settings = engine_options(session_engine(session))->settings,
                                 .counters = &counters};
    options.use_library = format_uses_library(format, options.settings);
    Collection *collection;
    TRY(collection_open(&options, &collection, err));
    Status st = ST_OK;
    if (collection->count && collection->table.layouts[0]) {
        Reader reader = {0};
        Dataset *dataset = NULL;
        st = collection_dataset(collection, 0, NULL, false, &reader, &dataset, err);
        if (st) error_prefix(err, "%s", entry.path);
        if (!st) add_dataset(listing, collection, dataset);
        dataset_release(dataset);
        reader_detach(&reader);
        reader_free(&reader);
    }
    collection_close(collection);
    return st;
}

static Status list(duckdb_bind_info info, Arena *arena, ListedRows *out, Error *err) {
    Session *session = bind_session(info);
    Access *access = session_access(session);
    const char **patterns = NULL;
    size_t count = 0;
    TRY(value_strings(bind_argument(info, 0), arena, &patterns, &count, err));
    if (count != 1) return error_set(err, ST_INVALID, "list_variables takes one path or glob");
    DatasetList first;
    TRY(datasets_list(access, patterns[0], 0, 1, arena, &first, err));
    if (!first.count) return error_set(err, ST_NOT_FOUND, "no dataset matches '%s'", patterns[0]);

    const char *name = first.items->format;
    const Format *format = format_named(strcmp(name, "nc") ? name : "netcdf");
    Listing listing = {arena, first.items->entry.path, NULL, {0}};
    TRY(dataset_reader(access, patterns[0], arena, &listing.reader, err));
    Status st = format ? add_entry(&listing, session, format, first.items->entry, err) : ST_OK;
    *out = (ListedRows){columns, WIDTH, arena_copy(arena, listing.cells.data, listing.cells.size),
                        listing.cells.size / sizeof(ListedCell) / WIDTH};
    if (!st && (listing.cells.failed || !out->cells)) st = error_nomem(err);
    buffer_free(&listing.cells);
    return st;
}

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    static const RowLister lister = {"list_variables", 1, 1, list};
    return engine_add_lister(engine, connection, &lister, err);
}

const Extension extension_variables = {(const char *const[]){"list_variables", NULL}, install};
