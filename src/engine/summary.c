#include "engine/summary.h"

#include <math.h>

#include "engine/reduction.h"
#include "scan/overview.h"

static duckdb_value value_of(Type type, Scalar cell) {
    switch (type) {
    case TYPE_U64: return duckdb_create_uint64(cell.u);
    case TYPE_F32: return duckdb_create_float((float)cell.f);
    case TYPE_F64: return duckdb_create_double(cell.f);
    case TYPE_BOOL: return duckdb_create_bool(cell.i);
    case TYPE_TIME: return duckdb_create_timestamp((duckdb_timestamp){cell.i});
    case TYPE_TIME_NS: return duckdb_create_timestamp_ns((duckdb_timestamp_ns){cell.i});
    default: return duckdb_create_int64(cell.i);
    }
}

/* Spelled by the engine, as for any other source. */
static json_t *extreme_text(const Column *column, const ColumnOverview *seen, Scalar cell) {
    if (!seen->count || column->is_list || column->type == TYPE_BLOB) return json_null();
    if (type_is_text(column->type)) return json_stringn(text_data(&cell.text), cell.text.size);
    duckdb_value value = value_of(column->type, cell);
    char *text = duckdb_get_varchar(value);
    for (char *space = text; space && (space = strchr(space, ' '));) *space = 'T';
    json_t *string = json_string(text);
    duckdb_free(text);
    duckdb_destroy_value(&value);
    return string;
}

static json_t *quotient(bool is_given, double dividend, uint64_t divisor) {
    return is_given ? json_real(dividend / (double)divisor) : json_null();
}

static json_t *row_of(const Column *column, const ColumnOverview *seen, uint64_t rows) {
    bool has_numbers = type_is_numeric(column->type) && !column->is_list && seen->count;
    json_t *deviation = has_numbers && seen->count > 1
                            ? json_real(sqrt(seen->squares / (double)(seen->count - 1)))
                            : json_null();
    return json_pack(
        "{s:o,s:o,s:I,s:o,s:o,s:I,s:o}", "min", extreme_text(column, seen, seen->least), "max",
        extreme_text(column, seen, seen->greatest), "distinct", (json_int_t)seen->distinct, "avg",
        quotient(has_numbers, seen->sum, seen->count), "std", deviation, "count",
        (json_int_t)seen->count, "null_percentage",
        quotient(rows, 100 * (double)(rows - seen->count), rows));
}

Status summary_of_plan(const Plan *plan, json_t *out, Error *err) {
    if (!plan->is_simple || !reduction_scan_does_all(plan)) return ST_UNSUPPORTED;
    Call *call = plan->scans->call;
    Collection *c = call->collection;
    /* What is skipped is listed only for the statement that gives the answer. */
    if (c->options.skips_errors) return ST_UNSUPPORTED;
    Arena *arena = &call->session->statement_arena;
    size_t count = plan->outputs.count;
    uint32_t *columns = ARENA_NEW(arena, uint32_t, count);
    if (!columns) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        const Term *term = plan->outputs.items[i];
        if (!term || term->kind != TERM_COLUMN) return ST_UNSUPPORTED;
        columns[i] = term->column;
    }
    Overview overview;
    Status st = overview_take((ScanOptions){c, columns, count, .predicate = call->plan.predicate},
                              arena, &overview, err);
    if (st) return st == ST_INVALID ? ST_UNSUPPORTED : st;
    for (size_t i = 0; i < count; i++) {
        const ColumnOverview *seen = &overview.columns[i];
        const Column *column = &c->columns[columns[i]];
        /* The scan takes integers as signed. */
        bool has_wrapped = column->type == TYPE_U64 && !column->is_list && seen->greatest.i < 0;
        if (has_wrapped || !isfinite(seen->sum) || !isfinite(seen->squares)) return ST_UNSUPPORTED;
        if (json_array_append_new(out, row_of(column, seen, overview.rows)))
            return error_nomem(err);
    }
    return ST_OK;
}
