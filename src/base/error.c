#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A message cut at the size limit must still be valid UTF-8, since it goes into JSON and SQL. */
static void drop_cut_character(Error *err) {
    size_t length = strlen(err->text);
    if (length < sizeof err->text - 1) return;
    while (length > 0 && (err->text[length - 1] & 0xC0) == 0x80) length--;
    if (length > 0 && (err->text[length - 1] & 0x80)) length--;
    err->text[length] = '\0';
}

size_t drop_url_queries(char *whole) {
    for (char *text = whole, *url; (url = strstr(text, "http"));) {
        text = url + strlen("http");
        if (strncmp(text + (*text == 's'), "://", strlen("://")) != 0) continue;
        text += strcspn(text, "? \n");
        if (*text != '?') continue;
        char *end = text + strcspn(text, " \n'\"");
        end -= end[-1] == ':';
        memmove(text, end, strlen(end) + 1);
    }
    return strlen(whole);
}

void error_format(Error *err, const char *format, ...) {
    Error fresh; /* the arguments may point into err */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.text, sizeof fresh.text, format, args);
    va_end(args);
    drop_cut_character(&fresh);
    drop_url_queries(fresh.text);
    memcpy(err->text, fresh.text, strlen(fresh.text) + 1);
}

void error_prefix(Error *err, const char *format, ...) {
    Error context;
    va_list args;
    va_start(args, format);
    vsnprintf(context.text, sizeof context.text, format, args);
    va_end(args);
    /* A very long name must leave room for the cause. */
    size_t length = MIN(strlen(context.text), sizeof context.text / 2);
    while ((context.text[length] & 0xC0) == 0x80 && length) length--;
    error_format(err, "%.*s%s: %s", (int)length, context.text, context.text[length] ? "..." : "",
                 err->text);
}
