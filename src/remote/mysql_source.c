/* STORED AS MYSQL, through MariaDB's connector. A prepared statement makes the rows binary. */
#include <mysql.h>
#include <stdlib.h>

#include "base/library.h"
#include "remote/feed.h"
#include "remote/login.h"

// clang-format off
#define SYMBOLS(X) \
    X(mysql_init) X(mysql_options) X(mysql_real_connect) X(mysql_close) X(mysql_error) \
    X(mysql_get_socket) X(mysql_get_ssl_cipher) X(mysql_get_server_version) X(mysql_query) \
    X(mysql_store_result) X(mysql_free_result) X(mysql_fetch_field) X(mysql_fetch_row) \
    X(mysql_stmt_init) X(mysql_stmt_prepare) X(mysql_stmt_execute) X(mysql_stmt_field_count) \
    X(mysql_stmt_bind_result) X(mysql_stmt_fetch) X(mysql_stmt_fetch_column) X(mysql_stmt_error) \
    X(mysql_stmt_close) X(mariadb_connection)
// clang-format on
LIBRARY_DEFINE(mariadb, SYMBOLS)

/* The collation, if any, that orders by code point and minds trailing spaces. */
enum { HAS_0900_BIN = 1, HAS_NOPAD_BIN };
enum { BINARY_CHARSET = 63, FLOATING_DECIMALS = 31, CONNECT_SECONDS = 10 };

typedef struct {
    MYSQL *mysql;
    MYSQL_STMT *statement;
} Connection;

/* Where the connector puts a column's value. */
typedef struct {
    union {
        int64_t number;
        MYSQL_TIME time;
        char bytes[256]; /* holds any decimal; longer text is fetched again */
    };
    unsigned long length;
    my_bool is_null, is_cut;
} Slot;

static Status failure(const char *message, Error *err) {
    return error_set(err, ST_IO, "MySQL: %s", message);
}

/* In this order, as closing a live statement would first read all its rows. */
static void disconnect(void *state) {
    Connection *connection = state;
    mariadb.mysql_close(connection->mysql);
    if (connection->statement) mariadb.mysql_stmt_close(connection->statement);
    free(connection);
}

static int socket_of(void *connection) {
    return mariadb.mysql_get_socket(((Connection *)connection)->mysql);
}

static void set_tls(const Database *database, MYSQL *mysql) {
    const char *mode = database_option(database, "sslmode");
    const char *authority = database_option(database, "sslrootcert");
    my_bool encrypts = strcmp(mode, "disable") != 0, verifies = !strncmp(mode, "verify", 6);
    mariadb.mysql_options(mysql, MYSQL_OPT_SSL_ENFORCE, &encrypts);
    mariadb.mysql_options(mysql, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &verifies);
    if (!encrypts) return;
    mariadb.mysql_options(mysql, MYSQL_OPT_SSL_CERT, database_option(database, "sslcert"));
    mariadb.mysql_options(mysql, MYSQL_OPT_SSL_KEY, database_option(database, "sslkey"));
    if (!verifies) return;
    if (!authority) authority = getenv("SSL_CERT_FILE");
    mariadb.mysql_options(mysql, MYSQL_OPT_SSL_CA, authority);
    /* Unless authorities are named, the connector trusts any certificate of this machine. */
    if (!authority && login_is_local(database_option(database, "host")))
        mariadb.mysql_options(mysql, MYSQL_OPT_SSL_CAPATH, "/etc/ssl/certs");
}

static Status log_in(const Database *database, MYSQL *mysql, Error *err) {
    const char *host = database_option(database, "host");
    bool is_socket = *host == '/';
    unsigned port = 0, protocol = is_socket ? MYSQL_PROTOCOL_SOCKET : MYSQL_PROTOCOL_TCP;
    TRY(login_number(database->options, "port", UINT16_MAX, &port, err));
    char plugins[PATH_MAX]; /* MySQL's usual login is one of them */
    if (library_find_beside((void *)mariadb.mysql_init, "plugin", plugins))
        mariadb.mysql_options(mysql, MYSQL_PLUGIN_DIR, plugins);
    mariadb.mysql_options(mysql, MYSQL_OPT_PROTOCOL, &protocol);
    mariadb.mysql_options(mysql, MYSQL_OPT_CONNECT_TIMEOUT, &(unsigned){CONNECT_SECONDS});
    mariadb.mysql_options(mysql, MYSQL_OPT_LOCAL_INFILE, &(unsigned){0});
    mariadb.mysql_options(mysql, MYSQL_SET_CHARSET_NAME, "utf8mb4");
    set_tls(database, mysql);
    if (!mariadb.mysql_real_connect(
            mysql, is_socket ? NULL : host, database_option(database, "user"),
            database_option(database, "password"), database_option(database, "database"), port,
            is_socket ? host : NULL, 0))
        return failure(mariadb.mysql_error(mysql), err);
    if (!is_socket && !mariadb.mysql_get_ssl_cipher(mysql) &&
        !words_have("disable prefer", database_option(database, "sslmode")))
        return failure("the server does not offer TLS", err);
    return ST_OK;
}

