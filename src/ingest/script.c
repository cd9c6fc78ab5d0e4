/* Variables and scripts. */
#include <ctype.h>
#include <stdlib.h>

#include "ingest/command.h"
#include "query/output/text.h"

enum { MOST_SCRIPT_BYTES = 16 << 20 };

static size_t name_length(const char *text) {
    size_t length = 0;
    while (isalpha((uint8_t)text[length]) || text[length] == '_' ||
           (length && isdigit((uint8_t)text[length])))
        length++;
    return length;
}

/* `!name` must be set, but for a test. `$NAME` is the environment's, and may be empty.
 * Within JSON, a value that is no object or array becomes a string. */
static Status append_variable(Command *command, const char *at, bool may_be_unset, bool is_in_json,
                              Buffer *out, Error *err) {
    const char *name = arena_strndup(&command->arena, at + 1, name_length(at + 1));
    if (!name) return error_nomem(err);
    pthread_mutex_lock(&command->ingest->commanding);
    const char *value = *at == '$'
                            ? getenv(name)
                            : json_string_value(json_object_get(command->ingest->variables, name));
    if (is_in_json && !(value && *value && strchr("{[", *value)))
        text_append_json(out, bytes_of(value ? value : ""));
    else if (value)
        buffer_puts(out, value);
    pthread_mutex_unlock(&command->ingest->commanding);
    return value || may_be_unset || *at == '$'
               ? ST_OK
               : error_set(err, ST_INVALID, "the variable %s is not set", name);
}

/* How deep in JSON the text is after this character. JSON begins with a brace and a key. */
static size_t json_depth_after(const char *at, size_t depth) {
    if (*at == '{') return depth + (depth || at[1 + strspn(at + 1, " \t\r\n")] == '"');
    return depth - (*at == '}' && depth);
}

static Status expand_into(Command *command, Span text, Buffer *out, Error *err) {
    /* What a policy's command says of AnyLog's ledger has no use here. */
    bool is_test = span_starts_with(text, "if "),
         is_lax = span_starts_with(text, "blockchain insert"), is_quoted = false;
    char last = ' '; /* other than a space */
    size_t depth = 0;
    for (const char *at = text.at; at < text.at + text.size; at++) {
        bool starts_word = at == text.at || strchr(depth ? " \t\r\n:,[" : " \t\r\n=(", at[-1]);
        bool is_sign = *at == '!' || (*at == '$' && command->source == FROM_SCRIPT);
        is_quoted ^= *at == '"';
        if (!is_quoted) depth = json_depth_after(at, depth);
        if (is_quoted && depth && *at == '\\' && at[1]) {
            buffer_append(out, at++, 2);
        } else if (!is_quoted && starts_word && is_sign && name_length(at + 1)) {
            TRY(append_variable(command, at, is_test || (is_lax && !depth), depth, out, err));
            at += name_length(at + 1);
        } else if (!is_quoted && *at == '#' && starts_word && last != '=') {
            at += strcspn(at, "\n") - 1;
        } else {
            buffer_append(out, isspace((uint8_t)*at) ? " " : at, 1);
        }
        if (!isspace((uint8_t)*at)) last = *at;
    }
    return buffer_status(out, err);
}

/* SQL has its own uses for these signs, and what was stored has been expanded already. */
Status command_expand(Command *command, const char *text, Error *err) {
    Span given = span_trim(span_of(text));
    if (given.size > 1 && *given.at == '<' && given.at[given.size - 1] == '>')
        given = span_trim((Span){given.at + 1, given.size - 2});
    bool is_reader = command->query && command->query->caller.kind == CALLER_READER;
    bool is_literal = is_reader || command->source >= FROM_EXPANDED ||
                      span_starts_with(given, "sql ") || span_starts_with(given, "run client");
    Buffer expanded = {0};
    Status st = is_literal ? ST_OK : expand_into(command, given, &expanded, err);
    if (!is_literal) given = span_trim(buffer_span(&expanded));
    if (!st && !(command->text = arena_strndup(&command->arena, given.at, given.size)))
        st = error_nomem(err);
    buffer_free(&expanded);
    return st;
}

static const char *assigned_name(const char *text) {
    return strncasecmp(text, "set ", 4) ? text : text + 4 + strspn(text + 4, " ");
}

bool is_assignment(const char *text) {
    const char *name = assigned_name(text), *rest = name + name_length(name);
    return rest > name && rest[strspn(rest, " ")] == '=';
}

/* Scripts ask whether a policy is there by `name = blockchain get ...`, which is empty if none is.
 */
