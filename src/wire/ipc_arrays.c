#include "wire/ipc_arrays.h"

#include "wire/ipc_check.h"
#include "wire/ipc_format.h"

#define MAX_ROWS INT32_MAX
#define MAX_INFLATED_BYTES (INT64_C(4) << 30)

enum { MAX_RATIO = 1 << 16 }; /* above what ZSTD and LZ4 can reach */

/* Nodes, buffers and counts of variadic buffers come in the order of a walk through the fields. */
typedef struct {
    const IpcMessage *message;
    Cursor nodes, spans, variadic;
    bool is_compressed;
    Filter filter;
    Buffer extents; /* of the needed buffers */
    Buffer packed;
} Walk;

static Status next_extent(Walk *walk, Extent *out, Error *err) {
    Extent body = walk->message->body;
    uint64_t offset = cursor_le(&walk->spans, 8), size = cursor_le(&walk->spans, 8);
    if (walk->spans.failed) return error_set(err, ST_CORRUPT, "too few buffers");
    if (size && (offset > body.size || size > body.size - offset))
        return error_set(err, ST_CORRUPT, "a buffer lies outside its batch");
    *out = (Extent){body.offset + (size ? offset : 0), size};
    return ST_OK;
}

static Status fetch(const IpcMessage *message, Extent extent, void *out, Error *err) {
    if (!out) return error_nomem(err);
    if (!message->memory) return source_read(message->source, extent, out, err);
    memcpy(out, message->memory + extent.offset, extent.size);
    return ST_OK;
}

/* A compressed buffer starts with its plain size, or with -1 if it was left as it is. */
static Status inflate(Walk *walk, Extent extent, void **out, int64_t *size, Error *err) {
    walk->packed.size = 0;
    TRY(fetch(walk->message, extent, buffer_extend(&walk->packed, extent.size), err));
    Cursor c = cursor_over(walk->packed.data, walk->packed.size);
    *size = (int64_t)cursor_le(&c, 8);
    if (c.failed || *size < -1 || *size / MAX_RATIO > (int64_t)c.left)
        return error_set(err, ST_CORRUPT, "a compressed buffer has an impossible size");
    if (*size > MAX_INFLATED_BYTES) return error_set(err, ST_LIMIT, "a buffer of more than 4 GiB");
    bool is_plain = *size == -1;
    if (is_plain) *size = (int64_t)c.left;
    if (!(*out = arena_alloc(walk->message->arena, (size_t)*size, 1))) return error_nomem(err);
    if (is_plain) memcpy(*out, c.at, c.left);
    if (is_plain || !*size) return ST_OK;
    return codec_decode(walk->message->codecs, &walk->filter, 1, (Bytes){c.at, c.left}, *out,
                        (size_t)*size, err);
}

static Status load(Walk *walk, Extent extent, void **out, int64_t *size, Error *err) {
    if (walk->is_compressed && extent.size) return inflate(walk, extent, out, size, err);
    *size = (int64_t)extent.size;
    *out = arena_alloc(walk->message->arena, extent.size, 1);
    return fetch(walk->message, extent, *out, err);
}

/* What one buffer of an array must hold. */
typedef struct {
    int64_t least_size;
    size_t swap_width; /* 1 for bytes and bits */
} Role;

static Role role_of(const ArrowType *type, const ArrowArray *array, int64_t buffer) {
    int64_t rows = array->length, width = type->width;
    if (!layout_has_validity(type->layout)) return buffer ? (Role){rows * 4, 4} : (Role){rows, 1};
    if (buffer == 0) return (Role){array->null_count ? (rows + 7) / 8 : 0, 1};
    if (buffer > 1 && type->layout != LAYOUT_LIST_VIEW) return (Role){0, 1};
    if (type->layout == LAYOUT_BITS) return (Role){(rows + 7) / 8, 1};
    if (rows && (type->layout == LAYOUT_BYTES || type->layout == LAYOUT_LIST)) rows++;
    return (Role){rows * width, type->tag == ARROW_FIXED_BINARY ? 1 : (size_t)width};
}

