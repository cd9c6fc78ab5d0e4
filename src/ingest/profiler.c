/* `set profiler`: the time that requests and the operator spend in each of their steps. */
#include "ingest/command.h"

static const char *const target_names[PROFILED_TARGETS] = {"operator", "get", "put", "post"};

int64_t profiler_step(Ingest *ingest, Profiled target, const char *step, int64_t began) {
    int64_t now = clock_steady();
    if (!ingest->is_profiled[target]) return now;
    pthread_mutex_lock(&ingest->lock);
    json_t *sums = json_object_get(ingest->profiles[target], step);
    json_object_set_new(ingest->profiles[target], step,
                        json_pack("[II]", json_integer_value(json_array_get(sums, 0)) + 1,
                                  json_integer_value(json_array_get(sums, 1)) + now - began));
    pthread_mutex_unlock(&ingest->lock);
    return now;
}

static Profiled option_target(Command *command) {
    const char *name = option_text(command, command->options, "target", NULL);
    for (Profiled target = 0; target < PROFILED_TARGETS; target++)
        if (!strcasecmp(name, target_names[target])) return target;
    option_fail(command, "target", "operator, get, put or post");
    return PROFILED_OPERATOR;
}

Status set_profiler(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    Profiled target = option_target(command);
    TRY(command->status);
    if (!words_have("on off", command->subject))
        return error_set(err, ST_INVALID, "expected on or off");
    bool is_on = !strcasecmp(command->subject, "on");
    pthread_mutex_lock(&ingest->lock);
    if (is_on) {
        json_decref(ingest->profiles[target]);
        ingest->profiles[target] = json_object();
    }
    ingest->is_profiled[target] = is_on;
    pthread_mutex_unlock(&ingest->lock);
    return ST_OK;
}

Status get_profiler_output(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    Profiled target = option_target(command);
    json_t *rows = command_keep(command, json_array()), *sums;
    const char *step;
    pthread_mutex_lock(&ingest->lock);
    json_object_foreach(ingest->profiles[target], step, sums) reply_add(
        command, rows,
        json_pack("[sOo]", step, json_array_get(sums, 0),
                  json_duration(json_integer_value(json_array_get(sums, 1)) / 1000, true)));
    pthread_mutex_unlock(&ingest->lock);
    return reply_rows(command, rows, "Step|Calls|Time", err);
}
