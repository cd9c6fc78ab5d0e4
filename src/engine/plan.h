/* plan.h: what the engine's plan says of a statement's sources. A C table function is given
 * no filters, so they are read from the plan: constants folded and typed, and pushed through views,
 * joins and unions. This is the only place that knows a plan's shape. */
#pragma once

#include "engine/term.h"

/* One place where a call is scanned. */
typedef struct PlannedScan {
    struct PlannedScan *next;
    Call *call;
    Terms filters;     /* each must hold for a row to matter */
    const json_t *top; /* the operator, if only the first of those rows by `top_key` matter */
    const Term *top_key;
    struct ForeignCall *foreign;   /* in place of `call` */
    const struct FileGroup *group; /* in place of both */
} PlannedScan;

/* Dies with the statement. */
typedef struct {
    PlannedScan *scans, *other_scans; /* of arrays, and of the rest */
    Terms outputs;                    /* may be fewer than the statement's columns */
    bool is_simple;                   /* it only filters and projects one of `scans` */
    json_t *tree;
    const char *sql; /* set by plan_of_tree */
} Plan;

/* ST_UNSUPPORTED or ST_INVALID if the engine gives no plan. */
Status plan_read(Session *session, const char *sql, bool optimizes, Plan *out, Error *err);
/* The optimised plan of a statement's syntax tree. */
Status plan_of_tree(Session *session, json_t *statement, Plan *out, Error *err);
