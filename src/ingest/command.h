/* command.h: AnyLog's commands, `verb noun [subject] [where key = value and ...]`. */
#pragma once

#include "ingest/internal.h"

typedef enum {
    FROM_REQUEST,
    FROM_CONSOLE,
    FROM_SCRIPT,
    FROM_EXPANDED, /* part of another command, whose variables have been put in */
    FROM_STATE,    /* stored, and run again at the start */
} CommandSource;

typedef struct {
    Ingest *ingest;
    CommandSource source;
    Query *query; /* a request's, or see command_open_query */
    bool may_change;
    const char *text;    /* all of it, with the values of its variables */
    const char *subject; /* what follows its first words, up to `where` */
    json_t *options; /* text, or an object for brackets, or an array of those if a key repeats */
    Buffer *out;
    Arena arena;
    json_t *kept;
    Status status; /* of the first option that was wrong */
    Error *err;
} Command;

typedef Status Action(Command *command, Error *err);

/* command.c. `out` may be NULL. */
Status command_run(Ingest *ingest, CommandSource source, const char *text, Buffer *out, Error *err);
/* Takes a value, which may be NULL, and lends it until the command ends. */
json_t *command_keep(Command *command, json_t *value);

/* The request's query, or else one of the super-user's that lasts as long as the command. */
Status command_open_query(Command *command, Query **out, Error *err);

/* options.c. Failure is sticky: read the options, then check command->status once. */
/* Reads `key = value and ...` into a new object that the command keeps. */
Status options_parse(Command *command, const char *text, json_t **out, Error *err);
/* `keys` has spaces between them; one that ends in '*' stands for all that begin like it. */
void options_check(Command *command, json_t *options, const char *keys);
void option_fail(Command *command, const char *key, const char *expected);
/* With a NULL fallback the option is required. */
const char *option_text(Command *command, const json_t *options, const char *key,
                        const char *fallback);
bool option_switch(Command *command, const json_t *options, const char *key, bool fallback);
uint64_t option_number(Command *command, const char *key, uint64_t fallback, uint64_t least,
                       uint64_t most);
int64_t option_micros(Command *command, const char *key, int64_t fallback);
uint64_t option_bytes(Command *command, const char *key, uint64_t fallback);
/* Normalized, as a column's or a database's. */
const char *option_name(Command *command, const char *key, const char *fallback);
/* "", "database" or "database.table", from `dbms` and `table`. */
const char *option_scope(Command *command);
/* "database.table", of which both are required. */
const char *option_table(Command *command);
/* The values of a key that may repeat, as an array that the command keeps. */
json_t *option_values(Command *command, const json_t *options, const char *key);
/* Adds a key for each of a list such as "lab.oven, plant.*", where a star leaves the database's
 * name. */
Status parse_tables(const char *list, json_t *tables, Arena *arena, Error *err);
/* Where a word stands outside quotes and brackets, or NULL. */
const char *find_word(const char *text, const char *word);

typedef enum {
    UNIT_SECOND,
    UNIT_MINUTE,
    UNIT_HOUR,
    UNIT_DAY,
    UNIT_WEEK,
    UNIT_MONTH,
    UNIT_YEAR,
    UNIT_COUNT
} TimeUnit;
extern const char *const unit_names[UNIT_COUNT];
/* A month counts 30 days, and a year 365. */
extern const int64_t unit_seconds[UNIT_COUNT];
/* `[n] unit`, where a bare number counts seconds. */
bool parse_period(const char *text, int64_t *count, TimeUnit *unit);

/* state.c: what outlasts a restart. */
/* The command runs again at each start, in the place of any earlier one with this key. */
Status command_remember(Command *command, const char *kind, const char *name, Error *err);
/* The same with other text, or with NULL to forget. */
Status state_put(Command *command, const char *kind, const char *name, const char *text,
                 Error *err);
/* These two need the lock held. */
Status state_note(Command *command, const char *kind, const char *name, const char *text,
                  Error *err);
Status state_save(Ingest *ingest, Error *err);
Status state_restore(Ingest *ingest, Error *err);

/* script.c */
/* Joins lines, drops comments and puts in the values of variables. */
Status command_expand(Command *command, const char *text, Error *err);
Status script_run(Ingest *ingest, const char *path, Buffer *out, Error *err);
/* `[set] name = value` */
bool is_assignment(const char *text);
/* `!name` alone */
bool is_variable(const char *text);
Status show_variable(Command *command, const char *name, Error *err);
Action assign_variable, process_script, run_if, get_dictionary;

/* reply.c */
/* Adds an item and takes it. */
void reply_add(Command *command, json_t *rows, json_t *row);
bool reply_wants_json(Command *command);
/* Rows are arrays, and `headings` has | between them. It gives a table, or JSON objects. */
Status reply_rows(Command *command, json_t *rows, const char *headings, Error *err);
json_t *rows_as_objects(Command *command, json_t *rows, const char *headings);
/* A table whose first row is its headings, in the style of a status or of a query. */
Status reply_grid(Command *command, json_t *rows, bool is_status, Error *err);
Status reply_json_value(Command *command, json_t *value, Error *err);
void json_write(Buffer *out, json_t *value);
/* A string as it is, null as nothing, and anything else as JSON. */
void cell_append_text(Buffer *out, json_t *cell);
/* With commas between thousands. */
void append_grouped(Buffer *out, const char *number);
/* HH:MM:SS */
json_t *json_duration(int64_t micros, bool has_fraction);
/* "" for 0. */
json_t *json_moment(int64_t micros);

/* settings.c */
typedef struct {
    const char *host; /* NULL for every interface */
    unsigned port;
} Address;
Address option_address(Command *command);
Action set_threshold, flush_buffers, run_operator, exit_operator, run_streamer, run_rest_server;
/* databases.c */
Action connect_dbms, disconnect_dbms, drop_stored_table, get_databases, get_columns;
Database *current_store(Ingest *ingest, const char *name);
/* Loads what waits for a table, and lends a link to its store. */
Status command_link(Command *command, const char *name, Link **out, Error *err);
/* partition.c */
Action set_partition, drop_partition, get_partitions;
/* schedule.c */
Action schedule_task, remove_task, get_scheduler;
/* status.c */
/* Replies with rows that the lock guards. */
Status reply_log(Command *command, const json_t *log, const char *headings, Error *err);
Action get_status, get_streaming, get_streaming_config, get_operator, get_operator_inserts,
    get_operator_summary, get_processes, get_error_log, reset_error_log, get_dynamic_stats,
    reset_dynamic_stats;
/* sql.c and profile.c */
Action run_sql, get_queries_time, reset_query_timer, set_query_log, get_query_log, reset_query_log,
    query_status, query_explain;
/* subscription.c and broker.c */
Action run_msg_client, run_kafka_consumer, exit_msg_client, get_msg_client, run_broker, exit_broker;
/* policy.c */
Action check_policy, insert_policy, drop_policy, get_policies;
/* tsd_info.c */
Action create_tsd_info;
/* helper.c */
Action run_helpers, get_helpers, command_helpers;
/* profiler.c */
Action set_profiler, get_profiler_output;
/* aggregation_commands.c */
Action set_aggregation, set_aggregation_ingest, set_aggregation_encoding,
    set_aggregation_thresholds, set_aggregation_frequency, reset_aggregations, get_aggregations,
    get_aggregation_by_time, get_aggregation_configs;
