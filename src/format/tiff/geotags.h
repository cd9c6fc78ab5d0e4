/* geotags.h: what GeoTIFF's and GDAL's tags say about an image. */
#pragma once

#include "format/tiff/image.h"

/* A coordinate at a distance in pixels from the image's first corner. */
typedef struct {
    double origin, per_column, per_row;
} Axis;

/* Without georeferencing the coordinates count pixels. */
void geotags_axes(const Directory *directory, Axis *x, Axis *y);
/* Gives the root and each of the image's bands their attributes, and sets image->nodata. */
Status geotags_attributes(const Directory *directory, Image *image, Attributes *root,
                          Variable *bands, Error *err);
