#include "array/meaning.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

/* Holds every cell of every numeric type exactly. */
typedef long double Number;

/* Some writers put numbers in text attributes, at times with CDL's suffix: "-1.e+34f". */
static bool number_at(const Values *values, size_t index, Number *out) {
    Scalar cell = values_get(values, index);
    if (!type_is_text(values->type)) {
        *out = type_is_float(values->type) ? (Number)cell.f
               : values->type == TYPE_U64  ? (Number)cell.u
                                           : (Number)cell.i;
        return true;
    }
    char text[64] = "", *end;
    if (cell.text.size >= sizeof text) return false;
    memcpy(text, text_data(&cell.text), cell.text.size);
    *out = strtod(text, &end);
    return end != text && !end[strspn(end, "fFdDsSbBlL ")];
}

static bool text_is(const Text *text, const char *word) {
    return text && text->size == strlen(word) && !strncasecmp(text_data(text), word, text->size);
}

static Type apply_unsigned(const Variable *variable) {
    if (!type_is_integer(variable->type)) return variable->type;
    const Text *flag = attributes_text(variable->attributes, "_Unsigned");
    /* Each unsigned type follows its signed one. */
    if (text_is(flag, "true")) return variable->type | 1;
    return text_is(flag, "false") ? variable->type & ~1U : variable->type;
}

/* Returns whether the attribute leaves a FLOAT possible. */
static bool take_packing(const Variable *variable, const char *name, double *factor,
                         Meaning *meaning) {
    const Attribute *attribute = attributes_find(variable->attributes, name);
    if (!attribute || !attribute->values.count) return true;
    Number number = 0;
    if (attribute->values.count > 1 || !number_at(&attribute->values, 0, &number) ||
        !isfinite(number))
        meaning->unsupported = "its scale_factor or add_offset is not one finite number";
    *factor = (double)number;
    meaning->is_packed = true;
    return attribute->values.type == TYPE_F32;
}

/* SeaDataNet stores the flags '0' to '9' and 'A' as bytes. */
static bool flags_are_characters(const Variable *variable) {
    if (type_size(variable->type) != 1) return false;
    const Attribute *flags = attributes_find(variable->attributes, "flag_values");
    if (!flags || !type_is_integer(flags->values.type)) return false;
    for (size_t i = 0; i < flags->values.count; i++) {
        int64_t code = values_get(&flags->values, i).i;
        if (code < '0' || code > 'z' || !isalnum((int)code)) return false;
    }
    return flags->values.count > 0;
}

static const Text *inherited(const Variable *variable, const Variable *bounded, const char *name) {
    const Text *own = attributes_text(variable->attributes, name);
    return own || variable == bounded ? own : attributes_text(bounded->attributes, name);
}

static bool take_time(const Variable *variable, const Variable *bounded, Meaning *meaning) {
    if (!meaning->units) return false;
    const Text *calendar = inherited(variable, bounded, "calendar");
    if (time_units_parse(meaning->units, calendar, &meaning->time)) return true;
    const Text *outer = variable == bounded ? NULL : attributes_text(bounded->attributes, "units");
    return outer && time_units_parse(outer, calendar, &meaning->time);
}

Meaning meaning_of(const Dataset *dataset, size_t position, size_t bounded_position) {
    const Variable *variable = &dataset->variables[position];
    const Variable *bounded = &dataset->variables[bounded_position];
    Meaning meaning = {.scale = 1, .unsupported = variable->unsupported};
    meaning.stored = dataset->read_decoded ? variable->type : apply_unsigned(variable);
    meaning.decoded = meaning.stored == TYPE_CHAR ? TYPE_TEXT : meaning.stored;
    if (!type_is_numeric(meaning.stored)) return meaning;
    meaning.units = inherited(variable, bounded, "units");
    if (dataset->read_decoded) return meaning;

    bool is_single = type_size(meaning.stored) <= 2;
    is_single &= take_packing(variable, "scale_factor", &meaning.scale, &meaning);
    is_single &= take_packing(variable, "add_offset", &meaning.offset, &meaning);
    if (meaning.is_packed) meaning.decoded = is_single ? TYPE_F32 : TYPE_F64;
    meaning.is_time = take_time(variable, bounded, &meaning);
    if (meaning.is_time)
        meaning.decoded = meaning.time.type;
    else if (!meaning.is_packed && flags_are_characters(variable))
        meaning.decoded = TYPE_TEXT;
    if (!type_is_numeric(meaning.decoded)) meaning.units = NULL;
    return meaning;
}

