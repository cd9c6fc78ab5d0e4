/* AnyLog's SQL as a store's own: period(), increments(), range(), now() - 2 hours, bare names of
 * tables. The rest passes as it is written. */
#include <inttypes.h>
#include <stdlib.h>

#include "format/text/number.h"
#include "ingest/sql.h"

#define CLAUSES "FROM WHERE GROUP HAVING ORDER LIMIT OFFSET UNION INTERSECT EXCEPT WINDOW QUALIFY"
enum { MOST_ARGUMENTS = 5, MOST_DEPTH = 64, MOST_BYTES = 4 << 20 };

typedef struct {
    Sql *sql;
    bool is_sqlite;
    int64_t now;
    Span source;        /* what follows FROM */
    Span rows;          /* that, and the WHERE clause */
    const char *bucket; /* of increments() */
    int depth;
    size_t bytes; /* period() repeats its arguments */
    Error *err;
} Rewriter;

static Token peek(Span text) {
    const char *at = text.at;
    Token token = token_next(&at);
    return token.start < text.at + text.size ? token : (Token){TOKEN_END, text.at + text.size, 0};
}

static Token take(Span *text) {
    Token token = peek(*text);
    *text = span_skip(*text, (size_t)(token.start + token.length - text->at));
    return token;
}

static bool accept_word(Span *text, const char *word) {
    return token_is(peek(*text), word) && take(text).length;
}

static bool is_among(Token token, const char *words) {
    return (token.kind == TOKEN_WORD || token.kind == TOKEN_SYMBOL) &&
           words_have_part(words, token.start, token.length);
}

/* Up to one of the words outside brackets, or to a bracket that closes none. */
static Span take_until(Span *text, const char *words) {
    Span taken = {peek(*text).start, 0};
    size_t depth = 0;
    for (Token token; (token = peek(*text)).kind != TOKEN_END &&
                      (depth || !(is_among(token, words) || is_among(token, ") ] }")));) {
        depth = depth + is_among(token, "( [ {") - is_among(token, ") ] }");
        take(text);
        taken.size = (size_t)(text->at - taken.at);
    }
    return taken;
}

/* After a function's name. Gives how many there are, but keeps only the first few. */
static size_t take_arguments(Span *text, Span arguments[MOST_ARGUMENTS]) {
    size_t count = 0;
    take(text);
    do arguments[MIN(count, MOST_ARGUMENTS - 1)] = take_until(text, ",");
    while (++count && accept_word(text, ","));
    return accept_word(text, ")") ? count : 0;
}

static const char *format(Rewriter *r, const char *pattern, ...) PRINTF_LIKE(2, 3);
static const char *format(Rewriter *r, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const char *text = arena_vprintf(&r->sql->command->arena, pattern, arguments);
    va_end(arguments);
    r->sql->command->out->failed |= !text;
    return text ? text : "";
}

static Status rewrite(Rewriter *r, Span text, bool is_query, const char **out);

static const char *shifted(Rewriter *r, const char *time, int64_t count, TimeUnit unit) {
    const char *step = format(r, "%" PRId64 " %s", unit == UNIT_WEEK ? 7 * count : count,
                              unit_names[unit == UNIT_WEEK ? UNIT_DAY : unit]);
    if (!r->is_sqlite) return format(r, "(%s + INTERVAL '%s')", time, step);
    return format(r, "(datetime(substr(%s, 1, 19), '%s') || substr(%s, 20))", time, step, time);
}

/* now(), and any `- 2 hours` or `+3d` after it. */
static const char *take_now(Rewriter *r, Span *text) {
    enum { MOST_STEPS = 4 };
    char now[TIME_ROOM];
    const char *time =
        format(r, "%s'%s'", r->is_sqlite ? "" : "TIMESTAMP ", time_text(r->now, now));
    for (int steps = 0; steps < MOST_STEPS; steps++) {
        Span ahead = *text;
        Token sign = take(&ahead), number = take(&ahead);
        if (!is_among(sign, "+ -") || number.kind != TOKEN_NUMBER) break;
        if (strspn(number.start, "0123456789") == number.length) take(&ahead);
        int64_t count;
        TimeUnit unit;
        if (!parse_period(format(r, "%.*s", (int)(ahead.at - number.start), number.start), &count,
                          &unit))
            break;
        time = shifted(r, time, *sign.start == '-' ? -count : count, unit);
        *text = ahead;
    }
    return time;
}

