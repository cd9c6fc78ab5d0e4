/* walk.h: opening a file: visiting its objects, and noting what reading each array will need. */
#pragma once

#include "format/hdf5/link.h"
#include "format/hdf5/variables.h"

typedef struct {
    File file;
    Dataset *dataset;
    const Wanted *wanted;
    Header header;     /* of the object at hand */
    Buffer attributes; /* likewise */
    Buffer links;      /* of Link: all that have been found, and so also the queue */
    Buffer arrays;     /* of Array */
    Map entered;       /* the addresses of groups but the root */
    bool is_netcdf, ties_variables;
    bool needs_whole;
} Walk;

static inline size_t link_count(const Walk *walk) {
    return walk->links.size / sizeof(Link);
}

static inline Link *link_at(const Walk *walk, size_t index) {
    return (Link *)walk->links.data + index;
}

static inline size_t array_count(const Walk *walk) {
    return walk->arrays.size / sizeof(Array);
}

static inline Array *array_at(const Walk *walk, size_t index) {
    return (Array *)walk->arrays.data + index;
}

/* These work on the header at hand. */
Status walk_enter_group(Walk *walk, const char *path, uint64_t address);
Status walk_read_attributes(Walk *walk, Keeping keeping, Attributes *out, Conventions *conventions);
Status walk_read_cells(Walk *walk, bool is_readable, Array *array);
/* Both of those two. An array that keeps no attributes cannot be read. */
Status walk_read_array(Walk *walk, Keeping keeping, Array *array);

/* *out dies with the dataset. */
Status walk_link_path(Walk *walk, const Link *link, const char **out);

/* Either follows entering the root, and fills in the dataset. */
Status walk_whole(Walk *walk);
/* Visits the wanted variables of a NetCDF file's root and their dimensions. Anything that depends
 * on the other objects sets needs_whole. */
Status walk_part(Walk *walk);
