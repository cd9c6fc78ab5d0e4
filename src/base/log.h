/* log.h: one line per event on standard error. Thread-safe. */
#pragma once

#include "base/macros.h"

typedef enum { LOG_TRACE, LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR, LOG_OFF } LogLevel;

void log_set_level(LogLevel level);
/* Control characters become spaces, so that a user's text cannot forge a line. */
void log_write(LogLevel level, const char *format, ...) PRINTF_LIKE(2, 3);