static Status read_step(Rewriter *r, const Span *arguments, int64_t *count, TimeUnit *unit) {
    Span name = span_bare(arguments[0], '\'');
    const char *step =
        format(r, "%.*s %.*s", (int)arguments[1].size, arguments[1].at, (int)name.size, name.at);
    if (parse_period(step, count, unit) && *count) return ST_OK;
    return error_set(
        r->err, ST_INVALID,
        "'%s' is not a whole number of seconds, minutes, hours, days, weeks, months or years",
        step);
}

/* The window ends at the last reading at or before the anchor. */
static Status take_period(Rewriter *r, Span *text, const char **out) {
    Span arguments[MOST_ARGUMENTS];
    size_t given = take_arguments(text, arguments);
    if (given != 4 && given != 5)
        return error_set(r->err, ST_INVALID,
                         "expected period(unit, n, time, column[, and filter])");
    const char *anchor, *column, *source, *filter = "true";
    int64_t count;
    TimeUnit unit;
    TRY(read_step(r, arguments, &count, &unit));
    TRY(rewrite(r, arguments[2], false, &anchor));
    TRY(rewrite(r, arguments[3], false, &column));
    TRY(rewrite(r, r->source, true, &source));
    if (given == 5) accept_word(&arguments[4], "and");
    if (given == 5) TRY(rewrite(r, arguments[4], false, &filter));
    const char *last = format(r, "(SELECT max(%s) %s WHERE %s <= %s AND (%s))", column, source,
                              column, anchor, filter);
    *out = format(r, "(%s <= %s AND %s > %s AND (%s))", column, last, column,
                  shifted(r, last, -count, unit), filter);
    return ST_OK;
}

/* Buckets start again with each unit above. Days, months and years count from 1. */
static const char *bucket_of(Rewriter *r, const char *column, int64_t count, TimeUnit unit) {
    static const struct {
        const char *parent, *sqlite_parent, *sqlite_field;
    } units[UNIT_COUNT] = {{"minute", "%Y-%m-%d %H:%M:00", "%S"},
                           {"hour", "%Y-%m-%d %H:00:00", "%M"},
                           {"day", "%Y-%m-%d", "%H"},
                           {"month", "%Y-%m-01", "%d"},
                           {"month", "%Y-%m-01", "%d"},
                           {"year", "%Y-01-01", "%m"},
                           {NULL, "0001-01-01", "%Y"}};
    const char *name = unit_names[unit == UNIT_WEEK ? UNIT_DAY : unit],
               *whole = format(r, "substr(%s, 1, 19)", column);
    const char *field =
        r->is_sqlite
            ? format(r, "CAST(strftime('%s', %s) AS INTEGER)", units[unit].sqlite_field, whole)
            : format(r, "CAST(floor(extract(%s FROM %s)) AS INTEGER)", name, column);
    if (unit == UNIT_WEEK) field = format(r, "(%s - 1)", field);
    const char *steps =
        format(r, "%s(%s - %s %% %" PRId64 " - %d, 0)", r->is_sqlite ? "max" : "greatest", field,
               field, unit == UNIT_WEEK ? 7 * count : count, unit == UNIT_DAY || unit > UNIT_WEEK);
    if (r->is_sqlite)
        return format(r, "datetime(strftime('%s', %s), %s || ' %s')", units[unit].sqlite_parent,
                      whole, steps, name);
    const char *start = units[unit].parent
                            ? format(r, "date_trunc('%s', %s)", units[unit].parent, column)
                            : "TIMESTAMP '0001-01-01'";
    return format(r, "(%s + %s * INTERVAL '1 %s')", start, steps, name);
}

/* The step that gives about that many buckets over the rows which the query selects. */
static Status choose_step(Rewriter *r, const char *column, uint64_t points, int64_t *count,
                          TimeUnit *unit) {
    const char *rows;
    json_t *range;
    int64_t first = 0, last = 0;
    TRY(rewrite(r, r->rows, true, &rows));
    TRY(sql_execute(r->sql, format(r, "SELECT min(%s) AS a, max(%s) AS b %s", column, column, rows),
                    &range, r->err));
    text_to_time(span_of(string_text(first_cell(range, 0))), &first);
    text_to_time(span_of(string_text(first_cell(range, 1))), &last);
    int64_t seconds = (int64_t)((uint64_t)(last - first) / MICROS_PER_SECOND / points) + 1;
    for (*unit = UNIT_YEAR; *unit == UNIT_WEEK || unit_seconds[*unit] > seconds;) --*unit;
    *count = (seconds + unit_seconds[*unit] - 1) / unit_seconds[*unit];
    return ST_OK;
}

