/* replace.h: our own copies of the engine's functions, which the loader prefers to those of the
 * libraries. They are all C++, so they go by their mangled names. */
#pragma once

#include <dlfcn.h>

#define REPLACES(symbol) __asm__(symbol) __attribute__((visibility("default")))

/* The engine's own copy of a function that we replace, which is looked up once. */
#define ORIGINAL(ours, symbol)                      \
    ({                                              \
        static __typeof__(ours) *_Atomic kept;      \
        if (!kept) kept = dlsym(RTLD_NEXT, symbol); \
        (__typeof__(ours) *)kept;                   \
    })
