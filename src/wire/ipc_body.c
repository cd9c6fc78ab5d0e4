#include "wire/ipc_body.h"

#include <string.h>

#include "wire/arrow_type.h"
#include "wire/ipc_format.h"

/* A wide result has many small buffers, whose Huffman tables would cost more than they save. */
enum { COMPRESSION_LEVEL = 1, LEVEL_WITHOUT_HUFFMAN = -1, SMALL_BYTES = 16 << 10 };
enum { SAMPLE_BYTES = 1024 };
enum { LEAST_SAVING = 8 }; /* one part in so many */

void body_count(const ArrowSchema *field, size_t *nodes, size_t *spans) {
    ++*nodes;
    *spans += (size_t)layout_buffer_count(arrow_type_parse(field->format).layout);
    for (int64_t i = 0; i < field->n_children; i++) body_count(field->children[i], nodes, spans);
}

/* The bytes or list items that a piece's offsets cover. */
static Piece piece_of_offsets(Piece piece, int32_t width) {
    if (!piece.length) return (Piece){.array = piece.array};
    const void *offsets = piece.array->buffers[1];
    int64_t first = offset_get(offsets, width, piece.start);
    return (Piece){piece.array, first,
                   offset_get(offsets, width, piece.start + piece.length) - first};
}

static Piece descend(const ArrowType *type, Piece piece, int64_t child) {
    if (type->layout == LAYOUT_DENSE_UNION) {
        const ArrowArray *member = piece.array->children[child];
        return (Piece){member, member->offset, member->length};
    }
    if (type->layout == LAYOUT_LIST) piece = piece_of_offsets(piece, type->width);
    int64_t items = type->layout == LAYOUT_FIXED_LIST ? type->width : 1;
    const ArrowArray *array = piece.array->children[child];
    return (Piece){array, array->offset + piece.start * items, piece.length * items};
}

Piece piece_of_column(Piece rows, int64_t column) {
    return descend(&(ArrowType){.layout = LAYOUT_STRUCT}, rows, column);
}

size_t body_estimate(const ArrowSchema *field, Piece piece) {
    ArrowType type = arrow_type_parse(field->format);
    int64_t size = piece.length / 8 + piece.length * type.width;
    if (type.layout == LAYOUT_BYTES) size += piece_of_offsets(piece, type.width).length;
    for (int64_t i = 0; i < field->n_children; i++)
        size += (int64_t)body_estimate(field->children[i], descend(&type, piece, i));
    return (size_t)size;
}

static void patch(Buffer *out, size_t *position, const void *record, size_t size) {
    if (!out->failed) memcpy(out->data + *position, record, size);
    *position += size;
}

/* Room for the next buffer, aligned to 8 bytes; NULL when out of memory. */
static void *span_begin(Body *body, size_t size) {
    if (body->scratch) body->scratch->size = 0;
    return buffer_extend(body->scratch ? body->scratch : body->out, size);
}

/* Appends it compressed, unless it shrinks little. */
static Status try_compressing(Body *body, Bytes plain, int level, Error *err) {
    Buffer *out = body->out;
    size_t start = out->size;
    buffer_le(out, plain.size, 8);
    TRY(codec_compress(body->codecs, CODEC_ZSTD, level, plain, out, err));
    if (out->size - start >= plain.size - plain.size / LEAST_SAVING) out->size = start;
    return ST_OK;
}

/* A buffer that goes as it is spares each reader the decoding. A small one is judged by its start.
 */
static Status add_compressed(Body *body, Bytes plain, Error *err) {
    Buffer *out = body->out;
    size_t start = out->size;
    bool is_small = plain.size < SMALL_BYTES, may_shrink = plain.size >= SAMPLE_BYTES;
    if (is_small && may_shrink) {
        TRY(try_compressing(body, (Bytes){plain.data, SAMPLE_BYTES}, LEVEL_WITHOUT_HUFFMAN, err));
        may_shrink = out->size > start;
        out->size = start;
    }
    if (may_shrink)
        TRY(try_compressing(body, plain, is_small ? LEVEL_WITHOUT_HUFFMAN : COMPRESSION_LEVEL,
                            err));
    if (out->size > start) return ST_OK;
    buffer_le(out, IPC_NOT_COMPRESSED, 8);
    buffer_append(out, plain.data, plain.size);
    return ST_OK;
}

static Status span_end(Body *body, size_t size, Error *err) {
    Buffer *out = body->out;
    size_t start = body->scratch ? out->size : out->size - size;
    if (body->scratch && size) TRY(add_compressed(body, (Bytes){body->scratch->data, size}, err));
    IpcSpan span = {(int64_t)(start - body->start), (int64_t)(out->size - start)};
    patch(out, &body->next_span, &span, sizeof span);
    buffer_le(out, 0, -out->size % 8);
    return buffer_status(out, err);
}

/* Sets bits in zeroed memory; a NULL source is all ones. */
static void bits_copy(uint8_t *to, int64_t at, const uint8_t *from, int64_t start, int64_t count) {
    int64_t done = 0;
    if (at % 8 == 0 && start % 8 == 0) {
        done = count / 8 * 8;
        if (from) memcpy(to + at / 8, from + start / 8, (size_t)done / 8);
        if (!from) memset(to + at / 8, 0xff, (size_t)done / 8);
    }
    for (int64_t i = done; i < count; i++)
        to[(at + i) / 8] |= (uint8_t)((!from || bit_get(from, start + i)) << (at + i) % 8);
}

