/* patterns.h: an open store's forms, made ready for queries. */
#pragma once

#include "format/bundle/bundle.h"

enum { CACHED_STORE, CACHED_COLUMN, CACHED_BLOCK, CACHED_SUMMARIES };

/* A variable or attribute that some dataset has. */
typedef struct {
    Label label;
    const char *text;   /* of the label */
    const char *stored; /* the name of its column in the store */
    size_t number;
} Strand;

/* The strands of a variable or group. */
typedef struct {
    const Strand *own;     /* NULL for a group */
    Attributes attributes; /* with blank values */
    const Strand **attribute_strands;
} Holdings;

typedef struct {
    const Schema *schema;
    /* Variables and groups have no attributes here. A variable's storage is its Holdings. */
    Dataset dataset;
    Holdings *groups;
    size_t first;      /* its first dataset */
    size_t strand_end; /* its strands have lower numbers */
} Pattern;

typedef struct {
    Bundle bundle;
    SchemaSet *schemas;
    Pattern *patterns; /* for each form */
    size_t *order;     /* of the datasets that have a form */
    size_t order_count;
    Strand **strands; /* as the forms bring them in */
    size_t strand_count;
    Map by_label;
} OpenBundle;

/* Each dataset starts as a copy of `blank`. */
Status patterns_make(OpenBundle *open, const Dataset *blank, Error *err);
