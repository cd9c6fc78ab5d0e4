/* Each table's buffer, and the threads that load them. A table has one load at a time. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ingest/internal.h"
#include "ingest/summary.h"

/* A load is one transaction, and its text is in memory. */
enum { MOST_LOAD_BYTES = 32 << 20 };
/* The engine compresses a load at once if it fills a row group, and else logs it to do so later. */
enum { AMPLE_LOAD_ROWS = 122880, AMPLE_LOAD_BYTES = 24 << 20, LOAD_GAP_MICROS = 200000 };
enum { TICK_MILLISECONDS = 100, SPARE_TICKS = 10, RETRY_MICROS = 500000 };
/* Lets the last requests of a window reach the disk. */
enum { WINDOW_GRACE_MICROS = 250000 };

json_t *scoped_member(const json_t *object, const char *name) {
    json_t *member = json_object_get(object, name);
    if (!member) member = json_object_getn(object, name, strcspn(name, "."));
    return member ? member : json_object_get(object, "");
}

Threshold threshold_of(const Ingest *ingest, const char *name) {
    const json_t *set = scoped_member(ingest->thresholds, name);
    if (!set) return DEFAULT_THRESHOLD;
    return (Threshold){json_integer_value(json_array_get(set, 0)),
                       (uint64_t)json_integer_value(json_array_get(set, 1)),
                       json_is_true(json_array_get(set, 2))};
}

Database *database_of(Ingest *ingest, const char *name) {
    Database *connected = map_get(&ingest->connected, name, strcspn(name, "."));
    return connected ? connected : ingest->embedded;
}

Stream *stream_named(Ingest *ingest, Span name) {
    Stream *stream = map_get(&ingest->streams, name.at, name.size);
    if (stream || name.size >= TABLE_NAME_ROOM || !(stream = ARENA_NEW(&ingest->arena, Stream, 1)))
        return stream;
    memcpy(stream->name, name.at, name.size);
    stream->threshold = threshold_of(ingest, stream->name);
    stream->most_entries = SIZE_MAX;
    MapSlot *slot = map_put(&ingest->streams, NULL, stream->name, name.size);
    if (!slot) return NULL;
    slot->value = *ingest->streams_end = stream;
    ingest->streams_end = &stream->next;
    return stream;
}

static size_t pending_count(const Stream *stream) {
    return stream->pending.size / sizeof(Pending);
}

static Pending *pending_items(const Stream *stream) {
    return (Pending *)stream->pending.data;
}

static bool is_loadable(const Pending *entry, int64_t now) {
    return entry->kind != ENTRY_SUMMARY || entry->arrived + WINDOW_GRACE_MICROS <= now;
}

static bool has_loadable(const Stream *stream, uint64_t last_position) {
    const Pending *first = pending_items(stream);
    return stream->pending.size && first->position <= last_position &&
           is_loadable(first, micros_now());
}

static bool has_volume(Ingest *ingest, const Stream *stream) {
    int64_t rested = micros_now() - stream->last_load; /* negative if the clock was set back */
    return stream->bytes > stream->threshold.bytes &&
           (stream->rows > AMPLE_LOAD_ROWS || stream->bytes >= AMPLE_LOAD_BYTES || rested < 0 ||
            rested >= LOAD_GAP_MICROS || database_of(ingest, stream->name) != ingest->embedded);
}

static bool is_due(Ingest *ingest, const Stream *stream) {
    if (!has_loadable(stream, UINT64_MAX)) return false;
    const Pending *first = pending_items(stream);
    const Threshold *threshold = &stream->threshold;
    if (stream->retry_at) return clock_steady() / 1000 >= stream->retry_at;
    return first->kind == ENTRY_SUMMARY || first->position <= stream->urgent ||
           threshold->is_immediate || has_volume(ingest, stream) ||
           (threshold->micros && micros_now() - first->arrived >= threshold->micros) ||
           (ingest->journal && journal_is_crowded(ingest->journal));
}

void stream_review(Ingest *ingest, Stream *stream) {
    if (stream->is_queued || stream->is_loading || !is_due(ingest, stream)) return;
    stream->is_queued = true;
    stream->next_due = NULL;
    *ingest->due_end = stream;
    ingest->due_end = &stream->next_due;
    pthread_cond_broadcast(&ingest->due);
}

