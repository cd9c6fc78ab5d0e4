#include "format/discover.h"

#include <strings.h>

static void append_all(Buffer *list, const char *const *items) {
    for (; items && *items; items++) buffer_append(list, items, sizeof *items);
}

Status formats_glob(Access *access, const char *pattern, const char *const *more_extensions,
                    Arena *arena, EntryList *out, Error *err) {
    Buffer extensions = {0}, markers = {0};
    append_all(&extensions, more_extensions);
    for (const Format *const *format = formats; *format; format++) {
        append_all(&extensions, (*format)->selector.extensions);
        append_all(&markers, (*format)->selector.markers);
    }
    buffer_le(&extensions, 0, sizeof(char *));
    buffer_le(&markers, 0, sizeof(char *));
    Selector selector = {.extensions = (const char *const *)extensions.data,
                         .markers = (const char *const *)markers.data};
    Status st = extensions.failed || markers.failed
                    ? error_nomem(err)
                    : store_glob(access, pattern, &selector, arena, out, err);
    buffer_free(&extensions);
    buffer_free(&markers);
    return st;
}

static const Format *format_by_marker(Access *access, const char *folder) {
    Arena arena = {0};
    const Format *found = NULL;
    for (const Format *const *format = formats; *format && !found; format++) {
        const char *const *marker = (*format)->selector.markers;
        for (; marker && *marker && !found; marker++) {
            const char *path = arena_printf(&arena, "%s/%s", folder, *marker);
            Entry entry;
            Error absent;
            if (path && !store_stat(access, path, &arena, &entry, &absent)) found = *format;
        }
    }
    arena_free(&arena);
    return found;
}

/* ODV shares its ending with any other text. */
static bool starts_like_odv(Access *access, const Entry *entry) {
    char head[16] = "";
    Source *source;
    Error unreadable;
    if (source_open(access, entry, &source, &unreadable)) return false;
    Status st =
        source_read(source, (Extent){0, MIN(entry->size, sizeof head - 1)}, head, &unreadable);
    source_close(source);
    const char *text = head + strspn(head, "\xef\xbb\xbf\" \r\n");
    return !st && (!strncmp(text, "//", 2) || !strncasecmp(text, "Cruise\t", 7));
}

const Format *format_of_entry(Access *access, const Entry *entry) {
    const Format *format = format_of_path(entry->path);
    if (entry->is_folder) return format ? format : format_by_marker(access, entry->path);
    const char *ending = strrchr(entry->path, '.');
    return ending && !strcasecmp(ending, ".txt") && !starts_like_odv(access, entry) ? NULL : format;
}
