/* header_cache.h: parsed datasets that a server keeps between queries, within a bound. It holds
 * metadata alone, keyed by the file's version. Thread-safe. Every function accepts a NULL cache. */
#pragma once

#include "format/format.h"

typedef struct HeaderCache HeaderCache;

/* NULL when out of memory. */
HeaderCache *header_cache_create(size_t bytes);
void header_cache_destroy(HeaderCache *cache);

/* A dataset for the caller to release, or NULL. */
Dataset *header_cache_get(HeaderCache *cache, const Format *format, const Entry *entry);
/* Whether it would keep this entry, which is then worth opening with every variable wanted. */
bool header_cache_admits(HeaderCache *cache, const Entry *entry);
void header_cache_put(HeaderCache *cache, const Format *format, const Entry *entry,
                      Dataset *dataset);
