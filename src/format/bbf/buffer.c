#include "format/bbf/buffer.h"

#include <math.h>
#include <stdlib.h>

#include "array/calendar.h"
#include "format/bundle/cells.h"

static bool holds_bits(Items bytes, uint64_t count) {
    return count / 8 + (count % 8 != 0) <= bytes.count;
}

static BbfBuffer parse_plain(Archive *archive, const uint8_t *at) {
    BbfBuffer buffer = {.code = (uint8_t)(at[0] - 1)};
    archive->failed |= buffer.code >= CODE_COUNT;
    if (archive->failed) return (BbfBuffer){0};
    if (buffer.code == CODE_NULL) return (BbfBuffer){.length = load_le(at + NULL_LENGTH, 8)};
    bool is_string = buffer.code == CODE_STRING;
    buffer.values = archive_vec(archive, at + BUFFER_VALUES, 1);
    buffer.length = load_le(at + (is_string ? STRING_LENGTH : BUFFER_LENGTH), 8);
    if (is_string) {
        buffer.offsets = archive_vec(archive, at + STRING_OFFSETS, 1);
        archive->failed |= buffer.length && buffer.length >= buffer.offsets.count / sizeof(int32_t);
    } else if (buffer.code == CODE_BOOL) {
        archive->failed |= !holds_bits(buffer.values, buffer.length);
    } else if (buffer.code != CODE_BINARY) {
        archive->failed |=
            buffer.length > buffer.values.count / type_size(bbf_types[buffer.code].type);
    }
    const uint8_t *validity = at + (is_string ? STRING_VALIDITY : BUFFER_VALIDITY);
    if (validity[0]) {
        Items bits = archive_vec(archive, validity + RKYV_PAYLOAD, 1);
        archive->failed |= !holds_bits(bits, buffer.length);
        buffer.validity = bits.at;
    }
    return buffer;
}

static uint64_t run_end(const BbfBuffer *buffer, size_t run) {
    return load_le(buffer->run_ends.at + run * sizeof(int32_t), sizeof(int32_t));
}

BbfBuffer bbf_buffer_parse(Archive *archive, const uint8_t *at) {
    if (at[0]) return parse_plain(archive, at);
    Items ends = archive_vec(archive, at + BUFFER_VALUES, 1);
    const uint8_t *values = archive_box(archive, at + RUNS_VALUES, BUFFER_SIZE);
    BbfBuffer buffer = values ? parse_plain(archive, values) : (BbfBuffer){0};
    uint64_t runs = load_le(at + BUFFER_LENGTH, 8);
    archive->failed |= runs > ends.count / sizeof(int32_t) || runs > buffer.length;
    if (archive->failed) return (BbfBuffer){0};
    buffer.run_ends = (Items){ends.at, runs};
    buffer.length = 0;
    for (size_t run = 0; run < runs; run++) {
        archive->failed |=
            run_end(&buffer, run) < buffer.length || run_end(&buffer, run) > INT32_MAX;
        buffer.length = run_end(&buffer, run);
    }
    return buffer;
}

static Status copy_text(const BbfBuffer *buffer, uint64_t from, uint64_t count, Arena *arena,
                        Text *out, Error *err) {
    bool is_binary = buffer->code == CODE_BINARY;
    if (is_binary && buffer->length > 1)
        return error_set(err, ST_UNSUPPORTED, "BBF does not store where binary values end");
    for (uint64_t i = 0; i < count; i++) {
        uint64_t start = is_binary ? 0 : load_le(buffer->offsets.at + 4 * (from + i), 4);
        uint64_t end =
            is_binary ? buffer->values.count : load_le(buffer->offsets.at + 4 * (from + i + 1), 4);
        if (start > end || end > buffer->values.count)
            return error_set(err, ST_CORRUPT, "damaged offsets of text");
        if (!cell_copy_text(arena, bbf_types[buffer->code].type, buffer->values.at + start,
                            (uint32_t)(end - start), &out[i]))
            return error_nomem(err);
    }
    return ST_OK;
}

static Status copy_plain(const BbfBuffer *buffer, uint64_t from, uint64_t count, Arena *arena,
                         const Values *out, uint64_t to, Error *err) {
    size_t size = type_size(out->type);
    uint8_t *cells = (uint8_t *)out->data + to * size;
    if (buffer->validity)
        widen_bits(buffer->validity, from, count, out->valid + to);
    else
        memset(out->valid + to, buffer->code != CODE_NULL, count);
    if (buffer->code == CODE_NULL)
        memset(cells, 0, count * size);
    else if (buffer->code == CODE_BOOL)
        widen_bits(buffer->values.at, from, count, cells);
    else if (type_is_text(out->type))
        return copy_text(buffer, from, count, arena, (Text *)cells, err);
    else
        memcpy(cells, buffer->values.at + from * size, count * size);
    return ST_OK;
}

Status bbf_buffer_copy(const BbfBuffer *buffer, uint64_t from, uint64_t count, Arena *arena,
                       const Values *out, uint64_t to, Error *err) {
    if (!buffer->run_ends.count) return copy_plain(buffer, from, count, arena, out, to, err);
    size_t run = 0;
    for (size_t high = buffer->run_ends.count; run < high;) {
        size_t middle = run + (high - run) / 2;
        if (run_end(buffer, middle) <= from)
            run = middle + 1;
        else
            high = middle;
    }
    for (uint64_t i = 0; i < count; i++) {
        while (run_end(buffer, run) <= from + i) run++;
        TRY(copy_plain(buffer, run, 1, arena, out, to + i, err));
    }
    return ST_OK;
}

