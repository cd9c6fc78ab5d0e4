/* The entry points of libFuzzer, and the scratch folder. Choose a target with --target=NAME. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"
#include "fuzz.h"

enum { MOST_FILES = 64, OPEN_FOLDERS = 16 };

Settings fuzz_settings;
Access fuzz_access;
static char scratch[PATH_MAX];
static const Target *target;

bool fuzz_owns(const char *path) {
    return !strncmp(path, scratch, strlen(scratch)) && !strstr(path, "..");
}

void fuzz_require(Status status, const Error *err) {
    if (!status) return;
    fprintf(stderr, "the harness failed: %s\n", err->text);
    abort();
}

bool fuzz_next_part(Bytes *input, Bytes *out) {
    if (!input->size) return false;
    const uint8_t *end = memmem(input->data, input->size, FUZZ_SEPARATOR, strlen(FUZZ_SEPARATOR));
    *out = (Bytes){input->data, end ? (size_t)(end - input->data) : input->size};
    size_t taken = out->size + (end ? strlen(FUZZ_SEPARATOR) : 0);
    *input = (Bytes){input->data + taken, input->size - taken};
    return true;
}

/* A name that the input made up may clash with another, which only leaves that file out. */
void fuzz_write_file(const char *path, Bytes contents) {
    char whole[2 * PATH_MAX];
    Error err;
    snprintf(whole, sizeof whole, "%s/%s", store_root(fuzz_access.store), path);
    if (!fuzz_owns(whole)) return;
    char *slash = strrchr(whole, '/');
    *slash = '\0';
    if (strchr(path, '/') && folder_make(whole, &err)) return;
    *slash = '/';
    unlink(whole);
    int file = open(whole, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return;
    fuzz_require(file_write_all(file, contents.data, contents.size, &err), &err);
    close(file);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void fuzz_write_folder(const char *folder, Bytes input) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", store_root(fuzz_access.store), folder);
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    Bytes part;
    for (size_t i = 0; i < MOST_FILES && fuzz_next_part(&input, &part); i++) {
        const uint8_t *end = memchr(part.data, '\n', MIN(part.size, NAME_MAX));
        if (!end) continue;
        int length = (int)(end - part.data);
        snprintf(path, sizeof path, "%s/%.*s", folder, length, part.data);
        fuzz_write_file(path, (Bytes){end + 1, part.size - (size_t)length - 1});
    }
}

void fuzz_touch(const void *bytes, size_t size) {
    static volatile uint64_t sum;
    if (size) sum += hash_bytes(bytes, size);
}

static const Target *target_named(const char *name) {
    const Target *lists[] = {array_targets, table_targets, request_targets};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const Target *row = lists[i]; row->name; row++)
            if (!strcmp(row->name, name)) return row;
    return NULL;
}

/* BEACON_DATA_DIR is the scratch folder, which run.py makes and removes. */
static Status set_up(Error *err) {
    char datasets[2 * PATH_MAX];
    if (!target) return error_set(err, ST_INVALID, "--target names no target");
    if (!getenv("BEACON_DATA_DIR") || !realpath(getenv("BEACON_DATA_DIR"), scratch))
        return error_set(err, ST_INVALID, "BEACON_DATA_DIR must be a scratch folder");
    TRY(settings_load(&fuzz_settings, err));
    snprintf(datasets, sizeof datasets, "%s/datasets", scratch);
    TRY(folder_make(datasets, err));
    return store_open(datasets, &fuzz_settings, NULL, &fuzz_access.store, err);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the library fixes the signature
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    static const char flag[] = "--target=";
    for (int i = 1; i < *count; i++)
        if (!strncmp((*arguments)[i], flag, strlen(flag)))
            target = target_named((*arguments)[i] + strlen(flag));
    signal(SIGPIPE, SIG_IGN);
    Error err;
    fuzz_require(set_up(&err), &err);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t *copy = calloc(size + 1, 1);
    if (!copy) abort();
    memcpy(copy, data, size);
    target->run(target->name, (Bytes){copy, size});
    free(copy);
    return 0;
}
