/* Opening data.atlas: one file with a segment for each array name, and a MessagePack footer. */
#include <inttypes.h>
#include <libdeflate.h>

#include "format/atlas/msgpack.h"
#include "format/atlas/registry.h"
#include "format/bundle/rkyv.h"

typedef struct {
    Bundle *bundle;
    Cursor c;
    json_t *names;   /* the pool of strings */
    json_t *pool;    /* of schemas, as atlas_sketch takes them */
    json_t *schemas; /* for each dataset */
} Footer;

static Status damaged(Error *err) {
    return error_set(err, ST_CORRUPT, "the footer of " ATLAS_FILE " is damaged");
}

static Status check_version(uint64_t version, Error *err) {
    if (version == CONTAINER_VERSION) return ST_OK;
    return error_set(err, ST_UNSUPPORTED,
                     "Atlas container version %" PRIu64 " is not supported, only %d", version,
                     CONTAINER_VERSION);
}

static Status read_footer(Source *source, Bytes *out, Error *err) {
    uint64_t size = source_size(source);
    uint8_t header[CONTAINER_HEADER] = {0}, trailer[CONTAINER_TRAILER];
    if (size >= sizeof header) TRY(source_read(source, (Extent){0, sizeof header}, header, err));
    if (memcmp(header, ATLAS_MAGIC, MAGIC_SIZE) != 0)
        return error_set(err, ST_CORRUPT, "not an Atlas store");
    TRY(check_version(load_le(header + MAGIC_SIZE, 4), err));
    if (size >= sizeof header + sizeof trailer) {
        size -= sizeof trailer;
        TRY(source_read(source, (Extent){size, sizeof trailer}, trailer, err));
        out->size = load_le(trailer, 8);
        if (out->size < size &&
            !memcmp(trailer + sizeof trailer - MAGIC_SIZE, ATLAS_MAGIC, MAGIC_SIZE))
            return source_view(source, (Extent){size - out->size, out->size}, &out->data, err);
    }
    return error_set(err, ST_CORRUPT, ATLAS_FILE " is truncated, or its trailer damaged");
}

static const json_t *take_name(Footer *f, uint64_t index) {
    const json_t *name = json_array_get(f->names, index);
    f->c.failed |= !json_is_string(name);
    return name;
}

/* Only the names of arrays matter: their records tell the rest. */
static void take_schemas(Footer *f) {
    for (size_t left = msgpack_array(&f->c); left && !f->c.failed; left--) {
        json_t *schema = msgpack_value(&f->c), *arrays = json_object(), *array;
        size_t i;
        json_array_foreach(json_array_get(schema, 0), i, array) {
            const json_t *name =
                take_name(f, (uint64_t)json_integer_value(json_array_get(array, 0)));
            f->c.failed |= json_object_set_new(arrays, json_string_value(name), json_null()) != 0;
        }
        f->c.failed |= json_array_append_new(f->pool, json_pack("{so}", "arrays", arrays)) != 0;
        json_decref(schema);
    }
}

static Status take_segments(Footer *f, Error *err) {
    for (size_t left = msgpack_array(&f->c); left; left--) {
        f->c.failed |= msgpack_array(&f->c) != 3;
        const json_t *name = take_name(f, msgpack_number(&f->c));
        uint64_t offset = msgpack_number(&f->c), size = msgpack_number(&f->c),
                 end = f->bundle->file.size;
        if (f->c.failed || !size || offset > end || size > end - offset) return damaged(err);
        AtlasPlace *place = atlas_need_place(
            f->bundle, (Bytes){(const uint8_t *)json_string_value(name), json_string_length(name)});
        if (!place) return error_nomem(err);
        if (place->segment.size) return damaged(err);
        place->segment = (Extent){offset, size};
    }
    return ST_OK;
}

static Status take_datasets(Footer *f, Error *err) {
    size_t count = msgpack_array(&f->c);
    TRY(atlas_begin_members(f->bundle, count, err));
    for (size_t i = 0; i < count; i++) {
        f->c.failed |= msgpack_array(&f->c) != 2;
        Bytes name = msgpack_string(&f->c);
        if (json_array_append(f->schemas, json_array_get(f->pool, msgpack_number(&f->c))) ||
            f->c.failed)
            return damaged(err);
        TRY(atlas_add_member(f->bundle, name, err));
    }
    return f->c.failed ? damaged(err) : ST_OK;
}

static Status take_footer(Footer *f, Error *err) {
    if (msgpack_array(&f->c) != FOOTER_ITEMS) return damaged(err);
    TRY(check_version(msgpack_number(&f->c), err));
    json_decref(msgpack_value(&f->c)); /* the codec */
    json_decref(msgpack_value(&f->c)); /* when it was made */
    f->names = msgpack_value(&f->c);
    json_decref(msgpack_value(&f->c)); /* the pool of types */
    take_schemas(f);
    TRY(take_segments(f, err));
    return take_datasets(f, err);
}

static Status open_source(Footer *f, Access *access, Source *source, Buffer *plain, Error *err) {
    Bundle *bundle = f->bundle;
    Bytes packed;
    TRY(read_footer(source, &packed, err));
    Codecs codecs = {0};
    Status st = codec_decode_unsized(&codecs, &(Filter){.id = CODEC_ZSTD}, 1, packed,
                                     MAX_REGISTRY_BYTES, plain, err);
    codecs_free(&codecs);
    TRY_IN(st, err, "the footer of " ATLAS_FILE);
    f->c = cursor_over(plain->data, plain->size);
    TRY(take_footer(f, err));
    uint64_t seal;
    TRY(outline_read(source, CONTAINER_HEADER, bundle->count, &bundle->forms, &bundle->sketches,
                     &seal, err));
    if (!(bundle->is_ours = bundle->sketches)) return atlas_sketch(bundle, access, f->schemas, err);
    if (seal != libdeflate_crc32(0, packed.data, packed.size)) return damaged(err);
    for (size_t i = 0; i < bundle->count; i++) atlas_unescape((char *)bundle->names[i]);
    return ST_OK;
}

Status atlas_open_container(Bundle *bundle, Access *access, Error *err) {
    static const AtlasStore store = {FOOTER_VERSION, DATASETS_SEGMENT};
    bundle->storage = (void *)&store;
    Source *source;
    TRY(source_open(access, &bundle->file, &source, err));
    Footer footer = {.bundle = bundle, .pool = json_array(), .schemas = json_array()};
    Buffer plain = {0};
    Status st = open_source(&footer, access, source, &plain, err);
    buffer_free(&plain);
    json_decref(footer.names);
    json_decref(footer.pool);
    json_decref(footer.schemas);
    source_close(source);
    return st;
}
