#include "ingest/rows.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "format/text/number.h"
#include "format/text/timestamp.h"

#define YEAR_2000 946684800

FieldType type_widen(FieldType type, unsigned seen) {
    static const unsigned held[FIELD_TYPES] = {[FIELD_BOOLEAN] = SEEN_BOOLEAN,
                                               [FIELD_INTEGER] = SEEN_INTEGER | SEEN_SMALL,
                                               [FIELD_DOUBLE] = SEEN_FRACTION | SEEN_SMALL,
                                               [FIELD_TIME] = SEEN_TIME,
                                               [FIELD_JSON] = SEEN_JSON,
                                               [FIELD_TEXT] = SEEN_TEXT};
    seen |= held[type];
    if (seen == SEEN_BOOLEAN) return FIELD_BOOLEAN;
    if (seen == SEEN_JSON) return FIELD_JSON;
    if (seen & (SEEN_BOOLEAN | SEEN_JSON | SEEN_TEXT)) return FIELD_TEXT;
    if (seen & SEEN_TIME) return seen & SEEN_SMALL ? FIELD_TEXT : FIELD_TIME;
    if (seen & SEEN_FRACTION) return seen & SEEN_LONG ? FIELD_TEXT : FIELD_DOUBLE;
    return FIELD_INTEGER;
}

Status name_normalize(Span given, char out[LONGEST_NAME + 1], Error *err) {
    char name[LONGEST_NAME + sizeof "0xNN"] = "_";
    size_t digits = 0;
    while (digits < given.size && isdigit((uint8_t)given.at[digits])) digits++;
    size_t length = digits == given.size;
    for (size_t i = 0; i < given.size && length <= LONGEST_NAME; i++) {
        uint8_t c = (uint8_t)given.at[i];
        if (isalnum(c) || c >= 0x80)
            name[length++] = (char)tolower(c);
        else if (c && strchr("_ -./\\:", c))
            name[length++] = '_';
        else
            length += (size_t)snprintf(name + length, sizeof "0xNN", "0x%02x", c);
    }
    if (!text_is_utf8(given.at, given.size))
        return error_set(err, ST_INVALID, "a name is not UTF-8");
    if (length > LONGEST_NAME)
        return error_set(err, ST_INVALID, "the name '%.*s' takes more than %d bytes",
                         (int)MIN(given.size, 200), given.at, LONGEST_NAME);
    *(char *)mempcpy(out, name, length) = '\0';
    return ST_OK;
}

bool shape_next(Span *shape, ShapeColumn *out) {
    if (!shape->size) return false;
    *out = (ShapeColumn){(uint8_t)*shape->at, shape->at + 1};
    *shape = span_skip(*shape, strlen(out->name) + 2);
    return true;
}

bool text_to_time(Span text, int64_t *out) {
    Timestamp time;
    if (text.size < 10 || text.at[4] != '-' || text.at[7] != '-' ||
        !span_to_timestamp(text, ORDER_UNKNOWN, &time))
        return false;
    *out = time.micros;
    return true;
}

/* A time spelt 2026-03-01T10:00:00, with up to 6 decimals and any zone. Zero if there was none. */
typedef struct {
    Span text;
    size_t zone; /* where that begins */
    int64_t minute;
} LastTime;

enum { SECONDS_PLACE = 17, DECIMALS_PLACE = 20 };

/* Microseconds into its minute, from the text before the zone; negative if those are no seconds. */
static inline int64_t within_minute(const char *time, size_t zone) {
    static const int scales[] = {1000000, 100000, 10000, 1000, 100, 10, 1};
    const char *at = time + SECONDS_PLACE;
    if (at[-1] != ':' || (unsigned)(at[0] - '0') > 5 || !is_digit(at[1])) return -1;
    int64_t value = (at[0] - '0') * 10 + at[1] - '0';
    if (zone < DECIMALS_PLACE) return value * scales[0];
    bool is_sound = at[2] == '.';
    for (size_t i = DECIMALS_PLACE; i < zone; i++) {
        is_sound &= is_digit(time[i]);
        value = value * 10 + time[i] - '0';
    }
    return is_sound ? value * scales[zone - DECIMALS_PLACE] : -1;
}

