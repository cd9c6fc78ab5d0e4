#include "store/unchanged.h"

#include <stdio.h>

#include "store/backend.h"

/* ST_NOT_FOUND for another version too. */
static Status find_version(Access *access, const char *path, uint64_t version, Error *err) {
    Place place;
    Entry now;
    TRY(place_resolve_file(access, path, &place, err));
    TRY(place.backend->stat(&place, false, &now, err));
    return now.version == version ? ST_OK : ST_NOT_FOUND;
}

Status store_check_unchanged(Access *access, const Entry *entry, const char *const *markers,
                             Error *err) {
    Status st =
        entry->is_folder ? ST_NOT_FOUND : find_version(access, entry->path, entry->version, err);
    for (; st == ST_NOT_FOUND && markers && *markers; markers++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", entry->path, *markers);
        st = find_version(access, path, entry->version, err);
    }
    return st == ST_NOT_FOUND ? error_changed(err) : st;
}
