/* heap.h: huge pages for a process that runs one statement and ends. Most of what it allocates is
 * touched for the first time, and a fault for each 4 kB then costs more than the work. A server
 * reuses its memory, and must be able to give it back. */
#pragma once

#include <stdbool.h>

/* Call it once the engine has started, which trims the heap. */
void heap_favour_speed(void);
bool heap_favours_speed(void);
/* For each other thread, before it allocates much. It does nothing the second time. */
void heap_prepare_thread(void);
