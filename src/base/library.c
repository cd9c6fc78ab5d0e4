#include "base/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static Status resolve(const char *soname, const char *const *symbols, char *table, Error *err) {
    void *library = dlopen(soname, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return error_set(err, ST_UNSUPPORTED, "cannot load %s", dlerror());
    for (size_t i = 0; symbols[i]; i++) {
        void *address = dlsym(library, symbols[i]);
        if (!address) return error_set(err, ST_UNSUPPORTED, "%s lacks %s", soname, symbols[i]);
        memcpy(table + i * sizeof address, &address, sizeof address);
    }
    return ST_OK;
}

Status library_load(const char *soname, const char *const *symbols, void *table,
                    atomic_bool *loaded, Error *err) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (*loaded) return ST_OK;
    pthread_mutex_lock(&lock);
    Status st = *loaded ? ST_OK : resolve(soname, symbols, table, err);
    *loaded = st == ST_OK;
    pthread_mutex_unlock(&lock);
    return st;
}

bool library_find_beside(const void *symbol, const char *relative, char path[PATH_MAX]) {
    Dl_info library;
    if (!dladdr(symbol, &library)) return false;
    const char *slash = strrchr(library.dli_fname, '/');
    snprintf(path, PATH_MAX, "%.*s/%s", slash ? (int)(slash - library.dli_fname) : 0,
             library.dli_fname, relative);
    return access(path, R_OK) == 0;
}
