#include "catalog/external.h"

#include <stdlib.h>

#include "base/json.h"
#include "engine/datasets.h"
#include "remote/remote.h"

typedef struct {
    const char *names, *function;
    const char *format;       /* of an array format */
    const Selector *selector; /* of any other */
} FileType;

static const FileType file_types[] = {
    {"NC NETCDF", "read_netcdf", .format = "netcdf"},
    {"HDF5 H5", "read_hdf5", .format = "hdf5"},
    {"ZARR", "read_zarr", .format = "zarr"},
    {"TIFF TIF", "read_tiff", .format = "tiff"},
    {"ODV", "read_odv_ascii", .format = "odv"},
    {"ATLAS", "read_atlas", .format = "atlas"},
    {"BBF", "read_bbf", .format = "bbf"},
    {"PARQUET", "read_parquet", .selector = &parquet_selector},
    {"GEOPARQUET", "read_geoparquet", .selector = &parquet_selector},
    {"ARROW IPC", "read_arrow", .selector = &arrow_selector},
    {"CSV", "read_csv", .selector = &csv_selector},
};

const Selector *reader_selector(const char *function) {
    for (const FileType *type = file_types; type < file_types + COUNT_OF(file_types); type++) {
        size_t length = strlen(type->function);
        if (strncmp(function, type->function, length) != 0 ||
            (function[length] && strcmp(function + length, "_schema") != 0))
            continue;
        const Format *format = type->format ? format_named(type->format) : NULL;
        return format ? &format->selector : type->selector;
    }
    return NULL;
}

Status option_flag(const json_t *options, const char *key, bool *out, Error *err) {
    if (!json_object_get(options, key)) return ST_OK;
    TRY_IN(parse_flag(json_text(options, key), out, err), err, "option %s", key);
    return ST_OK;
}

json_t *option_list(const char *text) {
    json_t *items = json_array();
    while (*(text += strspn(text, " ,"))) {
        size_t whole = strcspn(text, ","), length = whole;
        while (text[length - 1] == ' ') length--;
        if (json_array_append_new(items, json_stringn(text, length))) {
            json_decref(items);
            return NULL;
        }
        text += whole;
    }
    return items;
}

static void write_list(Buffer *sql, const char *argument, const json_t *items) {
    buffer_printf(sql, ", %s := [", argument);
    for (size_t i = 0; i < json_array_size(items); i++) {
        buffer_puts(sql, i ? ", " : "");
        buffer_quote(sql, '\'', string_text(json_array_get(items, i)));
    }
    buffer_puts(sql, "]");
}

static void write_text(Buffer *sql, const char *argument, const char *text) {
    if (!*text) return;
    buffer_printf(sql, ", %s := ", argument);
    buffer_quote(sql, '\'', text);
}

static Status write_flag(Buffer *sql, const json_t *options, const char *key, const char *argument,
                         Error *err) {
    bool flag = false;
    TRY(option_flag(options, key, &flag, err));
    if (argument && json_object_get(options, key))
        buffer_printf(sql, ", %s := %s", argument, flag ? "true" : "false");
    return ST_OK;
}

static Status write_array_options(Buffer *sql, const FileType *type, const json_t *options,
                                  Error *err) {
    if (*json_text(options, "read_dimensions")) {
        json_t *dimensions = option_list(json_text(options, "read_dimensions"));
        sql->failed |= !dimensions;
        write_list(sql, "dimensions", dimensions);
        json_decref(dimensions);
    }
    const char *convention = json_text(options, "convention");
    if (*convention && !words_have("none", convention))
        return error_set(err, ST_UNSUPPORTED, "the convention '%s' is not supported", convention);
    write_text(sql, "\"group\"", json_text(options, "group"));
    bool has_two_readers = words_have("netcdf hdf5", type->format);
    TRY(write_flag(sql, options, "use_rust_reader", has_two_readers ? "use_rust_reader" : NULL,
                   err));
    return write_flag(sql, options, "enable_statistics", NULL, err);
}

static Status write_csv_options(Buffer *sql, const json_t *options, Error *err) {
    const char *delimiter = json_text(options, "delimiter"),
               *count = json_text(options, "infer_records");
    if (count[strspn(count, "0123456789")])
        return error_set(err, ST_INVALID, "option infer_records: '%s' is not a number", count);
    buffer_puts(sql, ", ");
    if (*delimiter)
        buffer_quote(sql, '\'', delimiter);
    else
        buffer_puts(sql, "NULL");
    if (*count) buffer_printf(sql, ", %s", count);
    return write_flag(sql, options, "has_header", "header", err);
}

