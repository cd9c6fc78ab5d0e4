#include "array/text_cells.h"

/* The strings that mean missing. */
typedef struct {
    Text items[MAX_MISSING_VALUES];
    size_t count;
} Blanks;

static void add_blanks(Blanks *blanks, const Attribute *attribute) {
    if (!attribute || !type_is_text(attribute->values.type)) return;
    const Text *items = attribute->values.data;
    for (size_t i = 0; i < attribute->values.count && blanks->count < MAX_MISSING_VALUES; i++)
        blanks->items[blanks->count++] = items[i];
}

static Blanks blanks_of(const Variable *variable) {
    Blanks blanks = {.count = 0};
    const Attribute *fill = attributes_find(variable->attributes, "_FillValue");
    if (!fill && variable->has_default_fill) blanks.items[blanks.count++] = text_borrow("", 0);
    if (variable->fill)
        blanks.items[blanks.count++] = variable->type == TYPE_CHAR ? text_borrow(variable->fill, 1)
                                                                   : *(const Text *)variable->fill;
    add_blanks(&blanks, fill);
    add_blanks(&blanks, attributes_find(variable->attributes, "missing_value"));
    return blanks;
}

static bool is_padding(char c) {
    return c == '\0' || c == ' ' || (c >= '\t' && c <= '\r');
}

/* Most of a wide string is blanks or NULs, which differ in one bit, so they go 8 at a time. */
static size_t trim(const char *run, size_t size) {
    for (uint64_t word; size >= sizeof word; size -= sizeof word) {
        memcpy(&word, run + size - sizeof word, sizeof word);
        if (word & ~UINT64_C(0x2020202020202020)) break;
    }
    while (size && is_padding(run[size - 1])) size--;
    return size;
}

/* A fill of one character, or of none for NUL, fills the whole run. */
static bool run_is_blank(const Text *blank, const char *run, size_t width, size_t trimmed) {
    if (trimmed && blank->size == trimmed && !memcmp(text_data(blank), run, trimmed)) return true;
    if (blank->size > 1) return false;
    char fill = blank->bytes[0];
    for (size_t i = 0; i < width; i++)
        if (run[i] != fill && (run[i] || (!i && !is_padding(fill)))) return false;
    return true;
}

KERNEL static bool is_ascii(const char *bytes, size_t size) {
    uint8_t bits = 0;
    for (size_t i = 0; i < size; i++) bits |= (uint8_t)bytes[i];
    return bits < 0x80;
}

static Status decode_runs(const Blanks *blanks, const char *stored, size_t width, Arena *arena,
                          Values *out, Error *err) {
    Text *cells = out->data;
    bool is_utf8 = is_ascii(stored, out->count * width);
    for (size_t i = 0; i < out->count; i++, stored += width) {
        size_t size = trim(stored, width);
        bool is_blank = false;
        for (size_t b = 0; b < blanks->count && !is_blank; b++)
            is_blank = run_is_blank(&blanks->items[b], stored, width, size);
        out->valid[i] = !is_blank;
        cells[i] = text_borrow(stored, is_blank ? 0 : (uint32_t)size);
        if (!is_utf8 && !text_make_utf8(arena, &cells[i])) return error_nomem(err);
    }
    return ST_OK;
}

/* Quality flags come by the million, so each distinct byte is decoded once. */
static Status decode_bytes(const Blanks *blanks, const char *stored, Arena *arena, Values *out,
                           Error *err) {
    Text texts[UINT8_MAX + 1], *cells = out->data;
    uint8_t flags[UINT8_MAX + 1], is_known[UINT8_MAX + 1] = {0}, *valid = out->valid;
    for (size_t i = 0, count = out->count; i < count; i++) {
        uint8_t byte = (uint8_t)stored[i];
        if (!is_known[byte]) {
            Values one = {TYPE_TEXT, 1, &texts[byte], &flags[byte]};
            TRY(decode_runs(blanks, stored + i, 1, arena, &one, err));
            is_known[byte] = true;
        }
        cells[i] = texts[byte];
        valid[i] = flags[byte];
    }
    return ST_OK;
}

Status text_from_characters(const Variable *variable, const char *stored, size_t width,
                            Arena *arena, Values *out, Error *err) {
    Blanks blanks = blanks_of(variable);
    return width == 1 ? decode_bytes(&blanks, stored, arena, out, err)
                      : decode_runs(&blanks, stored, width, arena, out, err);
}

Status text_from_flags(const Decoding *decoding, const char *stored, Arena *arena, Values *out,
                       Error *err) {
    TRY(decode_bytes(&(Blanks){.count = 0}, stored, arena, out, err));
    mask_cells(decoding, stored, out->count, out->valid);
    return ST_OK;
}

Status text_from_strings(const Variable *variable, Arena *arena, Values *out, Error *err) {
    Blanks blanks = blanks_of(variable);
    Text *cells = out->data;
    uint8_t *valid = out->valid;
    for (size_t i = 0, count = out->count; i < count; i++) {
        /* Names of stations and the like come in long runs. */
        if (i && !memcmp(&cells[i], &cells[i - 1], sizeof *cells)) {
            valid[i] = valid[i - 1];
            continue;
        }
        bool is_blank = false;
        for (size_t b = 0; b < blanks.count && !is_blank; b++)
            is_blank =
                cells[i].size == blanks.items[b].size && !text_compare(&cells[i], &blanks.items[b]);
        valid[i] = !is_blank;
        if (out->type == TYPE_TEXT && !text_make_utf8(arena, &cells[i])) return error_nomem(err);
    }
    return ST_OK;
}

Status text_from_ticks(const TimeUnits *units, Arena *arena, Values *ticks, Error *err) {
    Text *cells = arena_alloc(arena, ticks->count, sizeof *cells);
    if (!cells) return error_nomem(err);
    for (size_t i = 0; i < ticks->count; i++) {
        char text[TIME_TEXT_SIZE];
        int64_t cell = ((const int64_t *)ticks->data)[i];
        int length = time_write(units->calendar, cell, units->ticks_per_second, text);
        if (!text_copy(arena, text, (uint32_t)length, &cells[i])) return error_nomem(err);
    }
    ticks->type = TYPE_CALENDAR;
    ticks->data = cells;
    return ST_OK;
}