Status stream_add(Ingest *ingest, const JournalEntry *entry, Error *err) {
    Pending pending = {entry->position, entry->arrived, entry->size, (uint32_t)entry->text.size,
                       entry->rows,     entry->kind};
    pthread_mutex_lock(&ingest->lock);
    Stream *stream = stream_named(ingest, entry->table);
    if (stream) buffer_append(&stream->pending, &pending, sizeof pending);
    Status st = stream ? buffer_status(&stream->pending, err) : error_nomem(err);
    if (!st) {
        stream->bytes += pending.text_size;
        stream->rows += pending.rows;
        if (!ingest->journal) stream->urgent = pending.position; /* it is being recovered */
        stream_review(ingest, stream);
    }
    pthread_mutex_unlock(&ingest->lock);
    return st;
}

static void tally_add(LoadTally *tally, Status outcome, uint64_t rows, int64_t micros) {
    tally->micros += micros;
    tally->errors += outcome != ST_OK;
    tally->loads += !outcome;
    tally->rows += outcome ? 0 : rows;
}

void stream_note_sql(Ingest *ingest, const char *name, Status outcome, uint64_t rows,
                     int64_t began) {
    int64_t now = micros_now();
    pthread_mutex_lock(&ingest->lock);
    Stream *stream = map_get(&ingest->streams, name, strlen(name));
    if (stream) {
        tally_add(&stream->total_sql, outcome, rows, now - began);
        tally_add(&stream->recent_sql, outcome, rows, now - began);
        if (!outcome) stream->last_sql = now;
    }
    pthread_mutex_unlock(&ingest->lock);
}

void stream_note_load(Stream *stream, Status outcome, uint64_t rows, int64_t began,
                      const Error *err) {
    int64_t now = micros_now();
    tally_add(&stream->total, outcome, rows, now - began);
    tally_add(&stream->recent, outcome, rows, now - began);
    if (!outcome && !stream->first_load) stream->first_load = now;
    *(outcome ? &stream->last_failure : &stream->last_load) = now;
    if (!outcome) return;
    json_decref(stream->failure);
    stream->failure = json_from_bytes(err->text);
}

/* The front of a buffer, with what is needed to load it without the lock. */
typedef struct {
    Ingest *ingest;
    Database *database;
    OperatorOptions options;
    const char *archive;
    Load load;
    Pending *entries;
    uint64_t *positions, rows;
    Buffer bytes;
} Front;

static size_t front_count(const Stream *stream) {
    const Pending *entries = pending_items(stream);
    size_t count = 0, bytes = 0, most = MIN(pending_count(stream), stream->most_entries);
    int64_t now = micros_now();
    do bytes += entries[count++].size;
    while (count < most && bytes < MOST_LOAD_BYTES && entries[count].kind == entries->kind &&
           is_loadable(&entries[count], now));
    return count;
}

static Status read_batch(Front *batch, Error *err) {
    batch->bytes.size = 0;
    for (size_t i = 0, size = 0; i < batch->load.count; i++) {
        const Pending *entry = &batch->entries[i];
        batch->positions[i] = entry->position;
        batch->rows += entry->rows;
        size += entry->size;
        if (i + 1 < batch->load.count && entry[1].position == entry->position + entry->size)
            continue;
        TRY(journal_read(batch->ingest->journal, entry->position + entry->size - size, size,
                         &batch->bytes, err));
        size = 0;
    }
    batch->load.positions = batch->positions;
    batch->load.bytes = (Span){(const char *)batch->bytes.data, batch->bytes.size};
    return ST_OK;
}

/* As a file for the watch folder. Its name depends on its first entry alone, so a second try, which
 * may have more entries, replaces the first. With a reason, it goes to the error folder. */
