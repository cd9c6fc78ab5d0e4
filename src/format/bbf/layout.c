#include "format/bbf/layout.h"

#include <libdeflate.h>

#include "base/clock.h"

const BbfType bbf_types[CODE_COUNT] = {
    {TYPE_I32, 0},
    {TYPE_BOOL, 0},
    {TYPE_I8, 0},
    {TYPE_I16, 0},
    {TYPE_I32, 0},
    {TYPE_I64, 0},
    {TYPE_U8, 0},
    {TYPE_U16, 0},
    {TYPE_U32, 0},
    {TYPE_U64, 0},
    {TYPE_F32, 0},
    {TYPE_F64, 0},
    {TYPE_TIME, 1},
    {TYPE_TIME, 1000},
    {TYPE_TIME, MICROS_PER_SECOND},
    {TYPE_TIME_NS, NANOS_PER_SECOND},
    {TYPE_TEXT, 0},
    {TYPE_BLOB, 0},
};

uint8_t bbf_code(Type type) {
    uint8_t code = CODE_COUNT - 1;
    while (code && bbf_types[code].type != type) code--;
    return type == TYPE_CALENDAR ? CODE_STRING : code;
}

uint64_t bbf_seal_column(uint64_t seal, const char *name, uint8_t code) {
    return libdeflate_crc32(libdeflate_crc32((uint32_t)seal, name, strlen(name) + 1), &code, 1);
}
