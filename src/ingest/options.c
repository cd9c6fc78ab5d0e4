#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "ingest/command.h"

enum { MOST_BRACKETS = 8 };

const char *const unit_names[UNIT_COUNT] = {"second", "minute", "hour", "day",
                                            "week",   "month",  "year"};
const int64_t unit_seconds[UNIT_COUNT] = {
    1, 60, 3600, SECONDS_PER_DAY, 7 * SECONDS_PER_DAY, 30 * SECONDS_PER_DAY, 365 * SECONDS_PER_DAY};

/* A name, its plural or its usual short form; UNIT_COUNT for anything else. */
static TimeUnit unit_named(const char *name, size_t length) {
    static const char *const spellings[UNIT_COUNT] = {
        "second seconds sec s", "minute minutes min t", "hour hours h", "day days d",
        "week weeks w",         "month months",         "year years y"};
    TimeUnit unit = 0;
    while (unit < UNIT_COUNT && !words_have_part(spellings[unit], name, length)) unit++;
    return unit;
}

bool parse_period(const char *text, int64_t *count, TimeUnit *unit) {
    enum { MOST_DIGITS = 5 };
    size_t digits = strspn(text, "0123456789");
    const char *name = text + digits + strspn(text + digits, " ");
    *count = digits ? strtoll(text, NULL, 10) : 1;
    *unit = digits && !*name ? UNIT_SECOND : unit_named(name, strlen(name));
    return digits <= MOST_DIGITS && *unit < UNIT_COUNT;
}

/* The quote that closes this one, or else the last character. Only JSON has escapes. */
static const char *closing_quote(const char *at, bool is_json) {
    while (*++at && *at != '"') at += is_json && *at == '\\' && at[1];
    return *at ? at : at - 1;
}

/* Stops at the word, at a bracket that closes none, or at the end. */
static const char *scan_to(const char *text, const char *word) {
    size_t length = strlen(word), depth = 0;
    const char *at = text;
    for (bool is_json = false; *at && (*at != ')' || depth); at++) {
        bool starts = at == text || at[-1] == ' ' || at[-1] == ')';
        if (!depth && starts && !strncasecmp(at, word, length) &&
            (!at[length] || at[length] == ' '))
            break;
        is_json |= at[0] == '{' && at[1] == '"';
        if (*at == '"' && strchr(at + 1, '"')) at = closing_quote(at, is_json);
        depth = depth + (*at == '(') - (*at == ')');
    }
    return at;
}

const char *find_word(const char *text, const char *word) {
    const char *at = scan_to(text, word);
    return *at && *at != ')' ? at : NULL;
}

static Status add_option(json_t *options, const char *key, json_t *value, Error *err) {
    json_t *earlier = json_object_get(options, key);
    if (json_is_array(earlier)) return json_array_append(earlier, value) ? error_nomem(err) : ST_OK;
    return json_object_set_new(options, key,
                               earlier ? json_pack("[OO]", earlier, value) : json_incref(value))
               ? error_nomem(err)
               : ST_OK;
}

static Status parse_list(Command *command, Span text, int depth, json_t **out, Error *err);

/* *out is NULL for an empty value, which an unset variable leaves. */
static Status parse_value(Command *command, Span text, int depth, json_t **out, Error *err) {
    *out = NULL;
    if (!text.size) return ST_OK;
    Span inner = {text.at + 1, text.size - 2};
    if (text.size > 1 && *text.at == '(' && text.at[text.size - 1] == ')' &&
        memchr(inner.at, '=', inner.size))
        return parse_list(command, inner, depth + 1, out, err);
    if (span_is_quoted(text, '"') || span_is_quoted(text, '\'')) text = inner;
    return (*out = command_keep(command, json_stringn(text.at, text.size))) ? ST_OK
                                                                            : error_nomem(err);
}

static Status parse_list(Command *command, Span text, int depth, json_t **out, Error *err) {
    if (depth > MOST_BRACKETS)
        return error_set(err, ST_INVALID, "brackets nest more than %d deep", MOST_BRACKETS);
    text = span_trim(text);
    char *at = arena_strndup(&command->arena, text.at, text.size);
    if (!at || !(*out = command_keep(command, json_object()))) return error_nomem(err);
    while (*at) {
        const char *end = scan_to(at, "and");
        char *equals = memchr(at, '=', (size_t)(end - at));
        if (*end == ')')
            return error_set(err, ST_INVALID,
                             "a bracket closes that was not opened; quote the value");
        if (!equals)
            return error_set(err, ST_INVALID, "option %zu is not key = value",
                             json_object_size(*out) + 1);
        Span name = span_trim((Span){at, (size_t)(equals - at)});
        char *key = (char *)name.at;
        key[name.size] = '\0';
        for (char *letter = key; *letter; letter++) *letter = (char)tolower((uint8_t)*letter);
        json_t *value;
        TRY(parse_value(command, span_trim((Span){equals + 1, (size_t)(end - equals - 1)}), depth,
                        &value, err));
        if (value) TRY(add_option(*out, key, value, err));
        at = (char *)end + (*end ? strlen("and") : 0);
    }
    return ST_OK;
}