static Status connect_to(const Database *database, void **out, Error *err) {
    TRY(mariadb_load(err));
    Connection *connection = *out = calloc(1, sizeof *connection);
    if (!connection || !(connection->mysql = mariadb.mysql_init(NULL))) return error_nomem(err);
    TRY(log_in(database, connection->mysql, err));
    /* By default the server gives up on a reader that pauses for a minute. */
    if (mariadb.mysql_query(connection->mysql,
                            "SET NAMES utf8mb4, time_zone = '+00:00', net_write_timeout = 86400, "
                            "sql_mode = 'NO_BACKSLASH_ESCAPES', sql_auto_is_null = 0, "
                            "sql_select_limit = 18446744073709551615"))
        return failure(mariadb.mysql_error(connection->mysql), err);
    return ST_OK;
}

/* Gives the Arrow format, and sets *fetched to the type in which values are asked for. */
static const char *format_of(Database *database, const MYSQL_FIELD *field, int *fetched) {
    bool is_unsigned = field->flags & UNSIGNED_FLAG;
    *fetched = field->type;
    switch (field->type) {
    case MYSQL_TYPE_TINY: return is_unsigned ? "C" : "c";
    case MYSQL_TYPE_YEAR:
    case MYSQL_TYPE_SHORT: *fetched = MYSQL_TYPE_SHORT; return is_unsigned ? "S" : "s";
    case MYSQL_TYPE_INT24:
    case MYSQL_TYPE_LONG: *fetched = MYSQL_TYPE_LONG; return is_unsigned ? "I" : "i";
    case MYSQL_TYPE_BIT: *fetched = MYSQL_TYPE_LONGLONG; return "L";
    case MYSQL_TYPE_LONGLONG: return is_unsigned ? "L" : "l";
    case MYSQL_TYPE_FLOAT: return "f";
    case MYSQL_TYPE_DOUBLE: return "g";
    case MYSQL_TYPE_DATE: return "tdD";
    case MYSQL_TYPE_DATETIME: return "tsu:";
    case MYSQL_TYPE_TIMESTAMP: return "tsu:UTC";
    case MYSQL_TYPE_TIME: return "tDu";
    case MYSQL_TYPE_NEWDECIMAL: /* the length counts the sign and the point */
        return database_decimal_format(database,
                                       (int)field->length - !is_unsigned - (field->decimals > 0),
                                       (int)field->decimals);
    default:
        *fetched = MYSQL_TYPE_BLOB;
        return field->charsetnr == BINARY_CHARSET && field->type != MYSQL_TYPE_JSON ? "z" : "u";
    }
}

static Status add_column(Database *database, const MYSQL_FIELD *field, Error *err) {
    int fetched;
    const char *format = format_of(database, field, &fetched);
    /* Bits come as bytes. Enumerations, sets and JSON are not compared as the text they show. */
    bool is_bits = field->type == MYSQL_TYPE_BIT;
    bool is_shown = field->flags & (ENUM_FLAG | SET_FLAG) || field->type == MYSQL_TYPE_JSON;
    const char *selected = database_quote(database, is_shown ? "CONCAT(" : "", '`', field->name,
                                          is_shown  ? ")"
                                          : is_bits ? " + 0"
                                                    : "");
    ForeignColumn *column;
    TRY(database_add_column(database, field->name, format, selected, fetched, &column, err));
    ArrowTag tag = column->field.type.tag;
    column->gains_nulls = tag == ARROW_DATE || tag == ARROW_TIMESTAMP;
    /* The server takes 70 for the year 1970, and rounds what it compares with a FLOAT(7,2). */
    if (field->type == MYSQL_TYPE_YEAR ||
        (tag == ARROW_FLOAT && field->decimals < FLOATING_DECIMALS) ||
        (field->type == MYSQL_TYPE_NEWDECIMAL && tag != ARROW_DECIMAL))
        column->compared = NULL;
    return ST_OK;
}

