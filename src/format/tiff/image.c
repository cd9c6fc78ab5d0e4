#include "format/tiff/image.h"

#include "array/chunks.h"
#include "format/tiff/lzw.h"
#include "format/tiff/samples.h"

/* Each band is several columns, and the engine binds every column of a table. */
enum { MOST_BANDS = 8192 };

/* Returns why there is no such type, or NULL. */
static const char *choose_type(uint16_t format, uint16_t bits, Type *out) {
    static const Type unsigned_types[] = {TYPE_U8, TYPE_U16, TYPE_U32, TYPE_U64};
    static const Type signed_types[] = {TYPE_I8, TYPE_I16, TYPE_I32, TYPE_I64};
    size_t width = (size_t)(bits > 8) + (bits > 16) + (bits > 32);
    bool is_whole = bits == 8U << width;
    *out = format == SAMPLEFORMAT_INT ? signed_types[width] : unsigned_types[width];
    if (format == SAMPLEFORMAT_IEEEFP) *out = bits == 64 ? TYPE_F64 : TYPE_F32;
    if (format > SAMPLEFORMAT_VOID) return "complex samples are not supported";
    bool is_known = format == SAMPLEFORMAT_IEEEFP ? is_whole && bits > 8
                    : format == SAMPLEFORMAT_INT  ? is_whole
                                                  : is_whole || (bits < 32 && bits != 24);
    return is_known ? NULL : "samples of this many bits are not supported";
}

/* Those that decompress() has, all of which may have a predictor. */
static bool knows_codec(uint16_t compression) {
    return compression == COMPRESSION_LZW || compression == COMPRESSION_ADOBE_DEFLATE ||
           compression == COMPRESSION_DEFLATE || compression == COMPRESSION_ZSTD;
}

static const char *find_unsupported(const Image *image) {
    if (image->compression == COMPRESSION_OJPEG) return "old-style JPEG is not supported";
    if (image->is_ycbcr && (image->compression != COMPRESSION_JPEG || image->tile[2] != 3))
        return "YCbCr is supported only in JPEG with interleaved bands";
    if (libtiff.TIFFIsCODECConfigured(image->compression)) return NULL;
    const char *text = arena_printf(&image->dataset->arena, "TIFF compression %u is not supported",
                                    image->compression);
    return text ? text : "its compression is not supported";
}

static Status read_extents(const Directory *directory, Image *image, Error *err) {
    TIFF *tiff = directory->tiff;
    uint32_t count =
        image->is_tiled ? libtiff.TIFFNumberOfTiles(tiff) : libtiff.TIFFNumberOfStrips(tiff);
    /* Each has an offset and a size in the file, or is a piece of one uncompressed strip. */
    if (!count || count > source_size(directory->source) ||
        count !=
            (__uint128_t)image->tiles_down * image->tiles_across * (image->bands / image->tile[2]))
        return error_set(err, ST_CORRUPT, "damaged TIFF: its tiles do not fit its size");
    Extent *extents = arena_alloc(&image->dataset->arena, count, sizeof *extents);
    if (!extents) return error_nomem(err);
    for (uint32_t i = 0; i < count; i++) {
        int no_offset = 0, no_size = 0;
        extents[i] = (Extent){libtiff.TIFFGetStrileOffsetWithErr(tiff, i, &no_offset),
                              libtiff.TIFFGetStrileByteCountWithErr(tiff, i, &no_size)};
        if (no_offset || no_size || directory->status) return directory_failure(directory, err);
    }
    image->extents = extents;
    return ST_OK;
}

