/* libpharos as a C caller sees it, so that the sanitizers cover it too. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "pharos.h"
#include "wire/arrow_stream.h"

static const char SQL[] = "SELECT time, lat, lon, sst FROM 'sst/*.nc' WHERE lat > 20";

static Pharos *open_examples(void) {
    Pharos *pharos;
    PharosError error;
    const char *settings[] = {"worker_threads", "2", "data_dir", "no-such-state", NULL};
    assert_int_equal(pharos_open(getenv("PHAROS_EXAMPLES"), settings, &pharos, &error), 0);
    return pharos;
}

static PharosQuery *prepare(Pharos *pharos, const char *sql) {
    PharosQuery *query;
    PharosError error;
    assert_int_equal(pharos_query(pharos, sql, &query, &error), 0);
    return query;
}

static int64_t count_rows(Pharos *pharos, const char *unit) {
    PharosQuery *query = prepare(pharos, SQL);
    ArrowArrayStream stream;
    PharosError error;
    assert_int_equal(unit ? pharos_stream_unit(query, unit, &stream, &error)
                          : pharos_stream(query, &stream, &error),
                     0);
    pharos_query_close(query);
    int64_t rows = 0;
    for (ArrowArray array; !stream.get_next(&stream, &array) && array.release;
         array.release(&array))
        rows += array.length;
    stream.release(&stream);
    return rows;
}

static void test_units_give_every_row(void **state) {
    (void)state;
    Pharos *pharos = open_examples();
    PharosQuery *query = prepare(pharos, SQL);
    PharosError error;
    const char *lines;
    assert_int_equal(pharos_units(query, 5000, &lines, &error), 0);
    char *copy = strdup(lines), *rest = NULL;
    int64_t rows = 0, units = 0;
    for (char *unit = strtok_r(copy, "\n", &rest); unit; unit = strtok_r(NULL, "\n", &rest)) {
        rows += count_rows(pharos, unit);
        units++;
    }
    assert_true(units > 2 && rows > 0);
    assert_int_equal(rows, count_rows(pharos, NULL));
    free(copy);
    pharos_query_close(query);
    pharos_close(pharos);
}

static void test_schemas_and_arrays_outlive_their_handles(void **state) {
    (void)state;
    Pharos *pharos = open_examples();
    PharosQuery *query = prepare(pharos, SQL), *described = prepare(pharos, SQL);
    pharos_close(pharos);
    ArrowArrayStream rows, columns;
    ArrowSchema schema;
    ArrowArray array;
    PharosError error;
    assert_int_equal(pharos_stream(query, &rows, &error), 0);
    assert_int_not_equal(pharos_stream(query, &columns, &error), 0);
    assert_int_equal(pharos_describe(described, &columns, &error), 0);
    pharos_query_close(query);
    pharos_query_close(described);
    assert_int_equal(rows.get_next(&rows, &array), 0);
    assert_int_equal(columns.get_schema(&columns, &schema), 0);
    rows.release(&rows);
    columns.release(&columns);
    assert_string_equal(schema.children[1]->name, "lat");
    assert_non_null(schema.children[1]->metadata);
    assert_string_equal(schema.children[1]->format, "f");
    assert_true(((const float *)array.children[1]->buffers[1])[0] > 20);
    schema.release(&schema);
    array.release(&array);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_units_give_every_row),
        cmocka_unit_test(test_schemas_and_arrays_outlive_their_handles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
