#include "format/parquet/part.h"

#include "base/file.h"
#include "format/parquet/layout.h"
#include "format/parquet/thrift_writer.h"

enum { COPY_STEP = 4 << 20, MOST_JOINED_BYTES = 64 << 20 };

static uint64_t rows_of(const ParquetPart *part) {
    uint64_t rows = 0;
    for (size_t i = 0; i < part->count; i++) rows += part->groups[i].rows;
    return rows;
}

static void append_footer(const ParquetPart *part, Buffer *out) {
    const ParquetFooter *footer = part->footer;
    size_t start = out->size;
    buffer_append(out, footer->before_rows.data, footer->before_rows.size);
    Thrift file = {out, FILE_SCHEMA};
    thrift_i64(&file, FILE_ROWS, rows_of(part));
    thrift_list(&file, FILE_GROUPS, THRIFT_STRUCT, part->count);
    for (size_t i = 0; i < part->count; i++)
        buffer_append(out, part->groups[i].encoded.data, part->groups[i].encoded.size);
    buffer_append(out, footer->after_groups.data, footer->after_groups.size);
    buffer_le(out, out->size - start, 4);
    buffer_puts(out, MAGIC);
}

static Status write_at(int file, uint64_t offset, const Buffer *bytes, Error *err) {
    TRY(buffer_status(bytes, err));
    TRY_IN(file_write_at(file, bytes->data, bytes->size, offset, err), err, "a temporary file");
    return ST_OK;
}

static Status copy_extents(Source *source, const Extent *extents, size_t count, Buffer *bytes,
                           int file, Error *err) {
    TRY(source_prefetch(source, extents, count, err));
    for (size_t i = 0; i < count; i++) {
        bytes->size = 0;
        if (!buffer_extend(bytes, extents[i].size)) return error_nomem(err);
        TRY(source_read(source, extents[i], bytes->data, err));
        TRY(write_at(file, extents[i].offset, bytes, err));
    }
    return ST_OK;
}

static Status list_group(const ParquetPart *part, const RowGroup *group, uint64_t file_size,
                         Buffer *out, Error *err) {
    const ParquetColumn *columns = part->footer->columns;
    for (size_t c = 0; c < part->footer->column_count; c++)
        for (size_t leaf = 0; part->wanted[c] && leaf < columns[c].leaf_count; leaf++) {
            Extent chunk = group->chunks[columns[c].first_leaf + leaf].extent;
            if (chunk.offset > file_size || chunk.size > file_size - chunk.offset)
                return error_set(err, ST_CORRUPT, "column %s: a chunk ends past the file",
                                 columns[c].name);
            for (uint64_t at = 0; at < chunk.size; at += COPY_STEP)
                buffer_append(out, &(Extent){chunk.offset + at, MIN(chunk.size - at, COPY_STEP)},
                              sizeof(Extent));
        }
    return buffer_status(out, err);
}

static Status list_extents(Source *source, const ParquetPart *part, Buffer *out, Error *err) {
    for (size_t i = 0; part->wanted && i < part->count; i++)
        TRY(list_group(part, &part->groups[i], source_size(source), out, err));
    return ST_OK;
}

Status parquet_copy_part(Source *source, const ParquetPart *part, int file, Error *err) {
    Buffer extents = {0}, bytes = {0};
    append_footer(part, &bytes);
    Status st = write_at(file, source_size(source), &bytes, err);
    if (!st) st = list_extents(source, part, &extents, err);
    if (!st)
        st = copy_extents(source, (const Extent *)extents.data, extents.size / sizeof(Extent),
                          &bytes, file, err);
    buffer_free(&extents);
    buffer_free(&bytes);
    return st;
}

