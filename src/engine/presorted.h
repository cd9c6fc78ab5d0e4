/* presorted.h: an ORDER BY on coordinates that the rows of a scan already follow. */
#pragma once

#include "engine/reduction.h"

/* Sets out->direct if the statement, whose plan has been pushed down, only orders such rows. */
Status presorted_rows(Session *session, const json_t *tree, Reduced *out, Error *err);
