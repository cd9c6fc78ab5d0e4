/* pages.h: the header of a page. Private to this folder. */
#pragma once

#include "base/cursor.h"

typedef struct {
    uint32_t plain_size, stored_size, values, encoding;
    bool is_data, is_dictionary;
    /* The second version keeps its levels uncompressed, before the values. */
    bool is_v2, is_compressed;
    uint32_t repetitions_size, definitions_size;
} Page;

Page parquet_read_page(Cursor *c);
