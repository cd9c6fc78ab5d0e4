#include "format/tiff/geotags.h"

#include <math.h>
#include <stdlib.h>

#include "store/xml.h"

enum {
    TAG_PIXEL_SCALE = 33550,
    TAG_TIE_POINTS = 33922,
    TAG_TRANSFORMATION = 34264,
    TAG_KEYS = 34735,
    TAG_KEY_TEXTS = 34737,
    TAG_GDAL_METADATA = 42112,
    TAG_GDAL_NODATA = 42113,
};

enum {
    KEY_MODEL = 1024,
    KEY_RASTER = 1025,
    KEY_CITATION = 1026,
    KEY_GEOGRAPHIC = 2048,
    KEY_GEOGRAPHIC_CITATION = 2049,
    KEY_PROJECTED = 3072,
    KEY_PROJECTED_CITATION = 3073,
    MODEL_PROJECTED = 1,
    MODEL_GEOGRAPHIC = 2,
    RASTER_PIXEL_IS_POINT = 2,
    USER_DEFINED = 32767,
};

enum { MOST_ATTRIBUTES = 4096 };

typedef struct {
    uint16_t id, tag, count, value; /* with a tag, the value is a position in that tag */
} GeoKey;

/* All zeros if it is absent. */
static GeoKey find_key(const Directory *directory, uint16_t id) {
    size_t count = 0;
    const uint16_t *words = directory_array(directory, TAG_KEYS, TIFF_SHORT, &count);
    for (size_t at = 4; at + 4 <= count; at += 4) /* the first four are a header */
        if (words[at] == id) return (GeoKey){id, words[at + 1], words[at + 2], words[at + 3]};
    return (GeoKey){0};
}

void geotags_axes(const Directory *directory, Axis *x, Axis *y) {
    size_t scales = 0, ties = 0, terms = 0;
    const double *scale = directory_array(directory, TAG_PIXEL_SCALE, TIFF_DOUBLE, &scales);
    const double *tie = directory_array(directory, TAG_TIE_POINTS, TIFF_DOUBLE, &ties);
    const double *matrix = directory_array(directory, TAG_TRANSFORMATION, TIFF_DOUBLE, &terms);
    *x = (Axis){.per_column = 1};
    *y = (Axis){.per_row = 1};
    if (scales >= 2 && scale[0] != 0 && scale[1] != 0 && ties >= 6) {
        /* Writers that give a negative height mean north up all the same, and GDAL reads it so. */
        double height = fabs(scale[1]);
        *x = (Axis){tie[3] - tie[0] * scale[0], .per_column = scale[0]};
        *y = (Axis){tie[4] + tie[1] * height, .per_row = -height};
    } else if (terms == 16) {
        *x = (Axis){matrix[3], matrix[0], matrix[1]};
        *y = (Axis){matrix[7], matrix[4], matrix[5]};
    } else {
        return;
    }
    if (find_key(directory, KEY_RASTER).value != RASTER_PIXEL_IS_POINT) return;
    x->origin -= x->per_column * 0.5 + x->per_row * 0.5;
    y->origin -= y->per_column * 0.5 + y->per_row * 0.5;
}

/* Failure is sticky. */
typedef struct {
    const Directory *directory;
    Arena *arena;
    bool failed;
} Tags;

/* Valid UTF-8, up to the first NUL. */
static char *copy_text(Tags *tags, const char *text, size_t size) {
    char *copy = name_copy(tags->arena, text, strnlen(text, size));
    tags->failed |= !copy;
    return copy;
}

/* NULL if the tag is absent. */
static const char *text_tag(Tags *tags, uint32_t tag) {
    size_t size = 0;
    const char *text = directory_array(tags->directory, tag, TIFF_ASCII, &size);
    return size ? copy_text(tags, text, size) : NULL;
}

/* The first of a name wins. */
static void add(Tags *tags, Attributes *to, const char *name, Type type, const void *cell) {
    if (tags->failed || to->count == MOST_ATTRIBUTES || attributes_find(*to, name)) return;
    Attribute *items = arena_grow(tags->arena, (void *)to->items, to->count, sizeof *items);
    void *data = arena_copy(tags->arena, cell, type_size(type));
    tags->failed = !items || !data;
    if (!items || !data) return;
    items[to->count++] = (Attribute){name, {.type = type, .count = 1, .data = data}};
    to->items = items;
}

static void add_text(Tags *tags, Attributes *to, const char *name, const char *text) {
    tags->failed |= !name || !text;
    if (!name || !text) return;
    Text cell = text_borrow(text, (uint32_t)strlen(text));
    add(tags, to, name, TYPE_TEXT, &cell);
}

/* NaN is no valid cell of a column, but stays in a dataset's attributes. */
static void add_number(Tags *tags, Attributes *to, const char *name, double number) {
    add(tags, to, name, TYPE_F64, &number);
}

/* A system with no EPSG code goes by the name that the file cites. */
static const char *cited_name(Tags *tags) {
    static const uint16_t ids[] = {KEY_PROJECTED_CITATION, KEY_CITATION, KEY_GEOGRAPHIC_CITATION};
    size_t size = 0;
    const char *texts = directory_array(tags->directory, TAG_KEY_TEXTS, TIFF_ASCII, &size);
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        GeoKey key = find_key(tags->directory, ids[i]);
        if (key.tag != TAG_KEY_TEXTS || key.count < 2 || key.value >= size) continue;
        const char *name =
            copy_text(tags, texts + key.value, MIN(key.count - 1U, size - key.value));
        return name ? arena_printf(tags->arena, "user-defined: %s", name) : NULL;
    }
    return "user-defined";
}