static bool read_new_time(LastTime *last, Span text, int64_t *out) {
    if (!text_to_time(text, out)) return false;
    size_t zone = DECIMALS_PLACE - 1;
    /* At 24:00 only the first instant exists. */
    if (text.size < zone || text.at[13] != ':' || !memcmp(text.at + 11, "24", 2)) return true;
    if (zone < text.size && text.at[zone] == '.')
        for (zone++; zone < MIN(text.size, DECIMALS_PLACE + 6) && is_digit(text.at[zone]);) zone++;
    int64_t within = within_minute(text.at, zone);
    if (within >= 0) *last = (LastTime){text, zone, *out - within};
    return true;
}

/* As text_to_time, but a time that differs from the last only in its seconds is not parsed anew. */
static inline bool read_time(LastTime *last, Span text, int64_t *out) {
    bool is_alike = last->zone && text.size == last->text.size &&
                    !memcmp(text.at, last->text.at, SECONDS_PLACE - 1);
    for (size_t i = last->zone; is_alike && i < text.size; i++)
        is_alike = text.at[i] == last->text.at[i];
    int64_t within = is_alike ? within_minute(text.at, last->zone) : -1;
    if (within < 0) return read_new_time(last, text, out);
    *out = last->minute + within;
    return true;
}

bool epoch_to_time(Span number, int64_t *out) {
    double value;
    int64_t whole;
    if (!span_to_number(number, '.', &value) || fabs(value) >= 9e18) return false;
    double size = fabs(value);
    int64_t factor = size < 1e11   ? 1000000
                     : size < 1e14 ? 1000
                                   : 1,
            divisor = size < 1e17 ? 1 : 1000;
    *out = span_to_integer(number, &whole) ? whole * factor / divisor
                                           : llround(value * (double)factor / (double)divisor);
    return true;
}

/* A key as it is spelt in the text. */
typedef struct Key {
    Span spelling;
    Guess next; /* what followed it last time, and so is likely to again */
    void *column;
    LastTime time;
} Key;

static bool next_unguessed(Scanner *scanner, Keys *keys, Guess *guess, Value *value) {
    const char *before = scanner->at;
    Span spelling;
    if (!scanner_next_member(scanner, guess == &keys->first, &spelling, value)) return false;
    MapSlot *slot = map_put(&keys->by_spelling, NULL, spelling.at, spelling.size);
    if (slot && !slot->value)
        slot->value = arena_copy(&keys->arena, &(Key){.spelling = spelling}, sizeof(Key));
    *guess = (Guess){lead_of_member(before, *value), slot ? slot->value : NULL};
    return true;
}

/* Steps to the next member, and leaves its key in the guess: NULL when out of memory. */
static inline __attribute__((always_inline)) bool next_member(Scanner *scanner, Keys *keys,
                                                              Guess *guess, Value *value) {
    if (scanner_take_led(scanner, &guess->lead, value)) return !scanner->fault;
    if (*scanner->at == '}') {
        scanner->at++;
        return false;
    }
    Value found;
    if (!next_unguessed(scanner, keys, guess, &found)) return false;
    *value = found;
    return true;
}

static void keys_free(Keys *keys) {
    map_free(&keys->by_spelling);
    arena_free(&keys->arena);
}

/* Rows that were exported from a table keep their own copies of the two leading columns. */
static Status column_name(const Key *key, Arena *arena, char name[LONGEST_NAME + 1], Error *err) {
    char *plain = key ? arena_alloc(arena, key->spelling.size, 1) : NULL;
    if (!plain) return error_nomem(err);
    TRY(name_normalize(string_unescape(key->spelling, plain), name, err));
    if (!strcmp(name, ROW_ID) || !strcmp(name, INSERT_TIME)) {
        memmove(name + 1, name, strlen(name) + 1);
        *name = '_';
    }
    return ST_OK;
}

