/* survey.h: the datasets that exist, set beside the records that the index holds. */
#pragma once

#include "index/internal.h"

/* Lists the datasets of every format that a path, folder or glob names ("" for all). Folders that
 * only the index still knows are added without entries. */
Status survey_list(const Index *index, Access *access, const char *pattern, Folders *out,
                   Error *err);

/* One name in a folder. */
typedef struct {
    Entry entry;
    const Record *record; /* NULL if pending */
    FileState state;
    Summary summary; /* if analyzed */
} Standing;

typedef struct {
    Standing *items;
    size_t count;
} Standings;

/* How each entry stands, in order of name. Unless `pattern` is NULL, recorded names under it that
 * were not listed are looked for too. *out dies with the loader's arena. */
Status survey_folder(Loader *loader, Access *access, const Folder *folder, const char *pattern,
                     Standings *out, Error *err);

/* Calls visit with the name of each file in the index's own folder. */
typedef Status NameVisitor(void *context, const char *name, Error *err);
Status survey_index_files(const Index *index, NameVisitor *visit, void *context, Error *err);
