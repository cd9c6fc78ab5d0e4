/* A mapping is {dbms, table, readings, spread, columns, texts}, and then for a topic {name, prefix,
 * is_named_by_topic, policies} or for a policy {policy}. `spread` lists the members whose own keys
 * are columns too, with "*" for the reading itself. A column is {name, type, source, value,
 * default, is_optional, is_root}. A value is an array of parts, which are joined: null stands for
 * the time of arrival, an array for a path of keys, and anything else for itself. */
#include <math.h>
#include <stdlib.h>

#include "format/text/number.h"
#include "ingest/subscription.h"
#include "query/output/digits.h"
#include "query/output/text.h"

#define TYPES "str int float bool timestamp"

static bool flag_of(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

static void add_part(Command *command, json_t *parts, json_t *part) {
    if (json_array_append_new(parts, part) && !command->status)
        command->status = error_nomem(command->err);
}

static json_t *compile_path(Command *command, const char **at) {
    json_t *path = json_array();
    for (const char *end; **at == '[' && (end = strchr(*at, ']')); *at = end + 1) {
        Span key = span_bare(span_bare((Span){*at + 1, (size_t)(end - *at - 1)}, '\''), '"');
        add_part(command, path, json_stringn(key.at, key.size));
    }
    return path;
}

json_t *mapping_compile_value(Command *command, const char *key, const char *text) {
    if (words_have("now now()", text)) return json_pack("[n]");
    if (strncasecmp(text, "bring", 5) != 0 || !text[5] || !strchr(" [", text[5]))
        return json_pack("[s]", text);
    json_t *parts = json_array();
    for (const char *at = text + 5, *end; !command->status && *(at += strspn(at, " "));) {
        if (*at == '[' && strchr(at, ']')) {
            add_part(command, parts, compile_path(command, &at));
        } else if ((*at == '\'' || *at == '"') && (end = strchr(at + 1, *at))) {
            add_part(command, parts, json_stringn(at + 1, (size_t)(end - at - 1)));
            at = end + 1;
        } else if (strchr(text, '[') && (end = at + strcspn(at, " []'\"")) > at) {
            add_part(command, parts, json_stringn(at, (size_t)(end - at)));
            at = end;
        } else {
            option_fail(command, key, "bring, then paths such as [a][b] and text between them");
        }
    }
    return parts;
}

json_t *mapping_add_column(Command *command, json_t *mapping, Span name, const char *type,
                           const char *source) {
    char plain[LONGEST_NAME + 1];
    if (!command->status) command->status = name_normalize(name, plain, command->err);
    if (command->status) return NULL;
    json_t *column = json_pack("{ss ss ss so}", "name", plain, "type", type, "source", source,
                               "value", mapping_compile_value(command, plain, source));
    if (json_array_append_new(json_object_get(mapping, "columns"), column) ||
        (!strcasecmp(type, "str") &&
         json_object_set(json_object_get(mapping, "texts"), plain, json_true())))
        command->status = error_nomem(command->err);
    return command->status ? NULL : column;
}

/* column.NAME.TYPE = value, or column.NAME = (type = ... and value = ... and optional = ...) */
static void compile_column(Command *command, json_t *topic, const char *key, json_t *mapping) {
    json_t *given = json_object_get(topic, key);
    const char *name = key + strlen("column."), *dot = strrchr(name, '.');
    bool is_long = json_is_object(given);
    if (is_long) options_check(command, given, "type value optional");
    const char *type = is_long ? option_text(command, given, "type", NULL) : dot ? dot + 1 : "";
    const char *source =
        option_text(command, is_long ? given : topic, is_long ? "value" : key, NULL);
    if (!words_have(TYPES, type)) option_fail(command, key, "one of the types " TYPES);
    Span bare = {name, is_long || !dot ? strlen(name) : (size_t)(dot - name)};
    json_t *column = mapping_add_column(command, mapping, bare, type, source);
    if (option_switch(command, given, "optional", false) && column &&
        json_object_set(column, "is_optional", json_true()))
        command->status = error_nomem(command->err);
}

Status mapping_compile(Command *command, json_t *topic, json_t **out, Error *err) {
    if (!json_is_object(topic))
        return error_set(err, ST_INVALID, "topic: expected (name = ... and dbms = ...)");
    json_t *policies = option_values(command, topic, "policy");
    bool has_policies = json_array_size(policies);
    options_check(
        command, topic,
        has_policies
            ? "name qos dbms table table_name_as_topic table_prefix policy"
            : "name qos dbms table table_name_as_topic table_prefix policy dynamic column.*");
    const char *database = option_text(command, topic, "dbms", has_policies ? "" : NULL),
               *table = option_text(command, topic, "table", "");
    *out = command_keep(
        command,
        json_pack("{ss so* so* ss sb s[s*] sO s[] s{}}", "name",
                  option_text(command, topic, "name", NULL), "dbms",
                  *database || !has_policies ? mapping_compile_value(command, "dbms", database)
                                             : NULL,
                  "table", *table ? mapping_compile_value(command, "table", table) : NULL, "prefix",
                  option_text(command, topic, "table_prefix", ""), "is_named_by_topic",
                  option_switch(command, topic, "table_name_as_topic", false), "spread",
                  option_switch(command, topic, "dynamic", false) ? "*" : NULL, "policies",
                  policies, "columns", "texts"));
    if (!*out) return error_nomem(err);
    for (size_t i = 0; i < json_array_size(policies); i++)
        if (!policy_exists(command->ingest, string_text(json_array_get(policies, i))))
            return policy_missing(string_text(json_array_get(policies, i)), err);
    for (void *at = json_object_iter(topic); at; at = json_object_iter_next(topic, at))
        if (span_starts_with(span_of(json_object_iter_key(at)), "column."))
            compile_column(command, topic, json_object_iter_key(at), *out);
    return command->status;
}

/* MQTT's rules: + is one level, and # all that follows, or nothing. */
bool mapping_matches(const json_t *mapping, const char *topic) {
    const char *pattern = json_text(mapping, "name");
    for (; *pattern != '#' && (*pattern == '+' || (*pattern && *pattern == *topic)); pattern++)
        topic += *pattern == '+' ? strcspn(topic, "/") : 1;
    return *pattern == '#' || (!*topic && (!*pattern || !strcmp(pattern, "/#")));
}

typedef struct {
    json_t *mapping, *message, *reading;
    const char *topic;
    Parcel *parcel;
    size_t row, rows;             /* `[]` gives a row for each item of an array */
    const char *database, *table; /* of `text`, which gathers neighbouring messages for one table */
    Buffer scratch, text;
} Mapper;

static json_t *follow(Mapper *mapper, json_t *value, const json_t *path) {
    for (size_t i = 0; i < json_array_size(path); i++) {
        const char *key = string_text(json_array_get(path, i));
        uint64_t index = mapper->row;
        if (!*key) mapper->rows = MAX(mapper->rows, json_array_size(value));
        value = json_is_array(value) && (!*key || span_to_unsigned(span_of(key), &index))
                    ? json_array_get(value, index)
                    : json_object_get(value, key);
    }
    return json_is_null(value) ? NULL : value;
}

/* As text in the scratch buffer; false if a path leads nowhere. */
static bool evaluate(Mapper *mapper, json_t *from, const json_t *parts) {
    mapper->scratch.size = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i),
               *value = json_is_array(part) ? follow(mapper, from, part) : part;
        char now[TIME_ROOM];
        if (!value) return false;
        if (json_is_null(value)) buffer_puts(&mapper->scratch, time_text(micros_now(), now));
        cell_append_text(&mapper->scratch, value);
    }
    return true;
}

