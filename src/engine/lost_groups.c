/* The state of a median, a mode or a long text owns memory, which the engine frees only as it reads
 * that group. After a LIMIT, a failure or a cancel, it drops the rest unfreed. So a collection of
 * groups here frees, as it ends, the states that nothing has freed or copied.
 *
 * This relies on the layout of one version's objects, and does nothing under any other. */
#include <pthread.h>
#include <string.h>

#include "engine/internal.h"
#include "engine/replace.h"

#define KNOWN_VERSION "v1.5.6"
enum {
    OWNING_AGGREGATES = 0xc0,                       /* a vector in a TupleDataLayout */
    PARTITIONED_ROWS = 0xb8,                        /* a pointer in a GroupedAggregateHashTable */
    UNPARTITIONED_ROWS = 0xc0,                      /* another */
    UNMERGED_ROWS = 0xa8 + sizeof(pthread_mutex_t), /* a pointer in a RadixHTGlobalSinkState */
    ITERATOR_SCAN = 0x30,                           /* the TupleDataScanState in an iterator */
    SCAN_PINS = 0x30, /* what that does with blocks that it has read */
    SCAN_ROWS = 0x68, /* its Vector of addresses */
    ITERATOR_BYTES = 0x280,
    DESTROY_AFTER_DONE = 3
};

#define COLLECTION "6duckdb19TupleDataCollection"
#define ITERATOR "6duckdb22TupleDataChunkIterator"
#define SCAN "_ZN" COLLECTION "4ScanERNS_18TupleDataScanStateERNS_9DataChunkE"
#define END "_ZN" COLLECTION "D1Ev"
#define NEXT "_ZN" ITERATOR "4NextEv"
#define FREE_STATES                                                                           \
    "_ZN6duckdb13RowOperations13DestroyStatesERNS_18RowOperationsStateERNS_15TupleDataLayout" \
    "ERNS_6VectorEm"
#define END_TABLE "_ZN6duckdb25GroupedAggregateHashTable7DestroyEv"
#define END_PERFECT_TABLE "_ZN6duckdb25PerfectAggregateHashTable7DestroyEv"
#define END_SINK "_ZN6duckdb22RadixHTGlobalSinkState7DestroyEv"
#define MAKE_ROOM                                                                    \
    "_ZN6duckdb10BufferPool11EvictBlocksENS_9MemoryTagEmmPNS_10unique_ptrINS_10File" \
    "BufferESt14default_deleteIS3_ELb1EEE"

typedef struct {
    void **first, **end;
} Items; /* the start of a std::vector */

typedef struct {
    uint64_t words[5];
} Reservation;

bool scan_collection(void *collection, void *scan, void *chunk) REPLACES(SCAN);
void end_collection(void *collection) REPLACES(END);
bool next_chunk(char *iterator) REPLACES(NEXT);
void free_states(void *scratch, const char *layout, void *rows, idx_t count) REPLACES(FREE_STATES);
void end_hash_table(char *table) REPLACES(END_TABLE);
void end_perfect_table(void *table) REPLACES(END_PERFECT_TABLE);
void end_sink(char *sink) REPLACES(END_SINK);
Reservation make_room(void *pool, uint8_t tag, idx_t bytes, idx_t limit, void *spare)
    REPLACES(MAKE_ROOM);

const char *layout_of(void *collection) __asm__("_ZNK" COLLECTION "9GetLayoutEv");
idx_t count_chunks(void *collection) __asm__("_ZNK" COLLECTION "10ChunkCountEv");
idx_t *count_of(void *collection) __asm__("_ZNK" COLLECTION "5CountEv");
void reset_collection(void *collection) __asm__("_ZN" COLLECTION "5ResetEv");
const Items *partitions_of(void *rows) __asm__("_ZN6duckdb20PartitionedTupleData13GetPartitionsEv");
void start_iterator(void *iterator, void *collection, uint8_t pins, idx_t first, idx_t end,
                    bool with_heap) __asm__("_ZN" ITERATOR "C1ERNS_19TupleDataCollection"
                                            "ENS_22TupleDataPinPropertiesEmmb");
idx_t count_current_rows(void *iterator) __asm__("_ZNK" ITERATOR "20GetCurrentChunkCountEv");
void end_scan(void *scan) __asm__("_ZN6duckdb18TupleDataScanStateD1Ev");

