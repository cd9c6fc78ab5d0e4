/* The routes for those who watch the server. They name no table, file or user. */
#include <inttypes.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/machine.h"
#include "server/handlers.h"

/* Clients choose their calls by this: it is the Beacon whose interface we serve. */
#define BEACON_VERSION "2.0.0-rc.3"

static const double bucket_seconds[DURATION_BUCKETS] = {0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600};

Status handle_health(Request *request, Error *err) {
    reply_text(request, PLAIN_TEXT, "Ok");
    return buffer_status(&request->reply.body, err);
}

static json_t *describe_host(void) {
    struct sysinfo memory;
    struct utsname names;
    if (sysinfo(&memory) || uname(&names)) return NULL;
    json_int_t unit = memory.mem_unit;
    const double load_unit = 1 << SI_LOAD_SHIFT;
    // clang-format off
    return json_pack("{so so so so sI sI sI sI sI sI sI s{sf sf sf}}",
                     "name", json_from_bytes(names.sysname),
                     "host_name", json_from_bytes(names.nodename),
                     "kernel_version", json_from_bytes(names.release),
                     "cpu_arch", json_from_bytes(names.machine),
                     "cpu_count", (json_int_t)cpu_count(),
                     "uptime", (json_int_t)memory.uptime,
                     "total_memory", unit * (json_int_t)memory.totalram,
                     "free_memory", unit * (json_int_t)memory.freeram,
                     "used_memory", unit * (json_int_t)(memory.totalram - memory.freeram),
                     "total_swap", unit * (json_int_t)memory.totalswap,
                     "free_swap", unit * (json_int_t)memory.freeswap,
                     "load_average",
                         "one", (double)memory.loads[0] / load_unit,
                         "five", (double)memory.loads[1] / load_unit,
                         "fifteen", (double)memory.loads[2] / load_unit);
    // clang-format on
}

Status handle_info(Request *request, Error *err) {
    json_t *host = request->server->settings->enable_sys_info ? describe_host() : NULL;
    return reply_json(request,
                      json_pack("{ss ss so?}", "beacon_version", BEACON_VERSION, "pharos_version",
                                PHAROS_VERSION, "system_info", host),
                      err);
}

void counters_add_query(Counters *counters, Outcome outcome, int64_t nanoseconds) {
    size_t bucket = 0;
    while (bucket < DURATION_BUCKETS && (double)nanoseconds > 1e9 * bucket_seconds[bucket])
        bucket++;
    counters->queries[outcome]++;
    counters->durations[bucket]++;
    counters->nanoseconds += (uint64_t)nanoseconds;
}

static void declare(Buffer *out, const char *name, const char *type, const char *meaning) {
    buffer_printf(out, "# HELP pharos_%s %s\n# TYPE pharos_%s %s\n", name, meaning, name, type);
}

static void add_value(Buffer *out, const char *name, const char *meaning, uint64_t value) {
    declare(out, name, strstr(name, "_total") ? "counter" : "gauge", meaning);
    buffer_printf(out, "pharos_%s %" PRIu64 "\n", name, value);
}

static void add_labelled(Buffer *out, const Counters *counters) {
    static const char *const outcomes[] = {"ok", "failed", "cancelled"};
    declare(out, "http_responses_total", "counter", "Replies, by class of status.");
    for (size_t i = 2; i < COUNT_OF(counters->responses); i++)
        buffer_printf(out, "pharos_http_responses_total{status=\"%zuxx\"} %" PRIu64 "\n", i,
                      (uint64_t)counters->responses[i]);
    declare(out, "queries_total", "counter", "Finished queries, by outcome.");
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        buffer_printf(out, "pharos_queries_total{outcome=\"%s\"} %" PRIu64 "\n", outcomes[i],
                      (uint64_t)counters->queries[i]);
}

static void add_durations(Buffer *out, const Counters *counters) {
    uint64_t count = 0;
    declare(out, "query_duration_seconds", "histogram", "From a query's start to its last byte.");
    for (size_t i = 0; i < DURATION_BUCKETS; i++)
        buffer_printf(out, "pharos_query_duration_seconds_bucket{le=\"%g\"} %" PRIu64 "\n",
                      bucket_seconds[i], count += counters->durations[i]);
    count += counters->durations[DURATION_BUCKETS];
    buffer_printf(out,
                  "pharos_query_duration_seconds_bucket{le=\"+Inf\"} %" PRIu64 "\n"
                  "pharos_query_duration_seconds_sum %.6f\n"
                  "pharos_query_duration_seconds_count %" PRIu64 "\n",
                  count, (double)counters->nanoseconds / 1e9, count);
}

static void add_active_queries(Buffer *out, Server *server) {
    uint64_t running = 0, waiting = 0;
    pthread_mutex_lock(&server->lock);
    for (Request *request = server->handled; request; request = request->next)
        if (request->route->is_query) ++*(request->began ? &running : &waiting);
    pthread_mutex_unlock(&server->lock);
    add_value(out, "queries_running", "Queries that are running.", running);
    add_value(out, "queries_waiting", "Queries that are waiting their turn.", waiting);
}

Status handle_prometheus(Request *request, Error *err) {
    Server *server = request->server;
    const Counters *counters = &server->counters;
    Buffer *out = &request->reply.body;
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    reply_header(request, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    add_labelled(out, counters);
    add_durations(out, counters);
    add_active_queries(out, server);
    add_value(out, "files_read_total", "Array files that queries read.", counters->files_read);
    add_value(out, "read_bytes_total", "Bytes that they read.", counters->bytes_read);
    add_value(out, "result_rows_total", "Rows in results.", counters->result_rows);
    add_value(out, "result_bytes_total", "Bytes in results.", counters->result_bytes);
    add_value(out, "peak_memory_bytes", "The most memory held.", 1024 * (uint64_t)usage.ru_maxrss);
    add_value(out, "start_time_seconds", "When the server started, since 1970.",
              (uint64_t)(server->started / NANOS_PER_SECOND));
    return buffer_status(out, err);
}
