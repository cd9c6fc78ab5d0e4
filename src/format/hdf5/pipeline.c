#include "format/hdf5/pipeline.h"

#include <inttypes.h>

/* CODEC_COUNT if there is none. The numbers are those that the HDF Group has registered. */
static CodecId codec_of_filter(uint64_t id) {
    switch (id) {
    case 1: return CODEC_ZLIB;
    case 2: return CODEC_SHUFFLE;
    case 3: return CODEC_FLETCHER32;
    case 4: return CODEC_SZIP;
    case 5: return CODEC_NBIT;
    case 6: return CODEC_SCALE_OFFSET;
    case 307: return CODEC_BZIP2;
    case 32000: return CODEC_LZF;
    case 32001: return CODEC_BLOSC;
    case 32004: return CODEC_LZ4_HDF5;
    case 32008: return CODEC_BITSHUFFLE;
    case 32015: return CODEC_ZSTD;
    default: return CODEC_COUNT;
    }
}

static Status parse_filter(File *file, Cursor *c, bool is_old, Arena *arena, Pipeline *out) {
    enum { FIRST_NAMED = 256 };
    uint64_t id = cursor_le(c, 2), name_size = is_old || id >= FIRST_NAMED ? cursor_le(c, 2) : 0;
    cursor_take(c, 2);
    uint64_t count = cursor_le(c, 2);
    const char *name = (const char *)cursor_take(c, name_size);
    const uint8_t *stored = cursor_take(c, 4 * (is_old ? count + count % 2 : count));
    if (c->failed) return file_damaged(file, "filter pipeline");
    const uint32_t *parameters = arena_copy(arena, stored, 4 * count);
    if (!parameters) return error_nomem(file->err);
    Filter filter = {codec_of_filter(id), 1, parameters, .parameter_count = count};
    if (filter.id == CODEC_SHUFFLE && count) filter.element_size = parameters[0];
    out->filters[out->count++] = filter;
    if (filter.id != CODEC_COUNT) return ST_OK;
    name = name_copy(arena, name, strnlen(name, MIN(name_size, 80)));
    if (name)
        out->unsupported = arena_printf(arena, "the HDF5 filter %" PRIu64 " (%s) is not supported",
                                        id, *name ? name : "unnamed");
    return out->unsupported ? ST_OK : error_nomem(file->err);
}

/* IV.A.2.l. */
Status pipeline_parse(File *file, Bytes message, Arena *arena, Pipeline *out) {
    Cursor c = cursor_of(message);
    *out = (Pipeline){0};
    uint64_t version = cursor_le(&c, 1), count = cursor_le(&c, 1);
    if (version == 1) cursor_take(&c, 6);
    if (!version || version > 2 || count > MAX_FILTERS)
        return file_damaged(file, "filter pipeline");
    if (!(out->filters = arena_alloc(arena, count, sizeof(Filter)))) return error_nomem(file->err);
    while (out->count < count) TRY(parse_filter(file, &c, version == 1, arena, out));
    return ST_OK;
}

size_t pipeline_applied(const Pipeline *pipeline, uint32_t skipped, Filter *out) {
    size_t count = 0;
    for (size_t i = 0; i < pipeline->count; i++)
        if (!(skipped >> i & 1)) out[count++] = pipeline->filters[i];
    return count;
}
