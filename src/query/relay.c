/* The client sends its root, a line feed, the statement and a NUL. The server replies with a status
 * byte, then an error or the path of an Arrow file, and a NUL. It keeps the file until the client
 * hangs up. To a NUL alone it replies with its persistent secrets, sealed as they are stored.
 * With an empty root the text is a command of ingestion, whose output takes the place of the path.
 */
#include "query/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/json.h"
#include "query/output/output.h"

#define SOCKET_NAME "pharos.sock"
enum { MAX_CLIENTS = 32 };

typedef struct {
    Query *query; /* NULL in a free slot */
    int socket;
    pthread_t thread;
    const char *file;
} Client;

struct Relay {
    Lake *lake;
    int listener;
    pthread_t thread;
    Client clients[MAX_CLIENTS];
};

/* A socket's path may be only 107 bytes long, so it is reached through its open folder. */
static int open_socket(const char *tables, bool listens) {
    int folder = open(tables, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SOCKET_NAME, folder);
    if (listens) unlink(address.sun_path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const struct sockaddr *to = (const struct sockaddr *)&address;
    if (fd >= 0 && (listens ? bind(fd, to, sizeof address) || chmod(address.sun_path, 0600) ||
                                  listen(fd, MAX_CLIENTS)
                            : connect(fd, to, sizeof address))) {
        close(fd);
        fd = -1;
    }
    close(folder);
    return fd;
}

static bool send_text(int socket, const char *text) {
    for (size_t left = strlen(text) + 1; left;) {
        ssize_t sent = send(socket, text, left, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) return false;
        text += MAX(sent, 0);
        left -= (size_t)MAX(sent, 0);
    }
    return true;
}

static bool receive_text(int socket, Buffer *out) {
    char part[4096];
    while (!out->failed && (!out->size || out->data[out->size - 1])) {
        ssize_t size = read(socket, part, sizeof part);
        if (size == 0 || (size < 0 && errno != EINTR)) return false;
        buffer_append(out, part, (size_t)MAX(size, 0));
    }
    return !out->failed;
}

static Status run_to_file(Client *client, const char *sql, bool *has_result, Error *err) {
    Lake *lake = client->query->lake;
    Output output = {.settings = lake->settings, .temporary = lake->temporary};
    FileSink file;
    TRY(writer_named("arrow", &output.writer, err));
    TRY(folder_make(lake->temporary, err));
    TRY(file_sink_open(client->file, NULL, &file, err));
    output.sink = &file.sink;
    Status st = output_query(&output, client->query, sql, err);
    *has_result = output.result != NULL;
    return file_sink_close(&file, st, err);
}

static void answer_statement(Client *client, const char *request, Buffer *reply) {
    Query *query = client->query;
    const char *root = store_root(query->lake->store);
    size_t length = strcspn(request, "\n");
    query->has_other_root = length != strlen(root) || strncmp(request, root, length) != 0;
    Error err;
    bool has_result = false;
    Status st = run_to_file(client, request + length + !!request[length], &has_result, &err);
    buffer_printf(reply, "%c%s", 'A' + st, st ? err.text : has_result ? client->file : "");
}

static void answer_command(Lake *lake, const char *text, Buffer *reply) {
    const Intake *intake = lake->intake;
    Buffer out = {0};
    Error err = {"the server is starting or stopping"};
    Status st = intake ? intake->command(intake, text, &out, &err) : ST_IO;
    buffer_printf(reply, "%c%s", 'A' + st, st ? err.text : buffer_text(&out));
    buffer_free(&out);
}

static void answer_secrets(Query *query, Buffer *reply) {
    json_t *secrets = query_keep(query, catalog_list(query->lake->catalog, RECORD_SECRET));
    for (size_t i = json_array_size(secrets); i--;)
        if (json_is_false(json_member(json_array_get(secrets, i), "persistent")))
            json_array_remove(secrets, i);
    json_encode(reply, secrets, JSON_COMPACT);
}

static void *serve_client(void *context) {
    Client *client = context;
    Buffer request = {0}, reply = {0};
    if (receive_text(client->socket, &request)) {
        if (*request.data == '\n')
            answer_command(client->query->lake, buffer_text(&request) + 1, &reply);
        else if (*request.data)
            answer_statement(client, buffer_text(&request), &reply);
        else
            answer_secrets(client->query, &reply);
        send_text(client->socket, buffer_text(&reply));
    }
    buffer_free(&request);
    buffer_free(&reply);
    return NULL;
}

static void admit(Relay *relay, Client *client) {
    Lake *lake = relay->lake;
    Caller admin = {.kind = CALLER_ADMIN};
    Error ignored; /* the client sees the hang-up */
    snprintf(admin.name, sizeof admin.name, "%s", lake->settings->admin_username);
    if ((client->socket = accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC)) < 0) return;
    if (!query_create(lake, &admin, &client->query, &ignored) &&
        (client->file = arena_printf(&client->query->arena, "%s/relayed-%d.arrow", lake->temporary,
                                     client->socket)) &&
        !pthread_create(&client->thread, NULL, serve_client, client))
        return;
    query_close(client->query);
    client->query = NULL;
    close(client->socket);
}

