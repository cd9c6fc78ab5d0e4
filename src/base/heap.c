#include "base/heap.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/macros.h"

/* The limits to which the C library would raise itself, once such blocks had been freed. */
enum { MAPPED_FROM = 32 << 20, TRIMMED_FROM = 64 << 20 };
enum { STRETCH = 30 << 20, PAGE = 4096 };

static atomic_bool favours_speed;

void heap_favour_speed(void) {
    favours_speed =
        mallopt(M_MMAP_THRESHOLD, MAPPED_FROM) == 1 && mallopt(M_TRIM_THRESHOLD, TRIMMED_FROM) == 1;
    heap_prepare_thread();
}

bool heap_favours_speed(void) {
    return favours_speed;
}

/* The advice stays with the thread's heap when the blocks are freed, untouched. */
void heap_prepare_thread(void) {
    static _Thread_local bool is_prepared;
    if (!favours_speed || is_prepared) return;
    is_prepared = true;
    char *blocks[TRIMMED_FROM / STRETCH];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if ((blocks[i] = malloc(STRETCH)))
            madvise(blocks[i] - (uintptr_t)blocks[i] % PAGE, STRETCH, MADV_HUGEPAGE);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) free(blocks[i]);
}
