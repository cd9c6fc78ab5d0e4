#include "index/version.h"

#include <time.h>

#include "base/clock.h"

/* The kernel stamps files from a clock that steps at least 100 times a second. FAT's step is 2 s.
 */
#define FINE_TICK (NANOS_PER_SECOND / 50)
#define COARSE_TICK (2 * NANOS_PER_SECOND)

bool record_is_current(const Record *record, Access *access, const Entry *entry) {
    if (record->size != entry->size) return false;
    if (!entry->is_folder) return record->version == entry->version;
    Arena arena = {0};
    EntryList files;
    uint64_t version;
    Error ignored;
    Status st = folder_dataset_version(access, entry, &version, &files, &arena, &ignored);
    arena_free(&arena);
    return !st && version == record->version;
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
