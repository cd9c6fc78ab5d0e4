/* settings.json: {version, commands, journal, loaded}. The commands run again at each start.
 * `loaded` holds each table's position in that journal when it was written, so that rows which one
 * store has are not loaded into the next that a database is connected to. */
#include "ingest/command.h"

#define STATE_FILE "settings.json"
enum { FORMAT_VERSION = 1, MOST_STATE_BYTES = 256 << 20 };

Status state_save(Ingest *ingest, Error *err) {
    json_t *loaded = json_object();
    bool failed = false;
    for (const Stream *stream = ingest->first_stream; stream; stream = stream->next)
        failed |= json_object_set_new(loaded, stream->name,
                                      json_integer((json_int_t)stream->loaded)) != 0;
    json_t *state =
        json_pack("{si sO sI so}", "version", FORMAT_VERSION, "commands", ingest->remembered,
                  "journal", (json_int_t)journal_identity(ingest->journal), "loaded", loaded);
    char *text = failed ? NULL : json_dumps(state, JSON_INDENT(1));
    Status st =
        text ? file_store(ingest->lake->ingest, STATE_FILE, span_of(text), err) : error_nomem(err);
    free(text);
    json_decref(state);
    return st;
}

Status state_note(Command *command, const char *kind, const char *name, const char *text,
                  Error *err) {
    Ingest *ingest = command->ingest;
    const char *key = arena_printf(&command->arena, "%s %s", kind, name);
    if (!key || (text && json_object_set_new(ingest->remembered, key, json_string(text))))
        return error_nomem(err);
    if (!text) json_object_del(ingest->remembered, key);
    return command->source == FROM_STATE ? ST_OK : state_save(ingest, err);
}

Status state_put(Command *command, const char *kind, const char *name, const char *text,
                 Error *err) {
    pthread_mutex_lock(&command->ingest->lock);
    Status st = state_note(command, kind, name, text, err);
    pthread_mutex_unlock(&command->ingest->lock);
    return st;
}

Status command_remember(Command *command, const char *kind, const char *name, Error *err) {
    return state_put(command, kind, name, command->text, err);
}

/* Subscriptions come last, so that their first rows meet every other setting. A port that is taken
 * must not keep the server down, but rows must never go to the wrong store. */
static Status replay(Ingest *ingest, json_t *commands, bool of_subscriptions, Error *err) {
    const char *key;
    json_t *text;
    json_object_foreach(commands, key, text) {
        if (span_starts_with(span_of(key), "subscription") != of_subscriptions) continue;
        Status st = command_run(ingest, FROM_STATE, string_text(text), NULL, err);
        if (st && span_starts_with(span_of(key), "database")) return st;
        if (st) ingest_log_error(ingest, "Main", "cannot restore a setting: %s", err->text);
    }
    return ST_OK;
}

static Status restore(Ingest *ingest, json_t *state, Error *err) {
    json_t *commands, *loaded;
    json_int_t version = json_integer_value(json_object_get(state, "version")), journal;
    if (version > FORMAT_VERSION)
        return error_set(err, ST_UNSUPPORTED, "its format %lld needs a newer Pharos", version);
    if (json_unpack(state, "{so sI so}", "commands", &commands, "journal", &journal, "loaded",
                    &loaded) ||
        json_object_update(ingest->remembered, commands))
        return error_set(err, ST_CORRUPT, "it is damaged");
    if ((uint64_t)journal == journal_identity(ingest->journal)) streams_skip_loaded(ingest, loaded);
    TRY(replay(ingest, commands, false, err));
    return replay(ingest, commands, true, err);
}

Status state_restore(Ingest *ingest, Error *err) {
    const char *path = arena_printf(&ingest->arena, "%s/" STATE_FILE, ingest->lake->ingest);
    if (!path) return error_nomem(err);
    Buffer text = {0};
    Status st = path_load(path, MOST_STATE_BYTES, &text, err);
    json_t *state = json_loads(buffer_text(&text), 0, NULL);
    buffer_free(&text);
    if (st == ST_NOT_FOUND) return ST_OK;
    if (!st) st = restore(ingest, state, err);
    json_decref(state);
    return st ? error_wrap(err, st, "%s", path) : ST_OK;
}
