#include <ctype.h>
#include <math.h>
#include <strings.h>

#include "query/json_form_internal.h"
#include "query/output/digits.h"

/* Aliases are written out at each use, so a small body could make a huge statement. */
enum { MOST_SQL_BYTES = 16 << 20 };

#define FORM_KEYS "select query_parameters from filter filters sort_by distinct offset limit output"

void append_number(Buffer *sql, double number) {
    char text[DIGITS_ROOM];
    buffer_append(sql, text, (size_t)(put_double(text, number) - text));
}

void append_double(Buffer *sql, double number) {
    buffer_puts(sql, "CAST('");
    append_number(sql, number);
    buffer_puts(sql, "' AS DOUBLE)");
}

bool append_simple_literal(Buffer *sql, const json_t *value) {
    double real = json_real_value(value);
    if (json_is_string(value))
        buffer_quote(sql, '\'', json_string_value(value));
    else if (json_is_boolean(value))
        buffer_puts(sql, json_is_true(value) ? "TRUE" : "FALSE");
    else if (json_is_integer(value))
        buffer_printf(sql, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value) && real == trunc(real) && fabs(real) < 0x1p53)
        buffer_printf(sql, "%.0f", real);
    else
        return false;
    return true;
}

static Status append_expression(const Form *form, json_t *item, bool is_argument, Error *err);

Status form_column(const Form *form, const char *name, Error *err) {
    if (form->sql->size > MOST_SQL_BYTES)
        return error_set(err, ST_LIMIT, "the query is over %d MiB as SQL", MOST_SQL_BYTES >> 20);
    json_t *item = json_object_get(form->aliases, name);
    if (item) return append_expression(&(Form){form->sql, NULL, form->qualifier}, item, false, err);
    if (!*name) return error_set(err, ST_INVALID, "a column's name is empty");
    buffer_puts(form->sql, form->qualifier);
    buffer_quote(form->sql, '"', name);
    return ST_OK;
}

/* A number is a DOUBLE, except that a whole argument stays whole, as counts of digits must. */
static Status append_value(Buffer *sql, const json_t *value, bool is_argument, Error *err) {
    if ((is_argument || !json_is_number(value)) && append_simple_literal(sql, value)) return ST_OK;
    if (json_is_number(value))
        append_double(sql, json_number_value(value));
    else if (json_is_null(value))
        buffer_puts(sql, "NULL");
    else
        return error_set(err, ST_INVALID, "value: expected a string, number, boolean or null");
    return ST_OK;
}

static Status append_call(const Form *form, json_t *item, Error *err) {
    const char *name;
    json_t *arguments = NULL, *argument;
    size_t index;
    TRY(members_check(item, "function args alias", err));
    TRY(member_required_text(item, "function", &name, err));
    TRY(member_list(item, "args", &arguments, err));
    const char *end = name;
    while (isalpha((unsigned char)*end) || *end == '_' ||
           (end > name && isdigit((unsigned char)*end)))
        end++;
    if (*end || end == name) return error_set(err, ST_INVALID, "unknown function '%s'", name);
    buffer_printf(form->sql, "%s(", name);
    json_array_foreach(arguments, index, argument) {
        if (index) buffer_puts(form->sql, ", ");
        TRY(append_expression(form, argument, true, err));
    }
    buffer_puts(form->sql, ")");
    return ST_OK;
}

static Status append_expression(const Form *form, json_t *item, bool is_argument, Error *err) {
    if (json_is_string(item)) return form_column(form, json_string_value(item), err);
    if (json_object_get(item, "function")) return append_call(form, item, err);
    json_t *value = json_object_get(item, "value");
    if (!json_is_object(item)) return error_set(err, ST_INVALID, "expected a name or an object");
    TRY(members_check(item, value ? "value alias" : "column column_name alias", err));
    if (value) return append_value(form->sql, value, is_argument, err);
    const char *name;
    TRY(member_required_text(item, "column column_name", &name, err));
    return form_column(form, name, err);
}

/* Its alias, else its column's name, else NULL. */
static const char *item_name(json_t *item) {
    return json_string_value(json_is_string(item) ? item
                                                  : member_find(item, "alias column column_name"));
}

static Status append_item(const Form *form, json_t *item, bool is_named, Error *err) {
    const char *alias = NULL;
    TRY(member_text(item, "alias", &alias, err));
    TRY(append_expression(form, item, false, err));
    /* An alias that repeats an unknown column's name would hide the engine's hint at the nearest.
     */
    const char *column = json_string_value(member_find(item, "column column_name"));
    bool is_renamed = form->aliases || (alias && !(column && !strcmp(alias, column)));
    if (is_named && is_renamed && item_name(item)) {
        buffer_puts(form->sql, " AS ");
        buffer_quote(form->sql, '"', item_name(item));
    }
    return ST_OK;
}

