#include "format/zarr/objects.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { INDEX_ENTRY = 2 * sizeof(uint64_t), SUM_SIZE = 4 };

static Status object_path(const ZarrArray *array, const uint64_t *position, char *out, Error *err) {
    uint64_t numbers[MAX_RANK] = {0};
    for (size_t d = 0; d < array->rank; d++) numbers[array->order[d]] = position[d];
    size_t count = MAX(array->rank, (size_t)array->numbers_scalar),
           size = strlen(array->key_prefix);
    if (size + count * sizeof "/18446744073709551615" >= PATH_MAX)
        return error_set(err, ST_LIMIT, "its path is too long");
    out = stpcpy(out, array->key_prefix);
    for (size_t d = 0; d < count; d++) {
        if (d || !array->numbers_scalar) *out++ = array->separator;
        out += sprintf(out, "%" PRIu64, numbers[d]);
    }
    return ST_OK;
}

static Status read_object(const Objects *objects, const uint64_t *position, Buffer *out,
                          bool *exists, Error *err) {
    char path[PATH_MAX];
    TRY(object_path(objects->array, position, path, err));
    Status st = snapshot_read(objects->reader->access, &objects->array->snapshot, objects->gap,
                              path, MAX_CHUNK_BYTES, out, err);
    *exists = st != ST_NOT_FOUND;
    return *exists ? st : ST_OK;
}

/* What the reader keeps of a shard: this, its index, and its bytes if they were filtered as one.
 * An absent shard is kept as no bytes at all. */
typedef struct {
    uint64_t size, version;
    int64_t modified;
} ShardHead;

static size_t index_size(const Sharding *sharding) {
    return sharding->chunk_count * INDEX_ENTRY;
}

static Status find_index(const Sharding *sharding, uint64_t shard_size, Extent *out, Error *err) {
    uint64_t size = index_size(sharding) + sharding->index_filters.count * SUM_SIZE;
    *out = (Extent){sharding->is_index_first ? 0 : shard_size - size, size};
    return size <= shard_size
               ? ST_OK
               : error_set(err, ST_CORRUPT, "truncated: it is shorter than its index");
}

static Status append_index(const Objects *objects, ShardHead head, Bytes stored, Buffer *out,
                           Error *err) {
    const Sharding *sharding = objects->array->sharding;
    buffer_append(out, &head, sizeof head);
    void *index = buffer_extend(out, index_size(sharding));
    if (!index) return error_nomem(err);
    TRY_IN(codec_decode(&objects->reader->codecs, sharding->index_filters.items,
                        sharding->index_filters.count, stored, index, index_size(sharding), err),
           err, "its index");
    if (sharding->is_index_big_endian)
        swap_bytes(index, 2 * sharding->chunk_count, sizeof(uint64_t));
    return ST_OK;
}

static Status load_index(const void *context, Buffer *out, Error *err) {
    const Objects *objects = context;
    Reader *reader = objects->reader;
    Arena arena = {0};
    Source *source = NULL;
    Entry entry;
    Extent extent;
    Status st = snapshot_stat(reader->access, &objects->array->snapshot, objects->shard_path,
                              &arena, &entry, err);
    if (st == ST_NOT_FOUND) {
        st = ST_OK;
        goto done;
    }
    if (st || (st = find_index(objects->array->sharding, entry.size, &extent, err))) goto done;
    if ((st = source_open(reader->access, &entry, &source, err))) goto done;
    uint8_t *stored = reader_buffer(reader, extent.size);
    if ((st = stored ? source_read(source, extent, stored, err) : error_nomem(err))) goto done;
    st = append_index(objects, (ShardHead){entry.size, entry.version, entry.modified},
                      (Bytes){stored, extent.size}, out, err);
done:
    source_close(source);
    arena_free(&arena);
    return st;
}

static Status load_whole_shard(const void *context, Buffer *out, Error *err) {
    const Objects *objects = context;
    const Sharding *sharding = objects->array->sharding;
    Buffer *stored = reader_empty_buffer(objects->reader), shard = {0};
    bool exists;
    TRY(stored ? read_object(objects, objects->shard, stored, &exists, err) : error_nomem(err));
    if (!exists) return ST_OK;
    Extent index;
    Status st = codec_decode_unsized(
        &objects->reader->codecs, sharding->whole_filters.items, sharding->whole_filters.count,
        (Bytes){stored->data, stored->size}, MAX_CHUNK_BYTES, &shard, err);
    if (!st) st = find_index(sharding, shard.size, &index, err);
    if (!st)
        st = append_index(objects, (ShardHead){.size = shard.size},
                          (Bytes){shard.data + index.offset, index.size}, out, err);
    buffer_append(out, shard.data, shard.size);
    buffer_free(&shard);
    return st ? st : buffer_status(out, err);
}

static Status kept_shard(const Objects *objects, Bytes *out, Error *err) {
    const ZarrArray *array = objects->array;
    uint64_t key[2 + MAX_RANK] = {objects->dataset_id, (uintptr_t)array->sharding};
    memcpy(key + 2, objects->shard, array->rank * sizeof *key);
    return reader_block(
        objects->reader, (Bytes){(const uint8_t *)key, (2 + array->rank) * sizeof *key},
        array->sharding->whole_filters.count ? load_whole_shard : load_index, objects, out, err);
}

static void leave_shard(Objects *objects) {
    source_close(objects->reader->source);
    objects->reader->source = NULL;
}

