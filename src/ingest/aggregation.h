/* aggregation.h: rolling aggregation, by the time at which rows arrive. The options of a table, a
 * database or "" are {columns: {name: declaration}, source, derived, is_paused, encoding,
 * tolerance, "limits <column>": {figure: number}}, each member looked up by itself. A declaration
 * is [intervals, micros, time column, target dbms, target table]. Declarations are replaced and
 * never changed, so a request may hold them outside the lock. */
#pragma once

#include "ingest/internal.h"
#include "ingest/summary.h"

typedef struct {
    int64_t number; /* since 1970 */
    Stretch run;
    unsigned passed_limits; /* a bit for each Figure that has been reported */
} Window;

/* The latest windows of one column of one table. */
typedef struct Aggregation {
    struct Aggregation *next;
    char table[TABLE_NAME_ROOM], column[LONGEST_NAME + 1], target[TABLE_NAME_ROOM];
    int64_t micros;
    size_t count;
    Window windows[];
} Aggregation;

typedef enum { FIGURE_COUNT, FIGURE_MIN, FIGURE_MAX, FIGURE_AVG, FIGURES } Figure;
extern const char *const figure_names[FIGURES];
double figure_of(const Stretch *run, Figure figure);

/* Whether "", a database or a table takes in that table or database. */
bool scope_holds(const char *scope, const char *name);

/* These need the lock held. An empty scope or column stands for all. */
json_t *aggregation_option(const Ingest *ingest, const char *table, const char *key);
void aggregations_drop(Ingest *ingest, const char *scope, const char *column);
