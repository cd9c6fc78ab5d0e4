/* crawler.h: finding the tables that the files below a folder make, and their kept listings.
 * A crawler is {name, target_prefix, format_filter, table_naming, detect_partitions, schedule_secs,
 * event_driven, options}. */
#pragma once

#include "catalog/catalog.h"

/* Checks a definition and fills in its defaults. The caller owns *out. */
Status crawler_complete(json_t *given, json_t **out, Error *err);
/* The same from the options of CREATE CRAWLER, all of which are text. */
Status crawler_from_options(const char *name, const char *prefix, json_t *options, json_t **out,
                            Error *err);
/* Seconds between its runs, or 0 if it runs only on demand. */
int64_t crawler_period(const json_t *crawler, const Settings *settings);

typedef struct {
    json_t *tables; /* external tables, with names that may clash; the caller releases it */
    size_t skipped_files;
} Crawl;

/* Looks below `folder`, which is the crawler's target or a part of it. */
Status crawl(Access *access, const json_t *crawler, const char *folder, Crawl *out, Error *err);
/* Whether two crawled tables stand for the same group of files. */
bool crawled_alike(const json_t *a, const json_t *b);

/* The files of a crawled table. Local ones are looked at again, so that none is read by an old
 * size or pruned by old ranges. *out dies with arena. */
Status listing_read(const json_t *table, Access *access, Arena *arena, EntryList *out, Error *err);
