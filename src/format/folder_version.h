/* folder_version.h: a dataset that is a folder can change while its marker does not. */
#pragma once

#include "store/store.h"

/* A version that covers every file below the folder. The list of them dies with arena. */
Status folder_dataset_version(Access *access, const Entry *entry, uint64_t *version,
                              EntryList *files, Arena *arena, Error *err);
