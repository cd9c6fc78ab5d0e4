/* image.h: the pixels of one image. A strip counts as a tile that is as wide as the image. */
#pragma once

#include "array/dataset.h"
#include "format/tiff/directory.h"

/* Constant once described, but for `idle`. */
typedef struct {
    Dataset *dataset;
    bool is_second; /* the file's second image, not its first */
    uint64_t height, width, bands;
    uint64_t tile[3]; /* rows, columns and bands */
    uint64_t tiles_down, tiles_across;
    const Extent *extents; /* by band if they lie apart, then by row and column */
    Type type;             /* of cells, which may be wider than they are stored */
    uint16_t bits, compression, predictor;
    bool is_tiled, is_big_endian, is_bit_reversed, is_ycbcr;
    const void *nodata;      /* a cell, or NULL */
    const char *unsupported; /* why the pixels cannot be read, or NULL */
    Directory *idle;         /* decoders that no thread is using; the dataset's lock guards it */
} Image;

/* Fills an image whose `dataset` and `is_second` are set. */
Status image_describe(const Directory *directory, Image *image, Error *err);
Status image_read(Image *image, const Variable *variable, size_t band, const Box *box,
                  Reader *reader, void *out, Error *err);
void image_free(Image *image);
