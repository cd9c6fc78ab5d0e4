/* settings.json: {version, commands, journal, loaded}. The commands run again at each start.
 * `loaded` holds each table's position in that journal when it was written, so that rows which one
 * store has are not loaded into the next that a database is connected to.
 *
 * Since version 2, a command that names a password is sealed as the catalog's secrets are. Without
 * BEACON_SECRETS_KEY the key is a file of our own, which goes once that setting has taken over. */
#include <sodium.h>
#include <unistd.h>

#include "base/json.h"
#include "ingest/command.h"

#define STATE_FILE "settings.json"
#define KEY_FILE "settings.key"
enum { FORMAT_VERSION = 2, MOST_STATE_BYTES = 256 << 20 };

static Status make_own_key(Ingest *ingest, Error *err) {
    SecretKeys *keys = &ingest->own_keys;
    if (keys->has_lasting) return ST_OK;
    randombytes_buf(keys->lasting, sizeof keys->lasting);
    TRY(file_store(ingest->lake->ingest, KEY_FILE,
                   (Span){(const char *)keys->lasting, sizeof keys->lasting}, err));
    keys->has_lasting = true;
    return ST_OK;
}

static Status load_own_key(Ingest *ingest, const char *path, Error *err) {
    SecretKeys *keys = &ingest->own_keys;
    Buffer key = {0};
    Status st = path_load(path, sizeof keys->lasting, &key, err);
    if ((keys->has_lasting = !st && key.size == sizeof keys->lasting))
        memcpy(keys->lasting, key.data, key.size);
    buffer_free(&key);
    return st && st != ST_NOT_FOUND ? error_wrap(err, st, "%s", path) : ST_OK;
}

static Status seal_commands(Ingest *ingest, json_t *commands, Error *err) {
    const SecretKeys *keys =
        ingest->lake->keys.has_lasting ? &ingest->lake->keys : &ingest->own_keys;
    for (void *at = json_object_iter(commands); at; at = json_object_iter_next(commands, at)) {
        if (!strcasestr(string_text(json_object_iter_value(at)), "password")) continue;
        if (!keys->has_lasting) TRY(make_own_key(ingest, err));
        json_t *plain = json_pack("[O]", json_object_iter_value(at)),
               *sealed = secret_seal(keys, plain);
        json_decref(plain);
        if (json_object_iter_set_new(commands, at, sealed)) return error_nomem(err);
    }
    return ST_OK;
}

static Status unseal_commands(const Ingest *ingest, json_t *commands, Error *err) {
    for (void *at = json_object_iter(commands); at; at = json_object_iter_next(commands, at)) {
        const json_t *sealed = json_object_iter_value(at);
        if (!json_is_object(sealed)) continue;
        json_t *plain = secret_options(&ingest->lake->keys, sealed);
        if (!plain) plain = secret_options(&ingest->own_keys, sealed);
        bool failed = json_object_iter_set(commands, at, json_array_get(plain, 0));
        json_decref(plain);
        if (failed)
            return error_set(
                err, ST_INVALID,
                "the command \"%s\" was stored under another BEACON_SECRETS_KEY or " KEY_FILE
                "; restore that key, or take the command out and run it again",
                json_object_iter_key(at));
    }
    return ST_OK;
}

Status state_save(Ingest *ingest, Error *err) {
    json_t *loaded = json_object(), *commands = json_shallow(ingest->remembered);
    Status st = seal_commands(ingest, commands, err);
    bool failed = false;
    for (const Stream *stream = ingest->first_stream; stream; stream = stream->next)
        failed |= json_object_set_new(loaded, stream->name,
                                      json_integer((json_int_t)stream->loaded)) != 0;
    json_t *state =
        json_pack("{si so sI so}", "version", FORMAT_VERSION, "commands", commands, "journal",
                  (json_int_t)journal_identity(ingest->journal), "loaded", loaded);
    Buffer text = {.failed = failed};
    json_encode(&text, state, JSON_INDENT(1));
    if (!st) st = buffer_status(&text, err);
    if (!st) st = file_store(ingest->lake->ingest, STATE_FILE, span_of(buffer_text(&text)), err);
    buffer_free(&text);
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
                    &loaded))
        return error_set(err, ST_CORRUPT, "it is damaged");
    TRY(unseal_commands(ingest, commands, err));
    if (json_object_update(ingest->remembered, commands)) return error_nomem(err);
    if ((uint64_t)journal == journal_identity(ingest->journal)) streams_skip_loaded(ingest, loaded);
    TRY(replay(ingest, commands, false, err));
    return replay(ingest, commands, true, err);
}

/* Seals what an older release or another key left. A full disk must not keep the server down. */
static void reseal(Ingest *ingest, const char *key_path) {
    Error err;
    pthread_mutex_lock(&ingest->lock);
    Status st = state_save(ingest, &err);
    pthread_mutex_unlock(&ingest->lock);
    if (st) ingest_log_error(ingest, "Main", "%s", err.text);
    if (!st && ingest->lake->keys.has_lasting) unlink(key_path);
}

Status state_restore(Ingest *ingest, Error *err) {
    const char *path = arena_printf(&ingest->arena, "%s/" STATE_FILE, ingest->lake->ingest),
               *key_path = arena_printf(&ingest->arena, "%s/" KEY_FILE, ingest->lake->ingest);
    if (!path || !key_path) return error_nomem(err);
    TRY(load_own_key(ingest, key_path, err));
    Buffer text = {0};
    Status st = path_load(path, MOST_STATE_BYTES, &text, err);
    json_t *state = json_loads(buffer_text(&text), 0, NULL);
    buffer_free(&text);
    if (st == ST_NOT_FOUND) return ST_OK;
    if (!st) st = restore(ingest, state, err);
    if (!st) reseal(ingest, key_path);
    json_decref(state);
    return st ? error_wrap(err, st, "%s", path) : ST_OK;
}
