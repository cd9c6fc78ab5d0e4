/* upkeep.h: keeps a full disk from stopping the engine, which refuses every later query once it has
 * failed to move its log into the catalog. A failed write to the log harms nothing. Also gives
 * freed memory back. */
#pragma once

#include "query/query.h"

/* Zero-initialise to start. */
typedef struct {
    bool is_postponing;
    int64_t probed, trimmed;
} Upkeep;

/* Postpones those checkpoints while the disk has little room. Fails if the engine has stopped all
 * the same. Call it several times a second. */
Status upkeep_run(Upkeep *upkeep, Lake *lake, const char *data_dir, Error *err);