static Status take_increments(Rewriter *r, Span *text) {
    Span arguments[MOST_ARGUMENTS];
    size_t given = take_arguments(text, arguments);
    uint64_t points = 1000;
    if (given == 2 && accept_word(&arguments[1], "points")) accept_word(&arguments[1], "=");
    if (!given || given > 3 ||
        (given == 2 && (!span_to_unsigned(span_trim(arguments[1]), &points) || !points)))
        return error_set(r->err, ST_INVALID,
                         "expected increments(unit, n, column) or increments(column[, points])");
    const char *column;
    int64_t count;
    TimeUnit unit;
    TRY(rewrite(r, arguments[given == 3 ? 2 : 0], false, &column));
    TRY(given == 3 ? read_step(r, arguments, &count, &unit)
                   : choose_step(r, column, points, &count, &unit));
    r->bucket = bucket_of(r, column, count, unit);
    return ST_OK;
}

static Status name_table(Rewriter *r, Token token, const char **out) {
    const char *given = token_text(token, &r->sql->command->arena);
    char name[TABLE_NAME_ROOM];
    TRY(given ? table_name(r->sql->database, given, name, r->err) : error_nomem(r->err));
    const char *table = strchr(name, '.') + 1;
    *out = format(r, "\"%s\"", table);
    if (r->sql->store->driver == &driver_embedded)
        *out = format(r, "\"%s\".%s", r->sql->database, *out);
    if (*r->sql->includes) *out = format(r, "(SELECT * FROM %s%s)", *out, r->sql->includes);
    return ST_OK;
}

/* Leaves *out alone if the token stays as it is. */
static Status replace(Rewriter *r, Token token, Span *text, bool follows_from, const char **out) {
    bool is_call = token_is(peek(*text), "(");
    char plain[TIME_ROOM];
    int64_t time;
    const char *inner;
    if (follows_from && !is_call && !token_is(peek(*text), ".") &&
        (token.kind == TOKEN_WORD || token.kind == TOKEN_NAME))
        return name_table(r, token, out);
    if (is_call && token_is(token, "period")) return take_period(r, text, out);
    if (is_call && token_is(token, "increments"))
        return error_set(r->err, ST_INVALID, "increments() must be an item of the select list");
    if (is_call && (token_is(token, "now") || (token_is(token, "range") && !follows_from))) {
        Span arguments[MOST_ARGUMENTS];
        if (take_arguments(text, arguments) != 1)
            return error_set(r->err, ST_INVALID, "expected now() or range(column)");
        TRY(rewrite(r, arguments[0], false, &inner));
        *out = token_is(token, "now") ? take_now(r, text)
                                      : format(r, "(max(%s) - min(%s))", inner, inner);
    }
    /* Every store would drop its zone, and SQLite compares times as text. */
    if (*token.start == '\'' && token.length > strlen("'2026-03-01'") - r->is_sqlite &&
        text_to_time((Span){token.start + 1, token.length - 2}, &time))
        *out = format(r, "'%s'", time_text(time, plain));
    return ST_OK;
}

static Status rewrite_tokens(Rewriter *r, Span text, bool is_query, Buffer *out) {
    bool follows_from = false, follows_distinct = false; /* as in IS DISTINCT FROM */
    for (const char *gap = text.at; peek(text).kind != TOKEN_END; gap = text.at) {
        Token token = take(&text);
        const char *replacement = NULL;
        if (token_is(token, "(")) {
            Span inner = take_until(&text, "");
            TRY(rewrite(r, inner, token_is(peek(inner), "select"), &replacement));
            replacement = format(r, "(%s", replacement);
        } else {
            TRY(replace(r, token, &text, follows_from, &replacement));
        }
        follows_from = is_query && is_among(token, "FROM JOIN") && !follows_distinct;
        follows_distinct = token_is(token, "distinct");
        buffer_puts(out, token.start > gap ? " " : "");
        buffer_append(out, replacement ? replacement : token.start,
                      replacement ? strlen(replacement) : token.length);
    }
    return buffer_status(out, r->err);
}

/* In a query, unlike an expression, FROM is followed by a table. */
static Status rewrite(Rewriter *r, Span text, bool is_query, const char **out) {
    if (r->depth == MOST_DEPTH || r->bytes > MOST_BYTES)
        return error_set(r->err, ST_LIMIT, "the query is too long or nests more than %d deep",
                         MOST_DEPTH);
    Buffer rewritten = {0};
    r->depth++;
    Status st = rewrite_tokens(r, text, is_query, &rewritten);
    r->depth--;
    r->bytes += rewritten.size;
    *out = format(r, "%s", buffer_text(&rewritten));
    buffer_free(&rewritten);
    return st;
}

