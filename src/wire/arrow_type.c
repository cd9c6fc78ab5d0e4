#include "wire/arrow_type.h"

#include <stdlib.h>
#include <string.h>

#define FIXED(format, name, tag, width, ...) \
    { format, name, tag, LAYOUT_FIXED, width, {__VA_ARGS__}, 0 }
#define OTHER(format, name, tag, layout, width) \
    { format, name, tag, layout, width, {0}, 0 }

static const ArrowType types[] = {
    FIXED("f", "Float32", ARROW_FLOAT, 4, 1),
    FIXED("g", "Float64", ARROW_FLOAT, 8, 2),
    FIXED("e", "Float16", ARROW_FLOAT, 2, 0),
    OTHER("u", "Utf8", ARROW_UTF8, LAYOUT_BYTES, 4),
    FIXED("c", "Int8", ARROW_INT, 1, 8, 1),
    FIXED("s", "Int16", ARROW_INT, 2, 16, 1),
    FIXED("i", "Int32", ARROW_INT, 4, 32, 1),
    FIXED("l", "Int64", ARROW_INT, 8, 64, 1),
    FIXED("C", "UInt8", ARROW_INT, 1, 8, 0),
    FIXED("S", "UInt16", ARROW_INT, 2, 16, 0),
    FIXED("I", "UInt32", ARROW_INT, 4, 32, 0),
    FIXED("L", "UInt64", ARROW_INT, 8, 64, 0),
    FIXED("tss:", "Timestamp(s", ARROW_TIMESTAMP, 8, 0),
    FIXED("tsm:", "Timestamp(ms", ARROW_TIMESTAMP, 8, 1),
    FIXED("tsu:", "Timestamp(µs", ARROW_TIMESTAMP, 8, 2),
    FIXED("tsn:", "Timestamp(ns", ARROW_TIMESTAMP, 8, 3),
    FIXED("tdD", "Date32", ARROW_DATE, 4, 0),
    FIXED("tdm", "Date64", ARROW_DATE, 8, 1),
    FIXED("tts", "Time32(s)", ARROW_TIME, 4, 0, 32),
    FIXED("ttm", "Time32(ms)", ARROW_TIME, 4, 1, 32),
    FIXED("ttu", "Time64(µs)", ARROW_TIME, 8, 2, 64),
    FIXED("ttn", "Time64(ns)", ARROW_TIME, 8, 3, 64),
    FIXED("tDs", "Duration(s)", ARROW_DURATION, 8, 0),
    FIXED("tDm", "Duration(ms)", ARROW_DURATION, 8, 1),
    FIXED("tDu", "Duration(µs)", ARROW_DURATION, 8, 2),
    FIXED("tDn", "Duration(ns)", ARROW_DURATION, 8, 3),
    FIXED("tiM", "Interval(YearMonth)", ARROW_INTERVAL, 4, 0),
    FIXED("tiD", "Interval(DayTime)", ARROW_INTERVAL, 8, 1),
    FIXED("tin", "Interval(MonthDayNano)", ARROW_INTERVAL, 16, 2),
    FIXED("d:", "Decimal", ARROW_DECIMAL, 0, 0),
    FIXED("w:", "FixedSizeBinary", ARROW_FIXED_BINARY, 0, 0),
    OTHER("n", "Null", ARROW_NULL, LAYOUT_NULL, 0),
    OTHER("b", "Boolean", ARROW_BOOL, LAYOUT_BITS, 0),
    OTHER("U", "LargeUtf8", ARROW_LARGE_UTF8, LAYOUT_BYTES, 8),
    OTHER("z", "Binary", ARROW_BINARY, LAYOUT_BYTES, 4),
    OTHER("Z", "LargeBinary", ARROW_LARGE_BINARY, LAYOUT_BYTES, 8),
    OTHER("vu", "Utf8View", ARROW_UTF8_VIEW, LAYOUT_VIEW, 16),
    OTHER("vz", "BinaryView", ARROW_BINARY_VIEW, LAYOUT_VIEW, 16),
    OTHER("+l", "List", ARROW_LIST, LAYOUT_LIST, 4),
    OTHER("+L", "LargeList", ARROW_LARGE_LIST, LAYOUT_LIST, 8),
    OTHER("+vl", "ListView", ARROW_LIST_VIEW, LAYOUT_LIST_VIEW, 4),
    OTHER("+vL", "LargeListView", ARROW_LARGE_LIST_VIEW, LAYOUT_LIST_VIEW, 8),
    OTHER("+w:", "FixedSizeList", ARROW_FIXED_LIST, LAYOUT_FIXED_LIST, 0),
    OTHER("+s", "Struct", ARROW_STRUCT, LAYOUT_STRUCT, 0),
    OTHER("+m", "Map", ARROW_MAP, LAYOUT_LIST, 4),
    OTHER("+r", "RunEndEncoded", ARROW_RUN_END, LAYOUT_RUN_END, 0),
    OTHER("+us:", "Union", ARROW_UNION, LAYOUT_SPARSE_UNION, 0),
    {"+ud:", "Union", ARROW_UNION, LAYOUT_DENSE_UNION, 4, {1}, 0},
};

static bool has_numeric_parameters(ArrowTag tag) {
    return tag == ARROW_DECIMAL || tag == ARROW_FIXED_BINARY || tag == ARROW_FIXED_LIST;
}

static void parse_numeric_parameters(ArrowType *type) {
    if (type->tag == ARROW_DECIMAL) type->fields[2] = 128;
    const char *at = type->rest;
    for (size_t i = 0; i < COUNT_OF(type->fields) && *at; i++) {
        char *end;
        type->fields[i] = (int32_t)strtol(at, &end, 10);
        at = end + (*end == ',');
    }
    type->width = type->tag == ARROW_DECIMAL ? type->fields[2] / 8 : type->fields[0];
}

ArrowType arrow_type_parse(const char *format) {
    const char *colon = strchr(format, ':');
    size_t length = colon ? (size_t)(colon - format) + 1 : strlen(format);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        ArrowType type = types[i];
        if (*type.format != *format || strncmp(type.format, format, length) || type.format[length])
            continue;
        type.rest = format + length;
        if (has_numeric_parameters(type.tag)) parse_numeric_parameters(&type);
        return type;
    }
    return (ArrowType){.format = format, .name = format, .rest = ""};
}

const ArrowType *arrow_type_find(ArrowTag tag, const int32_t fields[3]) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].tag == tag && (has_numeric_parameters(tag) ||
                                    !memcmp(types[i].fields, fields, sizeof types[i].fields)))
            return &types[i];
    return NULL;
}
