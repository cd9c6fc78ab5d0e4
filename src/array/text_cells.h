/* text_cells.h: decoding cells that become text. `out` comes with its count, and room for that many
 * cells and flags; long text borrows from `stored` or the arena. */
#pragma once

#include "array/meaning.h"

/* Runs of `width` characters, without the blanks and NULs that pad them. */
Status text_from_characters(const Variable *variable, const char *stored, size_t width,
                            Arena *arena, Values *out, Error *err);
/* Bytes that stand for characters. */
Status text_from_flags(const Decoding *decoding, const char *stored, Arena *arena, Values *out,
                       Error *err);
/* Masks and checks the strings that are already in out->data. */
Status text_from_strings(const Variable *variable, Arena *arena, Values *out, Error *err);
/* Replaces decoded ticks with the dates that they have in their calendar. */
Status text_from_ticks(const TimeUnits *units, Arena *arena, Values *ticks, Error *err);