static void add_crs(Tags *tags, Attributes *root) {
    Axis x, y;
    size_t ties = 0;
    geotags_axes(tags->directory, &x, &y);
    directory_array(tags->directory, TAG_TIE_POINTS, TIFF_DOUBLE, &ties);
    /* Ground control points are in that system, but the coordinates, which count pixels, are not.
     */
    if (ties > 6 && x.origin == 0 && x.per_column == 1 && y.per_row == 1) return;
    uint16_t model = find_key(tags->directory, KEY_MODEL).value;
    uint16_t code = find_key(tags->directory, KEY_PROJECTED).value;
    if (model == MODEL_GEOGRAPHIC || (!model && !code))
        code = find_key(tags->directory, KEY_GEOGRAPHIC).value;
    if (code && code < USER_DEFINED) {
        add_text(tags, root, "crs", arena_printf(tags->arena, "EPSG:%u", code));
    } else if (model || code) {
        add_text(tags, root, "crs", cited_name(tags));
    }
}

/* Rounds *value as the cells are rounded. False if no cell can equal it. */
static bool nodata_cell(const Image *image, const char *text, double *value, void *cell) {
    if (image->type == TYPE_F32) {
        int exponent = 0;
        double fraction = frexp(*value, &exponent);
        if (image->bits == 16) *value = ldexp(rint(ldexp(fraction, 11)), exponent - 11);
        float narrow = (float)*value;
        if (isinf(narrow) && !isinf(*value)) return false;
        *value = narrow;
        memcpy(cell, &narrow, sizeof narrow);
    }
    if (image->type == TYPE_F64) memcpy(cell, value, sizeof *value);
    if (type_is_float(image->type)) return true;

    int bits = 8 * (int)type_size(image->type);
    bool is_signed = image->type == TYPE_I8 || image->type == TYPE_I16 || image->type == TYPE_I32 ||
                     image->type == TYPE_I64;
    long double exact = strtold(text, NULL), top = ldexpl(1, bits - is_signed);
    if (exact != floorl(exact) || exact >= top || exact < (is_signed ? -top : 0)) return false;
    uint64_t integer = is_signed ? (uint64_t)(int64_t)exact : (uint64_t)exact;
    memcpy(cell, &integer, sizeof integer);
    return true;
}

static void add_nodata(Tags *tags, Image *image, Variable *bands) {
    const char *text = text_tag(tags, TAG_GDAL_NODATA);
    char *end = NULL;
    double value = text ? strtod(text, &end) : 0;
    if (!text || end == text) return;
    uint64_t *cell = ARENA_NEW(tags->arena, uint64_t, 1);
    tags->failed |= !cell;
    if (cell && nodata_cell(image, text, &value, cell)) image->nodata = cell;
    for (size_t i = 0; i < image->bands; i++)
        add_number(tags, &bands[i].attributes, "nodata", value);
}

/* GDAL escapes an item's text twice. */
static const char *item_text(Tags *tags, const Xml *item, Arena *scratch) {
    const char *again =
        strchr(item->text, '&') ? arena_printf(scratch, "<a>%s</a>", item->text) : NULL;
    const Xml *inner = NULL;
    Error ignored;
    if (again && !xml_parse(again, strlen(again), scratch, &inner, &ignored)) item = inner;
    return copy_text(tags, item->text, strlen(item->text));
}

static void add_item(Tags *tags, const Xml *item, Attributes *to, Arena *scratch) {
    const char *role = xml_attribute(item, "role"), *name = xml_attribute(item, "name");
    if (!strcmp(role, "scale")) {
        add_number(tags, to, "scale", strtod(item->text, NULL));
    } else if (!strcmp(role, "offset")) {
        add_number(tags, to, "offset", strtod(item->text, NULL));
    } else if (!strcmp(role, "unittype")) {
        add_text(tags, to, "units", item_text(tags, item, scratch));
    } else if (!strcmp(role, "description")) {
        add_text(tags, to, "description", item_text(tags, item, scratch));
    } else if (!*role && *name && !attribute_is_structural(name, strlen(name)) &&
               strcmp(name, "scale") != 0 && strcmp(name, "offset") != 0) {
        /* A file made from NetCDF repeats its CF attributes, which no longer describe it. */
        add_text(tags, to, copy_text(tags, name, strlen(name)), item_text(tags, item, scratch));
    }
}

static Status add_metadata(Tags *tags, const Image *image, Attributes *root, Variable *bands,
                           Error *err) {
    const char *text = text_tag(tags, TAG_GDAL_METADATA);
    Arena scratch = {0};
    const Xml *document = NULL;
    Status st = text && *text ? xml_parse(text, strlen(text), &scratch, &document, err) : ST_OK;
    for (const Xml *item = document ? document->children : NULL; item; item = item->next) {
        const char *sample = xml_attribute(item, "sample");
        uint64_t band = strtoull(sample, NULL, 10);
        if (!*xml_attribute(item, "domain") && band < image->bands)
            add_item(tags, item, *sample ? &bands[band].attributes : root, &scratch);
    }
    arena_free(&scratch);
    /* The pixels do not depend on it, so bad XML only leaves the scale unknown. */
    for (size_t i = 0; !st && i < image->bands; i++) {
        add_number(tags, &bands[i].attributes, "scale", 1);
        add_number(tags, &bands[i].attributes, "offset", 0);
    }
    return st == ST_CORRUPT ? ST_OK : st;
}

Status geotags_attributes(const Directory *directory, Image *image, Attributes *root,
                          Variable *bands, Error *err) {
    Tags tags = {.directory = directory, .arena = &image->dataset->arena};
    add_crs(&tags, root);
    add_nodata(&tags, image, bands);
    TRY(add_metadata(&tags, image, root, bands, err));
    return tags.failed ? error_nomem(err) : ST_OK;
}
