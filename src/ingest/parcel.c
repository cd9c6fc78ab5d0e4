#include "ingest/parcel.h"

Span parcel_keep(Parcel *parcel, const void *bytes, size_t size) {
    char *copy = arena_alloc(&parcel->arena, size + 1, 1);
    if (copy) *(char *)mempcpy(copy, size ? bytes : "", size) = '\0';
    return (Span){copy, size};
}

static Status check_table(Parcel *parcel, const char *name, Error *err) {
    Ingest *ingest = parcel->ingest;
    char database[LONGEST_NAME + 1];
    *(char *)mempcpy(database, name, strcspn(name, ".")) = '\0';
    if (parcel->rules && !rules_allow_insert(parcel->rules, database))
        return error_set(err, ST_DENIED,
                         "permission denied: you have no grant of INSERT ON DATABASE %s", database);
    pthread_mutex_lock(&ingest->lock);
    bool is_allowed = !ingest->options.tables || scoped_member(ingest->options.tables, name);
    size_t known = ingest->streams.count;
    bool is_new = !map_get(&ingest->streams, name, strlen(name));
    pthread_mutex_unlock(&ingest->lock);
    if (!is_allowed)
        return error_set(err, ST_INVALID, "%s is not among the operator's limit_tables", name);
    if (!is_new || map_get(&parcel->new_tables, name, strlen(name))) return ST_OK;
    if (known + parcel->new_tables.count >= MOST_TABLES)
        return error_set(err, ST_INVALID, "at most %d tables can take rows", MOST_TABLES);
    MapSlot *slot = map_put(&parcel->new_tables, &parcel->arena, name, strlen(name));
    if (slot) slot->value = parcel;
    return slot ? ST_OK : error_nomem(err);
}

static void mark_texts(Buffer *shape, const json_t *texts) {
    Span rest = buffer_span(shape);
    for (ShapeColumn column; texts && shape_next(&rest, &column);)
        if (json_object_get(texts, column.name))
            shape->data[column.name - 1 - (char *)shape->data] = SEEN_TEXT;
}

static Status add_entry(Parcel *parcel, const char *name, EntryKind kind, Span text,
                        const json_t *texts, Error *err) {
    uint64_t rows;
    parcel->shape.size = 0;
    TRY(rows_survey(text, &parcel->shape, &rows, err));
    if (!rows) return ST_OK;
    mark_texts(&parcel->shape, texts);
    JournalEntry entry = {.kind = kind,
                          .rows = (uint32_t)rows,
                          .arrived = micros_now(),
                          .table = parcel_keep(parcel, name, strlen(name)),
                          .shape = parcel_keep(parcel, parcel->shape.data, parcel->shape.size),
                          .text = text};
    if (!entry.table.at || !entry.shape.at) return error_nomem(err);
    TRY(aggregations_add(parcel, &entry, err));
    buffer_append(&parcel->entries, &entry, sizeof entry);
    parcel->bytes += text.size;
    return buffer_status(&parcel->entries, err);
}

Status parcel_add(Parcel *parcel, const char *database, const char *table, Span text,
                  const json_t *texts, Error *err) {
    char name[TABLE_NAME_ROOM];
    TRY(table_name(database, table, name, err));
    TRY(check_table(parcel, name, err));
    EntryKind kind = parcel->sending == SENT_ARCHIVED_FILE ? ENTRY_ARCHIVED_ROWS : ENTRY_ROWS;
    return add_entry(parcel, name, kind, text, texts, err);
}

Status parcel_add_own(Parcel *parcel, const char *name, Span text, const json_t *texts,
                      Error *err) {
    return add_entry(parcel, name, ENTRY_ARCHIVED_ROWS, text, texts, err);
}

uint64_t parcel_rows(const Parcel *parcel) {
    const JournalEntry *entries = (const JournalEntry *)parcel->entries.data;
    uint64_t rows = 0;
    for (size_t i = 0; i < parcel->entries.size / sizeof *entries; i++)
        rows += entries[i].kind == ENTRY_SUMMARY ? 0 : entries[i].rows;
    return rows;
}

/* Says whether the entry is to be loaded before its sender is answered. */
static bool tally(const Parcel *parcel, const JournalEntry *entry) {
    Stream *stream = stream_named(parcel->ingest, entry->table);
    if (entry->kind == ENTRY_SUMMARY) return false;
    stream->last_arrival = entry->arrived;
    bool is_streaming = parcel->sending == SENT_STREAMING;
    ++*(is_streaming ? &stream->calls : &stream->files);
    *(is_streaming ? &stream->streamed_rows : &stream->file_rows) += entry->rows;
    if (stream->threshold.is_immediate) stream->immediate_rows += entry->rows;
    if (!is_streaming) {
        stream->urgent = MAX(stream->urgent, entry->position);
        stream_review(parcel->ingest, stream);
    }
    return stream->threshold.is_immediate;
}

Status parcel_commit(Parcel *parcel, Span origin, Error *err) {
    Ingest *ingest = parcel->ingest;
    JournalEntry *entries = (JournalEntry *)parcel->entries.data;
    size_t count = parcel->entries.size / sizeof *entries;
    if (!count) return ST_OK;
    entries->origin = origin;
    TRY(journal_commit(ingest->journal, entries, count, err));
    aggregations_count(parcel);
    pthread_mutex_lock(&ingest->lock);
    size_t immediate = 0;
    for (size_t i = 0; i < count; i++)
        if (tally(parcel, &entries[i])) entries[immediate++] = entries[i];
    pthread_mutex_unlock(&ingest->lock);
    /* Rows that fail here are safe in their buffer, and the failure is logged. */
    for (size_t i = 0; i < immediate && !streams_load(ingest, entries[i].table.at, err); i++)
        continue;
    return ST_OK;
}

void parcel_clear(Parcel *parcel) {
    parcel->entries.size = parcel->readings.size = parcel->bytes = 0;
    map_free(&parcel->new_tables);
    arena_reset(&parcel->arena);
}

void parcel_free(Parcel *parcel) {
    buffer_free(&parcel->entries);
    buffer_free(&parcel->readings);
    buffer_free(&parcel->shape);
    map_free(&parcel->new_tables);
    arena_free(&parcel->arena);
}
