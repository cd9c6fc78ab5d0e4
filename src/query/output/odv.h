/* odv.h: which columns of a result go where in an Ocean Data View spreadsheet. */
#pragma once

#include "query/output/archive.h"

#define NO_COLUMN SIZE_MAX

typedef enum { ODV_PROFILE, ODV_TIME_SERIES, ODV_TRAJECTORY, ODV_ERROR, ODV_KIND_COUNT } OdvKind;

typedef struct {
    size_t column, flags; /* the second may be NO_COLUMN */
    const char *label, *comment;
    uint64_t significant_digits;
    bool is_meta;
} OdvVariable;

/* The variables begin with these, and are in the order of the file. */
enum { ODV_LONGITUDE, ODV_LATITUDE, ODV_TIME, ODV_DEPTH, ODV_FIXED_COUNT };

typedef struct {
    OdvVariable *variables;
    size_t variable_count;
    size_t key, feature_type; /* either may be NO_COLUMN */
    const char *flag_schema;
    ArchiveMethod compression;
} OdvLayout;

/* From the options; with none, from the columns' names. *out dies with the output's arena. */
Status odv_layout(Output *output, OdvLayout *out, Error *err);
/* The lines before the first row. */
void odv_append_header(const Output *output, const OdvLayout *layout, OdvKind kind, Buffer *out);
/* The format has no escapes, so tabs and line breaks become spaces. */
void odv_append_text(Buffer *out, Bytes text);
