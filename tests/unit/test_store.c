#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <arpa/inet.h>
#include <cmocka.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/http.h"
#include "store/sort.h"

/* The tests run in a scratch folder, which holds the root and something outside it. */
static char top[PATH_MAX];
static Settings settings;
static Pool *pool;
static Store *store;
static Arena arena;
static Error err;

static void write_file(const char *path, const void *bytes, size_t size) {
    char *copy = arena_strdup(&arena, path);
    for (char *slash = copy; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(copy, 0777);
    }
    FILE *file = fopen(path, "w");
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

static int set_up(void **state) {
    (void)state;
    // clang-format off
    static const char *const files[] = {
        "outside/secret.nc", "root-twin/secret.nc", "root/a.nc", "root/B.NC", "root/notes.txt",
        "root/.hidden.nc", "root/__beacon__/state.nc", "root/2020/01/x.nc", "root/2020/02/x.nc",
        "root/2020/.trash/x.nc", "root/2020.nc", "root/odd/r[1].nc", "root/odd/r1.nc",
        "root/odd/{a}/é.nc", "root/z/s.zarr/zarr.json", "root/z/s.zarr/t/zarr.json",
        "root/z/deep/old.zarr/.zgroup", "root/z/plain.txt"};
    // clang-format on
    snprintf(top, sizeof top, "%s/pharos-store-XXXXXX", P_tmpdir);
    if (!mkdtemp(top) || chdir(top) || mkdir("root", 0777) || mkdir("root/links", 0777)) return -1;
    for (size_t i = 0; i < COUNT_OF(files); i++) write_file(files[i], files[i], strlen(files[i]));
    const char *const links[][2] = {
        {"../a.nc", "root/links/near.nc"},
        {arena_printf(&arena, "%s/root/2020/01", top), "root/links/absolute"},
        {"../../outside/secret.nc", "root/links/out.nc"},
        {"../../root-twin/secret.nc", "root/links/twin.nc"},
        {arena_printf(&arena, "%s/outside", top), "root/links/away"},
        {"loop.nc", "root/links/loop.nc"},
        {"gone", "root/links/dangling.nc"},
        {"..", "root/2020/01/up"},
    };
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlink(links[i][0], links[i][1])) return -1;
    pool = pool_create(3);
    return mkfifo("root/pipe.nc", 0666) || store_open("root", &settings, pool, &store, &err);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *at) {
    (void)info, (void)kind, (void)at;
    return remove(path);
}