/* The caller frees the result. Empties `sql`. */
static Status ask(MYSQL *mysql, Buffer *sql, MYSQL_RES **out, Error *err) {
    Status st = buffer_status(sql, err);
    if (!st && (mariadb.mysql_query(mysql, buffer_text(sql)) ||
                !(*out = mariadb.mysql_store_result(mysql))))
        st = failure(mariadb.mysql_error(mysql), err);
    buffer_free(sql);
    return st;
}

static Status measure(Database *database, MYSQL *mysql, Error *err) {
    unsigned long version = mariadb.mysql_get_server_version(mysql);
    database->abilities = mariadb.mariadb_connection(mysql) ? HAS_NOPAD_BIN * (version >= 100202)
                                                            : HAS_0900_BIN * (version >= 80017);
    Buffer sql = {0};
    buffer_puts(&sql, "SELECT table_rows FROM information_schema.tables WHERE table_schema = ");
    buffer_quote(&sql, '\'',
                 database->schema ? database->schema : json_text(database->options, "database"));
    buffer_puts(&sql, " AND table_name = ");
    buffer_quote(&sql, '\'', database->name);
    MYSQL_RES *result;
    TRY(ask(mysql, &sql, &result, err));
    MYSQL_ROW row = mariadb.mysql_fetch_row(result);
    if (row && *row) database->table.rows = strtoull(*row, NULL, 10);
    mariadb.mysql_free_result(result);
    return ST_OK;
}

static Status describe(Database *database, void *connection, Error *err) {
    MYSQL *mysql = ((Connection *)connection)->mysql;
    TRY(database_name_table(database, '`', err));
    Buffer sql = {0};
    buffer_printf(&sql, "SELECT * FROM %s LIMIT 0", database->table.from);
    MYSQL_RES *result;
    TRY(ask(mysql, &sql, &result, err));
    Status st = ST_OK;
    for (const MYSQL_FIELD *field; !st && (field = mariadb.mysql_fetch_field(result));)
        st = add_column(database, field, err);
    mariadb.mysql_free_result(result);
    return st ? st : measure(database, mysql, err);
}

/* Equality with ASCII, which any column can hold, keeps the column's collation and so its index. */
static bool write_text(const Database *database, const ForeignTest *test, Buffer *sql) {
    buffer_quote(sql, '\'', test->value);
    if (!strcmp(test->comparison, "=") && is_ascii(test->value)) return true;
    buffer_printf(sql, " COLLATE utf8mb4_%s_bin",
                  database->abilities == HAS_NOPAD_BIN ? "nopad" : "0900");
    return database->abilities;
}

static bool write_value(const Database *database, const ForeignTest *test, Buffer *sql) {
    const char *value = test->value;
    switch (test->kind) {
    case FOREIGN_TEXT: return write_text(database, test, sql);
    case FOREIGN_REAL: buffer_printf(sql, "%s%s", value, strchr(value, 'e') ? "" : "e0"); break;
    case FOREIGN_DATE: buffer_printf(sql, "DATE '%s'", value); break;
    case FOREIGN_TIMESTAMP:
    case FOREIGN_TIMESTAMP_TZ: buffer_printf(sql, "TIMESTAMP '%s'", value); break;
    default: buffer_puts(sql, value);
    }
    /* The server turns the constant into a TIMESTAMP, which has only these years. */
    return test->kind != FOREIGN_TIMESTAMP_TZ ||
           (strcmp(value, "1971") > 0 && strcmp(value, "2038") < 0);
}

static void add_time(Cells *cells, const MYSQL_TIME *time) {
    int64_t micros =
        micros_of_clock(time->hour, time->minute, time->second) + (int64_t)time->second_part;
    if (cells->field->type.tag == ARROW_DURATION)
        cells_add_fixed(cells, &(int64_t){time->neg ? -micros : micros}, sizeof micros);
    else
        cells_add_moment(cells, (Date){time->year, (int)time->month, (int)time->day}, micros);
}

static Status add_long_bytes(Cells *cells, MYSQL_STMT *statement, unsigned column,
                             unsigned long length, Error *err) {
    MYSQL_BIND whole = {
        .buffer_type = MYSQL_TYPE_BLOB, .buffer = malloc(length), .buffer_length = length};
    if (!whole.buffer) return error_nomem(err);
    Status st = mariadb.mysql_stmt_fetch_column(statement, &whole, column, 0)
                    ? failure(mariadb.mysql_stmt_error(statement), err)
                    : cells_add_bytes(cells, whole.buffer, length, err);
    free(whole.buffer);
    return st;
}