static void dismiss(Client *client) {
    shutdown(client->socket, SHUT_RDWR);
    query_cancel(client->query);
    pthread_join(client->thread, NULL);
    unlink(client->file);
    query_close(client->query);
    client->query = NULL;
    close(client->socket);
}

static void *watch_clients(void *context) {
    Relay *relay = context;
    for (bool stops = false; !stops;) {
        struct pollfd watched[MAX_CLIENTS + 1];
        Client *vacant = NULL;
        for (size_t i = 0; i < MAX_CLIENTS; i++) {
            Client *client = &relay->clients[i];
            watched[i] = (struct pollfd){client->query ? client->socket : -1, POLLRDHUP, 0};
            if (!client->query) vacant = client;
        }
        struct pollfd *listener = &watched[MAX_CLIENTS];
        *listener = (struct pollfd){relay->listener, vacant ? POLLIN : 0, 0};
        if (poll(watched, COUNT_OF(watched), -1) < 0) continue;
        stops = listener->revents & POLLHUP;
        for (size_t i = 0; i < MAX_CLIENTS; i++)
            if (relay->clients[i].query && (stops || watched[i].revents))
                dismiss(&relay->clients[i]);
        if (!stops && vacant && listener->revents) admit(relay, vacant);
    }
    return NULL;
}

Status relay_start(Lake *lake, Relay **out, Error *err) {
    Relay *relay = calloc(1, sizeof *relay);
    if (!relay) return error_nomem(err);
    relay->lake = lake;
    if ((relay->listener = open_socket(lake->tables, true)) >= 0 &&
        !(errno = pthread_create(&relay->thread, NULL, watch_clients, relay))) {
        *out = relay;
        return ST_OK;
    }
    error_format(err, "cannot listen at %s/" SOCKET_NAME ": %s", lake->tables, strerror(errno));
    if (relay->listener >= 0) close(relay->listener);
    free(relay);
    return ST_IO;
}

void relay_stop(Relay *relay) {
    if (!relay) return;
    shutdown(relay->listener, SHUT_RDWR);
    pthread_join(relay->thread, NULL);
    close(relay->listener);
    const char *path = arena_printf(&relay->lake->arena, "%s/" SOCKET_NAME, relay->lake->tables);
    if (path) unlink(path);
    free(relay);
}

bool relay_is_listening(const Lake *lake) {
    int socket = open_socket(lake->tables, false);
    return socket >= 0 && !close(socket);
}

json_t *relay_secrets(const Lake *lake) {
    int socket = open_socket(lake->tables, false);
    if (socket < 0) return NULL;
    Buffer reply = {0};
    bool has_reply = send_text(socket, "") && receive_text(socket, &reply);
    json_t *secrets = has_reply ? json_loads(buffer_text(&reply), 0, NULL) : NULL;
    buffer_free(&reply);
    close(socket);
    return secrets;
}

Status relay_command(const char *tables, const char *text, Buffer *out, Error *err) {
    int socket = open_socket(tables, false);
    if (socket < 0)
        return error_set(err, ST_NOT_FOUND, "no server is running with its state in %s", tables);
    Buffer reply = {0};
    Status st = send(socket, "\n", 1, MSG_NOSIGNAL) == 1 && send_text(socket, text) &&
                        receive_text(socket, &reply)
                    ? ST_OK
                    : error_set(err, ST_IO, "the server did not answer");
    if (!st && *reply.data != 'A')
        st = error_set(err, *reply.data - 'A', "%s", buffer_text(&reply) + 1);
    if (!st) buffer_puts(out, buffer_text(&reply) + 1);
    buffer_free(&reply);
    close(socket);
    return st;
}

static Status take_reply(const char *reply, Buffer *out, Error *err) {
    if (*reply != 'A') return error_set(err, *reply - 'A', "%s", reply + 1);
    if (!reply[1]) return ST_OK;
    buffer_puts(out, "SELECT * FROM read_arrow(");
    buffer_quote(out, '\'', reply + 1);
    buffer_puts(out, ", hive_partitioning := false)");
    return buffer_status(out, err);
}

Status relay_run(Query *query, const char *sql, Buffer *out, Error *err) {
    int socket = open_socket(query->lake->tables, false);
    int earlier = atomic_exchange(&query->relay_socket, socket);
    if (earlier >= 0) close(earlier);
    query->relays++;
    TRY(access_check_cancelled(&query->access, err));
    const char *request =
        arena_printf(&query->arena, "%s\n%s", store_root(query->lake->store), sql);
    if (!request) return error_nomem(err);
    Buffer reply = {0};
    Status st = socket >= 0 && send_text(socket, request) && receive_text(socket, &reply)
                    ? take_reply(buffer_text(&reply), out, err)
                    : error_set(err, ST_IO, "the server that holds the catalog did not answer");
    buffer_free(&reply);
    TRY(access_check_cancelled(&query->access, err));
    return st;
}
