/* turns.h: which query runs next. The last quarter of the turns is kept for users who have few, so
 * that no one user's queries can keep all the others waiting. The server's lock guards it all. */
#pragma once

#include "server/internal.h"

/* Passes a query's job to the pool, now or when its turn comes. False if no thread can start. */
bool turns_ask(Request *request);
/* Lets a query that is waiting fail at once. */
void turns_skip(Request *request);
/* At the end of its job, once it is off the server's list. */
void turns_release(Request *request);
