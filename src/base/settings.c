#include "base/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "base/machine.h"

#define AS_ROW(kind, field, variable, fallback, meaning) \
    {KIND_##kind, offsetof(Settings, field), #field, variable, fallback, meaning},
const Setting settings_table[] = {SETTINGS(AS_ROW){0}};

static const struct {
    size_t offset;
    uint64_t least, most;
} ranges[] = {
    {offsetof(Settings, port), 0, UINT16_MAX},
    {offsetof(Settings, flight_sql_port), 0, UINT16_MAX},
    {offsetof(Settings, worker_threads), 0, 4096},
    {offsetof(Settings, api_threads), 1, 256},
    {offsetof(Settings, max_queries), 1, 4096},
    {offsetof(Settings, vm_memory_size), 0, INT32_MAX},
    {offsetof(Settings, batch_size), 1, INT32_MAX},
    {offsetof(Settings, query_timeout_secs), 0, INT32_MAX},
    {offsetof(Settings, remote_timeout_secs), 1, 1000000},
    {offsetof(Settings, client_idle_secs), 1, 1000000},
    {offsetof(Settings, upload_idle_secs), 1, 1000000},
};

/* Beacon's switches for what Pharos lacks. Ignoring one that is on would admit other users, or give
 * other columns, than its owner meant. */
static const struct {
    const char *variable, *off, *feature;
} unsupported[] = {
    {"BEACON_OIDC_ENABLED", NULL, "login through OIDC"},
    {"BEACON_HDF5_CONVENTION", "none", "an HDF5 convention"},
};

Status parse_flag(const char *text, bool *out, Error *err) {
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        *out = i % 2;
        if (!strcasecmp(text, words[i])) return ST_OK;
    }
    return error_set(err, ST_INVALID, "'%s' is neither true nor false", text);
}

Status parse_whole_number(const char *text, uint64_t *out, Error *err) {
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno)
        return error_set(err, ST_INVALID, "'%s' is not a whole number", text);
    return ST_OK;
}

static Status parse_number(const char *text, size_t offset, uint64_t *out, Error *err) {
    TRY(parse_whole_number(text, out, err));
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (ranges[i].offset == offset && (*out < ranges[i].least || *out > ranges[i].most))
            return error_set(err, ST_INVALID, "%s is not between %" PRIu64 " and %" PRIu64, text,
                             ranges[i].least, ranges[i].most);
    return ST_OK;
}

static Status assign(Settings *settings, const Setting *setting, const char *text, Error *err) {
    void *field = (char *)settings + setting->offset;
    if (setting->kind == KIND_FLAG) return parse_flag(text, field, err);
    if (setting->kind == KIND_NUMBER) return parse_number(text, setting->offset, field, err);
    *(const char **)field = *text ? text : NULL;
    return ST_OK;
}

static Status refuse_unsupported(Error *err) {
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const char *variable = unsupported[i].variable, *text = getenv(variable);
        if (!text || !*text) continue;
        bool is_on = unsupported[i].off && strcasecmp(text, unsupported[i].off);
        if (!unsupported[i].off) TRY_IN(parse_flag(text, &is_on, err), err, "%s", variable);
        if (is_on)
            return error_set(err, ST_UNSUPPORTED, "%s: %s is not supported", variable,
                             unsupported[i].feature);
    }
    return ST_OK;
}

static const char *read_variable(const Setting *setting) {
    const char *text = getenv(setting->variable);
    bool has_old_name = setting->offset == offsetof(Settings, s3_datasets);
    return !text && has_old_name ? getenv("BEACON_S3_DATA_LAKE") : text;
}

Status settings_load_with(const char *const *overrides, Settings *out, Error *err) {
    for (size_t i = 0; settings_table[i].field; i++) {
        const Setting *setting = &settings_table[i];
        const char *text = overrides && overrides[i] ? overrides[i] : read_variable(setting);
        TRY_IN(assign(out, setting, text && *text ? text : setting->fallback, err), err, "%s",
               setting->variable);
    }
    if (!out->vm_memory_size) out->vm_memory_size = MIN((memory_size() >> 20) / 2, 8192);
    if (!out->worker_threads) out->worker_threads = cpu_count();
    return refuse_unsupported(err);
}
