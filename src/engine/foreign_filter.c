/* A plan's filters as a remote's WHERE clause. Negation is moved to the leaves, so that a leaf
 * which cannot be sent may count as true. */
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "engine/foreign_call.h"
#include "engine/tree.h"

/* Remotes refuse statements, or plan them slowly, long before they run out of memory. */
enum { MOST_CONDITION_BYTES = 256 << 10 };

#define SMALL_INTEGERS " TINYINT SMALLINT UTINYINT USMALLINT "
#define EXACT_NUMBERS SMALL_INTEGERS "INTEGER UINTEGER BIGINT UBIGINT HUGEINT DECIMAL "

static bool has_type_among(const Term *term, const char *ids) {
    return words_have(ids, json_text(term->type, "id"));
}

static bool keeps_value(const Term *from, const Term *to) {
    if (has_type_among(from, EXACT_NUMBERS) && has_type_among(to, EXACT_NUMBERS))
        return decimal_scale(to->type) >= decimal_scale(from->type);
    if (term_has_type(to, "DOUBLE"))
        return has_type_among(from, SMALL_INTEGERS "INTEGER UINTEGER FLOAT ");
    return term_has_type(to, "TIMESTAMP") && has_type_among(from, "DATE TIMESTAMP_S TIMESTAMP_MS");
}

/* The column under casts that change no value; NULL if there is none. */
static const Term *plain_column(const Term *term) {
    while (term && term->kind == TERM_CAST && term->children[0] &&
           !json_is_true(json_member(term->node, "try_cast")) &&
           keeps_value(term->children[0], term))
        term = term->children[0];
    return term && term->kind == TERM_COLUMN ? term : NULL;
}

static bool spell_time(const char *id, int64_t count, ForeignKind *kind, Buffer *text) {
    static const struct {
        const char *id;
        ForeignKind kind;
        int64_t multiplier, divisor; /* to microseconds */
    } units[] = {{"DATE", FOREIGN_DATE, SECONDS_PER_DAY * MICROS_PER_SECOND, 1},
                 {"TIMESTAMP_S", FOREIGN_TIMESTAMP, MICROS_PER_SECOND, 1},
                 {"TIMESTAMP_MS", FOREIGN_TIMESTAMP, 1000, 1},
                 {"TIMESTAMP", FOREIGN_TIMESTAMP, 1, 1},
                 {"TIMESTAMP_NS", FOREIGN_TIMESTAMP, 1, 1000},
                 {"TIMESTAMP WITH TIME ZONE", FOREIGN_TIMESTAMP_TZ, 1, 1}};
    size_t u = 0;
    int64_t micros;
    while (u < COUNT_OF(units) && strcmp(units[u].id, id) != 0) u++;
    if (u == COUNT_OF(units) || count % units[u].divisor ||
        __builtin_mul_overflow(count / units[u].divisor, units[u].multiplier, &micros))
        return false;
    int64_t seconds = floor_div(micros, MICROS_PER_SECOND);
    int64_t days = floor_div(seconds, SECONDS_PER_DAY);
    Date date = date_from_days(days);
    if (date.year < 1 || date.year > 9999) return false;
    int clock = (int)(seconds - days * SECONDS_PER_DAY);
    buffer_printf(text, "%04" PRId64 "-%02d-%02d", date.year, date.month, date.day);
    if ((*kind = units[u].kind) != FOREIGN_DATE)
        buffer_printf(text, " %02d:%02d:%02d.%06" PRId64, clock / 3600, clock / 60 % 60, clock % 60,
                      micros - seconds * MICROS_PER_SECOND);
    return true;
}

static bool spell_constant(const Term *constant, ForeignKind *kind, Buffer *text) {
    const json_t *content = json_member(constant->node, "value");
    __int128 integer;
    double real;
    if (term_has_type(constant, "VARCHAR")) {
        *kind = FOREIGN_TEXT;
        buffer_puts(text, json_text(constant->node, "value"));
        return json_is_string(content) && text->size == json_string_length(content) &&
               !*json_text(json_member(constant->type, "type_info"), "collation");
    }
    if (has_type_among(constant, "FLOAT DOUBLE")) {
        *kind = FOREIGN_REAL;
        if (!constant_real(constant->node, &real)) return false;
        buffer_printf(text, "%.17g", term_has_type(constant, "FLOAT") ? (float)real : real);
        return isfinite(real);
    }
    if (!constant_integer(constant->node, &integer)) return false;
    *kind = term_has_type(constant, "BOOLEAN") ? FOREIGN_BOOLEAN : FOREIGN_EXACT;
    if (*kind == FOREIGN_BOOLEAN)
        buffer_puts(text, integer ? "true" : "false");
    else if (has_type_among(constant, EXACT_NUMBERS))
        decimal_write(integer, decimal_scale(constant->type), text);
    else
        return spell_time(json_text(constant->type, "id"), (int64_t)integer, kind, text);
    return true;
}

