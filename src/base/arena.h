/* arena.h: memory that dies all at once, with its file, block or request. Not thread-safe. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/macros.h"

typedef struct ArenaBlock ArenaBlock;

/* Zero-initialise to start. */
typedef struct {
    ArenaBlock *blocks; /* in use, newest first */
    ArenaBlock *spare;  /* kept by arena_reset */
    size_t reserved;    /* bytes held from the system */
    const void *note;   /* its user's pointer to something in it; forgotten with the contents */
    bool is_sparse;     /* most of its memory may never be touched */
} Arena;

/* Each returns NULL when memory runs out or count * size overflows, and never for a size of 0.
 * Results are aligned to 16 bytes. */
void *arena_alloc(Arena *arena, size_t count, size_t size); /* uninitialised */
void *arena_zero(Arena *arena, size_t count, size_t size);
void *arena_copy(Arena *arena, const void *bytes, size_t size);
char *arena_strndup(Arena *arena, const char *text, size_t length);
char *arena_strdup(Arena *arena, const char *text);
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
char *arena_vprintf(Arena *arena, const char *format, va_list args) PRINTF_LIKE(2, 0);

#define ARENA_NEW(arena, T, count) ((T *)arena_zero(arena, count, sizeof(T)))

/* Makes room for one more item in an array of `count` items that only this function has grown,
 * and returns the array, which may have moved. The new item is zeroed. */
void *arena_grow(Arena *arena, void *items, size_t count, size_t size);

/* Forgets the contents but keeps the memory, so that a loop pays for its pages once. */
void arena_reset(Arena *arena);
/* Moves everything that `from` holds into `to`. */
void arena_adopt(Arena *to, Arena *from);
void arena_free(Arena *arena);
