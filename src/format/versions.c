#include "format/versions.h"

#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/map.h"

/* The kernel stamps files from a clock that steps at least 100 times a second. FAT's step is 2 s.
 */
#define FINE_TICK (NANOS_PER_SECOND / 50)
#define COARSE_TICK (2 * NANOS_PER_SECOND)

enum { MAX_DEPTH = 24 };

static Status list_files(Access *access, const char *folder, int depth, Arena *arena,
                         EntryList *files, Error *err) {
    if (depth > MAX_DEPTH)
        return error_set(err, ST_LIMIT, "folders are nested more than %d deep", MAX_DEPTH);
    EntryList children;
    TRY(store_list(access, folder, arena, &children, err));
    for (const Entry *child = children.items; child < children.items + children.count; child++) {
        if (child->is_folder) {
            TRY(list_files(access, child->path, depth + 1, arena, files, err));
            continue;
        }
        if (!(files->items = arena_grow(arena, files->items, files->count, sizeof *child)))
            return error_nomem(err);
        files->items[files->count++] = *child;
    }
    return access_check_cancelled(access, err);
}

Status folder_dataset_version(Access *access, const Entry *entry, uint64_t *version,
                              EntryList *files, Arena *arena, Error *err) {
    *files = (EntryList){0};
    TRY(list_files(access, entry->path, 0, arena, files, err));
    size_t skipped = strcmp(entry->path, ".") ? strlen(entry->path) + 1 : 0;
    *version = 0;
    for (size_t i = 0; i < files->count; i++) {
        const Entry *file = &files->items[i];
        const char *name = file->path + skipped;
        uint64_t state[] = {*version, file->version, file->size, hash_bytes(name, strlen(name))};
        *version = hash_bytes(state, sizeof state);
    }
    return ST_OK;
}

int64_t version_settles(const Entry *entry, int64_t listed) {
    bool is_coarse = entry->modified % NANOS_PER_SECOND == 0;
    return MAX(listed + FINE_TICK, is_coarse ? MIN(entry->modified, listed) + COARSE_TICK : 0);
}

Status version_await(const Access *access, int64_t settled, Error *err) {
    for (int64_t left; (left = settled - clock_now()) > 0 && !access->cancelled;)
        nanosleep(&(struct timespec){.tv_nsec = MIN(left, FINE_TICK)}, NULL);
    return access_check_cancelled(access, err);
}