static Status keep_as_file(const Front *batch, const char *reason, Error *err) {
    char name[TABLE_NAME_ROOM + 64];
    snprintf(name, sizeof name, "%s.0.%016" PRIx64 "%016" PRIx64 "%s", batch->load.name,
             batch->load.journal, batch->entries->position, reason ? "" : ".json");
    Buffer text = {0};
    Span bytes = batch->load.bytes;
    Status st = ST_OK;
    for (JournalEntry entry; !st && entry_next(&bytes, &entry);) {
        if (entry.kind == ENTRY_SUMMARY)
            st = summaries_to_rows(&entry, 1, &text, err);
        else
            buffer_append(&text, entry.text.at, entry.text.size);
        buffer_puts(&text, "\n");
    }
    if (!st) st = buffer_status(&text, err);
    if (!st)
        st = reason ? ingest_set_aside(batch->ingest, name, buffer_span(&text), reason, err)
                    : archive_store(batch->archive, batch->entries->arrived, name,
                                    buffer_span(&text), batch->options.compresses, err);
    buffer_free(&text);
    return st;
}

static Status store_batch(Front *batch, Error *err) {
    Ingest *ingest = batch->ingest;
    int64_t began = clock_steady();
    TRY(read_batch(batch, err));
    began = profiler_step(ingest, PROFILED_OPERATOR, "read journal", began);
    EntryKind kind = batch->entries->kind;
    Archiving archiving = batch->options.archiving;
    if (archiving == ARCHIVE_IF_UNLOGGED &&
        json_is_true(json_object_get(batch->database->options, "unlog")))
        archiving = ARCHIVE_ALWAYS;
    if (kind == ENTRY_ARCHIVE_ONLY || (kind == ENTRY_ROWS && archiving == ARCHIVE_ALWAYS)) {
        TRY(keep_as_file(batch, NULL, err));
        began = profiler_step(ingest, PROFILED_OPERATOR, "archive", began);
    }
    if (kind == ENTRY_ARCHIVE_ONLY) return ST_OK;
    Status st;
    if (!helper_load(ingest, batch->database, &batch->load, &st, err))
        st = load_rows(batch->database, &batch->load, err);
    profiler_step(ingest, PROFILED_OPERATOR, "store rows", began);
    return st;
}

static void drop_front(Stream *stream, size_t count) {
    for (const Pending *entry = pending_items(stream); entry < pending_items(stream) + count;
         entry++) {
        stream->bytes -= entry->text_size;
        stream->rows -= entry->rows;
        stream->loaded = entry->position;
    }
    size_t size = count * sizeof(Pending);
    stream->pending.size -= size;
    memmove(stream->pending.data, stream->pending.data + size, stream->pending.size);
    if (!stream->pending.size) buffer_free(&stream->pending);
}

void streams_skip_loaded(Ingest *ingest, const json_t *loaded) {
    for (Stream *stream = ingest->first_stream; stream; stream = stream->next) {
        uint64_t last = (uint64_t)json_integer_value(json_object_get(loaded, stream->name));
        size_t count = 0;
        for (; count < pending_count(stream) && pending_items(stream)[count].position <= last;
             count++)
            journal_release(ingest->journal, pending_items(stream)[count].position);
        drop_front(stream, count);
    }
}

static bool is_held(Ingest *ingest, const Stream *stream) {
    const Database *database = database_of(ingest, stream->name);
    return stream->is_loading || ingest->switching == database ||
           (ingest->is_shedding && database == ingest->embedded);
}

/* Fresh memory would cost the next load a fault for each page. */
static void keep_spare(Ingest *ingest, Buffer *used) {
    if (used->failed || ingest->spare.data) {
        buffer_free(used);
        return;
    }
    ingest->spare = *used;
    ingest->spare_ticks = SPARE_TICKS;
}

/* Called and left with the lock held. A batch that the table refuses is halved until the entry at
 * fault stands alone, and that goes to the error folder. */
