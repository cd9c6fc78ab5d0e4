/* writer.h: what the writers of this folder share. Not for other layers. */
#pragma once

#include "query/member.h"
#include "query/output/column.h"
#include "query/output/output.h"

/* Consecutive rows of a result. */
typedef struct {
    ArrowArray *parts; /* structs with a child for each column; they may have offsets */
    size_t part_count;
    uint64_t first_row, rows;
    Buffer bytes; /* empty when `encode` is called */
    void *state;  /* the writer's own: zeroed at first, then passed on to later batches */
} Batch;

typedef Status BatchStep(void *context, Batch *batch, Error *err);

typedef struct {
    BatchStep *encode; /* on any thread, several at once; may be NULL */
    BatchStep *emit;   /* in order, on the caller's thread; NULL sends batch->bytes */
    size_t state_size;
    void (*free_state)(void *state); /* may be NULL */
    bool is_a_copy;                  /* encoding is too little work to hand to a worker */
} BatchSteps;

static inline Pool *output_workers(const Output *output) {
    return store_pool(output->access->store, "/"); /* a local path, even if the root is a bucket */
}

/* Takes every row of the result through the steps, holding only a few batches at a time. */
Status output_batches(Output *output, const BatchSteps *steps, void *context, Error *err);

/* Sends the preamble and then `bytes`, which may be NULL, and empties both. */
Status output_send(Output *output, Buffer *bytes, Error *err);
/* An empty file with no name; the caller closes it. */
Status output_scratch(Output *output, int *file, Error *err);
/* For libraries that write files themselves: `fill` gets a path, and that file is the output. */
typedef Status FileFill(void *context, const char *path, Error *err);
Status output_through_file(Output *output, FileFill *fill, void *context, Error *err);

/* The column of that name; another case will do if only one column has it. */
Status output_find_column(const Output *output, const char *name, size_t *out, Error *err);
/* The first column that has one of these names, which have spaces between. */
Status output_guess_column(const Output *output, const char *names, size_t *out, Error *err);
#define LONGITUDE_NAMES "longitude lon lng long easting x"
#define LATITUDE_NAMES "latitude lat northing y"
/* For formats whose readers would keep only one of two columns with the same name. */
Status output_require_distinct_names(const Output *output, Error *err);

Status write_table(Output *output, Error *err);
Status write_csv(Output *output, Error *err);
Status write_spreadsheet(Output *output, Error *err);
Status write_json(Output *output, Error *err);
Status write_json_lines(Output *output, Error *err);
Status write_arrow_file(Output *output, Error *err);
Status write_arrow_stream(Output *output, Error *err);
Status write_parquet(Output *output, Error *err);
Status write_geoparquet(Output *output, Error *err);
Status write_netcdf(Output *output, Error *err);
Status write_netcdf_grid(Output *output, Error *err);
Status write_odv(Output *output, Error *err);
