/* pages.h: large allocations, whose cost is mostly that of first touching each page. */
#pragma once

#include <stddef.h>

enum { HUGE_PAGE = 2 << 20 };

/* As malloc, for memory that will be filled. From HUGE_PAGE on, one fault stands for 512. */
void *pages_allocate(size_t size);
