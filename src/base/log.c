#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static _Atomic LogLevel threshold = LOG_INFO;

void log_set_level(LogLevel level) {
    threshold = level;
}

void log_write(LogLevel level, const char *format, ...) {
    static const char *const names[] = {"trace", "debug", "info", "warn", "error"};
    if (level < threshold || level >= LOG_OFF) return;
    char message[4096], stamp[32];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ') *c = ' ';
    time_t now = time(NULL);
    struct tm utc;
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &utc));
    fprintf(stderr, "%s %s %s\n", stamp, names[level], message);
}
