/* A Parquet file: row groups, then the footer. Each batch gives a page of each column, and wide
 * rows need several batches to fill a group. */
#include "query/output/parquet.h"

#include "format/parquet/thrift_writer.h"

enum { COMPRESSION_ZSTD = 6, MOST_GROUP_BYTES = 16 << 20 };

/* One leaf's part of the open row group. */
typedef struct {
    Buffer pages;
    PageSummary summary;
} ColumnChunk;

typedef struct {
    Output *output;
    ParquetSchema schema;
    ColumnChunk *chunks;
    uint64_t open_rows, open_bytes;
    Buffer groups; /* RowGroups */
    size_t group_count;
    uint64_t size; /* of the file so far */
} Parquet;

typedef struct {
    PageScratch scratch;
    Buffer summaries; /* a PageSummary for each leaf */
} BatchState;

static Status encode_pages(void *context, Batch *batch, Error *err) {
    const Parquet *parquet = context;
    BatchState *state = batch->state;
    state->summaries.size = 0;
    for (size_t i = 0; i < parquet->schema.leaf_count; i++) {
        PageSummary *summary = buffer_extend(&state->summaries, sizeof *summary);
        if (!summary) return error_nomem(err);
        TRY(parquet_page(parquet->output, &parquet->schema.leaves[i], batch, &state->scratch,
                         summary, err));
    }
    return ST_OK;
}

static void free_state(void *state) {
    page_scratch_free(&((BatchState *)state)->scratch);
    buffer_free(&((BatchState *)state)->summaries);
}

static void describe_chunk(Buffer *out, const Leaf *leaf, const PageSummary *page, uint64_t start) {
    Thrift chunk = {out, 0};
    thrift_i64(&chunk, 2, 0);
    Thrift column = thrift_struct(&chunk, 3);
    thrift_i32(&column, 1, leaf->physical);
    thrift_list(&column, 2, THRIFT_I32, 2);
    buffer_varint(out, 2 * ENCODING_PLAIN);
    buffer_varint(out, 2 * ENCODING_RLE);
    thrift_list(&column, 3, THRIFT_BINARY, leaf->name_count);
    buffer_append(out, leaf->names.data, leaf->names.size);
    thrift_i32(&column, 4, COMPRESSION_ZSTD);
    thrift_i64(&column, 5, page->entries);
    thrift_i64(&column, 6, page->plain_size);
    thrift_i64(&column, 7, page->size);
    thrift_i64(&column, 9, start);
    Thrift statistics = thrift_struct(&column, 12);
    thrift_i64(&statistics, 3, page->nulls);
    if (page->bound_size) {
        thrift_bytes(&statistics, 5, page->bounds[1], page->bound_size);
        thrift_bytes(&statistics, 6, page->bounds[0], page->bound_size);
    }
    thrift_end(&statistics);
    thrift_end(&column);
    thrift_end(&chunk);
}

static Status send_group(Parquet *parquet, Error *err) {
    if (!parquet->open_rows) return ST_OK;
    uint64_t plain_size = 0;
    Thrift group = {&parquet->groups, 0};
    thrift_list(&group, 1, THRIFT_STRUCT, parquet->schema.leaf_count);
    for (size_t i = 0; i < parquet->schema.leaf_count; i++) {
        ColumnChunk *chunk = &parquet->chunks[i];
        describe_chunk(group.out, &parquet->schema.leaves[i], &chunk->summary, parquet->size);
        parquet->size += chunk->summary.size;
        plain_size += chunk->summary.plain_size;
        chunk->summary = (PageSummary){0};
        buffer_append(&parquet->output->preamble, chunk->pages.data, chunk->pages.size);
        TRY(buffer_status(&chunk->pages, err));
        buffer_free(&chunk->pages);
    }
    thrift_i64(&group, 2, plain_size);
    thrift_i64(&group, 3, parquet->open_rows);
    thrift_end(&group);
    parquet->group_count++;
    parquet->open_rows = parquet->open_bytes = 0;
    TRY(buffer_status(&parquet->groups, err));
    return output_send(parquet->output, NULL, err);
}

