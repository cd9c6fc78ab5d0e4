/* The commands that choose where a database lies, and look into it. */
#include "base/folder.h"
#include "ingest/command.h"
#include "remote/login.h"

static Status subject_as_database(Command *command, char name[TABLE_NAME_ROOM], Error *err) {
    TRY(table_name(command->subject, "_", name, err));
    *strchr(name, '.') = '\0';
    return ST_OK;
}

static bool is_loading(Ingest *ingest, const Database *database) {
    for (const Stream *stream = ingest->first_stream; stream; stream = stream->next)
        if (stream->is_loading && database_of(ingest, stream->name) == database) return true;
    return false;
}

/* Under one lock with the saving of how far the old store was loaded. NULL is the embedded store.
 */
static Status switch_store(Command *command, const char *name, Database *database, Error *err) {
    Ingest *ingest = command->ingest;
    pthread_mutex_lock(&ingest->lock);
    Database *old = database_of(ingest, name);
    ingest->switching = old;
    while (is_loading(ingest, old)) pthread_cond_wait(&ingest->loaded, &ingest->lock);
    MapSlot *slot = map_put(&ingest->connected, &ingest->arena, name, strlen(name));
    Status st = slot ? state_note(command, "database", name, database ? command->text : NULL, err)
                     : error_nomem(err);
    if (!st) slot->value = database;
    ingest->switching = NULL;
    pthread_cond_broadcast(&ingest->loaded);
    pthread_mutex_unlock(&ingest->lock);
    database_close_idle(old);
    return st;
}

static Status settle_options(Command *command, const char *name, const Driver **driver,
                             Error *err) {
    json_t *options = command->options;
    const char *type = option_text(command, options, "type", NULL);
    if (!words_have("psql sqlite", type)) option_fail(command, "type", "psql or sqlite");
    *driver = strcasecmp(type, "psql") ? &driver_sqlite : &driver_postgres;
    bool is_unlogged =
        option_switch(command, options, "unlog", false) && *driver == &driver_postgres;
    TRY(command->status);
    const char *folder = arena_printf(&command->arena, "%s/sqlite", command->ingest->lake->ingest);
    if (!folder ||
        json_object_update_new(options, json_pack("{ss ss sb}", "name", name, "host",
                                                  json_text(options, "ip"), "unlog", is_unlogged)))
        return error_nomem(err);
    if (*driver == &driver_postgres) return login_choose_sslmode(options, err);
    TRY_IN(folder_make(folder, err), err, "%s", folder);
    return json_object_set_new(options, "path", json_sprintf("%s/%s.db", folder, name))
               ? error_nomem(err)
               : ST_OK;
}

static Status try_database(Ingest *ingest, Database *database, Error *err) {
    Link *link;
    json_t *rows = NULL;
    TRY(link_borrow(database, ".", &link, err));
    Status st =
        database->driver == &driver_postgres ? link_run(link, &rows, err, "SHOW fsync") : ST_OK;
    if (!strcmp(string_text(first_cell(rows, 0)), "off"))
        ingest_log_error(
            ingest, "Main",
            "%s: PostgreSQL runs with fsync off, so a crash of its machine can lose rows",
            json_text(database->options, "name"));
    json_decref(rows);
    return link_return(link, st);
}

Database *current_store(Ingest *ingest, const char *name) {
    pthread_mutex_lock(&ingest->lock);
    Database *database = database_of(ingest, name);
    pthread_mutex_unlock(&ingest->lock);
    return database;
}

Status connect_dbms(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    char name[TABLE_NAME_ROOM];
    const Driver *driver;
    TRY(subject_as_database(command, name, err));
    TRY(settle_options(command, name, &driver, err));
    if (json_equal(current_store(ingest, name)->options, command->options)) return ST_OK;
    Database *database = database_create(driver, ingest->lake, command->options);
    if (!database) return error_nomem(err);
    database->next = ingest->databases;
    ingest->databases = database;
    if (command->source != FROM_STATE) {
        TRY(try_database(ingest, database, err));
        /* If the old store is out of reach, as after a change of password, the new one takes them.
         */
        (void)streams_load(ingest, name, err);
    }
    return switch_store(command, name, database, err);
}

