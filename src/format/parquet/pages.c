/* The headers of pages. */
#include "base/clock.h"
#include "format/parquet/footer.h"
#include "format/parquet/layout.h"
#include "format/parquet/thrift.h"

enum { LONGEST_HEADER = 16 << 10 };

typedef struct {
    uint32_t plain_size, stored_size, values;
    bool is_data, is_dictionary;
} Page;

static Page read_page(Cursor *c) {
    Page page = {0};
    for (ThriftField field = {0}; thrift_next(c, &field);) {
        Cursor value = *c;
        ThriftField inner = {0};
        thrift_skip(c, field.type);
        if (field.id == PAGE_PLAIN_SIZE) page.plain_size = (uint32_t)thrift_integer(&value);
        if (field.id == PAGE_STORED_SIZE) page.stored_size = (uint32_t)thrift_integer(&value);
        page.is_dictionary |= field.id == PAGE_DICTIONARY;
        if (field.id != PAGE_DATA && field.id != PAGE_DATA_V2) continue;
        page.is_data = thrift_next(&value, &inner) && inner.id == DATA_VALUES;
        page.values = (uint32_t)thrift_integer(&value);
    }
    return page;
}

bool parquet_pages_hold(Bytes pages, uint64_t values) {
    Cursor c = cursor_over(pages.data, pages.size);
    for (bool is_first = true; c.left && !c.failed; is_first = false) {
        Page page = read_page(&c);
        cursor_take(&c, page.stored_size);
        c.failed |= page.is_dictionary ? !is_first : !page.is_data;
        values -= page.values;
    }
    return !c.failed && !values;
}

static uint64_t largest_in_chunk(Source *source, Extent chunk, int64_t deadline) {
    uint64_t largest = 0;
    uint8_t header[LONGEST_HEADER];
    for (uint64_t at = 0; at < chunk.size && clock_steady() < deadline;) {
        Extent extent = {chunk.offset + at, MIN(chunk.size - at, sizeof header)};
        if (source_read(source, extent, header, &(Error){""})) break;
        Cursor c = cursor_over(header, extent.size);
        Page page = read_page(&c);
        if (c.failed) break;
        largest = MAX(largest, page.plain_size);
        at += extent.size - c.left + page.stored_size;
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
            uint64_t size =
                largest_in_chunk(source, footer.groups[i].chunks[leaf].extent, deadline);
            largest = MAX(largest, size);
        }
    }
    arena_free(&arena);
    return largest;
}