bool bbf_convert(BbfType from, Scalar cell, Type to, Scalar *out) {
    if (!from.ticks_per_second || !type_is_time(to))
        return scalar_convert(from.type, cell, to, out);
    int64_t ticks = ticks_per_second(to);
    if (ticks >= from.ticks_per_second)
        return !__builtin_mul_overflow(cell.i, ticks / from.ticks_per_second, &out->i);
    out->i = floor_div(cell.i, from.ticks_per_second / ticks);
    return true;
}

static bool parse_number(Text text, Type to, Scalar *out) {
    char digits[64] = "", *end;
    if (text.size >= sizeof digits || !type_is_numeric(to)) return false;
    memcpy(digits, text_data(&text), text.size);
    Scalar number = {.f = strtod(digits, &end)};
    return end != digits && !*end && !isnan(number.f) && scalar_convert(TYPE_F64, number, to, out);
}

/* `out` may be `cells` itself, if their cells have one size. */
static void convert_all(BbfType from, const Values *cells, const Values *out) {
    for (size_t i = 0; i < cells->count; i++) {
        Scalar cell = values_get(cells, i), cast = {0};
        cells->valid[i] = cells->valid[i] &&
                          (type_is_text(from.type) ? parse_number(cell.text, out->type, &cast)
                                                   : bbf_convert(from, cell, out->type, &cast));
        values_set(out, i, cast);
    }
}

#define DEFINE_MASK_NAN(tag, T)                                                                \
    KERNEL static void mask_nan_##tag(const T *cells, size_t count, uint8_t *restrict valid) { \
        for (size_t i = 0; i < count; i++) valid[i] &= !isnan(cells[i]);                       \
    }
FLOAT_TYPES(DEFINE_MASK_NAN)

Status bbf_cast(uint8_t code, Values cells, Arena *arena, Values *out, Error *err) {
    BbfType from = bbf_types[code];
    if (cells.type == TYPE_F32) mask_nan_F32(cells.data, cells.count, cells.valid);
    if (cells.type == TYPE_F64) mask_nan_F64(cells.data, cells.count, cells.valid);
    bool is_coarse = from.ticks_per_second && from.ticks_per_second < MICROS_PER_SECOND;
    out->valid = cells.valid;
    if (!type_is_text(out->type)) {
        if (out->type != cells.type || is_coarse) convert_all(from, &cells, out);
        return ST_OK;
    }
    if (is_coarse) convert_all(from, &cells, &cells);
    for (size_t i = 0; cells.type == TYPE_BLOB && out->type != TYPE_BLOB && i < cells.count; i++)
        if (!text_make_utf8(arena, (Text *)cells.data + i)) return error_nomem(err);
    TRY(values_cast(&cells, out->type, arena, err));
    out->data = cells.data;
    return ST_OK;
}

static Target put_bits(Archiver *archiver, const uint8_t *flags, size_t count) {
    Target target = {archiver->out.size, (count + 7) / 8};
    uint8_t *bits = buffer_extend(&archiver->out, target.count);
    for (size_t i = 0; bits && i < target.count; i++) {
        uint64_t eight =
            8 * i + 8 <= count ? load_le(flags + 8 * i, 8) : load_le(flags + 8 * i, count % 8);
        bits[i] =
            (uint8_t)(eight * UINT64_C(0x0102040810204080) >> 56); /* gathers each byte's low bit */
    }
    return target;
}

static Status put_text(Archiver *archiver, size_t place, const Values *values, Error *err) {
    Text blank = text_borrow("", 0);
    Target text = {archiver->out.size, text_cells_size(values, &blank)};
    Target offsets = {text.position + text.count, sizeof(int32_t) * (values->count + 1)};
    if (text.count > INT32_MAX)
        return error_set(err, ST_LIMIT, "more than the 2 GiB of text of a BBF array");
    uint8_t *bytes = buffer_extend(&archiver->out, text.count + offsets.count);
    if (!bytes) return error_nomem(err);
    text_cells_put(values, &blank, bytes + text.count, bytes);
    archiver_set_vec(archiver, place + BUFFER_VALUES, text);
    archiver_set_vec(archiver, place + STRING_OFFSETS, offsets);
    return ST_OK;
}

Status bbf_buffer_put(Archiver *archiver, size_t place, const Values *values, Error *err) {
    bool is_string = type_is_text(values->type);
    if (is_string)
        TRY(put_text(archiver, place, values, err));
    else
        archiver_set_vec(archiver, place + BUFFER_VALUES,
                         values->type == TYPE_BOOL
                             ? put_bits(archiver, values->data, values->count)
                             : archiver_numbers(archiver, values->data,
                                                values->count * type_size(values->type), 1));
    archiver_set(archiver, place, bbf_code(values->type) + 1U, 1);
    archiver_set(archiver, place + (is_string ? STRING_LENGTH : BUFFER_LENGTH), values->count, 8);
    size_t validity = place + (is_string ? STRING_VALIDITY : BUFFER_VALIDITY);
    if (!values->valid) return ST_OK;
    archiver_set(archiver, validity, 1, 1);
    archiver_set_vec(archiver, validity + RKYV_PAYLOAD,
                     put_bits(archiver, values->valid, values->count));
    return ST_OK;
}
