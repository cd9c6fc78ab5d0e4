#include "base/settings.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <strings.h>

#include "base/pool.h"

typedef enum { KIND_TEXT, KIND_SECRET, KIND_NUMBER, KIND_FLAG } Kind;

typedef struct {
    Kind kind;
    size_t offset;
    const char *variable, *fallback, *meaning;
} Setting;

#define AS_ROW(kind, field, variable, fallback, meaning) \
    {KIND_##kind, offsetof(Settings, field), variable, fallback, meaning},
static const Setting table[] = {SETTINGS(AS_ROW)};

static Status parse_flag(const char *text, bool *out, Error *err) {
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        *out = i % 2;
        if (!strcasecmp(text, words[i])) return ST_OK;
    }
    return error_set(err, ST_INVALID, "'%s' is neither true nor false", text);
}

static Status assign(Settings *settings, const Setting *setting, const char *text, Error *err) {
    void *field = (char *)settings + setting->offset;
    if (setting->kind == KIND_FLAG) return parse_flag(text, field, err);
    if (setting->kind != KIND_NUMBER) {
        *(const char **)field = *text ? text : NULL;
        return ST_OK;
    }
    char *end;
    errno = 0;
    *(uint64_t *)field = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno)
        return error_set(err, ST_INVALID, "'%s' is not a whole number", text);
    return ST_OK;
}

Status settings_load(Settings *out, Error *err) {
    for (const Setting *s = table; s < table + COUNT_OF(table); s++) {
        const char *text = getenv(s->variable);
        TRY_IN(assign(out, s, text && *text ? text : s->fallback, err), err, "%s", s->variable);
    }
    if (!out->worker_threads) out->worker_threads = cpu_count();
    return ST_OK;
}
