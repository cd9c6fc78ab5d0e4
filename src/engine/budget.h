/* budget.h: a ceiling on the memory of a server's engine.
 *
 * The engine's own limit holds for its operators, and not for a plan or a single value. So
 * allocators.c reports each of its allocations here. Near the ceiling, the threads that have grown
 * most are refused, and the work of the others goes on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define error_budget(err) \
    error_set(err, ST_NOMEM, "the query needs more memory than BEACON_VM_MEMORY_SIZE leaves")

/* Nothing is counted or refused before. It holds for the whole process. */
void budget_start(uint64_t query_bytes);
extern atomic_bool budget_is_kept;

/* Whether this thread may allocate so much more. */
bool budget_allows(size_t bytes);
/* Negative for what was freed. */
void budget_count(int64_t bytes);
/* Right to within a megabyte for each thread. */
int64_t budget_used(void);
/* Call it after a query. The C library would keep what an outsized one freed, for its thread alone.
 */
void budget_tidy(void);

/* For work that cannot be interrupted: once this thread has allocated much, and the flag is set,
 * it is allowed no more. NULL ends that. Gives the flag that was watched before. */
const atomic_bool *budget_watch(const atomic_bool *cancelled);
