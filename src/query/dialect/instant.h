/* instant.h: a literal date or time, spelled as the text of a calendar column is. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum { DATE_LENGTH = sizeof "2000-02-30" - 1, TIME_LENGTH = sizeof "2000-02-30T00:00:00" - 1 };

/* One instant as text. On one day these spellings sort in the order plain, day, full. */
typedef struct {
    char plain[40]; /* as it was written */
    char day[40];   /* 2000-02-30T */
    char full[40];  /* as calendar columns have it */
    bool is_typed;
    bool is_loose;       /* as 2000/2/30 or with a zone, which sort far from the other two */
    bool needs_calendar; /* its zone moves it past the 28th or before the 1st, so `full` is unknown
                          */
} Instant;

/* False if the node is no such literal. */
bool instant_of(const json_t *literal, Instant *out);
