/* Another statement commits rows between a statement's plan and its run. The engine has by then
 * left out the filters that all earlier rows pass. The linker sends each plan here. */
#include <duckdb.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/folder.h"
#include "query/output/output.h"

static char folder[] = "/tmp/pharos-test-XXXXXX";
static Settings settings;
static Lake *lake;
static const char *intruder;

/* `csv` is the answer, or NULL for any. */
static void run(const char *sql, const char *csv) {
    MemorySink sink = memory_sink();
    Output output = {.settings = &settings, .sink = &sink.sink};
    Query *query = NULL;
    Error err;
    if (writer_named("csv", &output.writer, &err) ||
        query_create(lake, &(Caller){CALLER_LOCAL, ""}, &query, &err) ||
        output_query(&output, query, sql, &err))
        fail_msg("%s: %s", sql, err.text);
    query_close(query);
    if (csv) assert_string_equal(buffer_text(&sink.bytes), csv);
    buffer_free(&sink.bytes);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
duckdb_state __real_duckdb_prepare(duckdb_connection, const char *, duckdb_prepared_statement *);
duckdb_state __wrap_duckdb_prepare(duckdb_connection connection, const char *sql,
                                   duckdb_prepared_statement *out) {
    duckdb_state state = __real_duckdb_prepare(connection, sql, out);
    const char *other = intruder;
    if (other && strstr(sql, "beacon.public.") && !strstr(sql, "json_")) {
        intruder = NULL;
        run(other, NULL);
    }
    return state;
}
// NOLINTEND(bugprone-reserved-identifier)

static void test_a_filter_holds_for_rows_that_arrive_meanwhile(void **state) {
    (void)state;
    static const char *const statements[] = {"SELECT count(*) AS count FROM t WHERE n = 1",
                                             "UPDATE t SET n = 0 WHERE n = 1",
                                             "DELETE FROM t WHERE n = 1"};
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        run("CREATE OR REPLACE TABLE t AS SELECT 1 AS n", NULL);
        intruder = "INSERT INTO t VALUES (2)";
        run(statements[i], "count\n1\n");
        run("SELECT n FROM t WHERE n > 1", "n\n2\n");
    }
}

static int set_up(void **state) {
    (void)state;
    Error err;
    if (!mkdtemp(folder) || settings_load(&settings, &err)) return -1;
    settings.data_dir = folder;
    return lake_open(&(LakeOptions){&settings, folder, false}, &lake, &err) ? -1 : 0;
}

static int tear_down(void **state) {
    (void)state;
    lake_close(lake);
    folder_remove(folder);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_filter_holds_for_rows_that_arrive_meanwhile),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
