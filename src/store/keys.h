/* keys.h: a bucket's flat keys, seen as folders. */
#pragma once

#include "store/service.h"

/* Lists the folder that the target names, whose path is `folder`. */
Status keys_list(Target *target, const char *folder, const Listing *listing, Error *err);
/* ST_NOT_FOUND unless some key lies below the target. */
Status keys_find_folder(Target *target, Error *err);
