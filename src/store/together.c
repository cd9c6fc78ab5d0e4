/* Writing several files as one. */
#include <stdio.h>

#include "base/folder.h"
#include "base/leftovers.h"
#include "store/backend.h"
#include "store/undo.h"

typedef struct {
    Place folder;
    const char *const *files, *const *names;
    size_t count;
} Delivery;

static Status put_each(const Delivery *delivery, const char *folder, Error *err) {
    for (size_t i = 0; i < delivery->count; i++) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, delivery->names[i]);
        TRY_IN(store_put(delivery->folder.access, delivery->files[i], path, true, err), err, "%s",
               delivery->names[i]);
    }
    return ST_OK;
}

/* ST_EXISTS if another writer has made the folder meanwhile. */
static Status put_in_new_folder(const Delivery *delivery, Error *err) {
    const Store *store = delivery->folder.access->store;
    char draft[PATH_MAX], whole[2 * PATH_MAX];
    leftovers_name_draft(delivery->folder.path, draft);
    leftovers_note(store->scratch, store->root, draft);
    Status st = put_each(delivery, draft, err);
    if (!st) st = local_rename(draft, &delivery->folder, err);
    snprintf(whole, sizeof whole, "%s/%s", *draft == '/' ? "" : store->root, draft);
    if (st) folder_remove(whole);
    leftovers_forget(store->scratch, draft);
    return st;
}

static Status deliver(const Delivery *delivery, Error *err) {
    const Place *folder = &delivery->folder;
    bool is_new = folder->backend == &backend_local &&
                  folder->backend->stat(folder, true, &(Entry){0}, err) == ST_NOT_FOUND;
    Status st = is_new ? put_in_new_folder(delivery, err) : ST_EXISTS;
    if (st != ST_EXISTS) return st;
    Undo undo;
    st = undo_begin(folder->access, folder->path, "", delivery->names, delivery->count, &undo, err);
    return undo_end(&undo, st ? st : put_each(delivery, folder->path, err), err);
}

Status store_put_all(Access *access, const char *folder, const char *const *files,
                     const char *const *names, size_t count, Error *err) {
    Delivery delivery = {.files = files, .names = names, .count = count};
    Status st = place_resolve(access, folder, &delivery.folder, err);
    if (!st && count) st = deliver(&delivery, err);
    return st ? error_in_path(err, st, folder) : ST_OK;
}