Status objects_enter_shard(Objects *objects, const uint64_t *shard, Error *err) {
    const ZarrArray *array = objects->array;
    leave_shard(objects);
    memcpy(objects->shard, shard, array->rank * sizeof *shard);
    TRY(object_path(array, shard, objects->shard_path, err));
    Bytes kept;
    TRY(kept_shard(objects, &kept, err));
    objects->lacks_some |= !kept.size;
    if (!kept.size || array->sharding->whole_filters.count) return ST_OK;
    const ShardHead *head = (const ShardHead *)kept.data;
    objects->entry =
        (Entry){objects->shard_path, head->size, head->modified, .version = head->version};
    return source_open(objects->reader->access, &objects->entry, &objects->reader->source, err);
}

static Status find_in_shard(const Objects *objects, const uint64_t *position, Bytes *kept,
                            Extent *out, Error *err) {
    const ZarrArray *array = objects->array;
    *out = (Extent){0};
    TRY(kept_shard(objects, kept, err));
    if (!kept->size) return ST_OK;
    uint64_t ordinal = 0;
    for (size_t d = 0; d < array->rank; d++) {
        size_t axis = array->order[d];
        ordinal += position[d] % (array->object_shape[axis] / array->chunk[axis]) *
                   array->sharding->index_strides[axis];
    }
    const ShardHead *head = (const ShardHead *)kept->data;
    const uint64_t *entry = (const uint64_t *)(head + 1) + 2 * ordinal;
    if (entry[0] == UINT64_MAX && entry[1] == UINT64_MAX) return ST_OK;
    *out = (Extent){entry[0], entry[1]};
    if (out->size && out->offset <= head->size && out->size <= head->size - out->offset)
        return ST_OK;
    return error_set(err, ST_CORRUPT, "truncated or damaged: a chunk lies outside its shard");
}

Status objects_locate(Objects *objects, const uint64_t *position, Extent *out, Error *err) {
    return find_in_shard(objects, position, &(Bytes){0}, out, err);
}

Status objects_measure(Objects *objects, const uint64_t *position, uint64_t *out, Error *err) {
    if (objects->array->sharding) {
        Extent extent;
        TRY(objects_locate(objects, position, &extent, err));
        return (*out = extent.size) ? ST_OK : ST_NOT_FOUND;
    }
    char path[PATH_MAX];
    TRY(object_path(objects->array, position, path, err));
    Arena arena = {0};
    Entry entry = {0};
    Status st = snapshot_stat(objects->reader->access, &objects->array->snapshot, path, &arena,
                              &entry, err);
    arena_free(&arena);
    objects->lacks_some |= st == ST_NOT_FOUND;
    *out = entry.size;
    return st;
}

static Status get_from_shard(const Objects *objects, const uint64_t *position, Bytes *out,
                             Error *err) {
    const Sharding *sharding = objects->array->sharding;
    Bytes kept;
    Extent extent;
    TRY(find_in_shard(objects, position, &kept, &extent, err));
    *out = (Bytes){NULL, extent.size};
    if (!extent.size) return ST_OK;
    if (sharding->whole_filters.count) {
        out->data = kept.data + sizeof(ShardHead) + index_size(sharding) + extent.offset;
        return ST_OK;
    }
    Source *source = objects->reader->source;
    if (!source) return error_set(err, ST_IO, "the shard appeared while it was being read");
    uint8_t *bytes = reader_buffer(objects->reader, extent.size);
    out->data = bytes;
    return bytes ? source_read(source, extent, bytes, err) : error_nomem(err);
}

static Status fetch_one(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Objects *objects = context;
    Fetched *fetched = &objects->fetched[item];
    fetched->bytes.size = 0;
    return read_object(objects, fetched->position, &fetched->bytes, &fetched->exists, err);
}

Status objects_fetch(Objects *objects, const uint64_t (*positions)[MAX_RANK], size_t count,
                     Error *err) {
    if (!objects->fetched && !(objects->fetched = calloc(FETCH_BATCH, sizeof(Fetched))))
        return error_nomem(err);
    for (size_t i = 0; i < count; i++)
        memcpy(objects->fetched[i].position, positions[i], sizeof *positions);
    objects->fetched_count = count;
    Pool *pool = store_pool(objects->reader->access->store, objects->array->key_prefix);
    return pool_for(pool, count, fetch_one, objects, err);
}

static Bytes bytes_if(Objects *objects, bool exists, Buffer *buffer) {
    objects->lacks_some |= !exists;
    return (Bytes){exists ? (const uint8_t *)buffer_text(buffer) : NULL, buffer->size};
}

Status objects_get(Objects *objects, const uint64_t *position, Bytes *out, Error *err) {
    if (objects->array->sharding) return get_from_shard(objects, position, out, err);
    for (size_t i = 0; i < objects->fetched_count; i++) {
        Fetched *fetched = &objects->fetched[i];
        if (memcmp(fetched->position, position, objects->array->rank * sizeof *position)) continue;
        *out = bytes_if(objects, fetched->exists, &fetched->bytes);
        return ST_OK;
    }
    Buffer *stored = reader_empty_buffer(objects->reader);
    bool exists;
    TRY(stored ? read_object(objects, position, stored, &exists, err) : error_nomem(err));
    *out = bytes_if(objects, exists, stored);
    return ST_OK;
}

void objects_free(Objects *objects) {
    leave_shard(objects);
    for (size_t i = 0; objects->fetched && i < FETCH_BATCH; i++)
        buffer_free(&objects->fetched[i].bytes);
    free(objects->fetched);
}
