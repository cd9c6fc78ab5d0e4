#include "format/zarr/array.h"

#include <stdlib.h>

#include "array/chunks.h"

enum { MAX_SHARD_CHUNKS = 1 << 24 };

typedef struct {
    ZarrArray *array;
    Arena *arena;
    Error *err;
    Sharding *sharding;
    Filters *filters;   /* where the next one goes */
    bool is_serialized; /* version 3: the codec that turns cells into bytes has been met */
    bool has_delta;     /* which depends on the order of cells */
} Parser;

static Status parse_codecs(Parser *p, const json_t *codecs);

static Status bad_field(const Parser *p, const char *field) {
    return error_set(p->err, ST_CORRUPT, "its %s is not valid", field);
}

static Status parse_lengths(const Parser *p, const json_t *object, const char *key, int64_t least,
                            uint64_t *out) {
    const json_t *list = json_object_get(object, key);
    if (!json_is_array(list) || json_array_size(list) != p->array->rank) return bad_field(p, key);
    for (size_t d = 0; d < p->array->rank; d++) {
        long double length;
        if (!metadata_number(json_array_get(list, d), &length) ||
            !(length >= least && length < 0x1p62L))
            return bad_field(p, key);
        out[d] = (uint64_t)length;
    }
    return ST_OK;
}

/* The rest of the array's description stands, so only a query that reads it fails. */
static Status refuse(Parser *p, const char *what, const char *name) {
    ZarrArray *array = p->array;
    if (!array->unreadable)
        array->unreadable =
            arena_printf(p->arena, "the Zarr %s '%.80s' is not supported", what, name);
    return array->unreadable ? ST_OK : error_nomem(p->err);
}

/* Version 3 writes an extension as its name, or as an object with a name and a configuration. */
static const char *name_of(const json_t *extension) {
    return json_is_string(extension) ? json_string_value(extension)
                                     : metadata_text(extension, "name");
}

static const json_t *configuration_of(const json_t *extension) {
    return json_object_get(extension, "configuration");
}

/* False if the codec is not one that turns bytes into bytes. */
static bool parse_filter(const char *name, const json_t *configuration, size_t cell_size,
                         Filter *out) {
    static const struct {
        const char *name;
        CodecId id;
        bool is_sum_first; /* by default */
    } known[] = {
        {"zlib", CODEC_ZLIB, false},       {"gzip", CODEC_GZIP, false},
        {"zstd", CODEC_ZSTD, false},       {"blosc", CODEC_BLOSC, false},
        {"lz4", CODEC_LZ4_SIZED, false},   {"bz2", CODEC_BZIP2, false},
        {"shuffle", CODEC_SHUFFLE, false}, {"fletcher32", CODEC_FLETCHER32, false},
        {"crc32c", CODEC_CRC32C, false},   {"crc32", CODEC_CRC32, true},
        {"adler32", CODEC_ADLER32, true},
    };
    const char *location = metadata_text(configuration, "location");
    const json_t *width = json_object_get(configuration, "elementsize");
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(name, known[i].name)) continue;
        /* netCDF-C writes numbers as text, and 0 for the cell's own size. */
        int64_t size = json_is_string(width) ? strtoll(json_string_value(width), NULL, 10)
                                             : json_integer_value(width);
        *out = (Filter){.id = known[i].id,
                        .element_size = !width     ? 4
                                        : size > 0 ? (size_t)size
                                                   : cell_size,
                        .is_sum_first =
                            *location ? !strcmp(location, "start") : known[i].is_sum_first};
        return true;
    }
    return false;
}

static Status add_filter(Parser *p, Filters *filters, Filter filter) {
    if (filters->count == MAX_FILTERS)
        return error_set(p->err, ST_LIMIT, "more than %d codecs", MAX_FILTERS);
    if (!(filters->items = arena_grow(p->arena, filters->items, filters->count, sizeof filter)))
        return error_nomem(p->err);
    filters->items[filters->count++] = filter;
    return ST_OK;
}

/* The type that the next codec is given. */
static Dtype *current_dtype(const Parser *p) {
    ZarrArray *array = p->array;
    return array->step_count ? &array->steps[array->step_count - 1].encoded : &array->dtype;
}

static Status add_step(Parser *p, Step step) {
    ZarrArray *array = p->array;
    if (array->step_count == MAX_FILTERS)
        return error_set(p->err, ST_LIMIT, "more than %d codecs", MAX_FILTERS);
    if (!(array->steps = arena_grow(p->arena, array->steps, array->step_count, sizeof step)))
        return error_nomem(p->err);
    array->steps[array->step_count++] = step;
    p->has_delta |= step.kind == STEP_DELTA || step.kind == STEP_PACK_BITS;
    return ST_OK;
}