/* The engine has no more use for the count of a collection that it has begun to consume, and resets
 * it in the end. So its upper bits count the chunks whose states are freed, or belong to a copy. */
#define SPENT_CHUNK ((idx_t)1 << 40)

/* The collection that gave this thread's last chunk, whose states the engine frees next. */
static _Thread_local void *scanned;
static _Thread_local bool is_sweeping;

static bool is_known_version(void) {
    return !strcmp(duckdb_library_version(), KNOWN_VERSION);
}

static bool owns_memory(void *collection) {
    if (!is_known_version()) return false;
    const Items *aggregates = (const Items *)(layout_of(collection) + OWNING_AGGREGATES);
    return aggregates->first != aggregates->end;
}

bool scan_collection(void *collection, void *scan, void *chunk) {
    scanned = owns_memory(collection) ? collection : NULL;
    return ORIGINAL(scan_collection, SCAN)(collection, scan, chunk);
}

void free_states(void *scratch, const char *layout, void *rows, idx_t count) {
    if (scanned) *count_of(scanned) += SPENT_CHUNK;
    scanned = NULL;
    ORIGINAL(free_states, FREE_STATES)(scratch, layout, rows, count);
}

/* An iterator that drops its blocks moves on once their states are freed or copied. */
bool next_chunk(char *iterator) {
    void *collection = *(void **)iterator;
    if (owns_memory(collection) && iterator[ITERATOR_SCAN + SCAN_PINS] == DESTROY_AFTER_DONE)
        *count_of(collection) += SPENT_CHUNK;
    return ORIGINAL(next_chunk, NEXT)(iterator);
}

/* A sweep reads spilled blocks back one by one, within a destructor, where nothing may throw. */
Reservation make_room(void *pool, uint8_t tag, idx_t bytes, idx_t limit, void *spare) {
    return ORIGINAL(make_room, MAKE_ROOM)(pool, tag, bytes, is_sweeping ? INT64_MAX : limit, spare);
}

static void sweep(void *collection) {
    if (!collection || !owns_memory(collection)) return;
    idx_t first = *count_of(collection) / SPENT_CHUNK, end = count_chunks(collection);
    /* An append that failed leaves rows past the count, whose states were never set. */
    idx_t rows_left = *count_of(collection) % SPENT_CHUNK;
    if (first >= end || !rows_left) return;
    _Alignas(max_align_t) char iterator[ITERATOR_BYTES];
    void *scratch[2] = {0}; /* which no destructor uses */
    is_sweeping = true;
    start_iterator(iterator, collection, DESTROY_AFTER_DONE, first, end, false);
    do {
        idx_t count = MIN(count_current_rows(iterator), rows_left);
        rows_left -= count;
        void *rows = iterator + ITERATOR_SCAN + SCAN_ROWS;
        ORIGINAL(free_states, FREE_STATES)(scratch, layout_of(collection), rows, count);
    } while (next_chunk(iterator));
    end_scan(iterator + ITERATOR_SCAN);
    is_sweeping = false;
    reset_collection(collection);
}

void end_collection(void *collection) {
    sweep(collection);
    ORIGINAL(end_collection, END)(collection);
}

/* For the collections that would outlast the arenas that their states point into. */
static void sweep_partitions(const char *owner, size_t offset) {
    scanned = NULL;
    if (!is_known_version()) return;
    void *rows = *(void *const *)(owner + offset);
    if (!rows) return;
    const Items *partitions = partitions_of(rows);
    for (void **partition = partitions->first; partition != partitions->end; partition++)
        sweep(*partition);
}

void end_hash_table(char *table) {
    sweep_partitions(table, PARTITIONED_ROWS);
    sweep_partitions(table, UNPARTITIONED_ROWS);
    ORIGINAL(end_hash_table, END_TABLE)(table);
}

void end_sink(char *sink) {
    sweep_partitions(sink, UNMERGED_ROWS);
    ORIGINAL(end_sink, END_SINK)(sink);
}

/* It frees states that no scan gave. */
void end_perfect_table(void *table) {
    scanned = NULL;
    ORIGINAL(end_perfect_table, END_PERFECT_TABLE)(table);
}
