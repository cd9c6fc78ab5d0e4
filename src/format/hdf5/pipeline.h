/* pipeline.h: the filters of a dataset's chunks or of a heap's blocks. */
#pragma once

#include "format/hdf5/file.h"

typedef struct {
    Filter *filters;
    size_t count;
    const char *unsupported; /* why they cannot be undone, or NULL */
} Pipeline;

/* *out dies with arena. */
Status pipeline_parse(File *file, Bytes message, Arena *arena, Pipeline *out);
/* Copies those that are not among the `skipped` bits, and returns how many. */
size_t pipeline_applied(const Pipeline *pipeline, uint32_t skipped, Filter *out);