/* False if no cell can equal the number. With _Unsigned, either reading of the bits is taken. */
static bool as_stored(Number number, Type declared, Type stored, Scalar *out) {
    if (type_is_float(stored)) {
        out->f = stored == TYPE_F32 ? (float)number : (double)number;
        return !isnan(number) && !isinf(out->f) == !isinf(number);
    }
    int bits = 8 * (int)type_size(stored);
    bool is_signed = type_is_time(stored) || (type_is_integer(stored) && stored % 2 == TYPE_I8);
    Number span = ldexpl(1, bits), least = is_signed ? -span / 2 : 0;
    if (declared != stored && number >= -span / 2 && number < span)
        number += number < least ? span : number >= least + span ? -span : 0;
    if (!(number >= least && number < least + span) || number != truncl(number)) return false;
    if (is_signed)
        out->i = (int64_t)number;
    else
        out->u = (uint64_t)number;
    return true;
}

static Status add_missing(const Variable *variable, const Values *values, Decoding *decoding,
                          Error *err) {
    for (size_t i = 0; i < values->count; i++) {
        Number number;
        Scalar cell = {0};
        if (!number_at(values, i, &number) ||
            !as_stored(number, variable->type, decoding->stored, &cell))
            continue;
        size_t known = 0;
        while (known < decoding->missing_count && decoding->missing[known].u != cell.u) known++;
        if (known == MAX_MISSING_VALUES)
            return error_set(err, ST_LIMIT, "more than %d missing values", MAX_MISSING_VALUES);
        if (known == decoding->missing_count) decoding->missing[decoding->missing_count++] = cell;
    }
    return ST_OK;
}

static Status collect_missing(const Variable *variable, Decoding *decoding, Error *err) {
    static const Scalar default_fills[] = {
        [TYPE_I16] = {.i = -32767},        [TYPE_U16] = {.u = UINT16_MAX},
        [TYPE_I32] = {.i = INT32_MIN + 1}, [TYPE_U32] = {.u = UINT32_MAX},
        [TYPE_I64] = {.i = INT64_MIN + 2}, [TYPE_U64] = {.u = UINT64_MAX - 1},
        [TYPE_F32] = {.f = 0x1.Ep122},     [TYPE_F64] = {.f = 0x1.Ep122},
    };
    const Attribute *fill = attributes_find(variable->attributes, "_FillValue");
    const Attribute *missing = attributes_find(variable->attributes, "missing_value");
    /* Any byte may be data, and under _Unsigned the default fill lies in the middle of the range.
     */
    if (!fill && variable->has_default_fill && variable->type == decoding->stored &&
        type_is_numeric(variable->type) && type_size(variable->type) > 1)
        decoding->missing[decoding->missing_count++] = default_fills[variable->type];
    Values implied = {variable->type, variable->fill != NULL, (void *)variable->fill, NULL};
    TRY(add_missing(variable, &implied, decoding, err));
    if (fill) TRY(add_missing(variable, &fill->values, decoding, err));
    return missing ? add_missing(variable, &missing->values, decoding, err) : ST_OK;
}

static TimeDecoding time_decoding(const Meaning *meaning) {
    /* The margin leaves room for a fraction of a unit, and for the leap days that noleap skips. */
    const int64_t limit = INT64_MAX - INT64_MAX / 1024;
    const TimeUnits *units = &meaning->time;
    __int128_t least = (-limit - units->epoch) / units->unit;
    __int128_t greatest = (limit - units->epoch) / units->unit;
    least = MAX(least, meaning->stored == TYPE_U64 && !meaning->is_packed ? 0 : -limit);
    greatest = MIN(greatest, limit);
    if (least > greatest) return (TimeDecoding){*units, .least = 1, .greatest = 0};
    return (TimeDecoding){*units, .least = (int64_t)least, .greatest = (int64_t)greatest};
}

Status decoding_of(const Variable *variable, const Meaning *meaning, TimeDecoding *time,
                   Decoding *out, Error *err) {
    *out = (Decoding){.stored = meaning->stored,
                      .decoded = meaning->decoded,
                      .is_packed = meaning->is_packed,
                      .scale = meaning->scale,
                      .offset = meaning->offset};
    if (out->is_packed && out->decoded == TYPE_F32) {
        out->scale = float_as_written((float)out->scale);
        out->offset = float_as_written((float)out->offset);
    }
    if (meaning->is_time) {
        *time = time_decoding(meaning);
        out->time = time;
    }
    return collect_missing(variable, out, err);
}
