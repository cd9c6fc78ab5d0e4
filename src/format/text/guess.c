#include "format/text/guess.h"

#include <string.h>

#include "format/text/number.h"

enum {
    AS_BOOLEAN = 1 << 0,
    AS_INTEGER = 1 << 1,
    AS_UNSIGNED = 1 << 2,
    AS_POINT = 1 << 3,
    AS_COMMA = 1 << 4,
    AS_DAY_FIRST = 1 << 5,
    AS_MONTH_FIRST = 1 << 6,
    AS_GROUPED_POINT = 1 << 7, /* 1,234.5 and all that AS_POINT takes */
    AS_GROUPED_COMMA = 1 << 8,
    AS_WHOLE_POINT = 1 << 9, /* 1,234 and all that AS_INTEGER takes */
    AS_WHOLE_COMMA = 1 << 10,
    AS_NUMBER = AS_POINT | AS_COMMA,
    AS_GROUPED = AS_GROUPED_POINT | AS_GROUPED_COMMA,
    AS_WHOLE = AS_WHOLE_POINT | AS_WHOLE_COMMA,
    AS_TIME = AS_DAY_FIRST | AS_MONTH_FIRST,
    AS_ANYTHING = (1 << 11) - 1,
};

enum {
    SEEN_VALUE = 1 << 0,
    SEEN_MISSING_WORD = 1 << 1,
    SEEN_NON_INTEGER = 1 << 2,
    SEEN_SURE_POINT = 1 << 3,
    SEEN_CLOCK = 1 << 4,
    SEEN_SURE_GROUPS = 1 << 5,  /* between points or commas */
    SEEN_OTHER_GROUPS = 1 << 6, /* between apostrophes or spaces */
    SEEN_DOTTED = 1 << 7,       /* 12.345.678 */
    SEEN_UNGROUPED = 1 << 8,    /* a number that needs no groups to be one */
    SEEN_GROUPS = SEEN_SURE_GROUPS | SEEN_OTHER_GROUPS | SEEN_DOTTED,
};

static unsigned fits_as_number(Guess *guess, Span cell) {
    size_t sign = !is_digit(*cell.at) && *cell.at != '.' && *cell.at != ',', end = sign;
    if ((uint8_t)*cell.at == 0xE2) end = sign = MIN(3, cell.size);
    while (end < cell.size && is_digit(cell.at[end])) end++;
    size_t digits = end - sign;
    char point = end < cell.size && cell.at[end] == ',' ? ',' : '.';
    double number;
    if (end == cell.size) {
        int64_t integer;
        uint64_t magnitude;
        if (!sign && digits > 1 && *cell.at == '0') return AS_NUMBER; /* 007 is a code */
        if (digits && digits < 19 && (!sign || *cell.at == '-'))
            return AS_INTEGER | AS_NUMBER | (sign ? 0 : AS_UNSIGNED);
        unsigned fits = (span_to_integer(cell, &integer) ? AS_INTEGER : 0) |
                        (span_to_unsigned(cell, &magnitude) ? AS_UNSIGNED : 0);
        return fits || span_to_number(cell, point, &number) ? fits | AS_NUMBER : 0;
    }
    if (!span_to_number(cell, point, &number)) return 0;
    guess->seen |= SEEN_NON_INTEGER;
    if (cell.at[end] != point) return AS_NUMBER;
    if (cell.size - end != 4 || digits < 1 || digits > 3 || cell.at[sign] == '0')
        guess->seen |= SEEN_SURE_POINT;
    return point == '.' ? AS_POINT : AS_COMMA;
}

/* IP addresses and telephone numbers have groups too, so theirs prove nothing. */
static void note_groups(Guess *guess, Span cell, char point) {
    size_t at = 0;
    if (!is_digit(*cell.at)) at = (uint8_t)*cell.at == 0xE2 ? 3 : 1;
    while (is_digit(cell.at[at])) at++;
    bool has_point = memchr(cell.at, point, cell.size);
    if (cell.at[at] == ',' || (cell.at[at] == '.' && has_point))
        guess->seen |= SEEN_SURE_GROUPS;
    else if (cell.at[at] == '.')
        guess->seen |= cell.size - at != 12 ? SEEN_DOTTED : 0;
    else if (cell.at[at] != ' ' || has_point)
        guess->seen |= SEEN_OTHER_GROUPS;
}

/* `plain` is what the cell fits without groups. */
static unsigned fits_in_groups(Guess *guess, Span cell, unsigned plain) {
    unsigned fits = (plain & AS_POINT ? AS_GROUPED_POINT : 0) |
                    (plain & AS_COMMA ? AS_GROUPED_COMMA : 0) | (plain & AS_INTEGER ? AS_WHOLE : 0);
    for (int is_comma = 0; is_comma < 2; is_comma++) {
        if ((fits | guess->ruled_out) & AS_GROUPED_POINT << is_comma) continue;
        char room[LONGEST_GROUPED], point = ".,"[is_comma];
        Span bare = span_ungroup(cell, point, room);
        if (!bare.size) continue;
        int64_t integer;
        double number;
        if (span_to_integer(bare, &integer))
            fits |= (AS_GROUPED_POINT | AS_WHOLE_POINT) << is_comma;
        else if (memchr(room, point, bare.size) && span_to_number(bare, point, &number))
            fits |= AS_GROUPED_POINT << is_comma;
        else
            continue;
        if (!plain) note_groups(guess, cell, point);
    }
    return fits;
}

