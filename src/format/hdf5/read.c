/* From stored cells to a variable's. */
#include <netcdf.h>
#include <stdlib.h>

#include "array/chunks.h"
#include "format/hdf5/storage.h"

enum { MAX_STAGED = 16 << 20, MAX_REPEATED_TEXT = 256 << 20 };

typedef struct {
    Chunked chunked; /* first, so that its callbacks can find the rest */
    File *file;
    const Storage *storage;
    const Member *member;
    const void *fill;    /* the stored cell where nothing was written; NULL for zeros */
    const void *padding; /* likewise past the end, where a NetCDF dimension is longer */
    uint64_t own_padding;
} Read;

static void fill_cells(const void *cell, size_t cell_size, size_t count, void *out) {
    if (cell)
        cells_fill(out, count, cell, cell_size);
    else
        memset(out, 0, count * cell_size);
}

static Status locate_chunk(const Chunked *chunked, const uint64_t *position, Reader *reader,
                           Extent *out, Error *err) {
    (void)reader, (void)err;
    const Read *read = (const Read *)chunked;
    Placement place;
    TRY(chunk_find(read->file, read->storage, position, &place));
    *out = (Extent){0};
    if (place.address == NO_ADDRESS) return ST_OK;
    return file_extent(read->file, "chunk", place.address, place.size, out);
}

static size_t applied_filters(const Storage *storage, const uint64_t *position, uint32_t skipped,
                              Filter *out) {
    for (size_t d = 0; storage->filters_whole_chunks_only && d < storage->rank; d++)
        if ((position[d] + 1) * storage->chunk[d] > storage->shape[d]) return 0;
    return pipeline_applied(&storage->pipeline, skipped, out);
}

static Status load_chunk(const Chunked *chunked, const uint64_t *position, Reader *reader,
                         void *out, ByteRange *part, Error *err) {
    const Read *read = (const Read *)chunked;
    const Storage *storage = read->storage;
    uint8_t *wanted = (uint8_t *)out + part->start;
    size_t wanted_size = part->end - part->start, size = chunk_size(storage);
    Placement place;
    TRY(chunk_find(read->file, storage, position, &place));
    if (place.address == NO_ADDRESS) {
        fill_cells(read->fill, storage->cell_size, wanted_size / storage->cell_size, wanted);
        return ST_OK;
    }
    Extent extent;
    TRY(file_extent(read->file, "chunk", place.address, place.size, &extent));
    Filter filters[MAX_FILTERS];
    size_t count = applied_filters(storage, position, place.skipped_filters, filters);
    if (!count && extent.size == size) {
        if (source_is_remote(reader->source)) { /* it may have been fetched whole already */
            *part = (ByteRange){0, size};
            return source_read(reader->source, extent, out, err);
        }
        return source_read(reader->source, (Extent){extent.offset + part->start, wanted_size},
                           wanted, err);
    }
    Bytes stored = {reader_buffer(reader, extent.size), extent.size};
    if (!stored.data) return error_nomem(err);
    TRY(source_read(reader->source, extent, (void *)stored.data, err));
    return codec_decode_part(&reader->codecs, filters, count, stored, out, size, part, err);
}

static Status weigh_chunk(const Chunked *chunked, const uint64_t *position, Reader *reader,
                          const void **fill, Error *err) {
    const Read *read = (const Read *)chunked;
    const Storage *storage = read->storage;
    Placement place;
    TRY(chunk_find(read->file, storage, position, &place));
    Filter filters[MAX_FILTERS];
    if (place.address != NO_ADDRESS)
        return codec_check_claim(
            filters, applied_filters(storage, position, place.skipped_filters, filters),
            MIN(place.size, source_size(reader->source)), chunk_size(storage), err);
    void *cell = reader_buffer(reader, storage->cell_size);
    if (!(*fill = cell)) return error_nomem(err);
    fill_cells(read->fill, storage->cell_size, 1, cell);
    return ST_OK;
}