static Status append_items(const Form *form, const char *key, json_t *items, bool are_named,
                           Error *err) {
    json_t *item;
    size_t index;
    if (!json_array_size(items))
        return error_set(err, ST_INVALID, "%s: expected a list of at least one column", key);
    json_array_foreach(items, index, item) {
        if (index) buffer_puts(form->sql, ", ");
        TRY_IN(append_item(form, item, are_named, err), err, "%s[%zu]", key, index);
    }
    return ST_OK;
}

static Status append_select(const Form *form, json_t *select, json_t *distinct, Error *err) {
    const Form plain = {form->sql, NULL, ""}, qualified = {form->sql, form->aliases, "source."};
    size_t start = form->sql->size;
    buffer_puts(form->sql, "SELECT ");
    TRY(append_items(&plain, "select", select, true, err));
    if (!distinct) return ST_OK;

    form->sql->size = start;                             /* that only checked it */
    json_t *wrapped = member_find(distinct, "distinct"); /* as beacon-py sends it */
    if (wrapped) distinct = wrapped;
    TRY_IN(members_check(distinct, "on select", err), err, "distinct");
    buffer_puts(form->sql, "SELECT DISTINCT ON (");
    TRY(append_items(&qualified, "distinct.on", member_find(distinct, "on"), false, err));
    buffer_puts(form->sql, ") ");
    json_t *own = member_find(distinct, "select");
    return append_items(own ? form : &plain, "distinct.select", own ? own : select, true, err);
}

static const struct {
    const char *kind, *function, *keys;
} file_kinds[] = {
    {"netcdf", "read_netcdf", "paths dimensions"},
    {"nc", "read_netcdf", "paths dimensions"},
    {"hdf5", "read_hdf5", "paths dimensions"},
    /* beacon-py sends statistics_columns, a hint that changes no answer. */
    {"zarr", "read_zarr", "paths dimensions statistics_columns"},
    {"atlas", "read_atlas", "paths dimensions"},
    {"parquet", "read_parquet", "paths"},
    {"csv", "read_csv", "paths delimiter"},
    {"arrow", "read_arrow", "paths"},
    {"odv", "read_odv_ascii", "paths"},
    {"tiff", "read_tiff", "paths"},
    {"bbf", "read_bbf", "paths"},
};

static Status append_strings(Buffer *sql, const char *key, json_t *strings, Error *err) {
    size_t count = json_array_size(strings), index = 0;
    for (; json_is_string(json_array_get(strings, index)); index++) {
        buffer_puts(sql, index ? ", " : "[");
        buffer_quote(sql, '\'', json_string_value(json_array_get(strings, index)));
    }
    buffer_puts(sql, "]");
    if (count && index == count) return ST_OK;
    return error_set(err, ST_INVALID, "%s: expected a list of at least one string", key);
}

Status json_form_files(const char *kind, json_t *source, Buffer *sql, Error *err) {
    size_t row = 0;
    while (row < COUNT_OF(file_kinds) && strcasecmp(kind, file_kinds[row].kind)) row++;
    if (row == COUNT_OF(file_kinds))
        return error_set(err, ST_UNSUPPORTED, "files of kind '%s' are not supported", kind);
    const char *delimiter = NULL;
    TRY(members_check(source, file_kinds[row].keys, err));
    TRY(member_text(source, "delimiter", &delimiter, err));
    buffer_printf(sql, "%s(", file_kinds[row].function);
    TRY(append_strings(sql, "paths", member_find(source, "paths"), err));
    json_t *dimensions = member_find(source, "dimensions");
    if (delimiter || dimensions) buffer_puts(sql, ", ");
    if (delimiter) buffer_quote(sql, '\'', delimiter);
    if (dimensions) TRY(append_strings(sql, "dimensions", dimensions, err));
    buffer_puts(sql, ")");
    return ST_OK;
}

/* The one member of an object such as {"Asc": "time"}; NULL if it has more or fewer. */
static json_t *only_member(json_t *object, const char **key) {
    if (json_object_size(object) != 1) return NULL;
    *key = json_object_iter_key(json_object_iter(object));
    return json_object_iter_value(json_object_iter(object));
}

static Status append_from(json_t *from, const char *default_table, Buffer *sql, Error *err) {
    const char *kind;
    json_t *source = only_member(from, &kind);
    buffer_puts(sql, " FROM ");
    if (source)
        TRY(json_form_files(kind, source, sql, err));
    else if (!from || json_string_length(from))
        buffer_quote(sql, '"', from ? json_string_value(from) : default_table);
    else
        return error_set(err, ST_INVALID, "expected a table's name or {KIND: {\"paths\": [...]}}");
    return ST_OK;
}