static void describe_chunk(Chunk chunk, Buffer *out) {
    Thrift outer = {out, 0};
    thrift_i64(&outer, CHUNK_OFFSET, chunk.extent.offset);
    Thrift metadata = thrift_struct(&outer, CHUNK_METADATA);
    thrift_i32(&metadata, METADATA_TYPE, chunk.type);
    thrift_list(&metadata, METADATA_ENCODINGS, THRIFT_I32, 0);
    thrift_list(&metadata, METADATA_PATH, THRIFT_BINARY, 0);
    thrift_i32(&metadata, METADATA_CODEC, chunk.codec);
    thrift_i64(&metadata, METADATA_VALUES, chunk.values);
    thrift_i64(&metadata, METADATA_PLAIN_SIZE, chunk.extent.size);
    thrift_i64(&metadata, METADATA_STORED_SIZE, chunk.extent.size);
    thrift_i64(&metadata, METADATA_DATA_PAGE, chunk.extent.offset);
    thrift_end(&metadata);
    thrift_end(&outer);
}

/* ST_UNSUPPORTED if a chunk is not just what its footer says, as with some old writers: its rows
 * would then shift those of the later groups. */
static Status join_leaf(Source *source, const ParquetPart *part, const ParquetColumn *column,
                        size_t leaf, Chunk *joined, Buffer *out, Error *err) {
    for (const RowGroup *group = part->groups; group < part->groups + part->count; group++) {
        Chunk chunk = group->chunks[leaf];
        if (!group->rows) continue;
        if (chunk.codec != joined->codec || chunk.extent.size > MOST_JOINED_BYTES - out->size)
            return ST_UNSUPPORTED;
        uint8_t *pages = buffer_extend(out, chunk.extent.size);
        if (!pages) return error_nomem(err);
        TRY(source_read(source, chunk.extent, pages, err));
        if (!parquet_pages_hold((Bytes){pages, chunk.extent.size}, chunk.values) ||
            (!column->is_nested && chunk.values != group->rows))
            return ST_UNSUPPORTED;
        joined->values += chunk.values;
        joined->extent.size += chunk.extent.size;
    }
    return ST_OK;
}

static Status join_groups(Source *source, const ParquetPart *part, Buffer *encoded, Buffer *out,
                          Error *err) {
    const ParquetFooter *footer = part->footer;
    Thrift group = {encoded, 0};
    thrift_list(&group, GROUP_CHUNKS, THRIFT_STRUCT, footer->leaf_count);
    buffer_puts(out, MAGIC);
    for (size_t c = 0, leaf = 0; c < footer->column_count; c++) {
        for (size_t left = footer->columns[c].leaf_count; left--; leaf++) {
            Chunk first = part->groups->chunks[leaf];
            Chunk joined = {{out->size, 0}, .type = first.type, .codec = first.codec};
            if (part->wanted[c])
                TRY(join_leaf(source, part, &footer->columns[c], leaf, &joined, out, err));
            describe_chunk(joined, encoded);
        }
    }
    thrift_i64(&group, GROUP_PLAIN_SIZE, out->size);
    thrift_i64(&group, GROUP_ROWS, rows_of(part));
    thrift_end(&group);
    RowGroup whole = {{encoded->data, encoded->size}, .rows = rows_of(part)};
    append_footer(&(ParquetPart){footer, &whole, .count = 1}, out);
    return buffer_status(encoded, err);
}

Status parquet_join_part(Source *source, const ParquetPart *part, int file, Error *err) {
    Buffer extents = {0}, encoded = {0}, bytes = {0};
    Status st = list_extents(source, part, &extents, err);
    if (!st)
        st = source_prefetch(source, (const Extent *)extents.data, extents.size / sizeof(Extent),
                             err);
    if (!st) st = join_groups(source, part, &encoded, &bytes, err);
    if (!st) st = write_at(file, 0, &bytes, err);
    buffer_free(&extents);
    buffer_free(&encoded);
    buffer_free(&bytes);
    return st == ST_UNSUPPORTED ? parquet_copy_part(source, part, file, err) : st;
}
