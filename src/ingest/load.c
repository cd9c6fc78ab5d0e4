#include "ingest/load.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ingest/summary.h"

/* A column that the entries have values for. */
typedef struct Planned {
    const char *name;
    FieldType stored, type;
    struct Planned *next;
    unsigned seen;
} Planned;

typedef struct {
    SliceSource source;
    Link *link;
    const Load *load;
    JournalEntry *entries; /* those that the table lacks */
    size_t count, reading; /* the second is the index of the entry that the reader is in */
    bool is_in_ledger;
    int64_t row_count, ledger_row;
    json_t *declared; /* each column's type by its name */
    Map planned;
    Planned *columns, **end;
    RowReader reader;
    Buffer summary_shape, summary_text;
} Loader;

/* Reads the types of tables that Pharos did not make, too. */
static FieldType type_declared(const char *declared) {
    static const char *const spellings[FIELD_TYPES] = {
        [FIELD_BOOLEAN] = "bool*",
        [FIELD_INTEGER] = "bigint int integer smallint tinyint",
        [FIELD_DOUBLE] = "double real float numeric decimal",
        [FIELD_TIME] = "timestamp* date datetime",
        [FIELD_JSON] = "json*"};
    for (FieldType type = FIELD_BOOLEAN; type < FIELD_TEXT; type++)
        if (words_have_part(spellings[type], declared, strcspn(declared, " ("))) return type;
    return *declared ? FIELD_TEXT : FIELD_NONE;
}

/* When out of memory it is empty, which fails its statement. */
static const char *ledger_filter(Link *link, int64_t row) {
    const char *filter =
        row ? arena_printf(&link->arena, "rowid = %" PRId64, row - 1)
            : arena_printf(&link->arena, "name = %s", link_quote(link, '\'', link->name));
    return filter ? filter : "";
}

/* With a hint, it looks at that row alone, and finds nothing if that is another table's by now. */
static Status read_ledger(Loader *loader, int64_t hint, uint64_t *loaded, Error *err) {
    Link *link = loader->link;
    const char *name = link_quote(link, '\'', link->name);
    json_t *rows;
    Status st = link_run(
        link, &rows, err,
        "SELECT max(CASE WHEN own THEN loaded END), max(row_count), "
        "max(CASE WHEN own THEN place END) FROM (SELECT loaded, row_count, "
        "journal = %" PRId64 " AND name = %s AS own, %s AS place FROM %s WHERE %s) AS found",
        (int64_t)loader->load->journal, name, link->driver == &driver_embedded ? "rowid + 1" : "0",
        link->driver->ledger, ledger_filter(link, hint));
    *loaded = (uint64_t)cell_integer(first_cell(rows, 0));
    loader->row_count = cell_integer(first_cell(rows, 1));
    loader->ledger_row = cell_integer(first_cell(rows, 2));
    json_decref(rows);
    return st ? ST_IO : ST_OK;
}

static Status find_new_entries(Loader *loader, Error *err) {
    Link *link = loader->link;
    const Load *load = loader->load;
    uint64_t loaded = 0;
    if (link->driver == &driver_embedded && *load->ledger_row)
        TRY(read_ledger(loader, *load->ledger_row, &loaded, err));
    if (!loaded) TRY(read_ledger(loader, 0, &loaded, err));
    if (loader->ledger_row) *load->ledger_row = loader->ledger_row;
    loader->is_in_ledger = loaded;
    if (!(loader->entries = ARENA_NEW(&link->arena, JournalEntry, load->count)))
        return error_nomem(err);
    Span bytes = load->bytes;
    for (size_t i = 0; i < load->count; i++) {
        if (!entry_next(&bytes, &loader->entries[loader->count]))
            return error_set(err, ST_CORRUPT, "the journal is damaged");
        loader->count += load->positions[i] > loaded;
    }
    return ST_OK;
}

static Status read_declared(Loader *loader, Error *err) {
    json_t *rows = NULL;
    Status st = (loader->declared = json_object())
                    ? loader->link->driver->describe(loader->link, &rows, err)
                    : error_nomem(err);
    for (size_t i = 1; !st && i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (json_object_set(loader->declared, string_text(json_array_get(row, 0)),
                            json_array_get(row, 1)))
            st = error_nomem(err);
    }
    json_decref(rows);
    return st;
}

