/* remote.h: the kinds of system that a table may lie in. */
#pragma once

#include "engine/foreign.h"

/* All of it outlives the table that is opened from it. */
typedef struct Remote {
    const char *name;      /* of the table or the attached catalog, here */
    const char *location;  /* as in LOCATION or ATTACH */
    const json_t *options; /* text by lower-case key, with the credentials of any secret among it */
    const char *from;      /* in an attached catalog: a table's name or a query, in its SQL */
    bool is_statement;     /* the latter */
    const Settings *settings;
    Access *access;
} Remote;

/* Connects, and reads the columns. Its messages name the remote. */
typedef Status RemoteOpen(const Remote *remote, ForeignTable **out, Error *err);

/* For the word after STORED AS; NULL if that is no remote's. */
RemoteOpen *remote_opener(const char *kind);

/* Another Pharos or a Beacon. A statement that it refuses is ST_INVALID. */
RemoteOpen flight_open;
/* Appends `table` or `schema.table`, as in a LOCATION, as a name in its SQL. */
void flight_write_name(const char *path, Buffer *sql);