static Status append_where(const Form *form, json_t *body, Error *err) {
    json_t *filter = member_find(body, "filter"), *filters = member_find(body, "filters");
    if (filter) {
        buffer_puts(form->sql, " WHERE ");
        TRY_IN(form_filter(form, filter, err), err, "filter");
    }
    if (filters) {
        buffer_puts(form->sql, filter ? " AND " : " WHERE ");
        TRY_IN(form_filter(form, filters, err), err, "filters");
    }
    return ST_OK;
}

static Status append_order(const Form *form, json_t *sort_by, Error *err) {
    json_t *sort;
    size_t index;
    json_array_foreach(sort_by, index, sort) {
        const char *way = "", *name = json_string_value(only_member(sort, &way));
        if (!name || (strcmp(way, "Asc") && strcmp(way, "Desc")))
            return error_set(err, ST_INVALID,
                             "sort_by[%zu]: expected {\"Asc\": column} or {\"Desc\": column}",
                             index);
        buffer_puts(form->sql, index ? ", " : " ORDER BY ");
        TRY(form_column(&(Form){form->sql, form->aliases, "source."}, name, err));
        buffer_printf(form->sql, " %s NULLS LAST", way);
    }
    return ST_OK;
}

static Status append_count(json_t *body, const char *key, Buffer *sql, Error *err) {
    json_t *count = member_find(body, key);
    if (!count) return ST_OK;
    buffer_printf(sql, " %s ", key);
    if (json_is_number(count) && json_number_value(count) >= 0 && append_simple_literal(sql, count))
        return ST_OK;
    return error_set(err, ST_INVALID, "%s: expected a whole number, 0 or more", key);
}

static Status compile(const Form *form, json_t *body, const char *default_table, Error *err) {
    json_t *select = member_find(body, "select query_parameters"), *sort_by = NULL, *item;
    json_t *distinct = member_find(body, "distinct");
    size_t index;
    TRY(members_check(body, FORM_KEYS " sql", err));
    if (!select) return error_set(err, ST_INVALID, "the query needs either sql or select");
    TRY(member_list(body, "sort_by", &sort_by, err));
    json_array_foreach(select, index, item) {
        if (item_name(item) && json_object_set(form->aliases, item_name(item), item))
            return error_nomem(err);
    }
    TRY(append_select(form, select, distinct, err));
    TRY_IN(append_from(member_find(body, "from"), default_table, form->sql, err), err, "from");
    if (sort_by || distinct) buffer_puts(form->sql, " AS source");
    TRY(append_where(form, body, err));
    TRY(append_order(form, sort_by, err));
    TRY(append_count(body, "limit", form->sql, err));
    TRY(append_count(body, "offset", form->sql, err));
    return buffer_status(form->sql, err);
}

/* A key of the JSON form beside `sql`, such as a limit, must not be ignored. */
static Status take_sql(json_t *body, const char *text, Buffer *sql, Error *err) {
    const char *key;
    json_t *value;
    json_object_foreach(body, key, value) {
        if (!json_is_null(value) && strcmp(key, "sql") && strcmp(key, "output"))
            return error_set(err, ST_INVALID, "unknown key '%s'; only output goes with sql", key);
    }
    buffer_puts(sql, text);
    return buffer_status(sql, err);
}

Status json_form_statement(json_t *body, const Settings *settings, Buffer *sql, Error *err) {
    const char *text = NULL;
    TRY(member_text(body, "sql", &text, err));
    if (text && !settings->enable_sql)
        return error_set(err, ST_DENIED, "SQL queries are not enabled");
    if (text) return take_sql(body, text, sql, err);
    Form form = {sql, json_object(), ""};
    Status st =
        form.aliases ? compile(&form, body, settings->default_table, err) : error_nomem(err);
    json_decref(form.aliases);
    return st;
}

Status json_form_output(json_t *body, const Writer **writer, json_t **options, Error *err) {
    json_t *output = member_find(body, "output"), *format = member_find(output, "format");
    if (!output) return ST_OK;
    TRY_IN(members_check(output, "format", err), err, "output");
    const char *name = json_string_value(format);
    json_t *own = only_member(format, &name);
    if (!name)
        return error_set(err, ST_INVALID, "output: format: expected a name or {NAME: options}");
    TRY(writer_named(name, writer, err));
    *options = json_is_null(own) ? NULL : own;
    return writer_check_options(*writer, *options, err);
}