static int tear_down(void **state) {
    (void)state;
    store_close(store);
    pool_destroy(pool);
    arena_free(&arena);
    return nftw(top, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* The paths with a space after each, and a slash after a folder. */
static const char *glob_text(Access *access, const char *pattern, const Selector *selector) {
    EntryList found;
    if (store_glob(access, pattern, selector, &arena, &found, &err)) return err.text;
    const char *text = "";
    for (const Entry *entry = found.items; entry && entry < found.items + found.count; entry++)
        text = arena_printf(&arena, "%s%s%s ", text, entry->path, entry->is_folder ? "/" : "");
    return text;
}

static const Selector netcdf = {.extensions = (const char *const[]){".nc", NULL}};
static const Selector zarr = {.markers = (const char *const[]){"zarr.json", ".zgroup", NULL}};

static void globs_name_datasets(void **state) {
    (void)state;
    static const struct {
        const char *pattern;
        const Selector *selector;
        const char *want;
    } cases[] = {
        {"*.nc", &netcdf, "2020.nc a.nc "},
        {"./2020//../notes.txt", &netcdf, "notes.txt "},
        {"missing/*.nc", &netcdf, ""},
        {"a.nc/*", &netcdf, ""},
        {"2020", &netcdf, "2020/01/x.nc 2020/02/x.nc "},
        {"20*", &netcdf, "2020.nc "},
        {"20*/", &netcdf, "2020/01/x.nc 2020/02/x.nc "},
        {"2020/0[!1]/x.nc", &netcdf, "2020/02/x.nc "},
        {"{a,B,c}.{nc,NC}", &netcdf, "B.NC a.nc "},
        {"**/x.nc", &netcdf, "2020/01/x.nc 2020/02/x.nc "},
        {".", &netcdf,
         "2020.nc 2020/01/x.nc 2020/02/x.nc B.NC a.nc links/near.nc odd/r1.nc odd/r[1].nc "
         "odd/{a}/é.nc "},
        {".*.nc", &netcdf, ".hidden.nc "},
        {"*/state.nc", &netcdf, ""},
        {"__beacon__/*", &netcdf, "__beacon__/state.nc "},
        {"odd/r[1].nc", &netcdf, "odd/r[1].nc "},
        {"odd/r[12].nc", &netcdf, "odd/r1.nc "},
        {"odd/r\\[*", &netcdf, "odd/r[1].nc "},
        {"odd/{a}/?.nc", &netcdf, "odd/{a}/é.nc "},
        {"links/*.nc", &netcdf, "links/near.nc "},
        {"links/*/x.nc", &netcdf, "links/absolute/x.nc "},
        {"links/*/secret.nc", &netcdf, ""},
        {"pipe.nc", &netcdf, "pipe.nc: not a regular file"},
        {"z", NULL, "z/plain.txt z/s.zarr/t/zarr.json z/s.zarr/zarr.json "},
        {"z", &zarr, "z/deep/old.zarr/ z/s.zarr/ "},
        {"z/*", &zarr, "z/s.zarr/ "},
        {"z/s.zarr/", &zarr, "z/s.zarr/ "},
        {"z/s.zarr/zarr.json", &zarr, "z/s.zarr/ "},
        {"z/deep/old.zarr/zarr.json", &zarr, "z/deep/old.zarr/ "},
        {"**/zarr.json", &zarr, "z/s.zarr/ "},
        {"**/*.zarr", &zarr, "z/deep/old.zarr/ z/s.zarr/ "},
        {"z/*.zarr/t", &zarr, "z/s.zarr/t/ "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *got = glob_text(&(Access){.store = store}, cases[i].pattern, cases[i].selector);
        if (strcmp(got, cases[i].want) != 0) fail_msg("%s gave: %s", cases[i].pattern, got);
    }
}

static void nothing_outside_the_root_is_reached(void **state) {
    (void)state;
    const char *const paths[] = {"../outside/secret.nc",
                                 "2020/../../outside/secret.nc",
                                 arena_printf(&arena, "%s/outside/secret.nc", top),
                                 "links/out.nc",
                                 "links/twin.nc",
                                 "links/away/secret.nc"};
    Access fenced = {.store = store, .may_name_urls = true};
    Access unfenced = {.store = store, .may_leave_root = true};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        Entry entry;
        EntryList list;
        Source *source = NULL;
        Buffer bytes = {0};
        const char *local = NULL;
        assert_int_equal(store_stat(&fenced, paths[i], &arena, &entry, &err), ST_DENIED);
        assert_int_equal(store_glob(&fenced, paths[i], NULL, &arena, &list, &err), ST_DENIED);
        assert_int_equal(store_read(&fenced, paths[i], 100, &bytes, &err), ST_DENIED);
        assert_int_equal(store_stat(&unfenced, paths[i], &arena, &entry, &err), ST_OK);
        assert_int_equal(source_open(&fenced, &entry, &source, &err), ST_DENIED);
        assert_int_equal(store_local_path(&fenced, &entry, &arena, &local, &err), ST_DENIED);
    }
    Entry entry;
    assert_int_equal(store_stat(&fenced, "links/away/absent", &arena, &entry, &err), ST_DENIED);
    assert_int_equal(store_stat(&fenced, "links/absolute/no", &arena, &entry, &err), ST_NOT_FOUND);
    assert_int_equal(store_put(&fenced, "root/a.nc", "links/away/d/n", true, &err), ST_DENIED);
    assert_int_equal(store_remove(&fenced, "links/away/secret.nc", &err), ST_DENIED);
    assert_int_equal(store_stat(&unfenced, "s3://bucket/a.nc", &arena, &entry, &err), ST_DENIED);
}

static bool hides_february(void *context, const char *path) {
    (void)context;
    return !glob_match("2020/02/**", path);
}

static void refused_files_look_absent(void **state) {
    (void)state;
    Access access = {.store = store, .may_read = hides_february};
    Entry entry;
    EntryList list;
    assert_string_equal(glob_text(&access, "2020", &netcdf), "2020/01/x.nc ");
    assert_string_equal(glob_text(&access, "2020/01/../02/x.nc", &netcdf), "");
    assert_int_equal(store_stat(&access, "2020//02/x.nc", &arena, &entry, &err), ST_NOT_FOUND);
    assert_int_equal(store_list(&access, "2020/02", &arena, &list, &err), ST_OK);
    assert_int_equal(list.count, 0);
}

static uint32_t next_random(void) {
    static uint64_t seed = 7;
    seed = seed * 6364136223846793005U + 1;
    return (uint32_t)(seed >> 33);
}

static char *random_text(const char *const *pieces, size_t count, size_t longest) {
    char *text = "";
    for (size_t left = next_random() % longest + 1; left; left--)
        text = arena_printf(&arena, "%s%s", text, pieces[next_random() % count]);
    return text;
}

static void wildcards_agree_with_fnmatch(void **state) {
    (void)state;
    static const char *const wild[] = {"a", "b",    "/",    "*a",    "b*",
                                       "?", "[ab]", "[!a]", "[a-b]", "\\*"};
    static const char *const plain[] = {"a", "a", "b", "b", "c", "/", "*"};
    for (int i = 0; i < 50000; i++) {
        const char *pattern = random_text(wild, COUNT_OF(wild), 4);
        const char *path = random_text(plain, COUNT_OF(plain), 6);
        if (strstr(pattern, "**")) continue;
        if (glob_match(pattern, path) != !fnmatch(pattern, path, FNM_PATHNAME))
            fail_msg("%s and %s", pattern, path);
    }
    assert_true(glob_match("a/**/c/*.nc", "a/c/b/c/.x.nc"));
    assert_true(glob_match("{a*,b{1,2}}.nc", "b2.nc"));
    assert_false(glob_match("a/**/c", "a/c/d"));
    assert_false(glob_match("{a,b{1,2}}.nc", "b.nc"));
}

static void entries_sort_like_strcmp(void **state) {
    (void)state;
    static const char *const pieces[] = {"a", "b", "/", "é", "1234567", "12345678"};
    Entry entries[3000];
    EntryList sorted;
    Map distinct = {0};
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        entries[i] = (Entry){.path = random_text(pieces, COUNT_OF(pieces), 6)};
        assert_non_null(map_put(&distinct, NULL, entries[i].path, strlen(entries[i].path)));
    }
    assert_int_equal(entries_sort(entries, COUNT_OF(entries), &arena, &sorted, &err), ST_OK);
    assert_int_equal(sorted.count, distinct.count);
    for (size_t i = 1; i < sorted.count; i++)
        assert_true(strcmp(sorted.items[i - 1].path, sorted.items[i].path) < 0);
    map_free(&distinct);
}

static void sources_give_one_version(void **state) {
    (void)state;
    static uint8_t bytes[1 << 20], copy[40000];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)next_random();
    write_file("root/big.bin", bytes, sizeof bytes);
    Access access = {.store = store};
    Entry entry;
    Source *source = NULL;
    const uint8_t *first = NULL, *view = NULL;
    assert_int_equal(store_stat(&access, "big.bin", &arena, &entry, &err), ST_OK);
    assert_int_equal(source_open(&access, &entry, &source, &err), ST_OK);
    assert_int_equal(source_view(source, (Extent){5000, 8}, &first, &err), ST_OK);
    assert_int_equal(source_read(source, (Extent){6000, 8}, copy, &err), ST_OK);
    assert_int_equal(access.bytes_read, backend_local.window);
    for (int i = 0; i < 500; i++) {
        Extent extent = {next_random() % (sizeof bytes / 2), next_random() % sizeof copy + 1};
        assert_int_equal(source_read(source, extent, copy, &err), ST_OK);
        assert_int_equal(source_view(source, extent, &view, &err), ST_OK);
        assert_int_equal(memcmp(view, bytes + extent.offset, extent.size), 0);
        assert_int_equal(memcmp(copy, bytes + extent.offset, extent.size), 0);
    }
    assert_memory_equal(first, bytes + 5000, 8);
    assert_int_equal(source_view(source, (Extent){UINT64_MAX, 2}, &view, &err), ST_CORRUPT);
    assert_int_equal(source_check_unchanged(source, &err), ST_OK);

    write_file("root/big.bin", bytes, 10);
    assert_int_equal(source_read(source, (Extent){sizeof bytes - 8, 8}, copy, &err), ST_IO);
    assert_int_equal(source_check_unchanged(source, &err), ST_IO);
    source_close(source);
    assert_int_equal(source_open(&access, &entry, &source, &err), ST_IO);
}

