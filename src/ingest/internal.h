/* internal.h: the state behind ingest.h. Locks are taken in this order: `commanding`,
 * `subscriptions_lock`, `lock`, the journal's. */
#pragma once

#include "base/clock.h"
#include "ingest/ingest.h"
#include "ingest/load.h"
#include "query/member.h"

enum { MOST_OPERATORS = 64, MOST_HELPERS = 32, MOST_TABLES = 100000, QUERY_SECONDS = 10 };
enum { TABLE_NAME_ROOM = 2 * (LONGEST_NAME + 1) };

typedef struct {
    int64_t micros; /* 0 for no limit on age */
    uint64_t bytes;
    bool is_immediate;
} Threshold;

#define DEFAULT_THRESHOLD ((Threshold){60 * MICROS_PER_SECOND, 10000, false})

/* An entry of the journal that waits to be loaded. */
typedef struct {
    uint64_t position;
    int64_t arrived;
    uint32_t size, text_size, rows;
    EntryKind kind;
} Pending;

typedef struct {
    uint64_t loads, rows, errors;
    int64_t micros;
} LoadTally;

/* A table's buffer. It lasts as long as the server. Times are in microseconds since 1970. */
typedef struct Stream {
    char name[TABLE_NAME_ROOM]; /* "database.table" */
    Buffer pending;             /* of Pending */
    uint64_t bytes, rows;       /* of those */
    uint64_t loaded;            /* the position of the last entry that has left it */
    int64_t ledger_row;         /* see load.h; only for the thread that loads it */
    uint64_t urgent;            /* entries up to this position do not wait for a threshold */
    Threshold threshold;
    bool is_loading, is_queued;
    size_t most_entries; /* in a load, while one that the table refuses is being sought */
    int64_t retry_at;
    struct Stream *next, *next_due;

    uint64_t files, file_rows, calls, streamed_rows, immediate_rows;
    int64_t last_arrival, first_load, last_load, last_failure;
    json_t *failure;
    LoadTally total, recent;         /* the second since `reset dynamic stats` */
    LoadTally total_sql, recent_sql; /* likewise, of .sql files on their way to the journal */
    int64_t last_sql;
} Stream;

typedef enum { ARCHIVE_IF_UNLOGGED, ARCHIVE_ALWAYS, ARCHIVE_NEVER } Archiving;

typedef struct {
    size_t threads; /* 0 while it is stopped */
    bool may_create, compresses, records_files;
    Archiving archiving;
    json_t *tables; /* the only ones that take rows, as keys; NULL for all */
} OperatorOptions;

#define DEFAULT_OPERATOR ((OperatorOptions){2, .may_create = true, .compresses = true})

/* AnyLog's, in the names of files in the error folder. */
#define REFUSED_MARK "err_16"
#define REPEATED_MARK "err_86"

#define TSD_INFO "almgm.tsd_info"

typedef struct {
    const char *watch, *archive, *error;
} Folders;

typedef struct {
    Ingest *ingest;
    size_t number;
    pthread_t thread;
} Operator;

typedef enum {
    PROFILED_OPERATOR,
    PROFILED_GET,
    PROFILED_PUT,
    PROFILED_POST,
    PROFILED_TARGETS
} Profiled;

struct Ingest {
    Intake intake;
    Lake *lake; /* NULL in a helper, which has only tallies and a log */
    IngestHost host;
    Journal *journal;
    int64_t started;
    atomic_bool is_stopping, is_profiled[PROFILED_TARGETS];
    _Atomic int64_t next_file_id; /* in tsd_info; 0 until that has been read */
    SecretKeys own_keys;          /* see state.c */

    pthread_mutex_t
        commanding; /* recursive; held by commands that change something, and guards these */
    json_t *variables, *partitions, *tasks, *ports;
    pthread_t streamer, watcher;
    bool has_streamer, has_watcher;

    pthread_rwlock_t subscriptions_lock; /* read while one is used */
    struct Subscription *subscriptions;
    int last_subscription;

