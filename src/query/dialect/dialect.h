/* dialect.h: from the users' SQL to the engine's, as far as that needs no catalog.
 *
 * Types are unknown here. A rewrite that depends on one asks with typeof or replace_type, which
 * the planner folds away, so that plans show plain columns, comparisons and aggregates. */
#pragma once

#include "engine/engine.h"
#include "query/dialect/node.h"

/* Parses one query and rewrites its expressions. `text` receives what was parsed, which is good to
 * run while edits->changed is false. The caller owns *out. */
Status dialect_parse(Session *session, const char *sql, Buffer *text, Edits *edits, json_t **out,
                     Error *err);
/* Blanks out, outside quotes, the byte order marks and Unicode spaces of saved or pasted text. */
void dialect_plain_spaces(char *sql);
/* Appends SQL that is not a query, such as a column's definition, as the engine spells it. */
void dialect_respell(const char *sql, Buffer *out);
/* Makes one of the engine's messages speak of the user's SQL. */
void dialect_reword(Error *err, const char *sql);

/* The rest is for this folder. */

/* One pass over a tree. */
typedef struct {
    Session *session;
    Buffer *text;
    Edits *edits;
    size_t depth;      /* of queries within queries */
    size_t subqueries; /* of them, those within expressions */
    size_t tokens;
    bool uses_series_name; /* for a column, as the engine has it */
    size_t repeated;       /* nodes that repetition adds */
    Error *err;
} Walk;

/* Appends a query as the engine spells it. `alias` is a keyword to take for a name, or NULL. */
void respell_query(const char *sql, const char *alias, Buffer *out);
/* Names those of a list of columns that have no alias, as Beacon does. `from` may be NULL. */
Status name_columns(Walk *walk, json_t *items, const json_t *from);
/* Marks a sum that is the operand of a cast. */
#define IS_CAST "pharos_is_cast"

Status rewrite_call(Walk *walk, json_t *node);
/* For a WHERE, before it is rewritten. NULL and false are alike there, so that date_trunc may
 * prune. */
void prepare_filter(json_t *node, Edits *edits);
/* Of its FROM. */
Status guard_asof_joins(Walk *walk, json_t *select);
void rewrite_comparison(json_t *node, Edits *edits);
/* Whether it did. */
bool rewrite_cast(json_t *node, Edits *edits);
/* For arrow_cast and try_arrow_cast. */
Status rewrite_arrow_cast(json_t *node, Edits *edits, Error *err);