static Status count_buffers(Walk *walk, ArrowLayout layout, int64_t *out, Error *err) {
    *out = layout_buffer_count(layout);
    if (layout != LAYOUT_VIEW) return ST_OK;
    uint64_t more = cursor_le(&walk->variadic, 8);
    if (walk->variadic.failed || more > walk->spans.left)
        return error_set(err, ST_CORRUPT, "a bad count of view buffers");
    *out += (int64_t)more;
    return ST_OK;
}

static Status read_buffer(Walk *walk, const IpcField *field, bool may_locate, ArrowArray *array,
                          int64_t index, int64_t *size, Error *err) {
    const IpcMessage *message = walk->message;
    Role role = role_of(&field->type, array, index);
    Extent extent;
    void *bytes = NULL;
    TRY(next_extent(walk, &extent, err));
    *size = (int64_t)extent.size;
    if (may_locate && index == 1) {
        array->private_data = arena_copy(message->arena, &extent.offset, sizeof extent.offset);
        if (!array->private_data) return error_nomem(err);
    } else if (index || role.least_size) {
        TRY(load(walk, extent, &bytes, size, err));
    }
    if (*size < role.least_size)
        return error_set(err, ST_CORRUPT, "a buffer is too short for its rows");
    if (message->is_big_endian && role.least_size) {
        if (field->type.layout == LAYOUT_VIEW || field->type.tag == ARROW_INTERVAL)
            return error_set(err, ST_UNSUPPORTED, "big-endian %s is not supported",
                             field->type.name);
        swap_bytes(bytes, (size_t)role.least_size / role.swap_width, role.swap_width);
    }
    array->buffers[index] = bytes;
    return ST_OK;
}

static Status start_field(Walk *walk, const IpcField *field, ArrowArray *array, Error *err) {
    ArrowLayout layout = field->type.layout;
    uint64_t rows = cursor_le(&walk->nodes, 8), nulls = cursor_le(&walk->nodes, 8);
    if (walk->nodes.failed || nulls > rows)
        return error_set(err, ST_CORRUPT, "a bad count of rows");
    if (rows > MAX_ROWS) return error_set(err, ST_LIMIT, "more than %d rows in a batch", MAX_ROWS);
    *array = (ArrowArray){.length = (int64_t)rows,
                          .null_count = layout_has_validity(layout) ? (int64_t)nulls : 0,
                          .n_children = field->schema.n_children};
    if (field->type.tag == ARROW_UNION && walk->message->unions_have_validity) {
        if (nulls)
            return error_set(err, ST_UNSUPPORTED, "a union with nulls from before Arrow 1.0");
        cursor_take(&walk->spans, sizeof(IpcSpan));
    }
    return count_buffers(walk, layout, &array->n_buffers, err);
}

static Status pass_field(Walk *walk, const IpcField *field, bool is_planned, Error *err) {
    ArrowArray array;
    TRY(start_field(walk, field, &array, err));
    for (int64_t i = 0; i < array.n_buffers; i++) {
        Extent extent;
        TRY(next_extent(walk, &extent, err));
        if (is_planned && extent.size && (i || role_of(&field->type, &array, 0).least_size))
            buffer_append(&walk->extents, &extent, sizeof extent);
    }
    for (int64_t i = 0; i < array.n_children; i++)
        TRY(pass_field(walk, ipc_child(field, i), is_planned, err));
    return ST_OK;
}

static Status read_field(Walk *walk, const IpcField *field, bool may_locate, ArrowArray **out,
                         Error *err) {
    static ArrowArray no_values; /* a stream may leave out the dictionary of a column of nulls */
    const IpcMessage *message = walk->message;
    ArrowArray *array = *out = ARENA_NEW(message->arena, ArrowArray, 1);
    if (!array) return error_nomem(err);
    TRY(start_field(walk, field, array, err));
    int64_t *sizes = ARENA_NEW(message->arena, int64_t, (size_t)array->n_buffers);
    array->buffers = ARENA_NEW(message->arena, const void *, (size_t)array->n_buffers);
    array->children = ARENA_NEW(message->arena, ArrowArray *, (size_t)array->n_children);
    if (!sizes || !array->buffers || !array->children) return error_nomem(err);
    may_locate &= field->type.layout == LAYOUT_FIXED && !field->schema.dictionary &&
                  !walk->is_compressed && !message->is_big_endian;
    for (int64_t i = 0; i < array->n_buffers; i++)
        TRY(read_buffer(walk, field, may_locate, array, i, &sizes[i], err));
    for (int64_t i = 0; i < array->n_children; i++)
        TRY(read_field(walk, ipc_child(field, i), false, &array->children[i], err));
    if (field->schema.dictionary &&
        !(array->dictionary = message->dictionary_of(message->context, field)))
        array->dictionary = &no_values;
    return ipc_check_array(field, array, sizes, err);
}