static Status parse_transpose(Parser *p, const json_t *configuration) {
    ZarrArray *array = p->array;
    const char *letter = metadata_text(configuration, "order"); /* early writers gave C or F */
    uint64_t order[MAX_RANK];
    for (size_t d = 0; d < array->rank; d++) order[d] = *letter == 'F' ? array->rank - 1 - d : d;
    if (strcmp(letter, "C") && strcmp(letter, "F"))
        TRY(parse_lengths(p, configuration, "order", 0, order));
    uint8_t before[MAX_RANK];
    memcpy(before, array->order, sizeof before);
    for (uint32_t d = 0, seen = 0; d < array->rank; seen |= 1U << order[d++]) {
        if (order[d] >= array->rank || seen >> order[d] & 1) return bad_field(p, "order");
        array->order[d] = before[order[d]];
    }
    return ST_OK;
}

static Status parse_index_codecs(Parser *p, const json_t *codecs) {
    for (size_t i = 0; i < json_array_size(codecs); i++) {
        const json_t *codec = json_array_get(codecs, i);
        if (!strcmp(name_of(codec), "bytes"))
            p->sharding->is_index_big_endian =
                !strcmp(metadata_text(configuration_of(codec), "endian"), "big");
        else if (!strcmp(name_of(codec), "crc32c"))
            TRY(add_filter(p, &p->sharding->index_filters, (Filter){.id = CODEC_CRC32C}));
        else
            TRY(refuse(p, "index codec", name_of(codec)));
    }
    return ST_OK;
}

static Status parse_sharding(Parser *p, const json_t *configuration) {
    ZarrArray *array = p->array;
    Sharding *sharding = ARENA_NEW(p->arena, Sharding, 1);
    if (!(array->sharding = p->sharding = sharding)) return error_nomem(p->err);
    uint64_t inner[MAX_RANK];
    TRY(parse_lengths(p, configuration, "chunk_shape", 1, inner));
    sharding->chunk_count = 1;
    for (size_t d = array->rank; d--;) {
        size_t axis = array->order[d];
        uint64_t count = array->object_shape[axis] / inner[d];
        if (array->object_shape[axis] % inner[d]) return bad_field(p, "chunk_shape");
        if (count > MAX_SHARD_CHUNKS / sharding->chunk_count)
            return error_set(p->err, ST_LIMIT, "a shard has more than %d chunks", MAX_SHARD_CHUNKS);
        array->chunk[axis] = inner[d];
        sharding->index_strides[axis] = sharding->chunk_count;
        sharding->chunk_count *= count;
    }
    sharding->is_index_first = !strcmp(metadata_text(configuration, "index_location"), "start");
    TRY(parse_index_codecs(p, json_object_get(configuration, "index_codecs")));
    TRY(parse_codecs(p, json_object_get(configuration, "codecs")));
    p->filters = &sharding->whole_filters;
    return ST_OK;
}

static Status parse_codec(Parser *p, const char *name, const json_t *configuration) {
    ZarrArray *array = p->array;
    Dtype *dtype = current_dtype(p);
    Filter filter;
    Step step;
    if (parse_filter(name, configuration, dtype->size, &filter))
        return add_filter(p, p->filters, filter);
    if (p->is_serialized || array->filters.count) return refuse(p, "codec for bytes", name);
    if (!strcmp(name, "bitround")) return ST_OK;
    if (step_parse(name, configuration, dtype, &step)) return add_step(p, step);
    if (!strcmp(name, "transpose") && !p->has_delta) return parse_transpose(p, configuration);
    if (!strcmp(name, "sharding_indexed") && !array->sharding && !p->has_delta)
        return parse_sharding(p, configuration);
    p->is_serialized = true;
    if (dtype->kind == CELL_VARIABLE) {
        if (!strcmp(name, "vlen-bytes"))
            dtype->type = TYPE_BLOB;
        else if (strcmp(name, "vlen-utf8"))
            return refuse(p, "codec", name);
        return ST_OK;
    }
    if (strcmp(name, "bytes") && strcmp(name, "endian")) return refuse(p, "codec", name);
    dtype->is_big_endian = !strcmp(metadata_text(configuration, "endian"), "big");
    return ST_OK;
}

static Status parse_codecs(Parser *p, const json_t *codecs) {
    static const char borrowed[] = "numcodecs.";
    for (size_t i = 0; i < json_array_size(codecs); i++) {
        const json_t *codec = json_array_get(codecs, i);
        const char *name = name_of(codec);
        if (!strcmp(name, "packbits")) return refuse(p, "codec", name); /* not that of numcodecs */
        if (!strncmp(name, borrowed, strlen(borrowed))) name += strlen(borrowed);
        TRY(parse_codec(p, name, configuration_of(codec)));
    }
    return p->is_serialized || p->array->unreadable ? ST_OK : bad_field(p, "list of codecs");
}

