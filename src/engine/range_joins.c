/* An outer join on two inequalities gives its NULLs in a chunk that has no memory, unless that
 * thread has met a match before, and the next copy of them crashes. So that chunk gets its memory.
 * The other way round, the engine's merge join, takes twenty times as long. */
#include "engine/internal.h"
#include "engine/replace.h"

#define START_JOIN \
    "_ZN6duckdb22IEJoinLocalSourceStateC1ERNS_13ClientContextERNS_23IEJoinGlobalSourceStateE"
#define START_EMPTY \
    "_ZN6duckdb9DataChunk15InitializeEmptyERKNS_6vectorINS_11LogicalTypeELb1ESaIS2_EEE"
#define START_FULL                                                          \
    "_ZN6duckdb9DataChunk10InitializeERNS_13ClientContextERKNS_6vectorINS_" \
    "11LogicalTypeELb1ESaIS4_EEEm"

void start_range_join(void *state, void *client, void *shared) REPLACES(START_JOIN);
void start_empty_chunk(void *chunk, const void *types) REPLACES(START_EMPTY);
void start_full_chunk(void *chunk, void *client, const void *types, idx_t rows) __asm__(START_FULL);

/* Set until the join starts its first empty chunk, which is that one. */
static _Thread_local void *joining_client;

static void forget_client(void **client) {
    (void)client;
    joining_client = NULL;
}

void start_range_join(void *state, void *client, void *shared) {
    /* It is forgotten also if the engine throws. */
    __attribute__((cleanup(forget_client))) void *joining = joining_client = client;
    ORIGINAL(start_range_join, START_JOIN)(state, joining, shared);
}

void start_empty_chunk(void *chunk, const void *types) {
    void *client = joining_client;
    joining_client = NULL;
    if (client)
        start_full_chunk(chunk, client, types, duckdb_vector_size());
    else
        ORIGINAL(start_empty_chunk, START_EMPTY)(chunk, types);
}
