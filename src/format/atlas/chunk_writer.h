/* chunk_writer.h: the cells of one array, as Atlas stores them. */
#pragma once

#include "format/atlas/layout.h"
#include "format/bundle/writer.h"

/* A block that lies in the spill. */
typedef struct {
    Extent extent;
    uint32_t size;     /* decompressed */
    uint32_t checksum; /* of the stored bytes */
} SpilledBlock;

typedef struct {
    WriterColumn base;
    Buffer blocks;  /* of SpilledBlock */
    Buffer strings; /* of Text: the keys and values of attributes, each once */
    Map string_numbers;
    Arena arena;
    Extent segment; /* once written */
} AtlasColumn;

typedef struct {
    WriterPart base;
    Archiver records;
    Buffer ledger;
    Buffer block; /* gathers the arrays that are one chunk each */
    uint32_t block_number;
} AtlasPart;

typedef struct {
    uint32_t block, offset, size;
} ChunkPlace;

typedef struct {
    Type stored;
    size_t rank;
    uint32_t shape[MAX_RANK], chunk_shape[MAX_RANK];
    ChunkPlace *chunks; /* in C order */
    size_t chunk_count;
    uint64_t cells, nulls;
    Scalar fill; /* stands for the nulls, if there are any */
    Range range; /* in the stored type */
} WrittenArray;

/* *out dies with the batch's `cells`. */
Status atlas_write_cells(Batch *batch, AtlasPart *part, Dataset *dataset, const Variable *variable,
                         WrittenArray *out, Error *err);
Status atlas_close_block(Batch *batch, AtlasPart *part, Error *err);
