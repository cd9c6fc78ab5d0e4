/* GeoTIFF and COG: the first image's bands, its mask, and the centres of its pixels. */
#include "format/format.h"
#include "format/tiff/geotags.h"

/* The variables are these two, then the bands, then the mask if there is one. */
enum { VARIABLE_Y, VARIABLE_X, FIRST_BAND };

typedef struct {
    Image image, mask;
    Axis axes[FIRST_BAND];
} Tiff;

static const uint32_t dimensions[] = {0, 1};

static void read_centres(const Axis *axis, const Box *box, double *out) {
    for (uint64_t row = box->start[0]; row < box->start[0] + box->count[0]; row++)
        for (uint64_t column = box->start[1]; column < box->start[1] + box->count[1]; column++)
            *out++ = axis->per_column * ((double)column + 0.5) +
                     axis->per_row * ((double)row + 0.5) + axis->origin;
}

static Status read_variable(Dataset *dataset, const Variable *variable, const Box *box,
                            Reader *reader, Arena *arena, void *out, Error *err) {
    (void)arena;
    Tiff *tiff = dataset->storage;
    size_t index = (size_t)(variable - dataset->variables);
    if (index >= FIRST_BAND) {
        Image *image = variable->storage;
        return image_read(image, variable, image->is_second ? 0 : index - FIRST_BAND, box, reader,
                          out, err);
    }
    Box plane = {2, .count = {1, 1}};
    for (size_t d = 0; d < variable->rank; d++) {
        plane.start[variable->dimensions[d]] = box->start[d];
        plane.count[variable->dimensions[d]] = box->count[d];
    }
    read_centres(&tiff->axes[index], &plane, out);
    return ST_OK;
}

static void release(Dataset *dataset) {
    Tiff *tiff = dataset->storage;
    image_free(&tiff->image);
    image_free(&tiff->mask);
}

static Variable pixels_of(Image *image, const char *name) {
    return (Variable){.name = name,
                      .type = image->type,
                      .rank = 2,
                      .dimensions = dimensions,
                      .chunk = image->tile,
                      .unsupported = image->unsupported,
                      .storage = image};
}

/* In a rotated image each coordinate depends on both the row and the column. */
static void add_coordinates(const Tiff *tiff, Dataset *dataset) {
    bool is_rotated = tiff->axes[VARIABLE_X].per_row != 0 || tiff->axes[VARIABLE_Y].per_column != 0;
    dataset->dimensions[0] = (Dimension){is_rotated ? "row" : "y", .length = tiff->image.height};
    dataset->dimensions[1] = (Dimension){is_rotated ? "col" : "x", .length = tiff->image.width};
    for (size_t i = 0; i < FIRST_BAND; i++)
        dataset->variables[i] = (Variable){.name = i == VARIABLE_X ? "x" : "y",
                                           .type = TYPE_F64,
                                           .rank = is_rotated ? 2 : 1,
                                           .dimensions = is_rotated ? dimensions : dimensions + i};
}

/* GDAL writes an image's mask directly after it, with one bit for each pixel. */
static Status add_mask(Directory *directory, Tiff *tiff, Dataset *dataset, Error *err) {
    /* Some writers leave a stray link to a next image, which the first does not depend on. */
    if (!libtiff.TIFFReadDirectory(directory->tiff))
        return directory->status && directory->status != ST_CORRUPT
                   ? directory_failure(directory, err)
                   : ST_OK;
    if (directory_long(directory, TIFFTAG_SUBFILETYPE) != FILETYPE_MASK) return ST_OK;
    TRY_IN(image_describe(directory, &tiff->mask, err), err, "its mask");
    if (tiff->mask.height == tiff->image.height && tiff->mask.width == tiff->image.width)
        dataset->variables[dataset->variable_count++] = pixels_of(&tiff->mask, "mask");
    return ST_OK;
}

static Status describe(Directory *directory, Tiff *tiff, Dataset *dataset, Error *err) {
    Image *image = &tiff->image;
    Arena *arena = &dataset->arena;
    TRY(image_describe(directory, image, err));
    dataset->dimensions = ARENA_NEW(arena, Dimension, COUNT_OF(dimensions));
    dataset->variables = ARENA_NEW(arena, Variable, FIRST_BAND + image->bands + 1);
    dataset->groups = ARENA_NEW(arena, Group, 1);
    if (!dataset->dimensions || !dataset->variables || !dataset->groups) return error_nomem(err);
    dataset->dimension_count = COUNT_OF(dimensions);
    dataset->variable_count = FIRST_BAND + image->bands;
    dataset->group_count = 1;
    dataset->groups->path = "";

    geotags_axes(directory, &tiff->axes[VARIABLE_X], &tiff->axes[VARIABLE_Y]);
    add_coordinates(tiff, dataset);
    Variable *bands = dataset->variables + FIRST_BAND;
    for (size_t i = 0; i < image->bands; i++) {
        bands[i] = pixels_of(image, arena_printf(arena, "band_%zu", i + 1));
        if (!bands[i].name) return error_nomem(err);
    }
    TRY(geotags_attributes(directory, image, &dataset->groups->attributes, bands, err));
    for (size_t i = 0; i < image->bands; i++) bands[i].fill = image->nodata;
    return add_mask(directory, tiff, dataset, err);
}

static Status open_tiff(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    (void)options;
    Tiff *tiff = ARENA_NEW(&dataset->arena, Tiff, 1);
    if (!tiff) return error_nomem(err);
    tiff->image = (Image){.dataset = dataset};
    tiff->mask = (Image){.dataset = dataset, .is_second = true};
    dataset->storage = tiff;
    dataset->read = read_variable;
    dataset->release = release;
    Directory *directory = NULL;
    TRY(directory_open(reader->source, &directory, err));
    Status st = describe(directory, tiff, dataset, err);
    directory_close(directory);
    return st;
}

static const char *const extensions[] = {".tif", ".tiff", ".geotiff", NULL};

const Format format_tiff = {.name = "tiff", .selector.extensions = extensions, .open = open_tiff};
