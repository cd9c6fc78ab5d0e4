/* Proves that a file names no other, before libhdf5 is given it: that library opens any path. */
#include "format/hdf5/hdf5.h"
#include "format/hdf5/link.h"
#include "format/hdf5/storage.h"

typedef struct {
    File file;
    Header header; /* of the object at hand */
    Buffer links;  /* of Link: all that have been found, and so also the queue */
    Map visited;   /* by address */
} Search;

static Status refuse(const Search *search, const char *what) {
    return error_set(search->file.err, ST_UNSUPPORTED,
                     "it has %s, so only the built-in reader may open it", what);
}

static Status check_cells(Search *search) {
    if (header_has(&search->header, MESSAGE_EXTERNAL_FILES))
        return refuse(search, "cells in external files");
    Bytes layout;
    TRY(header_get(&search->file, &search->header, MESSAGE_LAYOUT, &layout));
    Cursor c = cursor_of(layout);
    if (cursor_le(&c, 1) < 3) cursor_take(&c, 1); /* the old versions put a rank before the class */
    return cursor_le(&c, 1) >= LAYOUT_VIRTUAL ? refuse(search, "a virtual dataset") : ST_OK;
}

static Status visit_object(Search *search, uint64_t address) {
    File *file = &search->file;
    const Header *header = &search->header;
    MapSlot *slot = map_put(&search->visited, &file->opening->scratch, &address, sizeof address);
    if (!slot) return error_nomem(file->err);
    if (slot->value) return ST_OK;
    slot->value = search;
    TRY(header_read(file, address, &search->header));
    TRY(check_cells(search));
    if (!header_is_group(header)) return ST_OK;
    /* Of two lists of names, libhdf5 would take the one that we do not. */
    if (header_has(header, MESSAGE_SYMBOL_TABLE) && header_has(header, MESSAGE_LINK_INFO))
        return file_damaged(file, "group");
    return links_read(file, header, NULL, &search->links, &(uint64_t){0});
}

/* A soft link is a path over the other kinds, so it reaches nothing more. */
static Status visit_all(Search *search) {
    TRY(superblock_read(&search->file));
    TRY(visit_object(search, search->file.super.root));
    for (size_t i = 0; i < search->links.size / sizeof(Link); i++) {
        Link link = ((const Link *)search->links.data)[i];
        if (link.kind == LINK_EXTERNAL) return refuse(search, "a link to another file");
        if (link.kind == LINK_HARD) TRY(visit_object(search, link.address));
    }
    return ST_OK;
}

Status hdf5_check_contained(Reader *reader, Error *err) {
    Opening opening = {0};
    Search search = {.file = {.reader = reader, .err = err, .opening = &opening}};
    Status st = visit_all(&search);
    buffer_free(&search.header.messages);
    buffer_free(&search.links);
    map_free(&search.visited);
    buffer_free(&opening.sums);
    arena_free(&opening.scratch);
    return st;
}