/* Takes ::name or ::name(argument) if it is one of AnyLog's. */
static bool take_cast(Command *command, Span *text, json_t *casts) {
    Span ahead = *text, arguments[MOST_ARGUMENTS] = {{"", 0}};
    bool has_colons = accept_word(&ahead, ":");
    if (!has_colons || !accept_word(&ahead, ":") || !is_among(peek(ahead), CASTS)) return false;
    Token name = take(&ahead);
    if (token_is(peek(ahead), "(") && take_arguments(&ahead, arguments) != 1) return false;
    Span argument = span_bare(arguments[0], '\'');
    reply_add(command, casts,
              json_pack("[s%s%]", name.start, name.length, argument.at, argument.size));
    *text = ahead;
    return true;
}

Span split_casts(Command *command, Span item, json_t *casts, Span *alias) {
    for (*alias = item;; take(alias)) {
        take_until(alias, ":");
        Span rest = *alias, expression = {item.at, (size_t)(alias->at - item.at)};
        while (take_cast(command, &rest, casts)) continue;
        if (peek(rest).kind == TOKEN_END ||
            (json_array_size(casts) && token_is(peek(rest), "as"))) {
            *alias = rest;
            return span_trim(expression);
        }
        json_array_clear(casts);
    }
}

static Status rewrite_item(Rewriter *r, Span item, Buffer *list) {
    json_t *casts = command_keep(r->sql->command, json_array());
    Span alias, expression = split_casts(r->sql->command, item, casts, &alias), call = expression;
    const char *text;
    if (!expression.size)
        return error_set(r->err, ST_INVALID, "an item of the select list is empty");
    if (accept_word(&call, "increments") && token_is(peek(call), "(")) {
        TRY(take_increments(r, &call));
        if (!call.size && !alias.size) return ST_OK;
        text = format(r, "%s %.*s", r->bucket, (int)call.size, call.at);
    } else {
        TRY(rewrite(r, expression, false, &text));
    }
    buffer_printf(list, "%s%s %.*s", list->size ? ", " : "", text, (int)alias.size, alias.at);
    char last = expression.at[expression.size - 1];
    bool has_star = last == '*' || *expression.at == '*';
    if (last == ')' && !alias.size && !has_star) {
        buffer_puts(list, "AS ");
        buffer_quote(list, '"', format(r, "%.*s", (int)expression.size, expression.at));
    }
    reply_add(r->sql->command, r->sql->casts, has_star ? json_null() : json_incref(casts));
    return ST_OK;
}

static Status rewrite_list(Rewriter *r, Span items, const char **out) {
    Buffer list = {0};
    Status st;
    do st = rewrite_item(r, take_until(&items, ","), &list);
    while (!st && accept_word(&items, ","));
    if (!st) st = buffer_status(&list, r->err);
    *out = format(r, "%s", buffer_text(&list));
    buffer_free(&list);
    return st;
}

/* The bucket leads GROUP BY, and is the order unless the query has its own. */
static Status rewrite_tail(Rewriter *r, Span tail, const char **out) {
    if (!r->bucket) return rewrite(r, tail, true, out);
    bool has_groups = accept_word(&tail, "group") && accept_word(&tail, "by");
    const char *groups, *rest;
    TRY(rewrite(r, take_until(&tail, "ORDER LIMIT OFFSET"), false, &groups));
    TRY(rewrite(r, tail, true, &rest));
    *out = format(r, "GROUP BY %s%s %s %s %s", r->bucket, has_groups ? "," : "", groups,
                  token_is(peek(tail), "order") ? "" : format(r, "ORDER BY %s", r->bucket), rest);
    return ST_OK;
}

Status sql_rewrite(Sql *sql, Error *err) {
    Rewriter r = {sql, sql->store->driver == &driver_sqlite, micros_now(), .err = err};
    Span whole = span_of(sql->given), text = take_until(&whole, ";");
    accept_word(&whole, ";");
    if (peek(whole).kind != TOKEN_END || !accept_word(&text, "select"))
        return error_set(err, ST_INVALID, "expected one SELECT, with its brackets in pairs");
    bool is_distinct = accept_word(&text, "distinct");
    Span items = take_until(&text, CLAUSES);
    r.source = take_until(&text, CLAUSES + strlen("FROM "));
    take_until(&text, CLAUSES + strlen("FROM WHERE "));
    r.rows = (Span){r.source.at, (size_t)(MAX(text.at, r.source.at) - r.source.at)};
    const char *list, *rows, *tail;
    TRY(rewrite_list(&r, items, &list));
    TRY(rewrite(&r, r.rows, true, &rows));
    TRY(rewrite_tail(&r, text, &tail));
    sql->rewritten =
        format(&r, "SELECT %s%s %s %s", is_distinct ? "DISTINCT " : "", list, rows, tail);
    return buffer_status(sql->command->out, err);
}