static const char *compared_name(const ForeignTable *table, const Term *operand) {
    const Term *column = plain_column(operand);
    return column ? table->columns[column->column].compared : NULL;
}

/* Several constants make a list for IN or NOT IN. */
static bool write_test(const ForeignTable *table, const Term *operand, Comparison comparison,
                       const Term *const *constants, size_t count, Buffer *sql) {
    static const char *const signs[] = {"=", "<>", "<", ">=", ">", "<="};
    const char *name = compared_name(table, operand);
    if (!name || comparison >= IS_SAME || !count) return false;
    const char *listing = comparison == IS_EQUAL ? "IN (" : "NOT IN (";
    buffer_printf(sql, "(%s %s%s", name, count > 1 ? listing : signs[comparison],
                  count > 1 ? "" : " ");
    ForeignTest test = {plain_column(operand)->column, .comparison = signs[comparison]};
    Buffer text = {0};
    bool is_written = true;
    for (size_t i = 0; is_written && i < count; i++) {
        text.size = 0;
        buffer_puts(sql, i ? ", " : "");
        is_written = constants[i] && constants[i]->kind == TERM_CONSTANT &&
                     spell_constant(constants[i], &test.kind, &text);
        test.value = buffer_text(&text);
        is_written = is_written && !text.failed && table->driver->write_value(table, &test, sql);
    }
    buffer_free(&text);
    buffer_puts(sql, count > 1 ? "))" : ")");
    return is_written;
}

static bool write_term(const ForeignTable *table, const Term *term, bool is_negated, Buffer *sql);

/* An AND does without the terms that cannot be written; an OR needs them all. */
static bool write_terms(const ForeignTable *table, Terms terms, bool is_and, bool is_negated,
                        Buffer *sql) {
    size_t start = sql->size;
    for (size_t i = 0; i < terms.count; i++) {
        size_t before = sql->size;
        if (before > start) buffer_puts(sql, is_and ? " AND " : " OR ");
        if (write_term(table, terms.items[i], is_negated, sql) && sql->size <= MOST_CONDITION_BYTES)
            continue;
        if (!is_and) return false;
        sql->size = before;
    }
    return sql->size > start;
}

/* Holds wherever the term is true, or if negated false. On failure, what it wrote is of no use. */
static bool write_term(const ForeignTable *table, const Term *term, bool is_negated, Buffer *sql) {
    if (!term) return false;
    const Term *const *children = term->children;
    if (term->kind == TERM_NOT) return write_term(table, children[0], !is_negated, sql);
    if (term->kind == TERM_AND || term->kind == TERM_OR) {
        buffer_puts(sql, "(");
        bool is_written = write_terms(table, (Terms){term->children, term->count},
                                      (term->kind == TERM_AND) != is_negated, is_negated, sql);
        buffer_puts(sql, ")");
        return is_written;
    }
    if (term->kind == TERM_IS_NULL && compared_name(table, children[0])) {
        if (!is_negated && table->columns[plain_column(children[0])->column].gains_nulls)
            return false;
        buffer_printf(sql, "(%s IS %sNULL)", compared_name(table, children[0]),
                      is_negated ? "NOT " : "");
        return true;
    }
    if (term->kind == TERM_IN)
        return write_test(table, children[0], IS_EQUAL ^ is_negated, children + 1, term->count - 1,
                          sql);
    if (term->kind != TERM_COMPARE) return false;
    bool is_mirrored = !plain_column(children[0]);
    Comparison comparison = is_mirrored ? comparison_mirror(term->comparison) : term->comparison;
    return write_test(table, children[is_mirrored], comparison ^ is_negated,
                      children + !is_mirrored, 1, sql);
}

static bool write_scans(const ForeignCall *call, const PlannedScan *scans, Buffer *sql) {
    for (const PlannedScan *scan = scans; scan; scan = scan->next) {
        if (scan->foreign != call) continue;
        if (sql->size) buffer_puts(sql, " OR ");
        if (!write_terms(call->table, scan->filters, true, false, sql)) return false;
    }
    return sql->size && !sql->failed;
}

Status foreign_pushdown(Session *session, const Plan *plan, Error *err) {
    if (!session->engine->options.settings->enable_pruning) return ST_OK;
    for (ForeignCall *call = session->foreign_calls; call; call = call->next) {
        Buffer sql = {0};
        bool is_written = !call->table->is_statement && write_scans(call, plan->other_scans, &sql);
        if (is_written)
            call->condition = arena_strdup(&session->statement_arena, buffer_text(&sql));
        buffer_free(&sql);
        if (is_written && !call->condition) return error_nomem(err);
    }
    return ST_OK;
}
