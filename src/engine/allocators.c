/* The program's own copies of the engine's allocating functions. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>
#include <unwind.h>

#include "base/heap.h"
#include "engine/budget.h"
#include "engine/internal.h"
#include "engine/replace.h"

#define ALLOCATE "_ZN6duckdb9Allocator15DefaultAllocateEPNS_20PrivateAllocatorDataEm"
#define REALLOCATE "_ZN6duckdb9Allocator17DefaultReallocateEPNS_20PrivateAllocatorDataEPhmm"
#define FREE "_ZN6duckdb9Allocator11DefaultFreeEPNS_20PrivateAllocatorDataEPhm"

void *new_object(size_t bytes) REPLACES("_Znwm");
void *new_array(size_t bytes) REPLACES("_Znam") __attribute__((alias("_Znwm")));
void *try_new_object(size_t bytes) REPLACES("_ZnwmRKSt9nothrow_t");
void *try_new_array(size_t bytes) REPLACES("_ZnamRKSt9nothrow_t")
    __attribute__((alias("_ZnwmRKSt9nothrow_t")));
void delete_object(void *block) REPLACES("_ZdlPv");
void delete_array(void *block) REPLACES("_ZdaPv") __attribute__((alias("_ZdlPv")));
void delete_sized_object(void *block) REPLACES("_ZdlPvm") __attribute__((alias("_ZdlPv")));
void delete_sized_array(void *block) REPLACES("_ZdaPvm") __attribute__((alias("_ZdlPv")));
void *allocate_data(void *state, size_t bytes) REPLACES(ALLOCATE);
void *reallocate_data(void *state, void *block, size_t before, size_t bytes) REPLACES(REALLOCATE);
void free_data(void *state, void *block, size_t bytes) REPLACES(FREE);

extern const char program_start[] __asm__("__ehdr_start"), program_end[] __asm__("etext");

static _Noreturn void throw_bad_alloc(void) {
    void (*throw_it)(void) = dlsym(RTLD_DEFAULT, "_ZSt17__throw_bad_allocv");
    throw_it();
    abort();
}

typedef struct {
    uintptr_t callee; /* the last function that was not ours */
    int depth;        /* how many were not */
    bool is_caught;
} Climb;

static _Unwind_Reason_Code climb_frame(struct _Unwind_Context *frame, void *context) {
    Climb *climb = context;
    uintptr_t function = _Unwind_GetRegionStart(frame), callee = climb->callee;
    if (function < (uintptr_t)program_start || function >= (uintptr_t)program_end) {
        climb->callee = function;
        climb->depth++;
        return _URC_NO_REASON;
    }
    if (!callee) return _URC_NO_REASON;
    bool catches = callee == (uintptr_t)duckdb_prepare || callee == (uintptr_t)duckdb_query ||
                   callee == (uintptr_t)duckdb_pending_execute_task ||
                   callee == (uintptr_t)duckdb_execute_pending ||
                   callee == (uintptr_t)duckdb_fetch_chunk;
    /* These make their own handles before they begin to catch. */
    climb->is_caught = catches && climb->depth > 1;
    return _URC_END_OF_STACK;
}

/* A refusal is an exception, which must not pass through C. The engine catches it on its own
 * threads and in the calls that plan and run a statement, but not in the rest of its API. */
static bool may_refuse(void) {
    Climb climb = {.is_caught = true};
    _Unwind_Backtrace(climb_frame, &climb);
    return climb.is_caught;
}

static void ask(size_t bytes) {
    if (budget_is_kept && !budget_allows(bytes) && may_refuse()) throw_bad_alloc();
}

static void count(int64_t bytes) {
    if (budget_is_kept) budget_count(bytes);
}

static void *take(size_t bytes) {
    void *block = malloc(bytes ? bytes : 1);
    if (budget_is_kept) budget_count((int64_t)malloc_usable_size(block));
    return block;
}

void *try_new_object(size_t bytes) {
    return take(bytes);
}

void *new_object(size_t bytes) {
    ask(bytes);
    void *block = take(bytes);
    if (!block) throw_bad_alloc();
    return block;
}

void delete_object(void *block) {
    if (budget_is_kept) budget_count(-(int64_t)malloc_usable_size(block));
    free(block);
}

/* These three go to the C library too. The engine's own jemalloc would keep a second heap, which
 * neither malloc_trim nor a sanitizer sees. */
void *allocate_data(void *state, size_t bytes) {
    return reallocate_data(state, NULL, 0, bytes);
}

void *reallocate_data(void *state, void *block, size_t before, size_t bytes) {
    (void)state;
    heap_prepare_thread();
    if (bytes > before) ask(bytes - before);
    void *moved = realloc(block, bytes ? bytes : 1);
    if (!moved) throw_bad_alloc();
    count((int64_t)bytes - (int64_t)before);
    return moved;
}

void free_data(void *state, void *block, size_t bytes) {
    (void)state;
    count(-(int64_t)bytes);
    free(block);
}