/* False if the text is no value of the type. Nothing is rounded to fit. */
static bool write_typed(Buffer *out, const char *type, Span text) {
    char digits[TIME_ROOM];
    int64_t whole;
    double number;
    bool truth;
    if (!strcasecmp(type, "str")) {
        text_append_json(out, (Bytes){(const uint8_t *)text.at, text.size});
        return true;
    }
    text = span_trim(text);
    if (!strcasecmp(type, "timestamp") &&
        (text_to_time(text, &whole) || epoch_to_time(text, &whole)))
        buffer_printf(out, "\"%s\"", time_text(whole, digits));
    else if (!strcasecmp(type, "int") && span_to_whole_number(text, '.', &whole))
        buffer_append(out, digits, (size_t)(put_signed(digits, whole) - digits));
    else if (!strcasecmp(type, "float") && span_to_number(text, '.', &number) && isfinite(number))
        buffer_append(out, digits, (size_t)(put_double(digits, number) - digits));
    else if (!strcasecmp(type, "bool") &&
             (span_to_boolean(text, &truth) || (truth = span_is(text, "1")) || span_is(text, "0")))
        buffer_puts(out, truth ? "true" : "false");
    else
        return false;
    return true;
}

/* A key that names one of the mapping's columns gives way to it. */
static void add_members(Mapper *mapper, json_t *object, const char *parent, json_t *others) {
    const json_t *columns = json_object_get(mapper->mapping, "columns");
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        char plain[LONGEST_NAME + 1] = "";
        mapper->scratch.size = 0;
        buffer_printf(&mapper->scratch, "%s%s%s", parent, *parent ? "_" : "", key);
        (void)name_normalize(buffer_span(&mapper->scratch), plain, &(Error){""});
        size_t i = 0;
        while (i < json_array_size(columns) && !json_has(json_array_get(columns, i), "name", plain))
            i++;
        if (i == json_array_size(columns))
            mapper->text.failed |=
                json_object_set(others, buffer_text(&mapper->scratch), value) != 0;
    }
}

