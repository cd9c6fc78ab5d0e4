/* backend.h: what the files of store/ share. A backend is a kind of place that holds files. */
#pragma once

#include <limits.h>

#include "store/shelf.h"
#include "store/source.h"

typedef struct Backend Backend;
typedef struct Remote Remote;

struct Store {
    const char *root, *scratch;
    int root_fd; /* negative if the root is remote */
    const Settings *settings;
    Pool *workers, *waiters;
    Remote *remote;
    Shelf shelf;
    SecretLookup *find_secret;
    void *secrets;
    Arena arena;
};

/* A path that the request may name, in its normal form, and who serves it. */
typedef struct {
    Access *access;
    const Backend *backend;
    char path[PATH_MAX];
} Place;

typedef struct {
    Entry entry; /* a folder's version is its identity, or 0 where there are no links */
    uint64_t tag;
    bool is_link;
    EntryList below; /* every key below a folder, if a bucket has already told them */
} Child;

typedef struct {
    const char *prefix; /* no name that starts otherwise is wanted */
    /* 0 for a name that is of no use, which then costs no stat. */
    uint64_t (*tag)(const void *context, const char *name, size_t length, bool may_be_folder);
    const void *context;
    Arena *arena;     /* for paths */
    Buffer *children; /* gains a Child for each tagged file and folder, in any order */
    bool goes_deeper; /* subfolders will be listed too */
    EntryList known;  /* the folder's Child.below */
} Listing;

/* One version of a file, as its backend holds it open. */
typedef struct {
    Access *access;
    const Entry *entry;
    int fd;
} Handle;

struct Backend {
    /* source_view reads a small file whole, and others in windows, which double up to the widest
     * while each follows on the last. */
    size_t small_file, window, widest_window;
    /* Fills all of *out but its path. Finds a folder only if `or_folder`, or if that is free. */
    Status (*stat)(const Place *place, bool or_folder, Entry *out, Error *err);
    Status (*list)(const Place *folder, const Listing *listing, Error *err);
    /* Sets found->touched, at least. */
    Status (*read_all)(const Place *place, uint64_t limit, Buffer *out, Entry *found, Error *err);
    Status (*read)(const Handle *handle, Extent extent, void *out, Error *err);
    /* Both are NULL where each read checks the version. */
    Status (*open)(const Place *place, Handle *handle, Error *err);
    Status (*check_unchanged)(const Handle *handle, Error *err);
    Status (*put)(const Place *place, int fd, uint64_t size, bool replace, Error *err);
    Status (*remove)(const Place *place, Error *err);
};

extern const Backend backend_local, backend_remote;

/* Longer reads are split, since several connections move more than one. */
enum { LONGEST_REQUEST = 2 << 20 };

/* Applies the fence to the text of a path. */
Status place_resolve(Access *access, const char *path, Place *out, Error *err);
/* The same for a file, which access->may_read must allow too. */
Status place_resolve_file(Access *access, const char *path, Place *out, Error *err);
/* Appends a Child that has only its path and tag; NULL when out of memory. */
Child *listing_add(const Listing *listing, const char *folder, const char *name, size_t length,
                   uint64_t tag);
/* store_read, which also sets found->touched. */
Status read_whole(Access *access, const char *path, uint64_t limit, Buffer *out, Entry *found,
                  Error *err);
/* Each is one system call, and passes the fence by, so show nobody what they find. */
Status local_glance(const Store *store, const char *path, Entry *out, Error *err);
bool local_is_link(const Store *store, const char *path);
/* Gives a local draft the name of the place beside it. ST_EXISTS if that holds something. */
Status local_rename(const char *draft, const Place *place, Error *err);
Status read_exactly(int fd, Extent extent, void *out, Error *err);
/* Writes the normal form of a URL into `out`, which has room for all of it. */
Status url_normalise(const char *url, char *out, Error *err);
/* The length of "scheme://" at the start of `path`, or 0. */
size_t url_scheme_length(const char *path);
bool url_is_web(const char *path);
/* Puts the path before the message, without a password that it may hold. */
Status error_in_path(Error *err, Status status, const char *path);

static inline bool extent_holds(Extent outer, Extent inner) {
    return outer.offset <= inner.offset && inner.offset + inner.size <= outer.offset + outer.size;
}

static inline bool access_may_read(const Access *access, const char *path) {
    return !access->may_read || access->may_read(access->context, path);
}

#define error_absent(err) error_set(err, ST_NOT_FOUND, "no such file")
#define error_exists(err) error_set(err, ST_EXISTS, "the file already exists")
#define error_changed(err) error_set(err, ST_IO, "the file changed while it was being read")
#define error_too_large(err, limit) \
    error_set(err, ST_LIMIT, "larger than the limit of %llu bytes", (unsigned long long)(limit))
