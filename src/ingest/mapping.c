/* A mapping is {name, dbms, table, prefix, is_named_by_topic, is_dynamic, columns, texts}. A column
 * is {name, type, source, value, is_optional}. A value is an array of parts, which are joined: a
 * string stands for itself, null for the time of arrival, and an array is a path of keys. */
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

static json_t *compile_path(const char **at) {
    json_t *path = json_array();
    for (const char *end; **at == '[' && (end = strchr(*at, ']')); *at = end + 1) {
        Span key = span_bare(span_bare((Span){*at + 1, (size_t)(end - *at - 1)}, '\''), '"');
        json_array_append_new(path, json_stringn(key.at, key.size));
    }
    return path;
}

static json_t *compile_value(Command *command, const char *key, const char *text) {
    if (words_have("now now()", text)) return json_pack("[n]");
    if (strncasecmp(text, "bring", 5) != 0 || !text[5] || !strchr(" [", text[5]))
        return json_pack("[s]", text);
    json_t *parts = json_array();
    for (const char *at = text + 5, *end; !command->status && *(at += strspn(at, " "));) {
        if (*at == '[' && strchr(at, ']')) {
            json_array_append_new(parts, compile_path(&at));
        } else if ((*at == '\'' || *at == '"') && (end = strchr(at + 1, *at))) {
            json_array_append_new(parts, json_stringn(at + 1, (size_t)(end - at - 1)));
            at = end + 1;
        } else {
            option_fail(command, key, "bring, then paths such as [a][b] and quoted text");
        }
    }
    return parts;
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
    char plain[LONGEST_NAME + 1];
    if (!command->status)
        command->status =
            name_normalize((Span){name, is_long || !dot ? strlen(name) : (size_t)(dot - name)},
                           plain, command->err);
    if (command->status) return;
    json_t *column = json_pack("{ss ss ss so sb}", "name", plain, "type", type, "source", source,
                               "value", compile_value(command, key, source), "is_optional",
                               option_switch(command, given, "optional", false));
    if (json_array_append_new(json_object_get(mapping, "columns"), column) ||
        (!strcasecmp(type, "str") &&
         json_object_set(json_object_get(mapping, "texts"), plain, json_true())))
        command->status = error_nomem(command->err);
}

Status mapping_compile(Command *command, json_t *topic, json_t **out, Error *err) {
    if (!json_is_object(topic))
        return error_set(err, ST_INVALID, "topic: expected (name = ... and dbms = ...)");
    options_check(command, topic,
                  "name qos dbms table dynamic table_name_as_topic table_prefix column.*");
    const char *table = option_text(command, topic, "table", "");
    *out = command_keep(
        command,
        json_pack("{ss so so* ss sb sb s[] s{}}", "name", option_text(command, topic, "name", NULL),
                  "dbms", compile_value(command, "dbms", option_text(command, topic, "dbms", NULL)),
                  "table", *table ? compile_value(command, "table", table) : NULL, "prefix",
                  option_text(command, topic, "table_prefix", ""), "is_named_by_topic",
                  option_switch(command, topic, "table_name_as_topic", false), "is_dynamic",
                  option_switch(command, topic, "dynamic", false), "columns", "texts"));
    if (!*out) return error_nomem(err);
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
    json_t *mapping, *message;
    const char *topic;
    size_t row, rows; /* `[]` gives a row for each item of an array */
    Buffer scratch, text;
} Mapper;

