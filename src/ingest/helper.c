/* Helpers: processes that load into PostgreSQL. The journal stays with the server, which hands a
 * helper one load at a time, and gives the load to another if it gets no answer. A message is a
 * size (8 bytes), a JSON head with a NUL, and for a load its positions and entries. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "ingest/child.h"
#include "ingest/command.h"

typedef struct Helper {
    int id, socket;
    pid_t process;
    bool is_busy;
} Helper;

static bool send_all(int socket, Span bytes) {
    while (bytes.size) {
        ssize_t sent = send(socket, bytes.at, bytes.size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) return false;
        bytes = span_skip(bytes, (size_t)MAX(sent, 0));
    }
    return true;
}

static bool receive_all(int socket, char *out, size_t size) {
    for (ssize_t got; size; out += got, size -= (size_t)got) {
        if ((got = recv(socket, out, size, MSG_WAITALL)) == 0 || (got < 0 && errno != EINTR))
            return false;
        got = MAX(got, 0);
    }
    return true;
}

/* Takes the head. `load` may be NULL. */
static bool send_message(int socket, json_t *head, const Load *load) {
    char *text = json_compact(head);
    json_decref(head);
    if (!text) return false;
    uint64_t size = 0;
    Span parts[4] = {{(const char *)&size, sizeof size}, {text, strlen(text) + 1}};
    if (load) {
        parts[2] = (Span){(const char *)load->positions, load->count * sizeof(uint64_t)};
        parts[3] = load->bytes;
    }
    size = parts[1].size + parts[2].size + parts[3].size;
    bool is_sent = true;
    for (size_t i = 0; i < COUNT_OF(parts); i++) is_sent = is_sent && send_all(socket, parts[i]);
    free(text);
    return is_sent;
}

/* Gives the head, or NULL. */
static json_t *receive_message(int socket, Buffer *message) {
    uint64_t size;
    message->size = 0;
    if (!receive_all(socket, (char *)&size, sizeof size) || !buffer_extend(message, size) ||
        !receive_all(socket, (char *)message->data, size))
        return NULL;
    return json_loads((const char *)message->data, 0, NULL);
}

static Status serve_load(Ingest *ingest, const json_t *head, Span rest, Error *err) {
    json_t *options = json_object_get(head, "database");
    Database *database = ingest->databases;
    while (database && !json_equal(database->options, options)) database = database->next;
    if (!database && (database = database_create(&driver_postgres, NULL, options))) {
        database->next = ingest->databases;
        ingest->databases = database;
    }
    size_t count = (size_t)json_integer_value(json_object_get(head, "count"));
    uint64_t *positions = malloc(count * sizeof *positions), rows = 0;
    Load load = {(uint64_t)json_integer_value(json_object_get(head, "journal")),
                 json_text(head, "name"),
                 json_is_true(json_object_get(head, "may_create")),
                 count,
                 positions,
                 span_skip(rest, count * sizeof *positions),
                 NULL};
    Stream *stream = stream_named(ingest, span_of(load.name));
    int64_t began = micros_now();
    Status st = database && positions && stream ? ST_OK : error_nomem(err);
    if (!st) memcpy(positions, rest.at, count * sizeof *positions);
    if (!st) st = load_rows(database, &load, err);
    for (JournalEntry entry; entry_next(&load.bytes, &entry);) rows += entry.rows;
    if (stream) stream_note_load(stream, st, rows, began, err);
    if (st) ingest_log_error(ingest, "Operator", "%s: %s", load.name, err->text);
    free(positions);
    return st;
}

