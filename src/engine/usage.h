/* usage.h: which columns a statement can see. Where no star can show the rest, a source offers only
 * the columns that the statement names, and so parses and binds only those. */
#pragma once

#include "engine/internal.h"

/* Sets session->wanted if that changes nothing about the statement. */
Status usage_narrow(Session *session, json_t *statement, Error *err);