static unsigned classify_long_number(Value value) {
    double number;
    int64_t whole;
    if (!span_to_number(value.text, '.', &number)) return SEEN_TEXT;
    unsigned small = number < YEAR_2000 || number >= 9e18 ? SEEN_SMALL : 0;
    if (value.kind == VALUE_FRACTION) return SEEN_FRACTION | small;
    if (!span_to_integer(value.text, &whole)) return SEEN_TEXT;
    return (fabs(number) >= 0x1p53 ? SEEN_LONG : SEEN_INTEGER) | small;
}

static inline unsigned classify(Value value, unsigned seen, LastTime *last) {
    enum { MOST_DECIMALS = 100 }; /* far more could not be parsed later */
    int64_t time;
    switch (value.kind) {
    case VALUE_NULL: return 0;
    case VALUE_BOOLEAN: return SEEN_BOOLEAN;
    case VALUE_INTEGER:
        return value.is_short ? SEEN_INTEGER | SEEN_SMALL : classify_long_number(value);
    case VALUE_FRACTION:
        return value.is_short && value.decimals <= MOST_DECIMALS ? SEEN_FRACTION | SEEN_SMALL
                                                                 : classify_long_number(value);
    case VALUE_STRING:
        return !(seen & SEEN_TEXT) && read_time(last, value.text, &time) ? SEEN_TIME : SEEN_TEXT;
    case VALUE_ESCAPED: {
        char plain[64]; /* some writers escape the plus sign of a zone */
        bool is_time = value.text.size <= sizeof plain &&
                       text_to_time(string_unescape(value.text, plain), &time);
        return is_time ? SEEN_TIME : SEEN_TEXT;
    }
    default: return SEEN_JSON;
    }
}

typedef struct Surveyed {
    char name[LONGEST_NAME + 1];
    unsigned seen;
    uint64_t last_row;
    struct Surveyed *next;
} Surveyed;

typedef struct {
    Keys keys;
    Map names;
    Surveyed *columns, **end;
    uint64_t rows;
} Survey;

static Status survey_key(Survey *survey, Key *key, Error *err) {
    Surveyed *column = ARENA_NEW(&survey->keys.arena, Surveyed, 1);
    if (!column || !key) return error_nomem(err);
    TRY(column_name(key, &survey->keys.arena, column->name, err));
    MapSlot *slot = map_put(&survey->names, NULL, column->name, strlen(column->name));
    if (!slot) return error_nomem(err);
    if (survey->names.count > MOST_COLUMNS)
        return error_set(err, ST_INVALID, "the rows have more than %d different keys",
                         MOST_COLUMNS);
    if (!slot->value) {
        slot->value = *survey->end = column;
        survey->end = &column->next;
    }
    key->column = slot->value;
    return ST_OK;
}

static Status survey_rows(Survey *survey, Span text, Error *err) {
    Scanner scanner = scanner_over(text);
    while (scanner_next_row(&scanner)) {
        survey->rows++;
        Value value;
        for (Guess *guess = &survey->keys.first;
             next_member(&scanner, &survey->keys, guess, &value); guess = &guess->key->next) {
            Key *key = guess->key;
            if (!key || !key->column) TRY(survey_key(survey, key, err));
            Surveyed *column = key->column;
            if (column->last_row == survey->rows)
                return error_set(err, ST_INVALID, "row %zu has two keys for the column %s",
                                 (size_t)survey->rows, column->name);
            column->last_row = survey->rows;
            column->seen |= classify(value, column->seen, &key->time);
        }
    }
    return scanner_status(&scanner, err);
}

Status rows_survey(Span text, Buffer *shape, uint64_t *rows, Error *err) {
    Survey survey = {.end = &survey.columns};
    Status st = survey_rows(&survey, text, err);
    for (const Surveyed *column = survey.columns; column; column = column->next) {
        if (!column->seen) continue;
        buffer_le(shape, column->seen, 1);
        buffer_append(shape, column->name, strlen(column->name) + 1);
    }
    *rows = survey.rows;
    map_free(&survey.names);
    keys_free(&survey.keys);
    return st ? st : buffer_status(shape, err);
}

