#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "array/table.h"

static void test_types_merge(void **state) {
    (void)state;
    static const Type cases[][3] = {
        {TYPE_I8, TYPE_I32, TYPE_I32},
        {TYPE_U8, TYPE_U64, TYPE_U64},
        {TYPE_I8, TYPE_U8, TYPE_I16},
        {TYPE_I64, TYPE_U16, TYPE_I64},
        {TYPE_I16, TYPE_U32, TYPE_I64},
        {TYPE_I8, TYPE_U64, TYPE_F64},
        {TYPE_I8, TYPE_F32, TYPE_F64},
        {TYPE_BOOL, TYPE_I8, TYPE_I8},
        {TYPE_TIME, TYPE_TIME_NS, TYPE_TIME_NS},
        {TYPE_TIME, TYPE_CALENDAR, TYPE_CALENDAR},
        {TYPE_TIME, TYPE_F64, TYPE_TEXT},
        {TYPE_CALENDAR, TYPE_TEXT, TYPE_TEXT},
        {TYPE_TEXT, TYPE_BLOB, TYPE_BLOB},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(type_merge(cases[i][0], cases[i][1]), cases[i][2]);
        assert_int_equal(type_merge(cases[i][1], cases[i][0]), cases[i][2]);
    }
}

static void test_cells_become_their_shortest_text(void **state) {
    (void)state;
    const struct {
        Type type;
        void *cell;
        const char *want;
    } cases[] = {
        {TYPE_F32, &(float){281.1F}, "281.1"},
        {TYPE_F32, &(float){16777216}, "16777216"},
        {TYPE_F64, &(double){0.1 + 0.2}, "0.30000000000000004"},
        {TYPE_I8, &(int8_t){-5}, "-5"},
        {TYPE_U64, &(uint64_t){UINT64_MAX}, "18446744073709551615"},
        {TYPE_BOOL, &(uint8_t){1}, "true"},
        {TYPE_TIME, &(int64_t){-1}, "1969-12-31T23:59:59.999999"},
    };
    Arena arena = {0};
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Values values = {cases[i].type, 1, cases[i].cell, NULL};
        assert_int_equal(values_cast(&values, TYPE_TEXT, &arena, &err), ST_OK);
        const Text *text = values.data;
        assert_string_equal(arena_strndup(&arena, text_data(text), text->size), cases[i].want);
    }
    Values late = {TYPE_TIME, 1, &(int64_t){INT64_MAX / 999}, NULL};
    assert_int_equal(values_cast(&late, TYPE_TIME_NS, &arena, &err), ST_UNSUPPORTED);
    arena_free(&arena);
}

static void test_ranges_cover_valid_cells(void **state) {
    (void)state;
    const Field fields[] = {{.type = TYPE_F32}, {.type = TYPE_I8}, {.type = TYPE_TEXT}};
    const Schema schema = {.fields = fields, .field_count = COUNT_OF(fields)};
    Text long_name = text_borrow("longer than twelve bytes", 24), short_name = text_borrow("a", 1);
    Range numbers = {0}, names = {0}, got;
    range_include(&numbers, &(Values){TYPE_F32, 3, (float[]){-9, 2, 5}, (uint8_t[]){0, 1, 1}});
    range_include(&numbers, &(Values){TYPE_F32, 1, (float[]){1}, NULL});
    range_include(&names, &(Values){TYPE_TEXT, 2, (Text[]){long_name, short_name}, NULL});
    Buffer ranges = {0};
    range_append(&ranges, &schema, 0, &numbers);
    range_append(&ranges, &schema, 2, &names);

    Summary summary = {.schema = &schema, .ranges = {ranges.data, ranges.size}};
    assert_true(summary_range(&summary, 0, &got) && got.has_null && got.min.f == 1 &&
                got.max.f == 5);
    assert_false(summary_range(&summary, 1, &got));
    assert_true(summary_range(&summary, 2, &got) && !got.has_null);
    assert_true(!text_compare(&got.min.text, &short_name) &&
                !text_compare(&got.max.text, &long_name));
    summary.ranges.size--;
    assert_false(summary_range(&summary, 2, &got));
    buffer_free(&ranges);
}

/* The schema of casts with ragged temperatures and a square matrix. */
static const Schema *sample_schema(SchemaSet *set, const char *time_units) {
    Text obs = text_borrow("obs", 3), units = text_borrow(time_units, (uint32_t)strlen(time_units));
    Attribute link = {"sample_dimension", {TYPE_TEXT, 1, &obs, NULL}};
    Attribute since = {"units", {TYPE_TEXT, 1, &units, NULL}};
    Variable variables[] = {
        {"count", TYPE_I32, 1, (uint32_t[]){0}, .attributes = {&link, 1}},
        {"time", TYPE_F64, 1, (uint32_t[]){0}, .attributes = {&since, 1}},
        {"temp", TYPE_F32, 1, (uint32_t[]){1}, .chunk = NULL},
        {"matrix", TYPE_F32, 2, (uint32_t[]){2, 2}, .chunk = NULL},
    };
    Dataset dataset = {.dimensions =
                           (Dimension[]){{.name = "cast"}, {.name = "obs"}, {.name = "n"}},
                       .dimension_count = 3,
                       .variables = variables,
                       .variable_count = COUNT_OF(variables)};
    const Schema *schema;
    Error err;
    assert_int_equal(schema_of(set, &dataset, NULL, &schema, &err), ST_OK);
    return schema;
}

static void test_epochs_share_a_schema(void **state) {
    (void)state;
    SchemaSet *set = schema_set_create();
    const Schema *schema = sample_schema(set, "days since 1950-01-01");
    assert_ptr_equal(schema, sample_schema(set, "hours since 2020-03-01"));
    assert_ptr_not_equal(schema, sample_schema(set, "days"));
    assert_int_equal(schema_field(schema, "time")->type, TYPE_TIME);
    assert_int_equal(schema_field(schema, "n_2")->kind, FIELD_INDEX);
    schema_set_destroy(set);
}

/* The file index hands back bytes that may have been damaged on disk. */
static void test_damaged_schemas_are_refused_or_merge(void **state) {
    (void)state;
    SchemaSet *set = schema_set_create();
    Bytes encoded = sample_schema(set, "days since 1950-01-01")->encoded;
    Arena arena = {0};
    size_t refused = 0;
    for (size_t i = 0; i < encoded.size * 8; i++) {
        uint8_t *bytes = arena_copy(&arena, encoded.data, encoded.size);
        bytes[i / 8] ^= 1 << i % 8;
        Summary file = {.lengths = (uint64_t[64]){2, 30, 3, 3}};
        Table table;
        Error err;
        if (schema_decode(set, (Bytes){bytes, encoded.size}, &file.schema, &err))
            refused++;
        else
            assert_int_equal(table_merge(&file, (const char *[]){"f"}, 1, &(TableOptions){0},
                                         &arena, &table, &err),
                             ST_OK);
        arena_reset(&arena);
    }
    assert_true(refused > encoded.size && refused < encoded.size * 8);
    arena_free(&arena);
    schema_set_destroy(set);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_types_merge),
        cmocka_unit_test(test_cells_become_their_shortest_text),
        cmocka_unit_test(test_ranges_cover_valid_cells),
        cmocka_unit_test(test_epochs_share_a_schema),
        cmocka_unit_test(test_damaged_schemas_are_refused_or_merge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
