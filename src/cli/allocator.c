/* The program's allocator is jemalloc, except under a sanitizer. */
#include <malloc.h>
#include <stdlib.h>

#define EXPORTED __attribute__((visibility("default")))

/* A short query's time goes mostly to first touching its memory, which huge pages make cheap. They
 * also make arenas large, so there is one for each core, and freed pages go back soon. */
EXPORTED const char *malloc_conf = "thp:always,narenas_ratio:1,dirty_decay_ms:100,"
                                   "background_thread:true,max_background_threads:1";

/* conda-forge's jemalloc lacks this name, and could not free what the C library's gives. */
EXPORTED void *aligned_alloc(size_t alignment, size_t size) {
    return memalign(alignment, size);
}