static Status parse_separator(Parser *p, const char *given, char usual) {
    p->array->separator = *given ? *given : usual;
    return !*given || !strcmp(given, ".") || !strcmp(given, "/") ? ST_OK
                                                                 : bad_field(p, "separator");
}

/* Writers give an empty axis empty chunks. */
static Status parse_object_shape(Parser *p, const json_t *object, const char *key) {
    ZarrArray *array = p->array;
    TRY(parse_lengths(p, object, key, 0, array->object_shape));
    for (size_t d = 0; d < array->rank; d++) {
        if (!array->object_shape[d] && array->shape[d]) return bad_field(p, key);
        array->chunk[d] = array->object_shape[d] = MAX(array->object_shape[d], 1);
    }
    return ST_OK;
}

static Status parse_version2(Parser *p, const json_t *metadata) {
    ZarrArray *array = p->array;
    TRY(parse_object_shape(p, metadata, "chunks"));
    TRY(parse_separator(p, metadata_text(metadata, "dimension_separator"), '.'));
    array->numbers_scalar = true;
    TRY(parse_transpose(p, metadata));
    const json_t *filters = json_object_get(metadata, "filters");
    for (size_t i = 0; i <= json_array_size(filters); i++) {
        const json_t *codec = i < json_array_size(filters)
                                  ? json_array_get(filters, i)
                                  : json_object_get(metadata, "compressor");
        if (codec && !json_is_null(codec)) TRY(parse_codec(p, metadata_text(codec, "id"), codec));
    }
    bool lacks_codec =
        array->dtype.kind == CELL_VARIABLE && !p->is_serialized && !array->unreadable;
    return lacks_codec ? bad_field(p, "list of filters") : ST_OK;
}

static Status parse_version3(Parser *p, const json_t *metadata) {
    ZarrArray *array = p->array;
    const json_t *grid = json_object_get(metadata, "chunk_grid");
    const json_t *keys = json_object_get(metadata, "chunk_key_encoding");
    const json_t *transformer =
        json_array_get(json_object_get(metadata, "storage_transformers"), 0);
    if (strcmp(name_of(grid), "regular")) return refuse(p, "chunk grid", name_of(grid));
    if (transformer) return refuse(p, "storage transformer", name_of(transformer));
    array->numbers_scalar = !strcmp(name_of(keys), "v2");
    if (!array->numbers_scalar && strcmp(name_of(keys), "default"))
        return refuse(p, "chunk key encoding", name_of(keys));
    TRY(parse_separator(p, metadata_text(configuration_of(keys), "separator"),
                        array->numbers_scalar ? '.' : '/'));
    TRY(parse_object_shape(p, configuration_of(grid), "chunk_shape"));
    return parse_codecs(p, json_object_get(metadata, "codecs"));
}

static Status refuse_dtype(const json_t *spelling, Error *err) {
    if (json_is_array(spelling))
        return error_set(err, ST_UNSUPPORTED, "structured types are not supported");
    return error_set(err, ST_UNSUPPORTED, "the data type '%.80s' is not supported",
                     name_of(spelling));
}

Status zarr_array_parse(const json_t *metadata, int version, const char *path, Arena *arena,
                        ZarrArray *out, Error *err) {
    Parser p = {.array = out, .arena = arena, .err = err, .filters = &out->filters};
    *out = (ZarrArray){.rank = json_array_size(json_object_get(metadata, "shape"))};
    if (out->rank > MAX_RANK)
        return error_set(err, ST_UNSUPPORTED, "it has more than %d axes", MAX_RANK);
    TRY(parse_lengths(&p, metadata, "shape", 0, out->shape));
    for (size_t d = 0; d < out->rank; d++) out->order[d] = (uint8_t)d;
    const json_t *spelling = json_object_get(metadata, version == 2 ? "dtype" : "data_type");
    if (!spelling) return bad_field(&p, "data type");
    if (!dtype_parse(spelling, &out->dtype)) return refuse_dtype(spelling, err);
    TRY((version == 2 ? parse_version2 : parse_version3)(&p, metadata));
    out->key_prefix = arena_printf(arena, "%s/%s", path, out->numbers_scalar ? "" : "c");
    if (!out->key_prefix) return error_nomem(err);
    return dtype_parse_fill(&out->dtype, json_object_get(metadata, "fill_value"), arena, &out->fill,
                            err);
}
