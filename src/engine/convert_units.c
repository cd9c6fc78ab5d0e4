/* convert_units(value, from, to) */
#include <stdlib.h>

#include "array/units.h"
#include "engine/extension.h"

enum { VALUE, FROM, TO, ARGUMENT_COUNT };

/* The converters that one vector of rows has needed, by their two units. */
typedef struct {
    Map by_units;
    Arena arena;
    Buffer key;
} Converters;

static void converters_free(Converters *converters) {
    for (size_t i = 0; i < converters->by_units.capacity; i++) {
        const UnitConverter *converter = converters->by_units.slots[i].value;
        if (converter) unit_converter_destroy(*converter);
    }
    map_free(&converters->by_units);
    arena_free(&converters->arena);
    buffer_free(&converters->key);
}

static Status converter_for(Converters *converters, const Text *from, const Text *to,
                            UnitConverter *out, Error *err) {
    Buffer *key = &converters->key;
    key->size = 0;
    buffer_append(key, text_data(from), from->size);
    buffer_le(key, 0, 1);
    buffer_append(key, text_data(to), to->size);
    TRY(buffer_status(key, err));
    const char *units = buffer_text(key);
    MapSlot *slot = map_put(&converters->by_units, &converters->arena, units, key->size);
    if (!slot) return error_nomem(err);
    if (!slot->value) {
        if (!(slot->value = ARENA_NEW(&converters->arena, UnitConverter, 1)))
            return error_nomem(err);
        TRY(unit_converter_create(units, units + from->size + 1, slot->value, err));
    }
    *out = *(UnitConverter *)slot->value;
    return ST_OK;
}

/* The rows that have all three arguments. */
static const uint64_t *intersect_validity(duckdb_data_chunk input, duckdb_vector output) {
    size_t words = (duckdb_data_chunk_get_size(input) + 63) / 64;
    for (idx_t i = 0; i < ARGUMENT_COUNT; i++) {
        const uint64_t *valid = duckdb_vector_get_validity(duckdb_data_chunk_get_vector(input, i));
        if (!valid) continue;
        duckdb_vector_ensure_validity_writable(output);
        uint64_t *all = duckdb_vector_get_validity(output);
        for (size_t w = 0; w < words; w++) all[w] &= valid[w];
    }
    return duckdb_vector_get_validity(output);
}

static Status convert(duckdb_data_chunk input, duckdb_vector output, Converters *converters,
                      Error *err) {
    const double *values = duckdb_vector_get_data(duckdb_data_chunk_get_vector(input, VALUE));
    const Text *from = duckdb_vector_get_data(duckdb_data_chunk_get_vector(input, FROM));
    const Text *to = duckdb_vector_get_data(duckdb_data_chunk_get_vector(input, TO));
    double *results = duckdb_vector_get_data(output);
    const uint64_t *valid = intersect_validity(input, output);
    size_t count = duckdb_data_chunk_get_size(input);
    for (size_t row = 0, end = 1; row < count; row = end++) {
        if (valid && !(valid[row / 64] >> row % 64 & 1)) continue;
        while (end < count && !memcmp(&from[end], &from[row], sizeof *from) &&
               !memcmp(&to[end], &to[row], sizeof *to))
            end++;
        UnitConverter converter;
        TRY(converter_for(converters, &from[row], &to[row], &converter, err));
        unit_converter_apply(converter, values + row, end - row, results + row);
    }
    return ST_OK;
}

static void convert_units(duckdb_function_info info, duckdb_data_chunk input,
                          duckdb_vector output) {
    Converters converters = {0};
    Error err;
    if (convert(input, output, &converters, &err)) {
        error_prefix(&err, "convert_units");
        duckdb_scalar_function_set_error(info, err.text);
    }
    converters_free(&converters);
}

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    (void)engine;
    duckdb_scalar_function function = duckdb_create_scalar_function();
    duckdb_logical_type number = duckdb_create_logical_type(DUCKDB_TYPE_DOUBLE);
    duckdb_logical_type text = duckdb_create_logical_type(DUCKDB_TYPE_VARCHAR);
    duckdb_scalar_function_set_name(function, "convert_units");
    for (int i = 0; i < ARGUMENT_COUNT; i++)
        duckdb_scalar_function_add_parameter(function, i == VALUE ? number : text);
    duckdb_scalar_function_set_return_type(function, number);
    duckdb_scalar_function_set_function(function, convert_units);
    bool failed = duckdb_register_scalar_function(connection, function);
    duckdb_destroy_logical_type(&number);
    duckdb_destroy_logical_type(&text);
    duckdb_destroy_scalar_function(&function);
    return failed ? error_nomem(err) : ST_OK;
}

const Extension extension_units = {(const char *const[]){"convert_units", NULL}, install};