/* The box lies within the stored shape. */
static Status read_inside(const Read *read, const Box *box, void *out) {
    const Storage *storage = read->storage;
    File *file = read->file;
    if (storage->layout == LAYOUT_CHUNKED)
        return chunks_read(&read->chunked, box, file->reader, out, file->err);
    uint64_t strides[MAX_RANK], out_strides[MAX_RANK], offset = 0;
    cells_strides(box->rank, storage->shape, storage->cell_size, strides);
    if (storage->layout == LAYOUT_COMPACT) {
        cells_strides(box->rank, box->count, storage->cell_size, out_strides);
        for (size_t d = 0; d < box->rank; d++) offset += box->start[d] * strides[d];
        cells_copy(box->rank, box->count, storage->cell_size, storage->compact + offset, strides,
                   out, out_strides);
    } else if (storage->place.address == NO_ADDRESS) {
        fill_cells(read->fill, storage->cell_size, box_cells(box), out);
    } else {
        return strided_read(file->super.base + storage->place.address, strides, storage->cell_size,
                            box, file->reader, out, file->err);
    }
    return ST_OK;
}

static Status read_stored(const Read *read, const Box *box, void *out) {
    const Storage *storage = read->storage;
    Box inside = *box;
    for (size_t d = 0; d < box->rank; d++)
        inside.count[d] =
            MIN(box->count[d], storage->shape[d] - MIN(storage->shape[d], box->start[d]));
    size_t count = box_cells(&inside), size = storage->cell_size;
    if (count == box_cells(box)) return read_inside(read, box, out);
    fill_cells(read->padding, size, box_cells(box), out);
    if (!count) return ST_OK;
    void *cells = malloc(count * size);
    Status st = cells ? read_inside(read, &inside, cells) : error_nomem(read->file->err);
    uint64_t from[MAX_RANK], to[MAX_RANK];
    cells_strides(box->rank, inside.count, size, from);
    cells_strides(box->rank, box->count, size, to);
    if (!st) cells_copy(box->rank, inside.count, size, cells, from, out, to);
    free(cells);
    return st;
}

/* Whole stored cells. The reader keeps them, so a compound is decoded once for all its members. */
typedef struct {
    uint64_t dataset_id;
    const Storage *storage;
    Box box;
} StagedKey;

typedef struct {
    const Read *read;
    const Box *box;
} Staging;

static Status load_staged(const void *context, Buffer *out, Error *err) {
    const Staging *staging = context;
    void *cells = buffer_extend(out, box_cells(staging->box) * staging->read->storage->cell_size);
    return cells ? read_stored(staging->read, staging->box, cells) : error_nomem(err);
}

/* Puts the member's atoms side by side. */
static Status gather_member(const Read *read, const Box *box, const Box *stored, void *out) {
    const Member *member = read->member;
    if (member->atom.size == read->storage->cell_size) return read_stored(read, stored, out);
    StagedKey key = {read->file->super.dataset_id, read->storage, *stored};
    Bytes cells;
    TRY(reader_block(read->file->reader, (Bytes){(const uint8_t *)&key, sizeof key}, load_staged,
                     &(Staging){read, stored}, &cells, read->file->err));
    uint64_t from[MAX_RANK], to[MAX_RANK], offset = member->offset;
    cells_strides(stored->rank, stored->count, read->storage->cell_size, from);
    for (size_t d = stored->rank; d < box->rank; d++) {
        from[d] = member->strides[d - stored->rank];
        offset += box->start[d] * from[d];
    }
    cells_strides(box->rank, box->count, member->atom.size, to);
    cells_copy(box->rank, box->count, member->atom.size, cells.data + offset, from, out, to);
    return ST_OK;
}

