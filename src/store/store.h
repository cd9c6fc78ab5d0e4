/* store.h: bytes and listings by path, on disk or in a bucket, behind the root's fence.
 *
 * A path is what users write: relative to the root with '/' between names, or (with the right
 * Access) absolute or a URL. Messages name that path, never the root's place on disk or a key.
 * Errors from listing name the pattern; errors from opening and reading leave the path to the
 * caller, who knows the dataset. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/pool.h"
#include "base/settings.h"

/* Thread-safe. */
typedef struct Store Store;

typedef struct {
    const char *endpoint, *region, *key_id, *secret, *session_token;
    const char *account_name, *account_key; /* Azure */
} Credentials;

/* Looks up the named secret whose scope covers `url`, copying into `arena`; false if none does. */
typedef bool SecretLookup(void *context, const char *url, Arena *arena, Credentials *out);

/* `root` is a folder or a bucket's URL. Borrows settings and workers until store_close. */
Status store_open(const char *root, const Settings *settings, Pool *workers, Store **out,
                  Error *err);
/* Accepts NULL. */
void store_close(Store *store);
/* Call both before the store is shared between threads. */
void store_set_secrets(Store *store, SecretLookup *lookup, void *context);
/* Borrows the folder in which writes note how to take them back; see base/leftovers.h. */
void store_set_scratch(Store *store, const char *scratch);
/* The root as an absolute path or a URL, with no slash at the end. */
const char *store_root(const Store *store);
bool store_is_remote(const Store *store, const char *path);
/* The pool for work on `path`: the workers, or a wider one where requests mostly wait. */
Pool *store_pool(Store *store, const char *path);

/* One request's way into the store: what it may reach, and what it has moved. Its threads share it.
 */
typedef struct {
    Store *store;
    bool may_name_urls;  /* the admin and the command line */
    bool may_leave_root; /* the command line alone */
    /* Asked for each file that is listed or opened, with its normal path; NULL allows all.
     * A refused file looks just like one that does not exist. */
    bool (*may_read)(void *context, const char *path);
    void *context;
    atomic_bool cancelled; /* long listings and transfers poll it */
    atomic_uint_fast64_t bytes_read;
} Access;

static inline Status access_check_cancelled(const Access *access, Error *err) {
    return access->cancelled ? error_set(err, ST_CANCELLED, "the query was cancelled") : ST_OK;
}

typedef struct {
    const char *path; /* normal: no ".", ".." or doubled slash */
    uint64_t size;
    int64_t modified; /* nanoseconds since 1970 */
    uint64_t version; /* changes whenever the contents may have */
    bool is_folder;   /* a dataset that is a folder; the other members describe its marker */
    int64_t touched;  /* like `modified`, but no program can set it; 0 if that is not known */
} Entry;

typedef struct {
    Entry *items;
    size_t count;
} EntryList;

/* What counts as a dataset. Both lists end with NULL, and either may be NULL. */
typedef struct {
    /* A folder stands for the files below it that end in one of these (".nc"), in any case. */
    const char *const *extensions;
    /* A folder that holds one of these ("zarr.json") is one dataset, named by itself or by its
     * marker, and is not entered. */
    const char *const *markers;
    bool markers_are_alike; /* a glob that ends in one also names the folders with another */
} Selector;

/* The datasets that a path, folder or glob names, sorted by path. `*`, `?`, `[a-z]` and `{a,b}`
 * stay within one level and `**` recurses; none matches a leading dot or a reserved name. A glob
 * that ends in `/` or `**` names folders. With no selector, or neither list, a folder stands for
 * every file below it. The root is ".". No match is an empty list. */
Status store_glob(Access *access, const char *pattern, const Selector *selector, Arena *arena,
                  EntryList *out, Error *err);
/* What lies directly in a folder, sorted by path; subfolders have is_folder set. */
Status store_list(Access *access, const char *folder, Arena *arena, EntryList *out, Error *err);
/* One file, taken literally; out->path dies with arena. ST_NOT_FOUND if it is absent. */
Status store_stat(Access *access, const char *path, Arena *arena, Entry *out, Error *err);
/* Appends a whole file in one request. ST_NOT_FOUND if it is absent, ST_LIMIT past `limit` bytes.
 */
Status store_read(Access *access, const char *path, uint64_t limit, Buffer *out, Error *err);
/* The absolute path of a local entry, for libraries that open files themselves. */
Status store_local_path(Access *access, const Entry *entry, Arena *arena, const char **out,
                        Error *err);

/* Copies the finished local `file` to `path`, making folders as needed. Readers see the old file or
 * the new one, never a part, and on success it is durable. ST_EXISTS if something is there and
 * `replace` is false. Whether the user may write is for the caller to decide. */
Status store_put(Access *access, const char *file, const char *path, bool replace, Error *err);
/* Puts each of `files` at its name below `folder`, or none of them. The names must be new. A local
 * folder that is new too appears at once. Errors name the path. */
Status store_put_all(Access *access, const char *folder, const char *const *files,
                     const char *const *names, size_t count, Error *err);
/* Removes one file. ST_NOT_FOUND if it is absent. */
Status store_remove(Access *access, const char *path, Error *err);

/* Matches a whole path, as store_glob does, except that wildcards match hidden names too: a rule
 * that denies a folder must cover them. */
bool glob_match(const char *pattern, const char *path);