/* Opens a row with the keys that are spread; false if there are none. */
static bool write_spread(Mapper *mapper) {
    const json_t *spread = json_object_get(mapper->mapping, "spread");
    json_t *others = json_array_size(spread) ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(spread); i++) {
        const char *key = string_text(json_array_get(spread, i));
        bool is_all = !strcmp(key, "*");
        json_t *value = is_all ? mapper->reading : json_object_get(mapper->reading, key);
        json_t *members = json_is_object(value) ? json_incref(value)
                                                : json_pack("{sO*}", key, is_all ? NULL : value);
        mapper->text.failed |= !members;
        add_members(mapper, members, json_is_object(value) && !is_all ? key : "", others);
        json_decref(members);
    }
    bool has_others = json_object_size(others);
    if (has_others)
        json_write(&mapper->text, others);
    else
        buffer_puts(&mapper->text, "{}");
    if (!mapper->text.failed) mapper->text.size--;
    json_decref(others);
    return has_others;
}

static Status write_cell(Mapper *mapper, const json_t *column, Error *err) {
    const char *name = json_text(column, "name"), *type = json_text(column, "type");
    const json_t *fallback = json_object_get(column, "default");
    bool is_optional = flag_of(column, "is_optional");
    bool is_found = evaluate(mapper, flag_of(column, "is_root") ? mapper->message : mapper->reading,
                             json_object_get(column, "value"));
    if (is_optional && !mapper->scratch.size && strcasecmp(type, "str") != 0) is_found = false;
    if (!is_found && fallback) is_found = evaluate(mapper, NULL, fallback);
    if (!is_found && !is_optional)
        return error_set(err, ST_INVALID, "column %s: the message has nothing at %s", name,
                         json_text(column, "source"));
    if (!is_found) buffer_puts(&mapper->text, "null");
    if (!is_found || write_typed(&mapper->text, type, buffer_span(&mapper->scratch))) return ST_OK;
    return error_set(err, ST_INVALID, "column %s: '%.80s' is no %s", name,
                     buffer_text(&mapper->scratch), type);
}

static Status write_row(Mapper *mapper, Error *err) {
    const json_t *columns = json_object_get(mapper->mapping, "columns");
    bool has_others = write_spread(mapper);
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const json_t *column = json_array_get(columns, i);
        buffer_printf(&mapper->text, "%s\"%s\":", i || has_others ? "," : "",
                      json_text(column, "name"));
        TRY(write_cell(mapper, column, err));
    }
    buffer_puts(&mapper->text, "}\n");
    if (mapper->parcel->bytes + mapper->text.size <= MOST_TEXT_BYTES) return ST_OK;
    return error_set(err, ST_INVALID, "the mapped rows take more than %d bytes", MOST_TEXT_BYTES);
}

/* An empty list of readings still gives a row, for what the message itself holds. */
static Status write_readings(Mapper *mapper, Error *err) {
    const json_t *path = json_array_get(json_object_get(mapper->mapping, "readings"), 0);
    json_t *readings = follow(mapper, mapper->message, path);
    if (!readings) return error_set(err, ST_INVALID, "the message lacks its readings");
    for (size_t i = 0; !i || i < json_array_size(readings); i++) {
        mapper->reading = json_is_array(readings) ? json_array_get(readings, i) : readings;
        if (mapper->reading && !json_is_object(mapper->reading) &&
            json_count(mapper->mapping, "spread"))
            return error_set(err, ST_INVALID, "reading %zu is no object", i + 1);
        for (mapper->row = 0, mapper->rows = 1; mapper->row < mapper->rows; mapper->row++)
            TRY(write_row(mapper, err));
    }
    return ST_OK;
}

