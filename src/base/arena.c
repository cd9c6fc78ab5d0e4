#include "base/arena.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/heap.h"

/* Under ASan each allocation is fenced, so that overruns inside a block are caught too. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define FENCE 16
#else
#define FENCE 0
#define ASAN_POISON_MEMORY_REGION(at, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(at, size) ((void)0)
#endif

enum { FIRST_BLOCK = 4 << 10, HUGE_PAGE = 2 << 20, LARGEST_STEP = 2 * HUGE_PAGE };

struct ArenaBlock {
    ArenaBlock *next;
    void *allocation;
    size_t used, capacity;
    _Alignas(16) unsigned char bytes[];
};

static void free_blocks(Arena *arena, ArenaBlock *block) {
    while (block) {
        ArenaBlock *next = block->next;
        arena->reserved -= block->capacity;
        /* Or the heap's small blocks would come to lie in huge pages, which no trim gives back. */
        if (block != block->allocation && !heap_favours_speed())
            madvise(block, block->capacity + sizeof *block, MADV_NOHUGEPAGE);
        free(block->allocation);
        block = next;
    }
}

static ArenaBlock *take_spare(Arena *arena, size_t size) {
    for (ArenaBlock **link = &arena->spare; *link; link = &(*link)->next) {
        ArenaBlock *block = *link;
        if (block->capacity < size) continue;
        *link = block->next;
        return block;
    }
    /* All are too small: keeping them would let a loop over growing sizes hoard memory. */
    free_blocks(arena, arena->spare);
    arena->spare = NULL;
    return NULL;
}

static ArenaBlock *new_block(Arena *arena, size_t size) {
    size_t step = MIN(MAX(arena->reserved, (size_t)FIRST_BLOCK), (size_t)LARGEST_STEP);
    size_t total = MAX(size + sizeof(ArenaBlock), step);
    /* Aligned by hand: posix_memalign cannot reuse the holes that it leaves, so heaps would grow.
     */
    bool is_huge = total >= HUGE_PAGE && !arena->is_sparse;
    char *memory = malloc(total + (is_huge ? HUGE_PAGE : 0));
    if (!memory) return NULL;
    ArenaBlock *block = (ArenaBlock *)(memory + (is_huge ? -(uintptr_t)memory % HUGE_PAGE : 0));
    if (is_huge) madvise(block, total, MADV_HUGEPAGE); /* one fault instead of 512 */
    block->allocation = memory;
    block->capacity = total - sizeof(ArenaBlock);
    arena->reserved += block->capacity;
    return block;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) return NULL;
    size_t padded = (bytes + FENCE + 15) & ~(size_t)15;
    ArenaBlock *block = arena->blocks;
    if (!block || block->capacity - block->used < padded) {
        block = take_spare(arena, padded);
        if (!block && !(block = new_block(arena, padded))) return NULL;
        ASAN_POISON_MEMORY_REGION(block->bytes, block->capacity);
        block->used = 0;
        /* The block with more room left stays in front. */
        ArenaBlock *front = arena->blocks;
        ArenaBlock **link = front && front->capacity - front->used > block->capacity - padded
                                ? &front->next
                                : &arena->blocks;
        block->next = *link;
        *link = block;
    }
    void *result = block->bytes + block->used;
    block->used += padded;
    ASAN_UNPOISON_MEMORY_REGION(result, bytes);
    return result;
}

void *arena_zero(Arena *arena, size_t count, size_t size) {
    void *result = arena_alloc(arena, count, size);
    return result ? memset(result, 0, count * size) : NULL;
}

void *arena_copy(Arena *arena, const void *bytes, size_t size) {
    void *result = arena_alloc(arena, size, 1);
    return result && size ? memcpy(result, bytes, size) : result;
}

char *arena_strndup(Arena *arena, const char *text, size_t length) {
    char *result = arena_alloc(arena, length + 1, 1);
    if (!result) return NULL;
    if (length) memcpy(result, text, length);
    result[length] = '\0';
    return result;
}

char *arena_strdup(Arena *arena, const char *text) {
    return arena_strndup(arena, text, strlen(text));
}

char *arena_vprintf(Arena *arena, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    char *result = length < 0 ? NULL : arena_alloc(arena, (size_t)length + 1, 1);
    if (result) vsnprintf(result, (size_t)length + 1, format, args);
    return result;
}

char *arena_printf(Arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *result = arena_vprintf(arena, format, args);
    va_end(args);
    return result;
}

void *arena_grow(Arena *arena, void *items, size_t count, size_t size) {
    /* The capacity is implied: 4, then each power of two. */
    if (count == 0 || (count >= 4 && (count & (count - 1)) == 0)) {
        void *larger = arena_alloc(arena, MAX(count * 2, 4), size);
        if (!larger) return NULL;
        items = count ? memcpy(larger, items, count * size) : larger;
    }
    memset((char *)items + count * size, 0, size);
    return items;
}

static void move_blocks(ArenaBlock **to, ArenaBlock **from) {
    while (*from) {
        ArenaBlock *block = *from;
        *from = block->next;
        block->next = *to;
        *to = block;
    }
}

void arena_reset(Arena *arena) {
    for (ArenaBlock *block = arena->blocks; block; block = block->next)
        ASAN_POISON_MEMORY_REGION(block->bytes, block->capacity);
    move_blocks(&arena->spare, &arena->blocks);
    arena->note = NULL;
}

void arena_adopt(Arena *to, Arena *from) {
    move_blocks(&to->blocks, &from->blocks);
    move_blocks(&to->spare, &from->spare);
    to->reserved += from->reserved;
    from->reserved = 0;
    from->note = NULL;
}

void arena_free(Arena *arena) {
    free_blocks(arena, arena->blocks);
    free_blocks(arena, arena->spare);
    *arena = (Arena){0};
}