    pthread_mutex_t lock; /* guards the rest, and the streams */
    pthread_cond_t due, loaded, stopping;
    Arena arena;
    json_t *remembered; /* see state.c */
    struct Broker *broker;
    Folders folders;
    OperatorOptions options;
    Operator operators[MOST_OPERATORS + MOST_HELPERS];
    size_t operator_count;
    Map streams;
    Stream *first_stream, **streams_end, *first_due, **due_end;
    size_t embedded_loads;  /* that are under way */
    uint64_t unshed_bytes;  /* that they have loaded since the engine last dropped as many */
    size_t waiting_queries; /* whose sessions are idle until those end */
    bool is_shedding;
    Buffer spare; /* the memory of the last load, kept for so many ticks */
    int spare_ticks;
    json_t *thresholds;             /* by "", database or table: [micros, bytes, is_immediate] */
    Database *embedded, *databases; /* the list also has those that were disconnected */
    Map connected;
    const Database *switching; /* takes no new load, since a database is leaving it */
    struct Helper *helpers[MOST_HELPERS];
    size_t helper_count, helper_turn;
    struct Aggregation *aggregations;
    json_t *aggregation_options; /* by table or database */
    json_t *policies;            /* by id: mappings, which are replaced and never changed */
    Map receipts;                /* see receipts.h */
    json_t *errors;
    uint64_t error_count, flushed_rows;
    uint64_t summarised_rows, summarised_errors; /* at the last `get operator summary` */
    int64_t summarised_at;
    json_t *query_log, *last_queries;
    json_t *profiles[PROFILED_TARGETS];             /* by step: [calls, nanoseconds] */
    int64_t logged_query_micros, query_timer_start; /* the first is negative while the log is off */
    uint64_t query_times[QUERY_SECONDS], query_count;
};

static inline int64_t micros_now(void) {
    return clock_now() / 1000;
}

/* ingest.c */
/* With no lake, journal or threads. NULL when out of memory. */
Ingest *ingest_create(void);
/* Waits that long, or less if it is stopping; false if it is. */
bool ingest_pause(Ingest *ingest, int milliseconds);
Folders ingest_folders(Ingest *ingest);
void ingest_log_error(Ingest *ingest, const char *thread, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Keeps what no table took in the error folder, under a name that begins with `stem`. */
Status ingest_set_aside(Ingest *ingest, const char *stem, Span text, const char *reason,
                        Error *err);
/* "database.table", both normalized. */
Status table_name(const char *database, const char *table, char out[TABLE_NAME_ROOM], Error *err);

/* stream.c. Those down to stream_note_load need the lock held. */
/* Makes it if need be; NULL when out of memory. */
Stream *stream_named(Ingest *ingest, Span name);
/* The store of a database's name, or of a table's. */
Database *database_of(Ingest *ingest, const char *name);
/* The member of an object for a table, or else for its database, or else for "". */
json_t *scoped_member(const json_t *object, const char *name);
Threshold threshold_of(const Ingest *ingest, const char *name);
/* Queues it for the operator if it is due. */
void stream_review(Ingest *ingest, Stream *stream);
void stream_note_load(Stream *stream, Status outcome, uint64_t rows, int64_t began,
                      const Error *err);
/* Counts a .sql file, if its table has a stream. Takes the lock. */
void stream_note_sql(Ingest *ingest, const char *name, Status outcome, uint64_t rows,
                     int64_t began);
/* At the start: drops entries up to each table's position in `loaded`. */
void streams_skip_loaded(Ingest *ingest, const json_t *loaded);
Status stream_add(Ingest *ingest, const JournalEntry *entry, Error *err);
/* Returns when the rows that a table, a database or with NULL every table has acknowledged are
 * loaded. */
Status streams_load(Ingest *ingest, const char *name, Error *err);
/* Has each table of the embedded store that has rows exist. */
Status streams_create_tables(Ingest *ingest, Error *err);
/* A caller of those two that has a query open counts it in before, and out after. */
void streams_count_waiting(Ingest *ingest, int queries);
/* Starts threads until there are as many as the options and the helpers ask for. */
Status operator_adjust(Ingest *ingest, Error *err);
void *streamer_run(void *context);

/* watch.c */
enum { ORIGIN_FILE = 'F', ORIGIN_SUBSCRIPTION = 'S' };
void *watcher_run(void *context);
/* Removes a watched file whose rows are in the journal. */
Status watch_settle(const char *path, Error *err);

/* helper.c */
/* False if no helper is free for it. */
bool helper_load(Ingest *ingest, Database *database, const Load *load, Status *outcome, Error *err);
void helpers_stop(Ingest *ingest);

/* profiler.c. Counts a step that ends now, and gives that time. Both are of clock_steady. */
int64_t profiler_step(Ingest *ingest, Profiled target, const char *step, int64_t began);

/* schedule.c */
void tasks_run_due(Ingest *ingest);