static json_t *follow(Mapper *mapper, const json_t *path) {
    json_t *value = mapper->message;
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
static bool evaluate(Mapper *mapper, const json_t *parts) {
    mapper->scratch.size = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i),
               *value = json_is_array(part) ? follow(mapper, part) : part;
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

static Status write_row(Mapper *mapper, Error *err) {
    const json_t *columns = json_object_get(mapper->mapping, "columns");
    json_t *others = flag_of(mapper->mapping, "is_dynamic") ? json_copy(mapper->message) : NULL;
    for (size_t i = 0; i < json_array_size(columns); i++)
        json_object_del(others, json_text(json_array_get(columns, i), "name"));
    bool has_others = json_object_size(others);
    if (has_others) json_write(&mapper->text, others);
    json_decref(others);
    TRY(buffer_status(&mapper->text, err));
    mapper->text.size -= has_others;
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const json_t *column = json_array_get(columns, i);
        const char *name = json_text(column, "name"), *type = json_text(column, "type");
        buffer_printf(&mapper->text, "%c\"%s\":", i || has_others ? ',' : '{', name);
        if (!evaluate(mapper, json_object_get(column, "value"))) {
            if (!flag_of(column, "is_optional"))
                return error_set(err, ST_INVALID, "column %s: the message has nothing at %s", name,
                                 json_text(column, "source"));
            buffer_puts(&mapper->text, "null");
        } else if (!write_typed(&mapper->text, type, buffer_span(&mapper->scratch))) {
            return error_set(err, ST_INVALID, "column %s: '%.80s' is no %s", name,
                             buffer_text(&mapper->scratch), type);
        }
    }
    buffer_puts(&mapper->text, "}\n");
    return ST_OK;
}

static Status evaluate_name(Mapper *mapper, const char *key, Parcel *parcel, const char **out,
                            Error *err) {
    const json_t *parts = json_object_get(mapper->mapping, key);
    const char *last = strrchr(mapper->topic, '/'), *prefix = json_text(mapper->mapping, "prefix");
    if (!strcmp(key, "table") && flag_of(mapper->mapping, "is_named_by_topic"))
        *out = mapper->topic;
    else if (!parts)
        *out = arena_printf(&parcel->arena, "%s%s%s", prefix, *prefix ? "_" : "",
                            last ? last + 1 : mapper->topic);
    else if (evaluate(mapper, parts))
        *out = arena_strdup(&parcel->arena, buffer_text(&mapper->scratch));
    else
        return error_set(err, ST_INVALID, "the message lacks what names its %s", key);
    return *out ? ST_OK : error_nomem(err);
}

/* With no columns named, the text is stored as it came. */
static Status map_message(Mapper *mapper, Span text, Parcel *parcel, Error *err) {
    const char *database, *table;
    TRY(evaluate_name(mapper, "dbms", parcel, &database, err));
    TRY(evaluate_name(mapper, "table", parcel, &table, err));
    if (json_count(mapper->mapping, "columns")) {
        mapper->text.size = 0;
        for (mapper->row = 0, mapper->rows = 1; mapper->row < mapper->rows; mapper->row++)
            TRY(write_row(mapper, err));
        text = parcel_keep(parcel, mapper->text.data, mapper->text.size);
    }
    if (!text.at || mapper->text.failed || mapper->scratch.failed) return error_nomem(err);
    return parcel_add(parcel, database, table, text, json_object_get(mapper->mapping, "texts"),
                      err);
}

static bool has_path(const json_t *parts) {
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (json_is_array(json_array_get(parts, i))) return true;
    return false;
}

static Status map_each(Mapper *mapper, Span text, Parcel *parcel, Error *err) {
    Scanner scanner = scanner_over(text);
    for (size_t number = 1; scanner_next_row(&scanner); number++) {
        const char *start = scanner.at - 1;
        Value value;
        for (bool is_first = true; scanner_next_member(&scanner, is_first, &(Span){0}, &value);)
            is_first = false;
        if (scanner.fault) break;
        Span own = parcel_keep(parcel, start, (size_t)(scanner.at - start));
        json_error_t error;
        mapper->row = 0;
        mapper->message = json_loadb(start, own.size, JSON_REJECT_DUPLICATES, &error);
        Status st = mapper->message ? map_message(mapper, own, parcel, err)
                                    : error_set(err, ST_INVALID, "%s", error.text);
        json_decref(mapper->message);
        TRY_IN(st, err, "message %zu", number);
    }
    return scanner_status(&scanner, err);
}

Status mapping_apply(json_t *mapping, const char *topic, Span text, Parcel *parcel, Error *err) {
    Mapper mapper = {mapping, .topic = topic};
    bool looks_inside = json_count(mapping, "columns") ||
                        has_path(json_object_get(mapping, "dbms")) ||
                        has_path(json_object_get(mapping, "table"));
    Status st = (looks_inside ? map_each : map_message)(&mapper, text, parcel, err);
    buffer_free(&mapper.scratch);
    buffer_free(&mapper.text);
    return st;
}