static void rewind_walk(Walk *walk) {
    FlatTable records = walk->message->records;
    walk->nodes = flat_items(flat_vector(records, RECORDS_NODES, sizeof(IpcNode)), sizeof(IpcNode));
    walk->spans =
        flat_items(flat_vector(records, RECORDS_BUFFERS, sizeof(IpcSpan)), sizeof(IpcSpan));
    walk->variadic = flat_items(flat_vector(records, RECORDS_VARIADIC, 8), 8);
}

/* Buffers do not overlap, so the needed ones cannot take more memory than the body does. */
static Status plan(Walk *walk, const ArrowSchema *columns, const IpcNeed *needs, Error *err) {
    const IpcMessage *message = walk->message;
    rewind_walk(walk);
    for (int64_t c = 0; c < columns->n_children; c++)
        TRY(pass_field(walk, ipc_field(columns->children[c]), needs[c] != IPC_SKIP, err));
    TRY(buffer_status(&walk->extents, err));
    const Extent *extents = (const Extent *)walk->extents.data;
    size_t count = walk->extents.size / sizeof *extents;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        if ((total += extents[i].size) > message->body.size)
            return error_set(err, ST_CORRUPT, "buffers overlap");
    return message->memory ? ST_OK : source_prefetch(message->source, extents, count, err);
}

static Status read_columns(Walk *walk, const ArrowSchema *columns, const IpcNeed *needs,
                           ArrowArray *out, Error *err) {
    TRY(plan(walk, columns, needs, err));
    rewind_walk(walk);
    for (int64_t c = 0; c < columns->n_children; c++) {
        const IpcField *field = ipc_field(columns->children[c]);
        Status st = needs[c] == IPC_SKIP
                        ? pass_field(walk, field, false, err)
                        : read_field(walk, field, needs[c] == IPC_LOCATE, &out->children[c], err);
        if (!st && out->children[c] && out->children[c]->length != out->length)
            st = error_set(err, ST_CORRUPT, "its length is not that of its batch");
        if (st) return error_wrap(err, st, "column %s", field->schema.name);
    }
    return ST_OK;
}

Status ipc_arrays_read(const IpcMessage *message, const ArrowSchema *columns, const IpcNeed *needs,
                       ArrowArray *out, Error *err) {
    FlatTable compression = flat_table(message->records, RECORDS_COMPRESSION);
    int64_t codec = flat_integer(compression, 0, 1, IPC_LZ4_FRAME);
    *out = (ArrowArray){.length = flat_integer(message->records, RECORDS_LENGTH, 8, 0),
                        .n_children = columns->n_children,
                        .children =
                            ARENA_NEW(message->arena, ArrowArray *, (size_t)columns->n_children)};
    if (!out->children) return error_nomem(err);
    if (out->length < 0 || out->length > MAX_ROWS)
        return error_set(err, ST_CORRUPT, "a bad count of rows");
    if (codec != IPC_LZ4_FRAME && codec != IPC_ZSTD)
        return error_set(err, ST_UNSUPPORTED, "unknown compression %d", (int)codec);
    Walk walk = {.message = message,
                 .is_compressed = compression.position,
                 .filter = {.id = codec == IPC_ZSTD ? CODEC_ZSTD : CODEC_LZ4_FRAME}};
    Status st = read_columns(&walk, columns, needs, out, err);
    buffer_free(&walk.extents);
    buffer_free(&walk.packed);
    return message->records.flat->failed ? error_set(err, ST_CORRUPT, "damaged metadata") : st;
}