static SliceColumn *slice_find(Slice *slice, const char *name) {
    for (size_t i = 0; i < slice->column_count; i++)
        if (!strcmp(slice->columns[i].name, name)) return &slice->columns[i];
    return NULL;
}

/* Stands for the column of a key that has none. */
static char passed_over;

static Status bind_key(RowReader *reader, Key *key, Error *err) {
    char name[LONGEST_NAME + 1];
    TRY(column_name(key, &reader->keys.arena, name, err));
    SliceColumn *column = slice_find(reader->slice, name);
    key->column = column ? (void *)column : &passed_over;
    return ST_OK;
}

/* Up to 15 digits are exact as a double, so one division rounds correctly. */
static inline bool read_number(Value value, double *out) {
    static const double scales[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7};
    if (!value.is_short || value.decimals >= COUNT_OF(scales))
        return span_to_number(value.text, '.', out);
    double size = (double)(int64_t)value.digits / scales[value.decimals];
    *out = *value.text.at == '-' ? -size : size;
    return true;
}

/* A value that does not fit is left absent, which only a column that was not widened can meet. */
static inline Status store(RowReader *reader, Key *key, Value value, Error *err) {
    SliceColumn *column = key->column;
    size_t row = reader->slice->rows;
    Span text = value.text;
    if (value.kind == VALUE_ESCAPED) {
        char *plain = arena_alloc(&reader->texts, text.size, 1);
        if (!plain) return error_nomem(err);
        text = string_unescape(text, plain);
    }
    bool fits = true, is_number = value.kind == VALUE_INTEGER || value.kind == VALUE_FRACTION;
    switch (column->type) {
    case FIELD_BOOLEAN: column->integers[row] = *text.at == 't'; break;
    case FIELD_INTEGER: fits = span_to_integer(text, &column->integers[row]); break;
    case FIELD_DOUBLE: fits = is_number && read_number(value, &column->doubles[row]); break;
    case FIELD_TIME:
        fits = value.kind == VALUE_STRING
                   ? read_time(&key->time, text, &column->integers[row])
                   : (is_number ? epoch_to_time : text_to_time)(text, &column->integers[row]);
        break;
    default: column->texts[row] = text;
    }
    column->is_present[row] = fits;
    return ST_OK;
}

void row_reader_start(RowReader *reader, Span text, int64_t arrived) {
    reader->scanner = scanner_over(text);
    reader->stamps = slice_find(reader->slice, INSERT_TIME);
    reader->arrived = arrived;
}

Status row_reader_fill(RowReader *reader, Error *err) {
    Scanner *scanner = &reader->scanner;
    Slice *slice = reader->slice;
    for (; slice->rows < SLICE_ROWS && scanner_next_row(scanner); slice->rows++) {
        Value value;
        for (Guess *guess = &reader->keys.first; next_member(scanner, &reader->keys, guess, &value);
             guess = &guess->key->next) {
            Key *key = guess->key;
            if (!key) return error_nomem(err);
            if (!key->column) TRY(bind_key(reader, key, err));
            if (value.kind != VALUE_NULL && key->column != &passed_over)
                TRY(store(reader, key, value, err));
        }
        if (reader->stamps) {
            reader->stamps->integers[slice->rows] = reader->arrived;
            reader->stamps->is_present[slice->rows] = true;
        }
    }
    return scanner_status(scanner, err);
}

void row_reader_clear(RowReader *reader) {
    Slice *slice = reader->slice;
    for (size_t i = 0; i < slice->column_count; i++)
        memset(slice->columns[i].is_present, false, slice->rows);
    slice->rows = 0;
    arena_reset(&reader->texts);
}

void row_reader_free(RowReader *reader) {
    keys_free(&reader->keys);
    arena_free(&reader->texts);
}
