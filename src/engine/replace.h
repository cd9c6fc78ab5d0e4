/* replace.h: our own copies of the engine's functions, which the loader prefers to those of the
 * libraries. They are all C++, so they go by their mangled names. */
#pragma once

#include <dlfcn.h>

#define REPLACES(symbol) __asm__(symbol) __attribute__((visibility("default")))

/* The engine's own, which is looked up once. */
static inline void *original(const char *symbol, void *_Atomic *kept) {
    if (!*kept) *kept = dlsym(RTLD_NEXT, symbol);
    return *kept;
}