static Status write_call(Buffer *sql, const FileType *type, json_t *table, Error *err) {
    const json_t *options = json_object_get(table, "options");
    const json_t *partitions = json_object_get(table, "partitions");
    bool is_crawled = json_object_get(table, "listing");
    buffer_printf(sql, "%s(", type->function);
    buffer_quote(sql, '\'', json_text(table, "location"));
    if (type->format) TRY(write_array_options(sql, type, options, err));
    if (type->selector == &csv_selector) TRY(write_csv_options(sql, options, err));
    TRY(write_flag(sql, options, "skip_errors", "skip_errors", err));
    if (is_crawled || json_array_size(partitions)) write_list(sql, "partitions", partitions);
    write_text(sql, "kept_listing", is_crawled ? json_text(table, "name") : "");
    buffer_puts(sql, ")");
    return ST_OK;
}

static const char *column_part(const json_t *columns, size_t index, size_t part) {
    return string_text(json_array_get(json_array_get(columns, index), part));
}

static bool is_declared(const json_t *columns, const char *name) {
    for (size_t i = 0; i < json_array_size(columns); i++)
        if (!strcmp(column_part(columns, i, 0), name)) return true;
    return false;
}

static void write_casts(Buffer *sql, const json_t *columns) {
    for (size_t i = 0; i < json_array_size(columns); i++) {
        buffer_puts(sql, i ? ", CAST(" : "CAST(");
        buffer_quote(sql, '"', column_part(columns, i, 0));
        buffer_printf(sql, " AS %s) AS ", column_part(columns, i, 1));
        buffer_quote(sql, '"', column_part(columns, i, 0));
    }
}

/* Declared columns stand for the whole table, unless they only give types to its partitions. */
static size_t count_file_columns(json_t *table) {
    const json_t *columns = json_object_get(table, "columns");
    const json_t *partitions = json_object_get(table, "partitions");
    size_t count = json_array_size(columns);
    for (size_t i = 0; i < json_array_size(partitions); i++)
        count -= count && is_declared(columns, string_text(json_array_get(partitions, i)));
    return count;
}

static void write_columns(Buffer *sql, json_t *table) {
    const json_t *columns = json_object_get(table, "columns");
    const json_t *partitions = json_object_get(table, "partitions");
    if (!count_file_columns(table)) {
        buffer_puts(sql, json_array_size(columns) ? "* REPLACE (" : "*");
        write_casts(sql, columns);
        buffer_puts(sql, json_array_size(columns) ? ")" : "");
        return;
    }
    write_casts(sql, columns);
    for (size_t i = 0; i < json_array_size(partitions); i++) {
        const char *name = string_text(json_array_get(partitions, i));
        if (is_declared(columns, name)) continue;
        buffer_puts(sql, ", ");
        buffer_quote(sql, '"', name);
    }
}

/* A CSV file's columns are declared by position. */
static void write_positions(Buffer *sql, json_t *table) {
    const json_t *partitions = json_object_get(table, "partitions"), *column;
    const char *opening = " AS files(";
    size_t index;
    json_array_foreach(json_object_get(table, "columns"), index, column) {
        if (array_find(partitions, json_array_get(column, 0)) < json_array_size(partitions))
            continue;
        buffer_puts(sql, opening);
        buffer_quote(sql, '"', string_text(json_array_get(column, 0)));
        opening = ", ";
    }
    buffer_puts(sql, *opening == ',' ? ")" : "");
}

void external_write_foreign(Buffer *sql, json_t *argument) {
    buffer_puts(sql, " FROM " FOREIGN_FUNCTION "(");
    json_quote(sql, argument);
    buffer_puts(sql, ")");
    json_decref(argument);
}

static Status remote_query(json_t *table, Buffer *sql, Error *err) {
    if (json_count(table, "partitions"))
        return error_set(err, ST_INVALID, "PARTITIONED BY is only for tables over files");
    buffer_puts(sql, "SELECT ");
    write_columns(sql, table);
    external_write_foreign(sql, json_pack("{s:s}", "table", json_text(table, "name")));
    return buffer_status(sql, err);
}

Status external_query(json_t *table, Buffer *sql, Error *err) {
    const char *name = json_text(table, "file_type");
    if (remote_opener(name)) return remote_query(table, sql, err);
    const FileType *type = file_types, *end = type + COUNT_OF(file_types);
    while (type < end && !words_have(type->names, name)) type++;
    if (words_have("DELTA ICEBERG ICECHUNK", name))
        return error_set(err, ST_UNSUPPORTED, "STORED AS %s is not supported", name);
    if (type == end)
        return error_set(err, ST_INVALID,
                         "STORED AS %s: expected NC, HDF5, ZARR, TIFF, ODV, ATLAS, BBF, PARQUET, "
                         "GEOPARQUET, ARROW, CSV, POSTGRES, MYSQL, ODBC or REMOTE",
                         name);
    buffer_puts(sql, "SELECT ");
    write_columns(sql, table);
    buffer_puts(sql, " FROM ");
    TRY(write_call(sql, type, table, err));
    if (type->selector == &csv_selector) write_positions(sql, table);
    return buffer_status(sql, err);
}