Status options_parse(Command *command, const char *text, json_t **out, Error *err) {
    return parse_list(command, span_of(text), 0, out, err);
}

void options_check(Command *command, json_t *options, const char *keys) {
    for (void *at = json_object_iter(options); at && !command->status;
         at = json_object_iter_next(options, at))
        if (!*json_object_iter_key(at) || !words_have(keys, json_object_iter_key(at)))
            command->status =
                error_set(command->err, ST_INVALID, "the option '%s' is not supported; there %s%s",
                          json_object_iter_key(at), *keys ? "are: " : "are none", keys);
}

void option_fail(Command *command, const char *key, const char *expected) {
    if (!command->status)
        command->status = error_set(command->err, ST_INVALID, "%s: expected %s", key, expected);
}

const char *option_text(Command *command, const json_t *options, const char *key,
                        const char *fallback) {
    const json_t *value = json_object_get(options, key);
    if (value ? !json_is_string(value) : !fallback) option_fail(command, key, "one value");
    return value || !fallback ? string_text(value) : fallback;
}

bool option_switch(Command *command, const json_t *options, const char *key, bool fallback) {
    const char *text = option_text(command, options, key, "");
    if (*text && parse_flag(text, &fallback, &(Error){""}))
        option_fail(command, key, "true or false");
    return fallback;
}

uint64_t option_number(Command *command, const char *key, uint64_t fallback, uint64_t least,
                       uint64_t most) {
    const char *text = option_text(command, command->options, key, fallback < least ? NULL : "");
    uint64_t value = fallback;
    if (!*text ||
        (!parse_whole_number(text, &value, &(Error){""}) && value >= least && value <= most))
        return value;
    const char *expected =
        arena_printf(&command->arena, "a whole number from %" PRIu64 " to %" PRIu64, least, most);
    option_fail(command, key, expected ? expected : "");
    return fallback;
}

int64_t option_micros(Command *command, const char *key, int64_t fallback) {
    const char *text = option_text(command, command->options, key, "");
    int64_t count;
    TimeUnit unit;
    if (*text && parse_period(text, &count, &unit))
        return count * unit_seconds[unit] * MICROS_PER_SECOND;
    if (*text) option_fail(command, key, "a duration such as 30 seconds or 1 day");
    return fallback;
}

uint64_t option_bytes(Command *command, const char *key, uint64_t fallback) {
    static const char *const units[] = {"b byte bytes", "kb", "mb", "gb"};
    const char *text = option_text(command, command->options, key, "");
    char *end;
    double count = strtod(text, &end);
    const char *unit = end + strspn(end, " ");
    for (size_t i = 0; end > text && count >= 0 && count < 0x1p32 && i < COUNT_OF(units); i++)
        if (!*unit || words_have(units[i], unit))
            return (uint64_t)(count * (double)(UINT64_C(1) << 10 * i));
    if (*text) option_fail(command, key, "a size such as 10000 or 2MB");
    return fallback;
}

const char *option_name(Command *command, const char *key, const char *fallback) {
    const char *given = option_text(command, command->options, key, fallback);
    if (command->status || !*given) return "";
    char *name = arena_alloc(&command->arena, LONGEST_NAME + 1, 1);
    command->status =
        name ? name_normalize(span_of(given), name, command->err) : error_nomem(command->err);
    return command->status ? "" : name;
}

const char *option_table(Command *command) {
    const char *database = option_text(command, command->options, "dbms", NULL),
               *table = option_text(command, command->options, "table", NULL);
    if (command->status) return "";
    char *name = arena_alloc(&command->arena, TABLE_NAME_ROOM, 1);
    command->status =
        name ? table_name(database, table, name, command->err) : error_nomem(command->err);
    return command->status ? "" : name;
}

const char *option_scope(Command *command) {
    bool names_table =
        json_object_get(command->options, "table") && !json_has(command->options, "table", "*");
    return names_table ? option_table(command) : option_name(command, "dbms", "");
}

json_t *option_values(Command *command, const json_t *options, const char *key) {
    json_t *value = json_object_get(options, key);
    return json_is_array(value) ? value : command_keep(command, json_pack("[O*]", value));
}

Status parse_tables(const char *list, json_t *tables, Arena *arena, Error *err) {
    char *copy = arena_strdup(arena, list), *rest, name[TABLE_NAME_ROOM];
    if (!copy) return error_nomem(err);
    for (char *item = strtok_r(copy, ", ()", &rest); item; item = strtok_r(NULL, ", ()", &rest)) {
        char *dot = strchr(item, '.');
        if (!dot) return error_set(err, ST_INVALID, "expected dbms.table, found '%s'", item);
        *dot = '\0';
        TRY(table_name(item, dot + 1, name, err));
        if (json_object_setn_new(tables, name, strcspn(name, strcmp(dot + 1, "*") ? "" : "."),
                                 json_true()))
            return error_nomem(err);
    }
    return ST_OK;
}
