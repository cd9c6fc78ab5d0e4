/* internal.h: the state behind query.h, for the files that run statements. */
#pragma once

#include <pthread.h>

#include "query/query.h"

struct Lake {
    const Settings *settings;
    bool is_server;
    Arena arena;
    const char *tables, *indexes, *temporary; /* absolute folders, which need not exist */
    Pool *workers;
    Store *store;
    Index *index; /* NULL if it is turned off */
    Engine *engine;
};

struct Query {
    Lake *lake;
    Caller caller;
    Access access;
    Session *session;
    Result *result;
};
