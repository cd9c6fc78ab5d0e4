#include "base/pages.h"

#include <stdlib.h>
#include <sys/mman.h>

void *pages_allocate(size_t size) {
    if (size < HUGE_PAGE) return malloc(size);
    void *memory = NULL;
    if (!posix_memalign(&memory, HUGE_PAGE, size)) madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}