static void files_are_put_and_removed(void **state) {
    (void)state;
    Access access = {.store = store};
    Buffer bytes = {0};
    EntryList list;
    assert_int_equal(store_put(&access, "root/a.nc", "new/deep/f", false, &err), ST_OK);
    assert_int_equal(store_put(&access, "root/B.NC", "new/deep/f", false, &err), ST_EXISTS);
    assert_int_equal(store_read(&access, "new/deep/f", 100, &bytes, &err), ST_OK);
    assert_int_equal(store_put(&access, "root/B.NC", "new/deep/f", true, &err), ST_OK);
    assert_int_equal(store_read(&access, "new/deep/f", 100, &bytes, &err), ST_OK);
    assert_int_equal(store_read(&access, "new/deep/f", 3, &bytes, &err), ST_LIMIT);
    assert_string_equal(buffer_text(&bytes), "root/a.ncroot/B.NC");
    assert_int_equal(store_put(&access, "root/a.nc", "new/deep/f/g", true, &err), ST_INVALID);
    assert_int_equal(store_remove(&access, "new/deep", &err), ST_INVALID);
    assert_int_equal(store_remove(&access, "new/deep/f", &err), ST_OK);
    assert_int_equal(store_remove(&access, "new/deep/f", &err), ST_NOT_FOUND);
    assert_int_equal(store_list(&access, "new/deep", &arena, &list, &err), ST_OK);
    assert_int_equal(list.count, 0); /* no draft is left */
    buffer_free(&bytes);
}

