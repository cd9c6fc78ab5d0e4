#include "engine/reduction.h"

Status reduction_rewrite(Session *session, const json_t *tree, bool runs, const char **sql,
                         Error *err) {
    (void)session, (void)tree, (void)runs, (void)sql, (void)err;
    return ST_OK;
}
