#include "format/hdf5/hdf5.h"

#include "format/hdf5/walk.h"
#include "format/netcdf/netcdf.h"

static Status walk_file(Walk *walk) {
    File *file = &walk->file;
    Dataset *dataset = walk->dataset;
    TRY(superblock_read(file));
    TRY(header_read(file, file->super.root, &walk->header));
    if (!header_is_group(&walk->header)) return file_damaged(file, "root group");
    TRY(walk_enter_group(walk, "", file->super.root));
    if (!dataset->is_partial) return walk_whole(walk);
    TRY(walk_part(walk));
    dataset->is_partial = !walk->needs_whole;
    return ST_OK;
}

/* As dataset->is_partial asks. Clears that, and leaves the dataset unfinished, if a part will not
 * do. */
static Status walk_once(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    Opening opening = {.is_sparse = dataset->is_partial};
    dataset->dimension_count = dataset->variable_count = dataset->group_count = 0;
    Walk walk = {.file = {{.dataset_id = dataset->id}, reader, err, .opening = &opening},
                 .dataset = dataset,
                 .wanted = options->wanted};
    Status st = walk_file(&walk);
    /* A wrong checksum is the better account of any damage that was met. */
    if (!st || st == ST_CORRUPT || st == ST_LIMIT) {
        Status sums = file_check_sums(&walk.file);
        if (sums) st = sums;
    }
    dataset->read = hdf5_read;
    dataset->storage = arena_copy(&dataset->arena, &walk.file.super, sizeof(Superblock));
    if (!st && !dataset->storage) st = error_nomem(err);
    buffer_free(&walk.header.messages);
    buffer_free(&walk.attributes);
    buffer_free(&walk.links);
    buffer_free(&walk.arrays);
    map_free(&walk.entered);
    buffer_free(&opening.sums);
    arena_free(&opening.scratch);
    return st;
}

Status hdf5_open(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    dataset->is_partial = options->may_omit && options->wanted;
    if (dataset->is_partial) TRY(walk_once(reader, options, dataset, err));
    return dataset->is_partial ? ST_OK : walk_once(reader, options, dataset, err);
}

Status hdf5_probe(Source *source, bool *is_hdf5, Error *err) {
    uint64_t offset;
    TRY(superblock_find(source, &offset, err));
    *is_hdf5 = offset != NO_ADDRESS;
    return ST_OK;
}

static Status open_either_way(Reader *reader, const OpenOptions *options, Dataset *dataset,
                              Error *err) {
    return (options->use_library ? netcdf_library_open : hdf5_open)(reader, options, dataset, err);
}

const Format format_hdf5 = {
    .name = "hdf5",
    .selector = {.extensions = (const char *const[]){".h5", ".hdf5", ".hdf", ".he5", NULL}},
    .open = open_either_way,
};
