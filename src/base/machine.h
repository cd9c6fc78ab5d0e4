/* machine.h: what this process may use. */
#pragma once

#include <stddef.h>
#include <stdint.h>

size_t cpu_count(void);
/* The machine's, or the control group's if that is less. */
uint64_t memory_size(void);