static Status plan_column(Loader *loader, ShapeColumn shaped, Error *err) {
    MapSlot *slot = map_put(&loader->planned, NULL, shaped.name, strlen(shaped.name));
    if (slot && !slot->value) {
        FieldType stored = type_declared(json_text(loader->declared, shaped.name));
        slot->value = *loader->end =
            arena_copy(&loader->link->arena, &(Planned){shaped.name, stored, stored, NULL, 0},
                       sizeof(Planned));
        if (slot->value) loader->end = &(*loader->end)->next;
    }
    if (!slot || !slot->value) return error_nomem(err);
    Planned *column = slot->value;
    if (column->type == FIELD_INTEGER && column->seen & SEEN_LONG) shaped.seen |= SEEN_LONG;
    column->type = type_widen(column->type, shaped.seen);
    column->seen |= shaped.seen;
    return ST_OK;
}

/* Entry by entry, so that the types do not depend on how requests were batched. */
static Status plan_columns(Loader *loader, Error *err) {
    for (size_t i = 0; i < loader->count; i++) {
        Span shape = loader->entries[i].shape;
        for (ShapeColumn shaped; shape_next(&shape, &shaped);)
            TRY(plan_column(loader, shaped, err));
    }
    size_t count = json_object_size(loader->declared);
    for (const Planned *column = loader->columns; column; column = column->next)
        count += !column->stored;
    if (count <= MOST_COLUMNS + 2) return ST_OK;
    return error_set(err, ST_INVALID, "the table would have more than %d columns", MOST_COLUMNS);
}

/* Stored integers that a double would round make their column text instead. */
static Status spare_long_integers(Link *link, const char *name, FieldType *type, Error *err) {
    json_t *rows;
    Status st = link_run(
        link, &rows, err,
        "SELECT 1 FROM %s WHERE %s NOT BETWEEN -9007199254740991 AND 9007199254740991 LIMIT 1",
        link->sql_name, name);
    if (first_cell(rows, 0)) *type = FIELD_TEXT;
    json_decref(rows);
    return st;
}

static Status declare(Loader *loader, const char *name, FieldType type, Error *err) {
    return json_object_set_new(loader->declared, name,
                               json_string(loader->link->driver->types[type]))
               ? error_nomem(err)
               : ST_OK;
}

static Status widen_table(Loader *loader, Error *err) {
    Link *link = loader->link;
    for (Planned *column = loader->columns; column; column = column->next) {
        if (column->type == column->stored) continue;
        const char *name = link_quote(link, '"', column->name);
        if (column->stored == FIELD_INTEGER && column->type == FIELD_DOUBLE)
            TRY(spare_long_integers(link, name, &column->type, err));
        TRY(column->stored ? link->driver->retype(link, name, column->stored, column->type, err)
                           : link_run(link, NULL, err, "ALTER TABLE %s ADD COLUMN %s %s",
                                      link->sql_name, name, link->driver->types[column->type]));
        TRY(declare(loader, column->name, column->type, err));
    }
    return ST_OK;
}

static void add_to_slice(Slice *slice, const char *name, FieldType type) {
    SliceColumn *column = &slice->columns[slice->column_count++];
    column->name = name;
    column->type = type;
}

static Status lay_out_slice(Loader *loader, bool is_new, Error *err) {
    Slice *slice = &loader->source.slice;
    if (!(slice->columns = calloc(loader->planned.count + 2, sizeof(SliceColumn))))
        return error_nomem(err);
    if (!loader->link->driver->row_id_type && (is_new || json_object_get(loader->declared, ROW_ID)))
        add_to_slice(slice, ROW_ID, FIELD_INTEGER);
    if (is_new || json_object_get(loader->declared, INSERT_TIME))
        add_to_slice(slice, INSERT_TIME, FIELD_TIME);
    for (const Planned *column = loader->columns; column; column = column->next)
        add_to_slice(slice, column->name, column->type);
    return slice->column_count ? ST_OK : error_set(err, ST_INVALID, "the rows have no values");
}

