/* Commands that repeat. A task runs at each multiple of its period since 1970, so that restarts
 * neither repeat nor put off a daily one. It is [period, the last multiple seen, command]. */
#include "base/json.h"
#include "ingest/command.h"

Status schedule_task(Command *command, Error *err) {
    const char *task = find_word(command->subject, "task");
    const char *options =
        task ? arena_strndup(&command->arena, command->subject, (size_t)(task - command->subject))
             : NULL;
    if (!options)
        return error_set(err, ST_INVALID,
                         "expected schedule time = DURATION and name = NAME task COMMAND");
    task += strlen("task");
    task += strspn(task, " ");
    TRY(options_parse(command, options, &command->options, err));
    options_check(command, command->options, "time name");
    json_int_t period = option_micros(command, "time", 0);
    const char *name = option_text(command, command->options, "name", task);
    TRY(command->status);
    if (!period) return error_set(err, ST_INVALID, "time: expected a duration of a second or more");
    if (json_object_set_new(command->ingest->tasks, name,
                            json_pack("[IIs]", period, micros_now() / period, task)))
        return error_nomem(err);
    return command_remember(command, "task", name, err);
}

Status remove_task(Command *command, Error *err) {
    const char *name = option_text(command, command->options, "name", NULL);
    TRY(command->status);
    if (json_object_del(command->ingest->tasks, name))
        return error_set(err, ST_NOT_FOUND, "there is no task '%s'", name);
    return state_put(command, "task", name, NULL, err);
}

Status get_scheduler(Command *command, Error *err) {
    json_t *rows = command_keep(command, json_array()), *task;
    const char *name;
    pthread_mutex_lock(&command->ingest->commanding);
    json_object_foreach(command->ingest->tasks, name, task) {
        int64_t period = json_integer_value(json_array_get(task, 0));
        reply_add(command, rows,
                  json_pack("[soos]", name, json_duration(period, false),
                            json_moment((micros_now() / period + 1) * period),
                            string_text(json_array_get(task, 2))));
    }
    pthread_mutex_unlock(&command->ingest->commanding);
    return reply_rows(command, rows, "Name|Repeat|Next run|Task", err);
}

void tasks_run_due(Ingest *ingest) {
    pthread_mutex_lock(&ingest->commanding);
    json_t *tasks = json_shallow(ingest->tasks), *task; /* a task may change the others */
    const char *name;
    json_object_foreach(tasks, name, task) {
        json_int_t turn = micros_now() / json_integer_value(json_array_get(task, 0));
        if (turn <= json_integer_value(json_array_get(task, 1))) continue;
        json_integer_set(json_array_get(task, 1), turn);
        Error err;
        if (command_run(ingest, FROM_EXPANDED, string_text(json_array_get(task, 2)), NULL, &err))
            ingest_log_error(ingest, "Scheduler", "%s: %s", name, err.text);
    }
    json_decref(tasks);
    pthread_mutex_unlock(&ingest->commanding);
}
