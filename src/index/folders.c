/* Entries grouped by the segment that holds their records. */
#include <stdlib.h>

#include "index/internal.h"

static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

Folder *folders_get(Folders *folders, const Index *index, const Format *format, const char *path) {
    Arena *arena = &folders->arena;
    size_t length = folder_length(path);
    const char *key = arena_printf(arena, "%s %.*s", format->name, (int)length, path);
    MapSlot *slot = key ? map_put(&folders->by_path, NULL, key, strlen(key)) : NULL;
    if (!slot) return NULL;
    if (slot->value) return slot->value;

    const char *folder_path = key + strlen(format->name) + 1, *location = folder_path;
    if (path[0] != '/' && !strstr(folder_path, "://"))
        location = arena_printf(arena, "%s/%s", store_root(index->store), folder_path);
    Folder *folder = ARENA_NEW(arena, Folder, 1);
    Folder **items = arena_grow(arena, folders->items, folders->count, sizeof *items);
    if (!location || !folder || !items) return NULL;
    uint32_t variant = (uint32_t)index_keeps_ranges(index, format) |
                       (uint32_t)format_uses_library(format, index->settings) << 1;
    *folder = (Folder){.format = format,
                       .path = folder_path,
                       .path_length = length,
                       .key = {location, format->name, variant}};
    folders->items = items;
    return slot->value = items[folders->count++] = folder;
}

static bool lies_in(const Folder *folder, const char *path) {
    return !strncmp(path, folder->path, folder->path_length) &&
           !strchr(path + folder->path_length, '/');
}

Status folders_add(Folders *folders, const Index *index, const Format *format, EntryList entries,
                   Error *err) {
    Folder *folder = folders->count ? folders->items[folders->count - 1] : NULL;
    for (size_t i = 0; i < entries.count; i++) {
        const Entry *entry = &entries.items[i];
        if (!folder || folder->format != format || !lies_in(folder, entry->path))
            folder = folders_get(folders, index, format, entry->path);
        if (!folder) return error_nomem(err);
        folder->entries =
            arena_grow(&folders->arena, folder->entries, folder->count, sizeof(Entry *));
        if (!folder->entries) return error_nomem(err);
        if (folder->count &&
            strcmp(entry_name(folder, folder->count - 1), entry->path + folder->path_length) > 0)
            folder->is_unsorted = true;
        folder->entries[folder->count++] = entry;
    }
    return ST_OK;
}

static int compare_entries(const void *a, const void *b) {
    return strcmp((*(const Entry *const *)a)->path, (*(const Entry *const *)b)->path);
}

void folders_sort(Folders *folders) {
    for (size_t i = 0; i < folders->count; i++) {
        Folder *folder = folders->items[i];
        if (folder->is_unsorted)
            qsort(folder->entries, folder->count, sizeof(Entry *), compare_entries);
    }
}

void folders_free(Folders *folders) {
    map_free(&folders->by_path);
    arena_free(&folders->arena);
}
