/* link.h: the names in a group, in either style of storage. Only while opening. */
#pragma once

#include "format/hdf5/header.h"

typedef enum { LINK_HARD, LINK_SOFT, LINK_EXTERNAL } LinkKind;

/* Text lasts as long as the source. */
typedef struct {
    LinkKind kind;
    uint64_t group;         /* the address of the group that holds it */
    const char *group_path; /* these two are the caller's to set */
    Bytes name;
    uint64_t address; /* of a hard link's object */
    Bytes target;     /* a soft link's path */
} Link;

/* Appends a Link for each name, and gives a non-zero hash of them all. With the outline that `only`
 * has, it may leave out those that `only` does not spell. `only` may be NULL. */
Status links_read(File *file, const Header *group, const Wanted *only, Buffer *out,
                  uint64_t *outline);
/* Gives each soft link the address that it leads to, or NO_ADDRESS. */
Status links_resolve(File *file, Link *links, size_t count);
/* Without NetCDF's mark for a variable that has a dimension's name but is not its coordinate. */
Bytes link_shown_name(const Link *link);