static Status add_pages(void *context, Batch *batch, Error *err) {
    Parquet *parquet = context;
    const PageSummary *pages = (const PageSummary *)((BatchState *)batch->state)->summaries.data;
    const uint8_t *bytes = batch->bytes.data;
    uint64_t most_rows = parquet->output->settings->batch_size;
    TRY(buffer_status(&batch->bytes, err));
    if (parquet->open_rows + batch->rows > most_rows) TRY(send_group(parquet, err));
    for (size_t i = 0; i < parquet->schema.leaf_count; bytes += pages[i++].size) {
        buffer_append(&parquet->chunks[i].pages, bytes, pages[i].size);
        page_summary_add(&parquet->schema.leaves[i], &parquet->chunks[i].summary, &pages[i]);
    }
    parquet->open_rows += batch->rows;
    parquet->open_bytes += batch->bytes.size;
    bool is_full = parquet->open_rows == most_rows || parquet->open_bytes >= MOST_GROUP_BYTES;
    return is_full ? send_group(parquet, err) : ST_OK;
}

static void append_footer(const Parquet *parquet, const ParquetOptions *options, Buffer *out) {
    size_t start = out->size;
    Thrift file = {out, 0};
    thrift_i32(&file, 1, 1);
    thrift_list(&file, 2, THRIFT_STRUCT, parquet->schema.element_count);
    buffer_append(out, parquet->schema.elements.data, parquet->schema.elements.size);
    thrift_i64(&file, 3, parquet->output->rows);
    thrift_list(&file, 4, THRIFT_STRUCT, parquet->group_count);
    buffer_append(out, parquet->groups.data, parquet->groups.size);
    if (options->pair_count) thrift_list(&file, 5, THRIFT_STRUCT, options->pair_count);
    for (size_t i = 0; i < options->pair_count; i++) {
        Thrift pair = {out, 0};
        thrift_text(&pair, 1, options->pairs[i][0]);
        thrift_text(&pair, 2, options->pairs[i][1]);
        thrift_end(&pair);
    }
    thrift_text(&file, 6, "pharos version " PHAROS_VERSION);
    /* Each column is ordered as its type says, without which readers ignore the bounds. */
    thrift_list(&file, 7, THRIFT_STRUCT, parquet->schema.leaf_count);
    for (size_t i = 0; i < parquet->schema.leaf_count; i++) thrift_choice(&(Thrift){out, 0}, 1);
    thrift_end(&file);
    buffer_le(out, out->size - start, 4);
    buffer_puts(out, "PAR1");
}

Status parquet_write(Output *output, const ParquetOptions *options, Error *err) {
    static const BatchSteps steps = {encode_pages, add_pages, sizeof(BatchState),
                                     .free_state = free_state};
    TRY(output_require_distinct_names(output, err));
    buffer_puts(&output->preamble, "PAR1");
    Parquet parquet = {.output = output, .size = output->preamble.size};
    Status st = parquet_schema(output, options->point, &parquet.schema, err);
    parquet.chunks = ARENA_NEW(&output->arena, ColumnChunk, parquet.schema.leaf_count);
    if (!st) st = parquet.chunks ? output_batches(output, &steps, &parquet, err) : error_nomem(err);
    if (!st) st = send_group(&parquet, err);
    if (!st) append_footer(&parquet, options, &output->preamble);
    for (size_t i = 0; parquet.chunks && i < parquet.schema.leaf_count; i++)
        buffer_free(&parquet.chunks[i].pages);
    buffer_free(&parquet.groups);
    buffer_free(&parquet.schema.elements);
    return st;
}

Status write_parquet(Output *output, Error *err) {
    return parquet_write(output, &(ParquetOptions){0}, err);
}