/* Only the rule is asked: nothing connects. */
static void metadata_addresses_are_known(void **state) {
    (void)state;
    static const struct {
        const char *text;
        bool want;
    } cases[] = {{"169.254.169.254", true},    {"100.100.100.200", true},
                 {"fd00:ec2::254", true},      {"fe80::1", true},
                 {"::ffff:169.254.0.1", true}, {"127.0.0.1", false},
                 {"169.253.0.1", false},       {"::1", false}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sockaddr_in four = {.sin_family = AF_INET};
        struct sockaddr_in6 six = {.sin6_family = AF_INET6};
        bool is_six = inet_pton(AF_INET6, cases[i].text, &six.sin6_addr);
        assert_true(is_six || inet_pton(AF_INET, cases[i].text, &four.sin_addr));
        if (is_metadata_address(is_six ? (void *)&six : (void *)&four) != cases[i].want)
            fail_msg("%s", cases[i].text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_name_datasets),
        cmocka_unit_test(nothing_outside_the_root_is_reached),
        cmocka_unit_test(refused_files_look_absent),
        cmocka_unit_test(wildcards_agree_with_fnmatch),
        cmocka_unit_test(entries_sort_like_strcmp),
        cmocka_unit_test(sources_give_one_version),
        cmocka_unit_test(files_are_put_and_removed),
        cmocka_unit_test(metadata_addresses_are_known),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
