/* AnyLog's record of files, the table almgm.tsd_info. A file's row there is in the same commit of
 * the journal as its own rows, so after a crash both are there or neither is. */
#include <gnutls/crypto.h>
#include <sodium.h>

#include "base/library.h"
#include "ingest/command.h"
#include "ingest/parcel.h"

#define SYMBOLS(X) X(gnutls_hash_init) X(gnutls_hash) X(gnutls_hash_deinit)
LIBRARY_DEFINE(gnutls, SYMBOLS)

static Status hash_file(const char *name, Span text, char out[HASH_DIGITS + 1], Error *err) {
    gnutls_hash_hd_t state;
    uint8_t digest[HASH_DIGITS / 2];
    TRY(gnutls_load(err));
    if (gnutls.gnutls_hash_init(&state, GNUTLS_DIG_MD5))
        return error_set(err, ST_IO, "update_tsd_info needs MD5, which this system refuses");
    gnutls.gnutls_hash(state, name, strlen(name));
    gnutls.gnutls_hash(state, text.at, text.size);
    gnutls.gnutls_hash_deinit(state, digest);
    sodium_bin2hex(out, HASH_DIGITS + 1, digest, sizeof digest);
    return ST_OK;
}

static Status find_table(Link *link, bool *exists, Error *err) {
    json_t *columns;
    Status st = link->driver->describe(link, &columns, err);
    *exists = first_cell(columns, 0);
    json_decref(columns);
    return st;
}

static Status create_if_missing(Link *link, Error *err) {
    bool exists;
    TRY(link->driver->begin(link, err));
    TRY(find_table(link, &exists, err));
    if (exists) return ST_OK;
    TRY(link->driver->create(link,
                             "file_id BIGINT, dbms_name TEXT, table_name TEXT, source TEXT, "
                             "file_hash TEXT, instructions TEXT, file_time TIMESTAMP, "
                             "\"rows\" BIGINT, status1 TEXT, status2 TEXT",
                             &(Slice){0}, err));
    return link->driver == &driver_embedded
               ? ST_OK
               : link_run(link, NULL, err, "CREATE INDEX tsd_info_hash ON tsd_info (file_hash)");
}

/* With every acknowledged row in the table. */
static Status borrow(Ingest *ingest, Link **out, Error *err) {
    TRY(streams_load(ingest, TSD_INFO, err));
    return link_borrow(current_store(ingest, TSD_INFO), TSD_INFO, out, err);
}

/* With `commanding` held. Makes the table, and learns its last file. */
static Status open_table(Ingest *ingest, Error *err) {
    Link *link;
    json_t *rows = NULL;
    TRY(borrow(ingest, &link, err));
    Status st = link->driver->end(link, create_if_missing(link, err), err);
    if (!st) st = link_run(link, &rows, err, "SELECT max(file_id) FROM %s", link->sql_name);
    if (!st && !ingest->next_file_id) ingest->next_file_id = cell_integer(first_cell(rows, 0)) + 1;
    json_decref(rows);
    return link_return(link, st);
}

Status create_tsd_info(Command *command, Error *err) {
    if (strcmp(option_name(command, "dbms", "almgm"), "almgm") != 0)
        option_fail(command, "dbms", "almgm");
    TRY(command->status);
    return open_table(command->ingest, err);
}

static Status refuse_repeat(Ingest *ingest, const char *name, const char *hash, Error *err) {
    Link *link;
    json_t *rows = NULL;
    bool exists;
    TRY(borrow(ingest, &link, err));
    char database[LONGEST_NAME + 1];
    *(char *)mempcpy(database, name, strcspn(name, ".")) = '\0';
    Status st = find_table(link, &exists, err);
    if (!st && exists)
        st =
            link_run(link, &rows, err,
                     "SELECT file_id FROM %s WHERE file_hash = %s AND dbms_name = %s AND "
                     "table_name = %s LIMIT 1",
                     link->sql_name, link_quote(link, '\'', hash), link_quote(link, '\'', database),
                     link_quote(link, '\'', strchr(name, '.') + 1));
    st = link_return(link, st);
    if (!st && first_cell(rows, 0))
        st = error_set(err, ST_EXISTS, "it repeats the file with file_id %lld in " TSD_INFO,
                       (long long)cell_integer(first_cell(rows, 0)));
    json_decref(rows);
    return st;
}

static Status add_row(Parcel *parcel, const char *name, const RowsLabel *label, Error *err) {
    char time[TIME_ROOM];
    json_t *texts = json_pack("{ss% ss so ss so ss ss}", "dbms_name", name, strcspn(name, "."),
                              "table_name", strchr(name, '.') + 1, "source",
                              json_from_bytes(*label->source ? label->source : "0"), "file_hash",
                              label->hash, "instructions",
                              json_from_bytes(*label->policy ? label->policy : "0"), "status1", "",
                              "status2", ""),
           *row = json_pack("{sI ss sI}", "file_id", (json_int_t)parcel->ingest->next_file_id++,
                            "file_time", time_text(micros_now(), time), "rows",
                            (json_int_t)parcel_rows(parcel));
    Buffer text = {.failed = json_object_update(row, texts)};
    json_write(&text, row);
    Span kept = text.failed ? (Span){0} : parcel_keep(parcel, text.data, text.size);
    Status st = kept.at ? parcel_add_own(parcel, TSD_INFO, kept, texts, err) : error_nomem(err);
    buffer_free(&text);
    json_decref(row);
    json_decref(texts);
    return st;
}

Status tsd_info_add(Parcel *parcel, RowsLabel *label, Span text, Error *err) {
    Ingest *ingest = parcel->ingest;
    pthread_mutex_lock(&ingest->lock);
    bool is_wanted = ingest->options.records_files && parcel->entries.size;
    pthread_mutex_unlock(&ingest->lock);
    if (!is_wanted) return ST_OK;
    char name[TABLE_NAME_ROOM];
    TRY(table_name(label->database, label->table, name, err));
    if (!*label->hash) TRY(hash_file(name, text, label->hash, err));
    Status st = ST_OK;
    if (!ingest->next_file_id) {
        pthread_mutex_lock(&ingest->commanding);
        st = open_table(ingest, err);
        pthread_mutex_unlock(&ingest->commanding);
    }
    /* Two equal requests are two sets of rows. Watched files are taken one at a time. */
    if (!st && parcel->sending == SENT_ARCHIVED_FILE)
        st = refuse_repeat(ingest, name, label->hash, err);
    /* The file is not at fault if the table cannot be read. */
    if (st && st != ST_EXISTS) return error_wrap(err, ST_IO, TSD_INFO);
    return st ? st : add_row(parcel, name, label, err);
}
