#include "format/parquet/pages.h"

#include "base/clock.h"
#include "format/parquet/footer.h"
#include "format/parquet/layout.h"
#include "format/parquet/thrift.h"

enum { LONGEST_HEADER = 16 << 10 };

static void read_details(Cursor c, Page *page) {
    for (ThriftField field = {0}; thrift_next(&c, &field); thrift_skip(&c, field.type)) {
        Cursor value = c;
        uint32_t number = (uint32_t)thrift_integer(&value);
        if (field.id == DATA_VALUES) page->values = number;
        if (field.id == (page->is_v2 ? V2_ENCODING : DATA_ENCODING)) page->encoding = number;
        if (!page->is_v2) continue;
        if (field.id == V2_DEFINITIONS_SIZE) page->definitions_size = number;
        if (field.id == V2_REPETITIONS_SIZE) page->repetitions_size = number;
        if (field.id == V2_IS_COMPRESSED) page->is_compressed = field.type == THRIFT_TRUE;
    }
}

Page parquet_read_page(Cursor *c) {
    Page page = {.is_compressed = true};
    for (ThriftField field = {0}; thrift_next(c, &field);) {
        Cursor value = *c;
        thrift_skip(c, field.type);
        if (field.id == PAGE_PLAIN_SIZE) page.plain_size = (uint32_t)thrift_integer(&value);
        if (field.id == PAGE_STORED_SIZE) page.stored_size = (uint32_t)thrift_integer(&value);
        if (field.id != PAGE_DATA && field.id != PAGE_DATA_V2 && field.id != PAGE_DICTIONARY)
            continue;
        page.is_dictionary = field.id == PAGE_DICTIONARY;
        page.is_data = !page.is_dictionary;
        page.is_v2 = field.id == PAGE_DATA_V2;
        read_details(value, &page);
    }
    return page;
}

bool parquet_pages_hold(Bytes pages, uint64_t values) {
    Cursor c = cursor_over(pages.data, pages.size);
    for (bool is_first = true; c.left && !c.failed; is_first = false) {
        Page page = parquet_read_page(&c);
        cursor_take(&c, page.stored_size);
        c.failed |= page.is_dictionary ? !is_first : !page.is_data;
        if (page.is_data) values -= page.values;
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
        Page page = parquet_read_page(&c);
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
