/* STORED AS ODBC: columns and filters. The database may be of any kind, so little is assumed. */
#include <math.h>
#include <stdlib.h>

#include "remote/odbc.h"

enum { NAME_CHARACTERS = 512 };

typedef struct {
    SQLSMALLINT type, scale;
    SQLULEN precision;
    SQLLEN is_unsigned;
    char type_name[64]; /* the database's own */
} Description;

/* Gives the Arrow format, and sets *fetched to the C type in which values are asked for. */
static const char *format_of(Database *database, const Description *column, int *fetched) {
    static const struct {
        int type, fetched, unsigned_fetched;
        const char *format, *unsigned_format;
    } numbers[] = {{SQL_BIT, SQL_C_BIT, SQL_C_BIT, "b", "b"},
                   {SQL_TINYINT, SQL_C_STINYINT, SQL_C_UTINYINT, "c", "C"},
                   {SQL_SMALLINT, SQL_C_SSHORT, SQL_C_USHORT, "s", "S"},
                   {SQL_INTEGER, SQL_C_SLONG, SQL_C_ULONG, "i", "I"},
                   {SQL_BIGINT, SQL_C_SBIGINT, SQL_C_UBIGINT, "l", "L"},
                   {SQL_REAL, SQL_C_FLOAT, SQL_C_FLOAT, "f", "f"},
                   {SQL_FLOAT, SQL_C_DOUBLE, SQL_C_DOUBLE, "g", "g"},
                   {SQL_DOUBLE, SQL_C_DOUBLE, SQL_C_DOUBLE, "g", "g"}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        if (numbers[i].type != column->type) continue;
        *fetched = column->is_unsigned ? numbers[i].unsigned_fetched : numbers[i].fetched;
        return column->is_unsigned ? numbers[i].unsigned_format : numbers[i].format;
    }
    switch (column->type) {
    case SQL_NUMERIC:
    case SQL_DECIMAL:
        *fetched = SQL_C_CHAR;
        return database_decimal_format(database, (int)MIN(column->precision, INT16_MAX),
                                       column->scale);
    case SQL_TYPE_DATE: *fetched = SQL_C_TYPE_TIMESTAMP; return "tdD";
    case SQL_TYPE_TIMESTAMP:
        *fetched = SQL_C_TYPE_TIMESTAMP;
        return strcmp(column->type_name, "timestamptz") ? "tsu:" : "tsu:UTC";
    case SQL_BINARY:
    case SQL_VARBINARY:
    case SQL_LONGVARBINARY: *fetched = SQL_C_BINARY; return "z";
    default: *fetched = SQL_C_WCHAR; return "u";
    }
}

/* Drivers pass off other types as text and money as numbers, and SQLite's columns hold anything. */
static bool is_comparable(const OdbcConnection *connection, const Description *column,
                          ArrowTag tag) {
    if (!strcmp(connection->system, "SQLite") ||
        words_have("money year oid xid", column->type_name))
        return false;
    return tag != ARROW_UTF8 ||
           words_have("varchar nvarchar varchar2 nvarchar2", column->type_name) ||
           (!strcmp(column->type_name, "text") && connection->is_postgres);
}

static Status add_column(Database *database, const OdbcConnection *connection, SQLUSMALLINT number,
                         char quote, Buffer *name, Error *err) {
    SQLHSTMT statement = connection->statement;
    SQLWCHAR wide[NAME_CHARACTERS];
    SQLSMALLINT length, is_nullable;
    Description described = {0};
    TRY(odbc_check(connection,
                   odbc.SQLDescribeColW(statement, number, wide, NAME_CHARACTERS, &length,
                                        &described.type, &described.precision, &described.scale,
                                        &is_nullable),
                   err));
    if (length >= NAME_CHARACTERS) return error_set(err, ST_LIMIT, "a column's name is too long");
    odbc.SQLColAttribute(statement, number, SQL_DESC_UNSIGNED, NULL, 0, NULL,
                         &described.is_unsigned);
    odbc.SQLColAttribute(statement, number, SQL_DESC_TYPE_NAME, described.type_name,
                         sizeof described.type_name, NULL, NULL);
    /* This is what psqlODBC says of a numeric without limits. */
    if (connection->is_postgres && described.precision == 28 && described.scale == 6)
        described.precision = 0;
    name->size = 0;
    TRY(odbc_recode(connection->to_utf8, wide, 2 * (size_t)length, name, err));
    int fetched;
    const char *format = format_of(database, &described, &fetched), *text = buffer_text(name);
    ForeignColumn *column;
    TRY(database_add_column(database, text, format, database_quote(database, "", quote, text, ""),
                            fetched, &column, err));
    column->gains_nulls = fetched == SQL_C_TYPE_TIMESTAMP;
    if (!is_comparable(connection, &described, column->field.type.tag)) column->compared = NULL;
    return ST_OK;
}

static Status describe(Database *database, void *state, Error *err) {
    OdbcConnection *connection = state;
    char quotes[8] = "";
    odbc.SQLGetInfo(connection->link, SQL_IDENTIFIER_QUOTE_CHAR, quotes, sizeof quotes, NULL);
    char quote = *quotes == '`' ? '`' : '"';
    TRY(database_name_table(database, quote, err));
    const char *sql =
        arena_printf(&database->arena, "SELECT * FROM %s WHERE 1 = 0", database->table.from);
    TRY(sql ? odbc_execute(connection, sql, err) : error_nomem(err));
    SQLSMALLINT count;
    TRY(odbc_check(connection, odbc.SQLNumResultCols(connection->statement, &count), err));
    Buffer name = {0};
    Status st = ST_OK;
    for (int number = 1; !st && number <= count; number++)
        st = add_column(database, connection, (SQLUSMALLINT)number, quote, &name, err);
    buffer_free(&name);
    return st;
}

/* A driver may round what it reads to six digits, so the bound is widened by more than that. */
static bool write_real(const ForeignTest *test, Buffer *sql) {
    double value = strtod(test->value, NULL), margin = fabs(value) * 1e-4 + 1e-30;
    buffer_printf(sql, "%.6e", *test->comparison == '<' ? value + margin : value - margin);
    return fabs(value) < 1e37 && words_have("< <= > >=", test->comparison);
}

/* Some databases round a fraction of a second, start at 1753, or show infinity as 9999. */
static bool write_moment(const ForeignTest *test, Buffer *sql) {
    const char *value = test->value, *fraction = strchr(value, '.');
    buffer_printf(sql, "{%s '%.19s'}", fraction ? "ts" : "d", value);
    return (!fraction || !strcmp(fraction, ".000000")) && strcmp(value, "1753") > 0 &&
           strcmp(value, "9999") < 0;
}

/* Any collation finds equal text. Some databases take '' for NULL, or a backslash for an escape. */
static bool write_value(const Database *database, const ForeignTest *test, Buffer *sql) {
    (void)database;
    switch (test->kind) {
    case FOREIGN_BOOLEAN: return false;
    case FOREIGN_EXACT: buffer_puts(sql, test->value); return true;
    case FOREIGN_REAL: return write_real(test, sql);
    case FOREIGN_TEXT:
        buffer_quote(sql, '\'', test->value);
        return !strcmp(test->comparison, "=") && *test->value && is_ascii(test->value) &&
               !strchr(test->value, '\\');
    default: return write_moment(test, sql);
    }
}

Status odbc_open(const Remote *remote, ForeignTable **out, Error *err) {
    static const DatabaseKind kind = {NULL,           odbc_connect,    NULL,       describe,
                                      odbc_read_rows, odbc_disconnect, write_value};
    return database_open(&kind, remote, out, err);
}