static Status read_box(const Read *read, Box box, Arena *arena, uint8_t *out) {
    const Atom *atom = &read->member->atom;
    size_t cell_size = read->storage->cell_size;
    Box stored = {.rank = read->storage->rank};
    memcpy(stored.start, box.start, stored.rank * sizeof *box.start);
    memcpy(stored.count, box.count, stored.rank * sizeof *box.count);
    bool is_plain = atom->encoding == STORED_PLAIN;
    if ((!is_plain || atom->size != cell_size) &&
        box_cells(&stored) > MAX(MAX_STAGED / cell_size, 1)) {
        /* Halving the slowest axis bounds the memory for wide cells. */
        size_t axis = 0;
        while (box.count[axis] == 1) axis++;
        Box half = box;
        half.count[axis] /= 2;
        box.start[axis] += half.count[axis];
        box.count[axis] -= half.count[axis];
        TRY(access_check_cancelled(read->file->reader->access, read->file->err));
        TRY(read_box(read, half, arena, out));
        return read_box(read, box, arena, out + box_cells(&half) * type_size(atom->type));
    }
    size_t count = box_cells(&box);
    void *atoms = is_plain ? out : malloc(count * atom->size);
    Status st = atoms ? gather_member(read, &box, &stored, atoms) : error_nomem(read->file->err);
    if (!st) st = atoms_convert(read->file, atom, atoms, count, arena, out);
    if (!is_plain) free(atoms);
    return st;
}

/* Without a stored fill value, NetCDF pads with the declared or the default one. */
static void choose_fills(const Variable *variable, Read *read) {
    static const union {
        uint64_t bits;
        float single;
        double twice;
    } defaults[TYPE_COUNT] = {
        [TYPE_I8] = {(uint64_t)NC_FILL_BYTE},   [TYPE_U8] = {NC_FILL_UBYTE},
        [TYPE_I16] = {(uint64_t)NC_FILL_SHORT}, [TYPE_U16] = {NC_FILL_USHORT},
        [TYPE_I32] = {(uint64_t)NC_FILL_INT},   [TYPE_U32] = {NC_FILL_UINT},
        [TYPE_I64] = {(uint64_t)NC_FILL_INT64}, [TYPE_U64] = {NC_FILL_UINT64},
        [TYPE_F32] = {.single = NC_FILL_FLOAT}, [TYPE_F64] = {.twice = NC_FILL_DOUBLE},
    };
    const Atom *atom = &read->member->atom;
    read->fill = read->padding = read->storage->fill;
    if (read->fill || !variable->has_default_fill || atom->encoding != STORED_PLAIN ||
        atom->size != read->storage->cell_size)
        return;
    const Attribute *declared = attributes_find(variable->attributes, "_FillValue");
    bool is_declared = declared && declared->values.type == atom->type && declared->values.count;
    memcpy(&read->own_padding, is_declared ? declared->values.data : &defaults[atom->type],
           atom->size);
    if (atom->is_big_endian) swap_bytes(&read->own_padding, 1, atom->size);
    read->padding = &read->own_padding;
    if (read->storage->is_never_filled) read->fill = read->padding;
}

Status hdf5_read(Dataset *dataset, const Variable *variable, const Box *box, Reader *reader,
                 Arena *arena, void *out, Error *err) {
    const StoredMember *stored = variable->storage;
    if (variable->unsupported) return error_set(err, ST_UNSUPPORTED, "%s", variable->unsupported);
    if (!stored) return error_set(err, ST_INVALID, "the file was opened for other variables");
    const Storage *storage = stored->storage;
    if (storage->unreadable) return error_set(err, ST_UNSUPPORTED, "%s", storage->unreadable);
    File file = {.super = *(const Superblock *)dataset->storage, .reader = reader, .err = err};
    file.budget = file.super.size + MAX_REPEATED_TEXT;
    Read read = {.chunked = {.dataset_id = dataset->id,
                             .context = storage,
                             .rank = storage->rank,
                             .shape = storage->chunk,
                             .cell_size = storage->cell_size,
                             .load_part = load_chunk,
                             .locate = locate_chunk,
                             .weigh = weigh_chunk},
                 .file = &file,
                 .storage = storage,
                 .member = &stored->member};
    choose_fills(variable, &read);
    return read_box(&read, *box, arena, out);
}
