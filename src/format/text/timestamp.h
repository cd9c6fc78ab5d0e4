/* timestamp.h: dates and times as tables spell them: 2024-01-31, 2024/1/31, 31.01.2024, 31/01/2024,
 * 1/31/2024 or 31 Jan 2024, then perhaps a time of day and a zone. */
#pragma once

#include "format/text/records.h"

/* How to take 01/02/2024. */
typedef enum { ORDER_UNKNOWN, ORDER_DAY_FIRST, ORDER_MONTH_FIRST } DateOrder;

typedef struct {
    int64_t micros; /* since 1970, in UTC if the text has a zone */
    bool has_clock;
    bool needs_order;
} Timestamp;

/* Takes the whole span or fails. A date that needs the order fails while it is unknown. */
bool span_to_timestamp(Span text, DateOrder order, Timestamp *out);
