#include "query/describe.h"

#include "base/json.h"
#include "wire/type_name.h"

#define SUMMARY_COLUMNS                                                            \
    "column_name,column_type,min,max,distinct BIGINT,avg DOUBLE,std DOUBLE,count " \
    "BIGINT,null_percentage DOUBLE"

Status rows_query(const char *columns, const json_t *rows, Buffer *out, Error *err) {
    buffer_puts(out, "SELECT unnest(from_json(");
    json_quote(out, rows);
    buffer_puts(out, ", '[{");
    for (const char *at = columns; *at; at += *at == ',') {
        int name = (int)strcspn(at, " ,"), whole = (int)strcspn(at, ",");
        buffer_printf(out, "%s\"%.*s\": \"%.*s%s\"", at > columns ? ", " : "", name, at,
                      whole - name, at + name, whole > name ? "" : "VARCHAR");
        at += whole;
    }
    buffer_puts(out, "}]'), max_depth := 2)");
    return buffer_status(out, err);
}

Status query_answer_rows(Query *query, const char *columns, const json_t *rows, Error *err) {
    Buffer sql = {0};
    Status st = rows_query(columns, rows, &sql, err);
    if (!st) return query_answer(query, &sql, err);
    buffer_free(&sql);
    return st;
}

static json_t *column_of(const ArrowSchema *field) {
    Buffer type = {0};
    arrow_type_name(field, &type);
    json_t *column =
        json_pack("{s:s,s:s,s:s}", "column_name", field->name, "data_type", buffer_text(&type),
                  "is_nullable", field->flags & ARROW_FLAG_NULLABLE ? "YES" : "NO");
    buffer_free(&type);
    return column;
}

Status query_columns(Query *query, const char *sql, json_t **out, Error *err) {
    const char *no_rows = arena_printf(&query->arena, "SELECT * FROM (%s) LIMIT 0", sql);
    if (!no_rows || !(*out = query_keep(query, json_array()))) return error_nomem(err);
    Result *result;
    TRY(session_query(query->session, no_rows, &result, err));
    const ArrowSchema *schema = result_schema(result);
    Status st = ST_OK;
    for (int64_t i = 0; !st && i < schema->n_children; i++)
        if (json_array_append_new(*out, column_of(schema->children[i]))) st = error_nomem(err);
    result_close(result);
    return st;
}

Status describe_query(Query *query, const char *sql, Buffer *out, Error *err) {
    json_t *columns;
    TRY(query_columns(query, sql, &columns, err));
    return rows_query("column_name,data_type,is_nullable", columns, out, err);
}

static void write_extreme(Buffer *out, const char *function, const char *type, size_t i) {
    if (words_have("List* Struct* Map* FixedSizeList* Binary", type))
        buffer_printf(out, ", %s: NULL::VARCHAR", function);
    else if (words_have("Timestamp*", type))
        buffer_printf(out, ", %s: replace(%s(c%zu)::VARCHAR, ' ', 'T')", function, function, i);
    else
        buffer_printf(out, ", %s: %s(c%zu)::VARCHAR", function, function, i);
}

static void write_summary(Buffer *out, const json_t *column, size_t i) {
    const char *type = json_text(column, "data_type");
    buffer_puts(out, "{column_name: ");
    buffer_quote(out, '\'', json_text(column, "column_name"));
    buffer_puts(out, ", column_type: ");
    buffer_quote(out, '\'', type);
    write_extreme(out, "min", type, i);
    write_extreme(out, "max", type, i);
    buffer_printf(out, ", 'distinct': count(DISTINCT c%zu)", i);
    /* The engine's deviation fails on an infinity, where the answer is NaN. */
    if (words_have("Int8 Int16 Int32 Int64 UInt* Float* Decimal*", type))
        buffer_printf(
            out,
            ", avg: avg(c%zu), std: stddev(CASE WHEN isfinite(c%zu::DOUBLE) THEN c%zu END)"
            " + 0 * avg(c%zu)",
            i, i, i, i);
    else
        buffer_puts(out, ", avg: NULL::DOUBLE, std: NULL::DOUBLE");
    buffer_printf(out,
                  ", count: count(c%zu), null_percentage: 100 * (count(*) - count(c%zu)) / "
                  "nullif(count(*), 0)}",
                  i, i);
}

/* ST_UNSUPPORTED leaves it to the engine. */
static Status summarize_in_scan(Query *query, const char *sql, const json_t *columns, Buffer *out,
                                Error *err) {
    json_t *rows = query_keep(query, json_array());
    if (!rows) return error_nomem(err);
    if (query->only_describes) return rows_query(SUMMARY_COLUMNS, rows, out, err);
    TRY(session_summarize(query->session, sql, rows, err));
    if (json_array_size(rows) != json_array_size(columns)) return ST_UNSUPPORTED;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i), *column = json_array_get(columns, i);
        if (json_object_set(row, "column_name", json_member(column, "column_name")) ||
            json_object_set(row, "column_type", json_member(column, "data_type")))
            return error_nomem(err);
    }
    return rows_query(SUMMARY_COLUMNS, rows, out, err);
}

Status summarize_query(Query *query, const char *sql, bool is_run, Buffer *out, Error *err) {
    json_t *columns;
    TRY(query_columns(query, sql, &columns, err));
    Status st = is_run ? summarize_in_scan(query, sql, columns, out, err) : ST_UNSUPPORTED;
    if (st != ST_UNSUPPORTED) return st;
    buffer_puts(out, "SELECT unnest([");
    for (size_t i = 0; i < json_array_size(columns); i++) {
        buffer_puts(out, i ? ", " : "");
        write_summary(out, json_array_get(columns, i), i);
    }
    buffer_printf(out, "], max_depth := 2) FROM (%s) AS summarized(", sql);
    for (size_t i = 0; i < json_array_size(columns); i++)
        buffer_printf(out, "%sc%zu", i ? ", " : "", i);
    buffer_puts(out, ")");
    return buffer_status(out, err);
}
