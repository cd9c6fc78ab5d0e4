#include "store/shelf.h"

#include <string.h>

enum { SHELF_BYTES = 64 << 20 };

static void detach(Shelf *shelf, Shelved *item) {
    *(item->older ? &item->older->newer : &shelf->oldest) = item->newer;
    *(item->newer ? &item->newer->older : &shelf->newest) = item->older;
    map_remove(&shelf->items, item->path, strlen(item->path));
    shelf->size -= item->size;
}

static void discard(Shelf *shelf, Shelved *item) {
    detach(shelf, item);
    item->destroy(item);
}

void shelf_put(Shelf *shelf, Shelved *item) {
    pthread_mutex_lock(&shelf->lock);
    Shelved *twin = map_get(&shelf->items, item->path, strlen(item->path));
    if (twin) discard(shelf, twin);
    MapSlot *slot = map_put(&shelf->items, NULL, item->path, strlen(item->path));
    if (slot) {
        slot->value = item;
        item->older = shelf->newest;
        item->newer = NULL;
        *(shelf->newest ? &shelf->newest->newer : &shelf->oldest) = item;
        shelf->newest = item;
        shelf->size += item->size;
    } else {
        item->destroy(item);
    }
    while (shelf->oldest && shelf->size > SHELF_BYTES) discard(shelf, shelf->oldest);
    pthread_mutex_unlock(&shelf->lock);
}

Shelved *shelf_take(Shelf *shelf, const char *path, uint64_t version) {
    pthread_mutex_lock(&shelf->lock);
    Shelved *item = map_get(&shelf->items, path, strlen(path));
    if (item && item->version != version) item = NULL;
    if (item) detach(shelf, item);
    pthread_mutex_unlock(&shelf->lock);
    return item;
}

void shelf_free(Shelf *shelf) {
    while (shelf->oldest) discard(shelf, shelf->oldest);
    map_free(&shelf->items);
    pthread_mutex_destroy(&shelf->lock);
}