static Status load_front(Ingest *ingest, Stream *stream, Error *err) {
    size_t count = front_count(stream);
    Front batch = {
        ingest,
        database_of(ingest, stream->name),
        ingest->options,
        ingest->folders.archive,
        .load = {journal_identity(ingest->journal), stream->name, ingest->options.may_create,
                 .count = count, .ledger_row = &stream->ledger_row},
        .entries = malloc(count * (sizeof(Pending) + sizeof(uint64_t))),
    };
    if (!batch.entries) return error_nomem(err);
    batch.positions = mempcpy(batch.entries, stream->pending.data, count * sizeof(Pending));
    bool is_embedded = batch.database == ingest->embedded;
    stream->is_loading = true;
    ingest->embedded_loads += is_embedded;
    batch.bytes = ingest->spare;
    ingest->spare = (Buffer){0};
    pthread_mutex_unlock(&ingest->lock);

    int64_t began = micros_now();
    Status stored = store_batch(&batch, err), st = stored;
    bool is_halved = stored == ST_INVALID && count > 1;
    if (stored == ST_INVALID && !is_halved) {
        Error reason = *err;
        st = keep_as_file(&batch, reason.text, err);
    }
    if (st && !is_halved) ingest_log_error(ingest, "Operator", "%s: %s", stream->name, err->text);
    for (size_t i = 0; !st && i < count; i++) journal_release(ingest->journal, batch.positions[i]);

    pthread_mutex_lock(&ingest->lock);
    ingest->embedded_loads -= is_embedded;
    if (is_embedded) ingest->unshed_bytes += batch.bytes.size;
    keep_spare(ingest, &batch.bytes);
    if (!is_halved) stream_note_load(stream, stored, batch.rows, began, err);
    if (!st) drop_front(stream, count);
    if (!stored) ingest->flushed_rows = batch.rows;
    if (is_halved) stream->urgent = MAX(stream->urgent, batch.positions[count - 1]);
    stream->most_entries = is_halved ? count / 2 : MIN(stream->most_entries, SIZE_MAX / 2) * 2;
    stream->retry_at = st && !is_halved ? clock_steady() / 1000 + RETRY_MICROS : 0;
    stream->is_loading = false;
    stream_review(ingest, stream);
    pthread_cond_broadcast(&ingest->loaded);
    free(batch.entries);
    return is_halved ? ST_OK : st;
}

/* With the lock held. It does not wait for rows that come meanwhile. */
static Status load_stream(Ingest *ingest, Stream *stream, uint64_t last, Error *err) {
    enum { TRIES = 2 }; /* one may meet a statement that changes the table, or a dying helper */
    Status st = ST_OK;
    for (int failures = 0; failures < TRIES && has_loadable(stream, last);
         failures += st != ST_OK) {
        st = ST_OK;
        if (is_held(ingest, stream))
            pthread_cond_wait(&ingest->loaded, &ingest->lock);
        else
            st = load_front(ingest, stream, err);
    }
    return st ? error_wrap(err, ST_IO, "rows of %s wait in the journal", stream->name) : ST_OK;
}

static void hurry(Ingest *ingest, Stream *stream) {
    if (stream->pending.size)
        stream->urgent = pending_items(stream)[pending_count(stream) - 1].position;
    stream_review(ingest, stream);
}

typedef bool Choice(Ingest *ingest, const Stream *stream, const char *name);

/* The operator works on them too. One that fails does not keep the others back. */
static Status load_chosen(Ingest *ingest, Choice *is_chosen, const char *name, Error *err) {
    Status st = ST_OK;
    pthread_mutex_lock(&ingest->lock);
    for (Stream *stream = ingest->first_stream; stream; stream = stream->next)
        if (stream->pending.size && is_chosen(ingest, stream, name)) hurry(ingest, stream);
    for (Stream *stream = ingest->first_stream; stream; stream = stream->next)
        if (stream->pending.size && is_chosen(ingest, stream, name) &&
            load_stream(ingest, stream, stream->urgent, err))
            st = ST_IO;
    pthread_mutex_unlock(&ingest->lock);
    return st;
}

static bool is_of_database(Ingest *ingest, const Stream *stream, const char *name) {
    (void)ingest;
    return !name ||
           (!strncmp(stream->name, name, strlen(name)) && stream->name[strlen(name)] == '.');
}

static bool lacks_table(Ingest *ingest, const Stream *stream, const char *name) {
    (void)name;
    json_t *record = catalog_get(ingest->lake->catalog, RECORD_TABLE, stream->name);
    bool exists = record;
    json_decref(record);
    return !exists && database_of(ingest, stream->name) == ingest->embedded;
}

Status streams_create_tables(Ingest *ingest, Error *err) {
    return load_chosen(ingest, lacks_table, NULL, err);
}