/* It is the earlier name itself if it is equal to that. */
static Status evaluate_name(Mapper *mapper, const char *key, const char **name, Error *err) {
    const json_t *parts = json_object_get(mapper->mapping, key);
    const char *last = strrchr(mapper->topic, '/'), *prefix = json_text(mapper->mapping, "prefix");
    bool is_table = !strcmp(key, "table");
    mapper->scratch.size = 0;
    if (is_table && flag_of(mapper->mapping, "is_named_by_topic"))
        buffer_puts(&mapper->scratch, mapper->topic);
    else if (is_table && !parts)
        buffer_printf(&mapper->scratch, "%s%s%s", prefix, *prefix ? "_" : "",
                      last ? last + 1 : mapper->topic);
    else if (!evaluate(mapper, mapper->message, parts))
        return error_set(err, ST_INVALID, "the message lacks what names its %s", key);
    const char *text = buffer_text(&mapper->scratch);
    if (!*name || strcmp(*name, text) != 0) *name = arena_strdup(&mapper->parcel->arena, text);
    return *name ? buffer_status(&mapper->scratch, err) : error_nomem(err);
}

static Status add_gathered(Mapper *mapper, Error *err) {
    if (mapper->text.failed || mapper->scratch.failed) return error_nomem(err);
    if (!mapper->text.size) return ST_OK;
    Span text = parcel_keep(mapper->parcel, mapper->text.data, mapper->text.size);
    mapper->text.size = 0;
    return text.at ? parcel_add(mapper->parcel, mapper->database, mapper->table, text,
                                json_object_get(mapper->mapping, "texts"), err)
                   : error_nomem(err);
}

static Status choose_table(Mapper *mapper, Error *err) {
    const char *database = mapper->database, *table = mapper->table;
    TRY(evaluate_name(mapper, "dbms", &database, err));
    TRY(evaluate_name(mapper, "table", &table, err));
    if (database != mapper->database || table != mapper->table) TRY(add_gathered(mapper, err));
    mapper->database = database;
    mapper->table = table;
    return ST_OK;
}

/* Otherwise a message is stored as it came. */
static bool makes_rows(const json_t *mapping) {
    return json_count(mapping, "columns") || json_object_get(mapping, "policy");
}

static Status map_message(Mapper *mapper, Span text, Error *err) {
    mapper->row = 0;
    TRY(choose_table(mapper, err));
    if (makes_rows(mapper->mapping)) return write_readings(mapper, err);
    buffer_append(&mapper->text, text.at, text.size);
    buffer_puts(&mapper->text, "\n");
    return ST_OK;
}

static bool has_path(const json_t *parts) {
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (json_is_array(json_array_get(parts, i))) return true;
    return false;
}

static Status map_each(Mapper *mapper, Span text, Error *err) {
    Scanner scanner = scanner_over(text);
    for (size_t number = 1; scanner_next_row(&scanner); number++) {
        const char *start = scanner.at - 1;
        Value value;
        for (bool is_first = true; scanner_next_member(&scanner, is_first, &(Span){0}, &value);)
            is_first = false;
        if (scanner.fault) break;
        Span own = {start, (size_t)(scanner.at - start)};
        json_error_t error;
        mapper->message = json_loadb(own.at, own.size, JSON_REJECT_DUPLICATES, &error);
        Status st = mapper->message ? map_message(mapper, own, err)
                                    : error_set(err, ST_INVALID, "%s", error.text);
        json_decref(mapper->message);
        TRY_IN(st, err, "message %zu", number);
    }
    TRY(scanner_status(&scanner, err));
    return add_gathered(mapper, err);
}

Status mapping_apply(json_t *mapping, const char *topic, Span text, Parcel *parcel, Error *err) {
    const json_t *policies = json_object_get(mapping, "policies");
    for (size_t i = 0; i < json_array_size(policies); i++)
        TRY(policy_apply(string_text(json_array_get(policies, i)), mapping, topic, text, parcel,
                         err));
    if (json_array_size(policies)) return ST_OK;
    Mapper mapper = {mapping, .topic = topic, .parcel = parcel};
    bool looks_inside = makes_rows(mapping) || has_path(json_object_get(mapping, "dbms")) ||
                        has_path(json_object_get(mapping, "table"));
    Status st = looks_inside ? map_each(&mapper, text, err) : choose_table(&mapper, err);
    if (!st && !looks_inside)
        st = parcel_add(parcel, mapper.database, mapper.table, text, NULL, err);
    buffer_free(&mapper.scratch);
    buffer_free(&mapper.text);
    return st;
}