static Status create_table(Loader *loader, Error *err) {
    Link *link = loader->link;
    if (!loader->load->may_create)
        return error_set(err, ST_INVALID, "there is no such table, and create_table is false");
    const Slice *slice = &loader->source.slice;
    Buffer list = {0};
    Status st = ST_OK;
    if (link->driver->row_id_type) buffer_printf(&list, ROW_ID " %s", link->driver->row_id_type);
    for (const SliceColumn *column = slice->columns;
         !st && column < slice->columns + slice->column_count; column++) {
        buffer_printf(&list, "%s%s %s", list.size ? ", " : "", link_quote(link, '"', column->name),
                      link->driver->types[column->type]);
        st = declare(loader, column->name, column->type, err);
    }
    if (!st) st = buffer_status(&list, err);
    if (!st) st = link->driver->create(link, buffer_text(&list), slice, err);
    buffer_free(&list);
    return st;
}

static void start_entry(Loader *loader) {
    const JournalEntry *entry = &loader->entries[loader->reading];
    row_reader_start(&loader->reader, entry->text, entry->arrived);
}

static Status next_slice(SliceSource *source, Error *err) {
    Loader *loader = (Loader *)source;
    Slice *slice = &source->slice;
    row_reader_clear(&loader->reader);
    while (slice->rows < SLICE_ROWS && loader->reading < loader->count) {
        TRY(row_reader_fill(&loader->reader, err));
        if (slice->rows < SLICE_ROWS && ++loader->reading < loader->count) start_entry(loader);
    }
    SliceColumn *first = slice->columns;
    if (!strcmp(first->name, ROW_ID)) {
        memset(first->is_present, true, slice->rows);
        for (size_t row = 0; row < slice->rows; row++)
            first->integers[row] = loader->row_count + 1 + (int64_t)row;
    }
    loader->row_count += (int64_t)slice->rows;
    return ST_OK;
}

static Status note_position(Loader *loader, Error *err) {
    Link *link = loader->link;
    int64_t journal = (int64_t)loader->load->journal,
            position = (int64_t)loader->load->positions[loader->load->count - 1];
    const char *ledger = link->driver->ledger, *name = link_quote(link, '\'', link->name);
    if (!loader->is_in_ledger)
        return link_run(link, NULL, err,
                        "INSERT INTO %s VALUES (%" PRId64 ", %s, %" PRId64 ", %" PRId64 ")", ledger,
                        journal, name, position, loader->row_count);
    return link_run(link, NULL, err,
                    "UPDATE %s SET loaded = %" PRId64 ", row_count = %" PRId64
                    " WHERE journal = %" PRId64 " AND %s",
                    ledger, position, loader->row_count, journal,
                    ledger_filter(link, loader->ledger_row));
}

/* Puts one entry of rows in the place of the summaries. */
static Status merge_summaries(Loader *loader, Error *err) {
    TRY(summaries_to_rows(loader->entries, loader->count, &loader->summary_text, err));
    JournalEntry *merged = loader->entries;
    merged->text = buffer_span(&loader->summary_text);
    TRY(rows_survey(merged->text, &loader->summary_shape, &(uint64_t){0}, err));
    merged->shape = buffer_span(&loader->summary_shape);
    loader->count = 1;
    return ST_OK;
}

static Status load_in_transaction(Loader *loader, Error *err) {
    TRY(loader->link->driver->begin(loader->link, err));
    TRY(find_new_entries(loader, err));
    if (!loader->count) return ST_OK;
    if (loader->entries->kind == ENTRY_SUMMARY) TRY(merge_summaries(loader, err));
    TRY(read_declared(loader, err));
    TRY(plan_columns(loader, err));
    bool is_new = !json_object_size(loader->declared);
    if (!is_new) TRY(widen_table(loader, err));
    TRY(lay_out_slice(loader, is_new, err));
    if (is_new) TRY(create_table(loader, err));
    start_entry(loader);
    TRY(loader->link->driver->copy(loader->link, &loader->source, loader->declared, err));
    return note_position(loader, err);
}

Status load_rows(Database *database, const Load *load, Error *err) {
    Loader loader = {.source.next = next_slice,
                     .load = load,
                     .end = &loader.columns,
                     .reader.slice = &loader.source.slice};
    TRY(link_borrow(database, load->name, &loader.link, err));
    Status st = database->driver->end(loader.link, load_in_transaction(&loader, err), err);
    row_reader_free(&loader.reader);
    json_decref(loader.declared);
    map_free(&loader.planned);
    free(loader.source.slice.columns);
    buffer_free(&loader.summary_shape);
    buffer_free(&loader.summary_text);
    return link_return(loader.link, st);
}
