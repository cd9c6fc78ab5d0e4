/* What the engine leaves undone for the Parquet files that it reads by itself. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/tabular.h"
#include "format/parquet/footer.h"
#include "store/unchanged.h"

Status tabular_check_unchanged(Session *session, Error *err) {
    EntryList files = tabular_local_files(session);
    for (size_t i = 0; i < files.count; i++)
        TRY_IN(store_check_unchanged(session_access(session), &files.items[i], NULL, err), err,
               "%s", files.items[i].path);
    return ST_OK;
}

static Status blame_file(Session *session, const Entry *entry, double wanted, int64_t deadline,
                         Error *err) {
    Source *source;
    if (clock_steady() > deadline || source_open(session_access(session), entry, &source, err))
        return ST_OK;
    uint64_t size = parquet_largest_page(source, deadline) >> 20;
    source_close(source);
    if (2 * (double)size < wanted) return ST_OK; /* the engine rounds up to a power of two */
    return error_set(err, ST_LIMIT,
                     "%s: a page claims %" PRIu64
                     " MiB when decompressed: it is damaged, or needs a larger "
                     "BEACON_VM_MEMORY_SIZE",
                     entry->path, size);
}

/* `size` starts as "1.5 GiB" does. */
static Status blame_allocation(Session *session, EntryList files, const char *size, Error *err) {
    enum { SUSPECT_MIB = 64, SEARCH_SECONDS = 2 };
    char *unit;
    double wanted = strtod(size, &unit);
    wanted *= !strncmp(unit, " GiB", 4) ? 1024 : !strncmp(unit, " MiB", 4);
    int64_t deadline = clock_steady() + SEARCH_SECONDS * NANOS_PER_SECOND;
    for (size_t i = 0; wanted >= SUSPECT_MIB && i < files.count; i++)
        TRY(blame_file(session, &files.items[i], wanted, deadline, err));
    return ST_OK;
}

Status tabular_blame_page(Session *session, const char *message, Error *err) {
    static const char memory[] = "Out of Memory Error: failed to allocate data of size ",
                      decoding[] = "Invalid Error: ";
    EntryList files = tabular_local_files(session);
    if (!strncmp(message, memory, strlen(memory)))
        return blame_allocation(session, files, message + strlen(memory), err);
    if (!files.count || strncmp(message, decoding, strlen(decoding)) != 0) return ST_OK;
    Buffer cause = {0};
    session_hide_root(session, message + strlen(decoding), &cause);
    if (files.count == 1)
        error_format(err, "%s: %s", files.items->path, buffer_text(&cause));
    else
        error_format(err, "one of %zu Parquet files (%s, ...): %s", files.count, files.items->path,
                     buffer_text(&cause));
    buffer_free(&cause);
    return ST_INVALID;
}