Status streams_load(Ingest *ingest, const char *name, Error *err) {
    if (!name || !strchr(name, '.')) return load_chosen(ingest, is_of_database, name, err);
    pthread_mutex_lock(&ingest->lock);
    Stream *stream = map_get(&ingest->streams, name, strlen(name));
    Status st = ST_OK;
    if (stream && stream->pending.size)
        st = load_stream(ingest, stream, pending_items(stream)[pending_count(stream) - 1].position,
                         err);
    pthread_mutex_unlock(&ingest->lock);
    return st;
}

void streams_count_waiting(Ingest *ingest, int queries) {
    pthread_mutex_lock(&ingest->lock);
    ingest->waiting_queries += (size_t)queries;
    pthread_mutex_unlock(&ingest->lock);
}

/* Each helper needs a thread to feed it. */
static size_t operators_wanted(const Ingest *ingest) {
    return ingest->options.threads ? ingest->options.threads + ingest->helper_count : 0;
}

static void *operate(void *context) {
    const Operator *self = context;
    Ingest *ingest = self->ingest;
    pthread_mutex_lock(&ingest->lock);
    while (!ingest->is_stopping) {
        Stream *stream = self->number < operators_wanted(ingest) ? ingest->first_due : NULL;
        if (!stream) {
            pthread_cond_wait(&ingest->due, &ingest->lock);
            continue;
        }
        if (!(ingest->first_due = stream->next_due)) ingest->due_end = &ingest->first_due;
        stream->is_queued = false;
        Error logged;
        if (!is_held(ingest, stream) && is_due(ingest, stream))
            (void)load_front(ingest, stream, &logged);
    }
    pthread_mutex_unlock(&ingest->lock);
    return NULL;
}

Status operator_adjust(Ingest *ingest, Error *err) {
    int failure = 0;
    pthread_mutex_lock(&ingest->lock);
    while (ingest->has_streamer && !failure && ingest->operator_count < operators_wanted(ingest)) {
        Operator *added = &ingest->operators[ingest->operator_count];
        *added = (Operator){ingest, .number = ingest->operator_count};
        failure = pthread_create(&added->thread, NULL, operate, added);
        ingest->operator_count += !failure;
    }
    pthread_cond_broadcast(&ingest->due);
    pthread_mutex_unlock(&ingest->lock);
    return failure ? error_set(err, ST_NOMEM, "cannot start a thread: %s", strerror(failure))
                   : ST_OK;
}

/* Or a long stream would fill the engine's memory with its table. The lock is held, which keeps the
 * queries that wait for loads idle. While another query or a long load runs it does nothing. */
static Status shed_loaded_rows(Ingest *ingest, Error *err) {
    enum { PERIOD_BYTES = 64 << 20, CATALOG_SESSIONS = 1 };
    if (ingest->unshed_bytes < PERIOD_BYTES) return ST_OK;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec++;
    ingest->is_shedding = true;
    while (ingest->embedded_loads &&
           !pthread_cond_clockwait(&ingest->loaded, &ingest->lock, CLOCK_MONOTONIC, &deadline))
        continue;
    database_close_idle(ingest->embedded);
    Status st = engine_shed(ingest->lake->engine, CATALOG_SESSIONS + ingest->waiting_queries,
                            ingest->unshed_bytes, err);
    if (!st) ingest->unshed_bytes = 0;
    ingest->is_shedding = false;
    pthread_cond_broadcast(&ingest->loaded);
    return st == ST_LIMIT ? ST_OK : st;
}

void *streamer_run(void *context) {
    Ingest *ingest = context;
    while (ingest_pause(ingest, TICK_MILLISECONDS)) {
        pthread_mutex_lock(&ingest->lock);
        Error err;
        Status st = shed_loaded_rows(ingest, &err);
        for (Stream *stream = ingest->first_stream; stream; stream = stream->next)
            stream_review(ingest, stream);
        if (ingest->spare_ticks && !--ingest->spare_ticks) buffer_free(&ingest->spare);
        pthread_mutex_unlock(&ingest->lock);
        if (st) ingest_log_error(ingest, "Streamer", "%s", err.text);
        journal_sweep(ingest->journal);
    }
    return NULL;
}
