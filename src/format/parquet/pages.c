/* The headers of pages, which only the engine needs unless it fails. */
#include "base/clock.h"
#include "format/parquet/footer.h"
#include "format/parquet/thrift.h"

enum { PAGE_PLAIN_SIZE = 2, PAGE_STORED_SIZE, LONGEST_HEADER = 16 << 10 };

static uint64_t largest_in_chunk(Source *source, Extent chunk, int64_t deadline) {
    uint64_t largest = 0;
    uint8_t header[LONGEST_HEADER];
    for (uint64_t at = 0; at < chunk.size && clock_steady() < deadline;) {
        Extent extent = {chunk.offset + at, MIN(chunk.size - at, sizeof header)};
        if (source_read(source, extent, header, &(Error){""})) break;
        Cursor c = cursor_over(header, extent.size);
        uint32_t sizes[PAGE_STORED_SIZE + 1] = {0};
        for (ThriftField field = {0}; thrift_next(&c, &field);) {
            if (field.type == THRIFT_I32 && (uint64_t)field.id < COUNT_OF(sizes))
                sizes[field.id] = (uint32_t)thrift_integer(&c);
            else
                thrift_skip(&c, field.type);
        }
        if (c.failed) break;
        largest = MAX(largest, sizes[PAGE_PLAIN_SIZE]);
        at += extent.size - c.left + sizes[PAGE_STORED_SIZE];
    }
    return largest;
}

uint64_t parquet_largest_page(Source *source, int64_t deadline) {
    Arena arena = {0};
    ParquetFooter footer;
    uint64_t largest = 0;
    Status st = parquet_read_footer(source, &arena, &footer, &(Error){""});
    for (size_t i = 0; !st && i < footer.group_count; i++) {
        for (size_t leaf = 0; leaf < footer.leaf_count; leaf++) {
            uint64_t size = largest_in_chunk(source, footer.groups[i].chunks[leaf], deadline);
            largest = MAX(largest, size);
        }
    }
    arena_free(&arena);
    return largest;
}