static unsigned fits_as_time(Guess *guess, Span cell) {
    Timestamp time;
    unsigned fits = span_to_timestamp(cell, ORDER_DAY_FIRST, &time) ? AS_DAY_FIRST : 0;
    if (time.has_clock) guess->seen |= SEEN_CLOCK;
    if (fits && !time.needs_order) return AS_TIME;
    if (!time.needs_order || !span_to_timestamp(cell, ORDER_MONTH_FIRST, &time)) return fits;
    if (time.has_clock) guess->seen |= SEEN_CLOCK;
    return fits | AS_MONTH_FIRST;
}

void guess_add(Guess *guess, Span cell) {
    unsigned open = AS_ANYTHING & ~guess->ruled_out, fits = 0;
    bool truth;
    if (!open || !cell.size) return;
    if (open & (AS_NUMBER | AS_GROUPED)) fits = fits_as_number(guess, cell);
    if (fits) guess->seen |= SEEN_UNGROUPED;
    if (open & AS_GROUPED) fits |= fits_in_groups(guess, cell, fits);
    if (!fits && (open & AS_TIME)) fits = fits_as_time(guess, cell);
    if (!fits && span_to_boolean(cell, &truth)) fits = AS_BOOLEAN;
    if (!fits && is_missing_word(cell)) {
        guess->seen |= SEEN_MISSING_WORD;
        return;
    }
    guess->seen |= SEEN_VALUE;
    guess->ruled_out |= AS_ANYTHING & ~fits;
}

void guess_merge(Guess *guess, Guess other) {
    guess->ruled_out |= other.ruled_out;
    guess->seen |= other.seen;
}

bool guess_is_settled(Guess guess) {
    return guess.ruled_out == AS_ANYTHING;
}

bool guess_knows_numbers(Guess guess, char point) {
    unsigned open = (AS_POINT | AS_GROUPED_POINT) << (point == ',');
    return (AS_ANYTHING & ~guess.ruled_out) == open && (guess.seen & SEEN_SURE_POINT);
}

static CellKind grouped_kind(Guess guess, unsigned readings) {
    unsigned open = ~guess.ruled_out & readings;
    if (!open || !(guess.seen & (SEEN_NON_INTEGER | SEEN_GROUPS))) return CELLS_TEXT;
    return guess.ruled_out & open * (AS_WHOLE / AS_GROUPED) ? CELLS_NUMBER : CELLS_INTEGER;
}

CellKind guess_kind(Guess guess) {
    unsigned open = ~guess.ruled_out;
    if (!(guess.seen & SEEN_VALUE)) return CELLS_EMPTY;
    if (open & AS_BOOLEAN) return CELLS_BOOLEAN;
    if (open & AS_INTEGER) return CELLS_INTEGER;
    if (open & AS_UNSIGNED) return CELLS_UNSIGNED;
    /* Codes and very long integers would lose digits as numbers. */
    if (open & AS_NUMBER) return guess.seen & SEEN_NON_INTEGER ? CELLS_NUMBER : CELLS_TEXT;
    if (open & AS_TIME) return guess.seen & SEEN_CLOCK ? CELLS_TIMESTAMP : CELLS_DATE;
    return grouped_kind(guess, AS_GROUPED);
}

CellKind guess_kind_with(Guess guess, char point) {
    CellKind kind = guess_kind(guess);
    int is_comma = point == ',';
    if ((kind != CELLS_INTEGER && kind != CELLS_NUMBER) ||
        !(guess.ruled_out & AS_POINT << is_comma))
        return kind;
    return grouped_kind(guess, AS_GROUPED_POINT << is_comma);
}

DateOrder guess_order(Guess guess) {
    unsigned open = AS_TIME & ~guess.ruled_out;
    return open == AS_DAY_FIRST     ? ORDER_DAY_FIRST
           : open == AS_MONTH_FIRST ? ORDER_MONTH_FIRST
                                    : ORDER_UNKNOWN;
}

char guess_point(Guess guess) {
    unsigned open = AS_NUMBER & ~guess.ruled_out;
    if (!open && guess_kind(guess) != CELLS_TEXT)
        open = (AS_GROUPED & ~guess.ruled_out) / (AS_GROUPED / AS_NUMBER);
    return open == AS_POINT ? '.' : open == AS_COMMA ? ',' : '\0';
}

bool guess_may_group(Guess guess) {
    return guess_point(guess) && (~guess.ruled_out & AS_NUMBER) && !(guess.seen & SEEN_SURE_POINT);
}

bool guess_saw_groups(Guess guess) {
    /* Codes have one length, and amounts mostly do not. */
    bool has_amounts = (guess.seen & SEEN_DOTTED) && (guess.seen & SEEN_UNGROUPED);
    return (has_amounts || (guess.seen & SEEN_SURE_GROUPS)) && guess_point(guess);
}

bool guess_may_be_codes(Guess guess) {
    return (guess.seen & SEEN_DOTTED) && guess_kind(guess) == CELLS_INTEGER;
}

bool guess_saw_missing_word(Guess guess) {
    return guess.seen & SEEN_MISSING_WORD;
}