Status assign_variable(Command *command, Error *err) {
    const char *name = assigned_name(command->text), *given = strchr(name, '=') + 1;
    Span value = span_bare(span_of(given), '"');
    Buffer answer = {0};
    Status st = ST_OK;
    if (span_starts_with(span_trim(span_of(given)), "blockchain get ")) {
        st = command_run(command->ingest, FROM_EXPANDED, given, &answer, err);
        value = span_trim(buffer_span(&answer));
        if (span_is(value, "[]")) value.size = 0;
    }
    pthread_mutex_lock(&command->ingest->commanding);
    if (!st && json_object_setn_new(command->ingest->variables, name, name_length(name),
                                    json_stringn(value.at, value.size)))
        st = error_set(err, ST_INVALID, "the value is not UTF-8");
    pthread_mutex_unlock(&command->ingest->commanding);
    buffer_free(&answer);
    return st;
}

static const char *shown_value(const char *name, const json_t *value) {
    return strcasestr(name, "pass") ? "***" : string_text(value);
}

bool is_variable(const char *text) {
    return *text == '!' && name_length(text + 1) && !text[1 + name_length(text + 1)];
}

Status show_variable(Command *command, const char *name, Error *err) {
    pthread_mutex_lock(&command->ingest->commanding);
    const json_t *value = json_object_get(command->ingest->variables, name);
    if (value) buffer_printf(command->out, "%s\n", shown_value(name, value));
    pthread_mutex_unlock(&command->ingest->commanding);
    return value ? buffer_status(command->out, err)
                 : error_set(err, ST_INVALID, "the variable %s is not set", name);
}

Status get_dictionary(Command *command, Error *err) {
    json_t *rows = command_keep(command, json_array()), *value;
    const char *name;
    pthread_mutex_lock(&command->ingest->commanding);
    json_object_foreach(command->ingest->variables, name, value)
        reply_add(command, rows, json_pack("[ss]", name, shown_value(name, value)));
    pthread_mutex_unlock(&command->ingest->commanding);
    return reply_rows(command, rows, "Key|Value", err);
}

/* `if [not] value then command`, where a value that is empty or false fails, or `a == b`, `a != b`.
 */
Status run_if(Command *command, Error *err) {
    const char *then = find_word(command->subject, "then");
    if (!then) return error_set(err, ST_INVALID, "expected if CONDITION then COMMAND");
    Span test = span_trim((Span){command->subject, (size_t)(then - command->subject)});
    bool negates = span_is(test, "not") || span_starts_with(test, "not ");
    if (negates) test = span_trim(span_skip(test, strlen("not")));
    const char *sign = span_starts_with(test, "[{") ? NULL : memchr(test.at, '=', test.size);
    bool holds = test.size && !span_is(test, "false");
    if (sign) {
        bool differs = sign > test.at && sign[-1] == '!';
        if (!differs && sign[1] != '=') return error_set(err, ST_INVALID, "if: expected == or !=");
        sign -= differs;
        Span left = span_bare((Span){test.at, (size_t)(sign - test.at)}, '"'),
             right = span_bare(span_skip(test, (size_t)(sign + 2 - test.at)), '"');
        holds = differs != (left.size == right.size && !strncasecmp(left.at, right.at, left.size));
    }
    return holds == negates ? ST_OK
                            : command_run(command->ingest, FROM_EXPANDED, then + strlen("then"),
                                          command->out, err);
}

/* A command is a line, or lines from one that begins with < to one that ends with >. */
static Status run_lines(Ingest *ingest, Span rest, Buffer *out, Error *err) {
    Buffer text = {0};
    Status st = ST_OK;
    size_t number = 0;
    if (span_starts_with(rest, "\xEF\xBB\xBF")) rest = span_skip(rest, 3);
    while (!st && rest.size) {
        Span line = span_trim(span_take_line(&rest));
        number++;
        buffer_append(&text, line.at, line.size);
        if (*buffer_text(&text) == '<' && (!line.size || line.at[line.size - 1] != '>')) {
            buffer_puts(&text, "\n");
            continue;
        }
        st = text.failed ? error_nomem(err)
                         : command_run(ingest, FROM_SCRIPT, buffer_text(&text), out, err);
        text.size = 0;
    }
    if (text.size) st = error_set(err, ST_INVALID, "a < has no > at the end of a line");
    buffer_free(&text);
    return st ? error_wrap(err, st, "line %zu", number) : ST_OK;
}

Status script_run(Ingest *ingest, const char *path, Buffer *out, Error *err) {
    Buffer script = {0};
    Status st = path_load(path, MOST_SCRIPT_BYTES, &script, err);
    Span text = buffer_span(&script);
    if (!st && strlen(text.at) != text.size) st = error_set(err, ST_INVALID, "it is not UTF-8");
    if (!st) st = run_lines(ingest, text, out, err);
    buffer_free(&script);
    return st ? error_wrap(err, st, "%s", path) : ST_OK;
}

Status process_script(Command *command, Error *err) {
    Span path = span_bare(span_of(command->subject), '"');
    const char *plain = arena_strndup(&command->arena, path.at, path.size);
    return plain ? script_run(command->ingest, plain, command->out, err) : error_nomem(err);
}
