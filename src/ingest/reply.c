/* The output of commands: AnyLog's tables, or JSON. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "ingest/command.h"
#include "query/output/digits.h"
#include "query/output/text.h"

void reply_add(Command *command, json_t *rows, json_t *row) {
    command->out->failed |= json_array_append_new(rows, row) != 0;
}

bool reply_wants_json(Command *command) {
    const char *format = option_text(command, command->options, "format", "table");
    if (!words_have("json table", format)) option_fail(command, "format", "table or json");
    return !strcasecmp(format, "json");
}

/* jansson would write 0.1 as 0.10000000000000001. */
void json_write(Buffer *out, json_t *value) {
    char digits[DIGITS_ROOM];
    const char *key, *before = "";
    json_t *item;
    size_t index;
    if (json_is_real(value)) {
        buffer_append(out, digits, (size_t)(put_double(digits, json_real_value(value)) - digits));
    } else if (json_is_array(value)) {
        buffer_puts(out, "[");
        json_array_foreach(value, index, item) {
            buffer_puts(out, index ? "," : "");
            json_write(out, item);
        }
        buffer_puts(out, "]");
    } else if (json_is_object(value)) {
        buffer_puts(out, "{");
        json_object_foreach(value, key, item) {
            buffer_puts(out, before);
            text_append_json(out, bytes_of(key));
            buffer_puts(out, ":");
            json_write(out, item);
            before = ",";
        }
        buffer_puts(out, "}");
    } else {
        json_encode(out, value, 0);
    }
}

Status reply_json_value(Command *command, json_t *value, Error *err) {
    TRY(command->status);
    json_write(command->out, value);
    buffer_puts(command->out, "\n");
    return buffer_status(command->out, err);
}

void append_grouped(Buffer *out, const char *number) {
    size_t sign = *number == '-', digits = strspn(number + sign, "0123456789");
    buffer_append(out, number, sign);
    for (size_t i = 0; i < digits; i++)
        buffer_printf(out, "%s%c", i && (digits - i) % 3 == 0 ? "," : "", number[sign + i]);
    buffer_puts(out, number + sign + digits);
}

void cell_append_text(Buffer *out, json_t *cell) {
    if (json_is_string(cell))
        buffer_puts(out, json_string_value(cell));
    else if (cell && !json_is_null(cell))
        json_write(out, cell);
}

/* Control characters become spaces, so that a cell stays in its row and off the terminal. */
static const char *shown_cell(json_t *cell, bool groups_digits, Buffer *scratch) {
    scratch->size = 0;
    if (groups_digits && json_is_integer(cell)) {
        char number[DIGITS_ROOM];
        *put_signed(number, json_integer_value(cell)) = '\0';
        append_grouped(scratch, number);
    } else {
        cell_append_text(scratch, cell);
    }
    for (size_t i = 0; i < scratch->size; i++)
        if (iscntrl(scratch->data[i])) scratch->data[i] = ' ';
    return buffer_text(scratch);
}

static void write_rule(Buffer *out, const size_t *widths, size_t columns, char end) {
    for (size_t c = 0; c < columns; c++) {
        char *rule = buffer_extend(out, widths[c] + 1);
        if (!rule) return;
        memset(rule, '-', widths[c]);
        rule[widths[c]] = end;
    }
    buffer_puts(out, "\n");
}

Status reply_grid(Command *command, json_t *rows, bool is_status, Error *err) {
    size_t columns = json_array_size(json_array_get(rows, 0)), r, c;
    size_t *widths = ARENA_NEW(&command->arena, size_t, columns);
    if (!widths) return error_nomem(err);
    Buffer *out = command->out, scratch = {0};
    json_t *row, *cell;
    json_array_foreach(rows, r, row) json_array_foreach(row, c, cell) {
        const char *text = shown_cell(cell, is_status, &scratch);
        size_t width = text_characters(text, strlen(text));
        widths[c] = MAX(widths[c], width);
    }
    json_array_foreach(rows, r, row) {
        json_array_foreach(row, c, cell) {
            const char *text = shown_cell(cell, is_status, &scratch);
            int spaces = (int)(widths[c] - text_characters(text, strlen(text))),
                before = json_is_number(cell) ? spaces : 0;
            buffer_printf(out, "%*s%s%*s%c", before, "", text, spaces - before, "",
                          is_status && r ? '|' : ' ');
        }
        buffer_puts(out, "\n");
        if (!r) write_rule(out, widths, columns, is_status ? '|' : ' ');
    }
    out->failed |= scratch.failed;
    buffer_free(&scratch);
    return buffer_status(out, err);
}

static json_t *split_headings(Command *command, const char *headings) {
    json_t *names = json_array();
    for (size_t length; *headings; headings += length + (headings[length] == '|'))
        reply_add(command, names, json_stringn(headings, length = strcspn(headings, "|")));
    return names;
}

json_t *rows_as_objects(Command *command, json_t *rows, const char *headings) {
    json_t *objects = command_keep(command, json_array()),
           *names = command_keep(command, split_headings(command, headings)), *row, *cell;
    size_t r, c;
    json_array_foreach(rows, r, row) {
        json_t *object = json_object();
        json_array_foreach(row, c, cell) command->out->failed |=
            json_object_set(object, string_text(json_array_get(names, c)), cell) != 0;
        reply_add(command, objects, object);
    }
    return objects;
}

Status reply_rows(Command *command, json_t *rows, const char *headings, Error *err) {
    if (reply_wants_json(command))
        return reply_json_value(command, rows_as_objects(command, rows, headings), err);
    TRY(command->status);
    if (json_array_insert_new(rows, 0, split_headings(command, headings))) return error_nomem(err);
    return reply_grid(command, rows, true, err);
}

json_t *json_duration(int64_t micros, bool has_fraction) {
    int64_t size = micros < 0 ? -micros : micros, seconds = size / MICROS_PER_SECOND;
    char fraction[16] = "";
    if (has_fraction) snprintf(fraction, sizeof fraction, ".%06d", (int)(size % MICROS_PER_SECOND));
    return json_sprintf("%s%02" PRId64 ":%02d:%02d%s", micros < 0 ? "-" : "", seconds / 3600,
                        (int)(seconds / 60 % 60), (int)(seconds % 60), fraction);
}

json_t *json_moment(int64_t micros) {
    char text[TIME_ROOM];
    return micros ? json_stringn(time_text(micros, text), strlen("2026-03-01 10:00:00"))
                  : json_string("");
}