Status disconnect_dbms(Command *command, Error *err) {
    char name[TABLE_NAME_ROOM];
    TRY(subject_as_database(command, name, err));
    if (current_store(command->ingest, name) == command->ingest->embedded)
        return error_set(err, ST_NOT_FOUND, "'%s' is not connected", name);
    TRY(streams_load(command->ingest, name, err));
    return switch_store(command, name, NULL, err);
}

Status command_link(Command *command, const char *name, Link **out, Error *err) {
    TRY(command->status);
    TRY(streams_load(command->ingest, name, err));
    return link_borrow(current_store(command->ingest, name), name, out, err);
}

Status drop_stored_table(Command *command, Error *err) {
    if (json_object_set_new(command->options, "table", json_string(command->subject)))
        return error_nomem(err);
    Link *link;
    TRY(command_link(command, option_table(command), &link, err));
    if (link->driver != &driver_embedded)
        return link_return(link, link_run(link, NULL, err, "DROP TABLE %s", link->sql_name));
    const char *sql = arena_printf(&link->arena, "DROP TABLE %s", link->sql_name);
    Query *query;
    Status st = sql ? command_open_query(command, &query, err) : error_nomem(err);
    if (!st) st = query_start(query, sql, &(Result *){NULL}, err);
    return link_return(link, st);
}

Status get_columns(Command *command, Error *err) {
    Link *link;
    json_t *described, *rows = command_keep(command, json_array());
    const char *name = option_table(command);
    TRY(command_link(command, name, &link, err));
    Status st = link_return(link, link->driver->describe(link, &described, err));
    for (size_t i = 1; !st && i < json_array_size(described); i++) {
        const json_t *row = json_array_get(described, i);
        reply_add(command, rows, json_pack("[OO]", json_array_get(row, 0), json_array_get(row, 1)));
    }
    json_decref(described);
    if (!st && !json_array_size(rows)) st = record_missing(RECORD_TABLE, name, err);
    return st ? st : reply_rows(command, rows, "Column Name|Column Type", err);
}

static json_t *describe_database(const Database *database, const char *name, size_t length) {
    const json_t *options = database->options;
    json_t *address =
        database->driver == &driver_postgres
            ? json_sprintf("%s:%s", json_text(options, "ip"), json_text(options, "port"))
            : json_string("Local");
    return json_pack("[s%ssoss]", name, length, database->driver->name, "user", address,
                     json_is_true(json_object_get(options, "unlog")) ? "Unlogged" : "Logged",
                     *json_text(options, "path") ? json_text(options, "path") : "Persistent");
}

Status get_databases(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    json_t *tables = command_keep(command, catalog_list(ingest->lake->catalog, RECORD_TABLE)),
           *found = command_keep(command, json_object());
    json_t *rows = command_keep(command, json_array());
    pthread_mutex_lock(&ingest->lock);
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const char *name = json_text(json_array_get(tables, i), "name");
        if (strchr(name, '.')) json_object_setn(found, name, strcspn(name, "."), json_true());
    }
    for (const Stream *stream = ingest->first_stream; stream; stream = stream->next)
        if (stream->pending.size)
            json_object_setn(found, stream->name, strcspn(stream->name, "."), json_true());
    for (const MapSlot *slot = ingest->connected.slots;
         slot && slot < ingest->connected.slots + ingest->connected.capacity; slot++)
        if (slot->key && slot->value) json_object_setn(found, slot->key, slot->size, json_true());
    for (void *at = json_object_iter(found); at; at = json_object_iter_next(found, at)) {
        const char *name = json_object_iter_key(at);
        reply_add(command, rows, describe_database(database_of(ingest, name), name, strlen(name)));
    }
    pthread_mutex_unlock(&ingest->lock);
    return reply_rows(command, rows,
                      "Logical DBMS|Database Type|Owner|IP:Port|Configuration|Storage", err);
}