int ingest_helper_main(void) {
    log_set_level(LOG_OFF); /* the server logs what it is told */
    Ingest *ingest = ingest_create();
    Buffer message = {0}, out = {0};
    for (json_t *head; ingest && (head = receive_message(STDIN_FILENO, &message));
         json_decref(head)) {
        Error err;
        Span rest = span_skip((Span){(const char *)message.data, message.size},
                              strlen((const char *)message.data) + 1);
        out.size = 0;
        Status st = json_object_get(head, "command")
                        ? command_run(ingest, FROM_EXPANDED, json_text(head, "command"), &out, &err)
                        : serve_load(ingest, head, rest, &err);
        if (!send_message(STDIN_FILENO,
                          json_pack("[io]", st, json_from_bytes(st ? err.text : buffer_text(&out))),
                          NULL))
            shutdown(STDIN_FILENO, SHUT_RDWR);
    }
    buffer_free(&message);
    buffer_free(&out);
    ingest_stop(ingest);
    return ingest ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* It must be busy with this thread. */
static void dismiss(Ingest *ingest, Helper *helper) {
    pthread_mutex_lock(&ingest->lock);
    size_t place = 0;
    while (ingest->helpers[place] != helper) place++;
    memmove(&ingest->helpers[place], &ingest->helpers[place + 1],
            (--ingest->helper_count - place) * sizeof(Helper *));
    pthread_cond_broadcast(&ingest->loaded);
    pthread_mutex_unlock(&ingest->lock);
    close(helper->socket);
    child_wait(helper->process);
    free(helper);
}

/* Takes the head, and frees the helper for others, or dismisses it if it has died. */
static Status ask(Ingest *ingest, Helper *helper, json_t *head, const Load *load, Buffer *out,
                  Error *err) {
    Buffer message = {0};
    json_t *answer =
        send_message(helper->socket, head, load) ? receive_message(helper->socket, &message) : NULL;
    buffer_free(&message);
    if (!answer) {
        error_format(err, "helper psql %d has died", helper->id);
        kill(helper->process, SIGKILL);
        dismiss(ingest, helper);
        return ST_CANCELLED;
    }
    Status st = (Status)json_integer_value(json_array_get(answer, 0));
    if (st) error_format(err, "%s", string_text(json_array_get(answer, 1)));
    if (!st && out) buffer_puts(out, string_text(json_array_get(answer, 1)));
    json_decref(answer);
    pthread_mutex_lock(&ingest->lock);
    helper->is_busy = false;
    pthread_cond_broadcast(&ingest->loaded);
    pthread_mutex_unlock(&ingest->lock);
    return st;
}

static Helper *take_next_free(Ingest *ingest) {
    Helper *helper = NULL;
    pthread_mutex_lock(&ingest->lock);
    for (size_t i = 0; !helper && i < ingest->helper_count; i++) {
        Helper *next = ingest->helpers[ingest->helper_turn++ % ingest->helper_count];
        if (!next->is_busy) (helper = next)->is_busy = true;
    }
    pthread_mutex_unlock(&ingest->lock);
    return helper;
}

bool helper_load(Ingest *ingest, Database *database, const Load *load, Status *outcome,
                 Error *err) {
    for (Helper *helper;
         database->driver == &driver_postgres && (helper = take_next_free(ingest));) {
        json_t *head = json_pack("{sO sI ss sb sI}", "database", database->options, "journal",
                                 (json_int_t)load->journal, "name", load->name, "may_create",
                                 load->may_create, "count", (json_int_t)load->count);
        if ((*outcome = ask(ingest, helper, head, load, NULL, err)) != ST_CANCELLED) return true;
        ingest_log_error(ingest, "Operator", "%s", err->text);
    }
    return false;
}

/* Waits until it is free; NULL if there is none with this number. */
static Helper *take_numbered(Ingest *ingest, int id) {
    Helper *helper;
    pthread_mutex_lock(&ingest->lock);
    do {
        helper = NULL;
        for (size_t i = 0; i < ingest->helper_count; i++)
            if (ingest->helpers[i]->id == id) helper = ingest->helpers[i];
    } while (helper && helper->is_busy && !pthread_cond_wait(&ingest->loaded, &ingest->lock));
    if (helper) helper->is_busy = true;
    pthread_mutex_unlock(&ingest->lock);
    return helper;
}

void helpers_stop(Ingest *ingest) {
    while (ingest->helper_count) dismiss(ingest, ingest->helpers[0]);
}

/* Those that have died while idle are found out. */
static json_t *list_helpers(Command *command) {
    json_t *rows = command_keep(command, json_array());
    for (int id = 1; id <= MOST_HELPERS; id++) {
        Helper *helper = take_numbered(command->ingest, id);
        int process = helper ? helper->process : 0;
        if (helper && !ask(command->ingest, helper, json_pack("{ss}", "command", "get status"),
                           NULL, NULL, &(Error){""}))
            reply_add(command, rows, json_pack("[sii]", "psql", id, process));
    }
    return rows;
}

static Status start_helper(Ingest *ingest, int id, Error *err) {
    static const char *const arguments[] = {"/proc/self/exe", "helper", NULL};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return error_from_errno(err);
    Helper *helper = calloc(1, sizeof *helper);
    Status st =
        helper ? child_start(&(ChildOptions){arguments, ends[1], -1, false}, &helper->process, err)
               : error_nomem(err);
    close(ends[1]);
    if (st) {
        close(ends[0]);
        free(helper);
        return st;
    }
    helper->id = id;
    helper->socket = ends[0];
    pthread_mutex_lock(&ingest->lock);
    ingest->helpers[ingest->helper_count++] = helper;
    pthread_mutex_unlock(&ingest->lock);
    return ST_OK;
}

static Status remember_count(Command *command, size_t count, Error *err) {
    const char *text =
        arena_printf(&command->arena, "run helpers where type = psql and count = %zu", count);
    return text ? state_put(command, "helpers", "", count ? text : NULL, err) : error_nomem(err);
}

/* Starts those of 1 to `count` that are not running. */
Status run_helpers(Command *command, Error *err) {
    if (strcasecmp(option_text(command, command->options, "type", NULL), "psql") != 0)
        option_fail(command, "type", "psql");
    size_t count = option_number(command, "count", 1, 1, MOST_HELPERS);
    TRY(command->status);
    bool runs[MOST_HELPERS + 1] = {false};
    const json_t *running = list_helpers(command);
    for (size_t i = 0; i < json_array_size(running); i++)
        runs[json_integer_value(json_array_get(json_array_get(running, i), 1))] = true;
    for (size_t id = 1; id <= count; id++)
        if (!runs[id]) TRY(start_helper(command->ingest, (int)id, err));
    TRY(operator_adjust(command->ingest, err));
    return remember_count(command, count, err);
}

Status get_helpers(Command *command, Error *err) {
    return reply_rows(command, list_helpers(command), "Type|ID|Process", err);
}

/* helper psql|* ID|* COMMAND */
Status command_helpers(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    char type[8], which[8];
    int used = 0;
    uint64_t wanted = 0;
    if (sscanf(command->subject, "%7s %7s %n", type, which, &used) != 2 ||
        !words_have("psql *", type) ||
        (strcmp(which, "*") && (parse_whole_number(which, &wanted, err) || !wanted)))
        return error_set(err, ST_INVALID, "expected helper psql NUMBER COMMAND, with * for all");
    const char *text = command->subject + used;
    bool exits = !strcasecmp(text, "exit node"), is_found = !wanted;
    if (!command->may_change && !span_starts_with(span_of(text), "get "))
        return error_set(err, ST_INVALID, "that changes a helper, so it needs a POST");
    for (int id = 1; id <= MOST_HELPERS; id++) {
        Helper *helper = !wanted || wanted == (uint64_t)id ? take_numbered(ingest, id) : NULL;
        if (!helper) continue;
        is_found = true;
        if (exits)
            dismiss(ingest, helper);
        else
            TRY(ask(ingest, helper, json_pack("{ss}", "command", text), NULL, command->out, err));
    }
    if (!is_found) return error_set(err, ST_NOT_FOUND, "there is no helper psql %s", which);
    return exits ? remember_count(command, json_array_size(list_helpers(command)), err) : ST_OK;
}