Status image_describe(const Directory *directory, Image *image, Error *err) {
    image->height = directory_long(directory, TIFFTAG_IMAGELENGTH);
    image->width = directory_long(directory, TIFFTAG_IMAGEWIDTH);
    image->bands = directory_short(directory, TIFFTAG_SAMPLESPERPIXEL);
    image->bits = directory_short(directory, TIFFTAG_BITSPERSAMPLE);
    image->compression = directory_short(directory, TIFFTAG_COMPRESSION);
    image->is_tiled = libtiff.TIFFIsTiled(directory->tiff);
    image->is_big_endian = libtiff.TIFFIsBigEndian(directory->tiff);
    image->is_bit_reversed = directory_short(directory, TIFFTAG_FILLORDER) == FILLORDER_LSB2MSB;
    image->is_ycbcr = directory_short(directory, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_YCBCR;
    image->tile[0] = image->is_tiled
                         ? directory_long(directory, TIFFTAG_TILELENGTH)
                         : MIN(directory_long(directory, TIFFTAG_ROWSPERSTRIP), image->height);
    image->tile[1] = image->is_tiled ? directory_long(directory, TIFFTAG_TILEWIDTH) : image->width;
    image->tile[2] =
        directory_short(directory, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG ? image->bands : 1;
    if (!image->tile[0] || !image->tile[1] || !image->bands || !image->bits)
        return error_set(err, ST_CORRUPT, "damaged TIFF: its tiles are empty");
    if (image->bands > MOST_BANDS)
        return error_set(err, ST_LIMIT, "more than %d bands", MOST_BANDS);
    image->tiles_down = (image->height + image->tile[0] - 1) / image->tile[0];
    image->tiles_across = (image->width + image->tile[1] - 1) / image->tile[1];
    /* libtiff knows this tag only together with a codec that uses it. */
    image->predictor =
        knows_codec(image->compression) && libtiff.TIFFIsCODECConfigured(image->compression)
            ? directory_short(directory, TIFFTAG_PREDICTOR)
            : PREDICTOR_NONE;
    image->unsupported =
        choose_type(directory_short(directory, TIFFTAG_SAMPLEFORMAT), image->bits, &image->type);
    if (!image->unsupported) image->unsupported = find_unsupported(image);
    return read_extents(directory, image, err);
}

void image_free(Image *image) {
    while (image->idle) {
        Directory *next = image->idle->next;
        directory_close(image->idle);
        image->idle = next;
    }
}

/* One tile on its way from the file to cells. */
typedef struct {
    Image *image;
    Reader *reader;
    uint32_t index;
    Rows rows; /* as stored, in the buffer that will hold the cells */
} Tile;

static Status open_decoder(const Tile *tile, Directory **out, Error *err) {
    TRY(directory_open(tile->reader->source, out, err));
    TIFF *tiff = (*out)->tiff;
    if (tile->image->is_second && !libtiff.TIFFReadDirectory(tiff))
        return directory_failure(*out, err);
    if (tile->image->is_ycbcr) libtiff.TIFFSetField(tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    return ST_OK;
}

/* Each thread decodes with a directory of its own, which then waits for the next. */
static Status decode_by_library(const Tile *tile, void *stored, size_t size, Error *err) {
    Image *image = tile->image;
    pthread_mutex_lock(&image->dataset->lock);
    Directory *decoder = image->idle;
    if (decoder) image->idle = decoder->next;
    pthread_mutex_unlock(&image->dataset->lock);

    Status st = decoder ? ST_OK : open_decoder(tile, &decoder, err);
    if (!st) decoder->source = tile->reader->source;
    if (!st &&
        (!libtiff.TIFFReadFromUserBuffer(decoder->tiff, tile->index, stored, (tmsize_t)size,
                                         tile->rows.bytes, (tmsize_t)rows_size(&tile->rows)) ||
         decoder->status))
        st = directory_failure(decoder, err);
    if (st) {
        directory_close(decoder);
        return st;
    }
    pthread_mutex_lock(&image->dataset->lock);
    decoder->next = image->idle;
    image->idle = decoder;
    pthread_mutex_unlock(&image->dataset->lock);
    return ST_OK;
}

static Status decompress(const Tile *tile, Bytes stored, Error *err) {
    const Image *image = tile->image;
    size_t size = rows_size(&tile->rows), padded = image->tile[0] * tile->rows.row_size;
    if (image->compression == COMPRESSION_LZW)
        return lzw_decode(stored, tile->rows.bytes, size, err);
    Filter filter = {.id = image->compression == COMPRESSION_ZSTD ? CODEC_ZSTD : CODEC_ZLIB};
    Codecs *codecs = &tile->reader->codecs;
    Status st = codec_decode(codecs, &filter, 1, stored, tile->rows.bytes, size, err);
    /* Some writers pad the last strip to the size of the others. */
    if (st != ST_CORRUPT || size == padded) return st;
    return codec_decode(codecs, &filter, 1, stored, tile->rows.bytes, padded, err);
}

/* Whether decompress() and undo_predictor(), which outrun libtiff, can do without it. */
static bool is_common(const Image *image, Bytes stored) {
    bool is_whole = image->bits >= 8 && !(image->bits & (image->bits - 1));
    bool knows_predictor =
        image->predictor == PREDICTOR_NONE ||
        (image->predictor == PREDICTOR_HORIZONTAL && is_whole) ||
        (image->predictor == PREDICTOR_FLOATINGPOINT && type_is_float(image->type));
    if (image->is_bit_reversed || !knows_predictor) return false;
    return image->compression == COMPRESSION_LZW ? lzw_is_standard(stored)
                                                 : knows_codec(image->compression);
}

static Status undo_predictor(const Tile *tile, Error *err) {
    const Image *image = tile->image;
    const Rows *rows = &tile->rows;
    if (image->predictor == PREDICTOR_FLOATINGPOINT) {
        uint8_t *scratch = reader_buffer(tile->reader, rows->row_size);
        if (!scratch) return error_nomem(err);
        rows_undo_float_predictor(rows, scratch);
        return ST_OK;
    }
    if (image->is_big_endian && image->bits > 8 && image->bits % 8 == 0)
        swap_bytes(rows->bytes, rows->count * rows->samples, image->bits / 8);
    if (image->predictor == PREDICTOR_HORIZONTAL) rows_undo_differences(rows);
    return ST_OK;
}

/* Leaves the samples in host order, but at their stored width. */
static Status read_samples(const Tile *tile, Error *err) {
    const Image *image = tile->image;
    Source *source = tile->reader->source;
    Extent extent = image->extents[tile->index];
    size_t size = rows_size(&tile->rows);
    if (image->compression == COMPRESSION_NONE && !image->is_bit_reversed && extent.size >= size) {
        TRY(source_read(source, (Extent){extent.offset, size}, tile->rows.bytes, err));
        return undo_predictor(tile, err);
    }
    if (extent.size > source_size(source))
        return error_set(err, ST_CORRUPT, "truncated: the tile is larger than the file");
    uint8_t *stored = reader_buffer(tile->reader, extent.size);
    if (!stored) return error_nomem(err);
    TRY(source_read(source, extent, stored, err));
    if (!is_common(image, (Bytes){stored, extent.size}))
        return decode_by_library(tile, stored, extent.size, err);
    TRY(decompress(tile, (Bytes){stored, extent.size}, err));
    return undo_predictor(tile, err);
}

typedef struct {
    Chunked chunked;
    Image *image;
    size_t plane; /* the band, where bands lie apart */
} Tiling;

static uint32_t tile_index(const Tiling *tiling, const uint64_t *position) {
    const Image *image = tiling->image;
    return (uint32_t)((tiling->plane * image->tiles_down + position[0]) * image->tiles_across +
                      position[1]);
}

static Status locate_tile(const Chunked *chunked, const uint64_t *position, Reader *reader,
                          Extent *out, Error *err) {
    (void)reader, (void)err;
    const Tiling *tiling = (const Tiling *)chunked;
    *out = tiling->image->extents[tile_index(tiling, position)];
    return ST_OK;
}

static Tile tile_at(const Tiling *tiling, const uint64_t *position, Reader *reader, void *out) {
    Image *image = tiling->image;
    uint64_t rows_left = image->height - position[0] * image->tile[0];
    size_t samples = image->tile[1] * image->tile[2];
    return (Tile){image,
                  reader,
                  tile_index(tiling, position),
                  {.bytes = out,
                   .count = image->is_tiled ? image->tile[0] : MIN(image->tile[0], rows_left),
                   .samples = samples,
                   .row_size = (samples * image->bits + 7) / 8,
                   .bands = image->tile[2],
                   .bits = image->bits}};
}

/* A sparse file leaves out what holds no data. NULL if the tile is there. */
static const void *fill_of(const Tile *tile) {
    static const uint64_t zero;
    const Image *image = tile->image;
    if (image->extents[tile->index].size) return NULL;
    return image->nodata ? image->nodata : &zero;
}

static Status weigh_tile(const Chunked *chunked, const uint64_t *position, Reader *reader,
                         const void **fill, Error *err) {
    Tile tile = tile_at((const Tiling *)chunked, position, reader, NULL);
    uint16_t compression = tile.image->compression;
    /* No codec that goes byte by byte outdoes zstd. Those for pictures may. */
    bool is_bounded = compression == COMPRESSION_NONE || compression == COMPRESSION_PACKBITS ||
                      knows_codec(compression);
    if ((*fill = fill_of(&tile)) || !is_bounded) return ST_OK;
    uint64_t stored = MIN(tile.image->extents[tile.index].size, source_size(reader->source));
    return codec_check_claim(&(Filter){.id = CODEC_ZSTD}, 1, stored, rows_size(&tile.rows), err);
}

static Status load_tile(const Chunked *chunked, const uint64_t *position, Reader *reader, void *out,
                        Error *err) {
    Tile tile = tile_at((const Tiling *)chunked, position, reader, out);
    const Image *image = tile.image;
    size_t samples = tile.rows.samples;
    if (fill_of(&tile)) {
        cells_fill(out, tile.rows.count * samples, fill_of(&tile), chunked->cell_size);
        return ST_OK;
    }
    TRY(read_samples(&tile, err));
    if (image->bits == 8 * chunked->cell_size) return ST_OK;
    uint8_t *narrow = reader_buffer(reader, rows_size(&tile.rows));
    if (!narrow) return error_nomem(err);
    tile.rows.bytes = memcpy(narrow, out, rows_size(&tile.rows));
    if (image->type == TYPE_F32) {
        widen_halves((const uint16_t *)narrow, tile.rows.count * samples, out);
    } else {
        rows_unpack_bits(&tile.rows, image->is_second ? UINT8_MAX : 1, chunked->cell_size, out);
    }
    return ST_OK;
}

Status image_read(Image *image, const Variable *variable, size_t band, const Box *box,
                  Reader *reader, void *out, Error *err) {
    /* Interleaved bands are a third axis, so that a tile that the reader keeps serves them all. */
    bool is_interleaved = image->tile[2] > 1;
    Box pixels = {is_interleaved ? 3 : 2,
                  {box->start[0], box->start[1], band},
                  {box->count[0], box->count[1], 1}};
    Tiling tiling = {{.dataset_id = image->dataset->id,
                      .context = is_interleaved ? (const void *)image : variable,
                      .rank = pixels.rank,
                      .shape = image->tile,
                      .cell_size = type_size(image->type),
                      .load = load_tile,
                      .locate = locate_tile,
                      .weigh = weigh_tile},
                     image,
                     is_interleaved ? 0 : band};
    return chunks_read(&tiling.chunked, &pixels, reader, out, err);
}