static Status add_value(Cells *cells, MYSQL_STMT *statement, unsigned column,
                        const MYSQL_BIND *bind, Error *err) {
    Slot *slot = bind->buffer;
    const ArrowType *type = &cells->field->type;
    if (slot->is_null)
        cells_add_null(cells);
    else if (type->layout == LAYOUT_BYTES)
        return slot->length > bind->buffer_length
                   ? add_long_bytes(cells, statement, column, slot->length, err)
                   : cells_add_bytes(cells, slot->bytes, slot->length, err);
    else if (slot->is_cut)
        return error_set(err, ST_CORRUPT, "a value does not fit the column's type");
    else if (bind->buffer_type == MYSQL_TYPE_NEWDECIMAL) {
        slot->bytes[MIN(slot->length, bind->buffer_length)] = 0;
        return cells_add_digits(cells, slot->bytes, err);
    } else if (type->tag == ARROW_INT || type->tag == ARROW_FLOAT)
        cells_add_fixed(cells, slot->bytes, (size_t)type->width);
    else
        add_time(cells, &slot->time);
    return ST_OK;
}

static Status fetch_rows(RowReader *reader, MYSQL_STMT *statement, const MYSQL_BIND *binds,
                         Error *err) {
    int fetched;
    while (!(fetched = mariadb.mysql_stmt_fetch(statement)) || fetched == MYSQL_DATA_TRUNCATED) {
        size_t size = 0;
        for (unsigned i = 0; i < reader->count; i++) {
            size += *binds[i].length;
            TRY_IN(add_value(&reader->cells[i], statement, i, &binds[i], err), err, "column %s",
                   reader->cells[i].field->schema.name);
        }
        TRY(feed_end_row(reader, size, err));
    }
    if (fetched == MYSQL_NO_DATA) return ST_OK;
    /* What goes wrong between rows is noted on the connection. */
    return failure(mariadb.mysql_error(((Connection *)reader->connection)->mysql), err);
}

static Status bind_and_fetch(RowReader *reader, MYSQL_STMT *statement, Arena *arena, Error *err) {
    size_t count = MAX(reader->count, 1);
    MYSQL_BIND *binds = ARENA_NEW(arena, MYSQL_BIND, count);
    Slot *slots = ARENA_NEW(arena, Slot, count);
    if (!binds || !slots) return error_nomem(err);
    if (mariadb.mysql_stmt_field_count(statement) != count)
        return failure("the result does not have the columns that were asked for", err);
    binds->buffer_type = MYSQL_TYPE_NULL;
    for (size_t i = 0; i < reader->count; i++) {
        const ArrowType *type = &reader->cells[i].field->type;
        binds[i] =
            (MYSQL_BIND){.buffer_type = reader->database->types[reader->columns[i]],
                         .buffer = &slots[i],
                         .buffer_length = sizeof slots[i].bytes - 1,
                         .length = &slots[i].length,
                         .is_null = &slots[i].is_null,
                         .error = &slots[i].is_cut,
                         .is_unsigned = (my_bool)(type->tag == ARROW_INT && !type->fields[1])};
    }
    if (mariadb.mysql_stmt_bind_result(statement, binds))
        return failure(mariadb.mysql_stmt_error(statement), err);
    return fetch_rows(reader, statement, binds, err);
}

static Status read_rows(RowReader *reader, Error *err) {
    Connection *connection = reader->connection;
    if (connection->statement) mariadb.mysql_stmt_close(connection->statement);
    MYSQL_STMT *statement = connection->statement = mariadb.mysql_stmt_init(connection->mysql);
    if (!statement) return error_nomem(err);
    if (mariadb.mysql_stmt_prepare(statement, reader->sql, strlen(reader->sql)) ||
        mariadb.mysql_stmt_execute(statement))
        return failure(mariadb.mysql_stmt_error(statement), err);
    Arena arena = {0};
    Status st = bind_and_fetch(reader, statement, &arena, err);
    arena_free(&arena);
    return st;
}

Status mysql_open(const Remote *remote, ForeignTable **out, Error *err) {
    static const DatabaseKind kind = {"3306",    connect_to, socket_of,  describe,
                                      read_rows, disconnect, write_value};
    return database_open(&kind, remote, out, err);
}