static Status add_bits(Body *body, size_t buffer, const Piece *pieces, size_t count, int64_t length,
                       int64_t *zeros, Error *err) {
    size_t size = (size_t)(length + 7) / 8;
    uint8_t *bits = span_begin(body, size);
    if (!bits) return error_nomem(err);
    memset(bits, 0, size);
    int64_t at = 0;
    for (size_t i = 0; i < count; at += pieces[i++].length)
        bits_copy(bits, at, pieces[i].array->buffers[buffer], pieces[i].start, pieces[i].length);
    *zeros = length;
    for (size_t i = 0; i < size; i++) *zeros -= __builtin_popcount(bits[i]);
    return span_end(body, size, err);
}

static Status add_validity(Body *body, const Piece *pieces, size_t count, IpcNode *node,
                           Error *err) {
    for (size_t i = 0; i < count; i++)
        if (pieces[i].array->null_count && pieces[i].array->buffers[0])
            return add_bits(body, 0, pieces, count, node->length, &node->null_count, err);
    return span_end(body, 0, err);
}

static int64_t total_length(const Piece *pieces, size_t count) {
    int64_t length = 0;
    for (size_t i = 0; i < count; i++) length += pieces[i].length;
    return length;
}

static Status add_values(Body *body, size_t buffer, int64_t width, const Piece *pieces,
                         size_t count, Error *err) {
    size_t size = (size_t)(total_length(pieces, count) * width);
    uint8_t *at = span_begin(body, size);
    if (!at) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *values = pieces[i].array->buffers[buffer];
        size_t bytes = (size_t)(pieces[i].length * width);
        if (bytes) at = mempcpy(at, values + pieces[i].start * width, bytes);
    }
    return span_end(body, size, err);
}

#define SHIFT_OFFSETS(T)                                                      \
    do {                                                                      \
        const T *from = (const T *)piece.array->buffers[1] + piece.start + 1; \
        T *to = (T *)offsets + row + 1, by = (T)(end - items[i].start);       \
        for (int64_t k = 0; k < piece.length; k++) to[k] = from[k] + by;      \
    } while (0)

/* Also gives the items that each piece covers. */
static Status add_offsets(Body *body, int32_t width, const Piece *pieces, size_t count,
                          Piece *items, Error *err) {
    size_t size = (size_t)((total_length(pieces, count) + 1) * width);
    void *offsets = span_begin(body, size);
    if (!offsets) return error_nomem(err);
    memset(offsets, 0, (size_t)width);
    int64_t row = 0, end = 0;
    for (size_t i = 0; i < count; i++) {
        Piece piece = pieces[i];
        items[i] = piece_of_offsets(piece, width);
        if (width == 4 && end + items[i].length > INT32_MAX)
            return error_set(err, ST_LIMIT, "more than 2 GB of one column in a batch");
        if (piece.length && width == 4) SHIFT_OFFSETS(int32_t);
        if (piece.length && width == 8) SHIFT_OFFSETS(int64_t);
        row += piece.length;
        end += items[i].length;
    }
    return span_end(body, size, err);
}

static Status add_contents(Body *body, const ArrowType *type, const Piece *pieces, size_t count,
                           Piece *inner, Error *err) {
    int64_t unset;
    switch (type->layout) {
    case LAYOUT_NULL:
    case LAYOUT_STRUCT:
    case LAYOUT_FIXED_LIST: return ST_OK;
    case LAYOUT_SPARSE_UNION: return add_values(body, 0, 1, pieces, count, err);
    case LAYOUT_DENSE_UNION: /* its offsets stay true only while its members are not joined */
        if (count > 1) return error_set(err, ST_UNSUPPORTED, "dense unions cannot be joined");
        TRY(add_values(body, 0, 1, pieces, count, err));
        return add_values(body, 1, sizeof(int32_t), pieces, count, err);
    case LAYOUT_BITS:
        return add_bits(body, 1, pieces, count, total_length(pieces, count), &unset, err);
    case LAYOUT_FIXED: return add_values(body, 1, type->width, pieces, count, err);
    case LAYOUT_LIST: return add_offsets(body, type->width, pieces, count, inner, err);
    case LAYOUT_BYTES:
        TRY(add_offsets(body, type->width, pieces, count, inner, err));
        return add_values(body, 2, 1, inner, count, err);
    default: return error_set(err, ST_UNSUPPORTED, "the type %s cannot be written", type->name);
    }
}

Status body_add_field(Body *body, const ArrowSchema *field, const Piece *pieces, size_t count,
                      Error *err) {
    ArrowType type = arrow_type_parse(field->format);
    IpcNode node = {.length = total_length(pieces, count)};
    if (type.layout == LAYOUT_NULL) node.null_count = node.length;
    if (layout_has_validity(type.layout)) TRY(add_validity(body, pieces, count, &node, err));
    patch(body->out, &body->next_node, &node, sizeof node);

    Piece *inner = arena_alloc(&body->arena, count, sizeof *inner);
    if (!inner) return error_nomem(err);
    TRY(add_contents(body, &type, pieces, count, inner, err));
    for (int64_t child = 0; child < field->n_children; child++) {
        for (size_t i = 0; i < count; i++) inner[i] = descend(&type, pieces[i], child);
        TRY(body_add_field(body, field->children[child], inner, count, err));
    }
    return ST_OK;
}
