/* select.h: the syntax tree of a SELECT that aggregates, taken apart for reduction.c. */
#pragma once

#include "engine/partials.h"

/* The parts of one SELECT. Each list borrows nodes from `node`, a copy of the original. */
typedef struct {
    json_t *node;
    json_t *aggregates, *plain_items, *keys, *names;
    json_t *name_owners; /* the item or key that each name stands in */
    bool is_refused, has_window, has_unvetted_call;
    Finish *finishes;   /* for each item */
    size_t loose_names; /* outside aggregates */
} Select;

/* A quick look, which rules most nodes out. */
bool select_may_reduce(json_t *node);
/* Fills the empty lists from `node`; false if it has a shape that is not reduced. */
bool select_read(Select *select);
/* The place among the probes of the plain item or key that an expression of ORDER BY stands for;
 * SIZE_MAX if there is none. */
size_t select_ordered_probe(const Select *select, const json_t *expression);
/* Whether the plain items come first and include all keys, and so settle an ORDER BY ALL. */
bool select_leads_with_keys(const Select *select);
/* Plain items, with their aliases; keys; names; then each aggregate's arguments and filter.
 * The caller owns the list; NULL when out of memory. */
json_t *select_probes(const Select *select);
