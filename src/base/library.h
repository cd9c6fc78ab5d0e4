/* library.h: shared libraries that are loaded on first use, so that start-up pays for none.
 *
 *     #define SYMBOLS(X) X(nc_open) X(nc_close)
 *     LIBRARY_DEFINE(netcdf, SYMBOLS)
 *     ...
 *     TRY(netcdf_load(err));
 *     netcdf.nc_open(...);
 *
 * The name is one that CMakeLists.txt passes to lazy_library(). Where several files share a
 * library, put LIBRARY_DECLARE in a header and LIBRARY_IMPLEMENT in one of them. */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"
#include "sonames.h"

/* Fills `table` with the address of each symbol, once. Thread-safe. */
Status library_load(const char *soname, const char *const *symbols, void *table,
                    atomic_bool *loaded, Error *err);

/* The path `relative` to the folder of the library that holds `symbol`; false if nothing is there.
 * What a library needs at run time then moves with an installation. */
bool library_find_beside(const void *symbol, const char *relative, char path[PATH_MAX]);

#define LIBRARY_MEMBER(symbol) __typeof__(symbol) *(symbol);
#define LIBRARY_SYMBOL_TEXT(symbol) #symbol,
/* The second step lets a header rename a symbol with a macro. */
#define LIBRARY_SYMBOL(symbol) LIBRARY_SYMBOL_TEXT(symbol)

#define LIBRARY_LOADER(name, SYMBOLS)                                       \
    Status name##_load(Error *err) {                                        \
        static const char *const symbols[] = {SYMBOLS(LIBRARY_SYMBOL) 0};   \
        static atomic_bool loaded;                                          \
        return library_load(SONAME_##name, symbols, &(name), &loaded, err); \
    }

#define LIBRARY_DEFINE(name, SYMBOLS)               \
    static struct { SYMBOLS(LIBRARY_MEMBER) } name; \
    static LIBRARY_LOADER(name, SYMBOLS)

#define LIBRARY_DECLARE(name, SYMBOLS)                             \
    extern struct name##_library { SYMBOLS(LIBRARY_MEMBER) } name; \
    Status name##_load(Error *err);

#define LIBRARY_IMPLEMENT(name, SYMBOLS) \
    struct name##_library name;          \
    LIBRARY_LOADER(name, SYMBOLS)
