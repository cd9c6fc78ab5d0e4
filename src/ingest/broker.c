/* The built-in broker: a real Mosquitto, which is started again whenever it ends. It listens at two
 * sockets in its folder: one for subscriptions, and one that devices reach through the doorway.
 * Devices may only publish.
 *
 * Mosquitto acknowledges a message that it has only in memory. Its autosave comes after that, and a
 * plugin could wait for the disk only by stopping the whole broker for each message. So the doorway
 * holds its replies until it has saved its queue, which many messages then share. */
#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/folder.h"
#include "ingest/child.h"
#include "ingest/doorway.h"
#include "ingest/subscription.h"

enum { TICK_MILLISECONDS = 20, START_TICKS = 250, RESTART_TICKS = 25, SAVE_MILLISECONDS = 100 };

typedef struct Broker {
    Ingest *ingest;
    json_t *options;
    Address address; /* borrows from the options */
    const char *folder, *program, *configuration, *log, *devices_socket;
    const char *certificate, *key; /* NULL for no TLS */
    int folder_handle, saves;      /* the second tells of files that are moved into the folder */
    BrokerLogin login;
    Arena arena;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping, is_up, has_failed;
    _Atomic pid_t process;
    Error failure; /* the first, once has_failed is set */
} Broker;

/* conda keeps Mosquitto's programs beside its library, and Debian its server outside a user's PATH.
 */
static const char *find_program(Broker *broker, const char *folder, const char *name) {
    Span library = mqtt_library_folder();
    const char *places[] = {
        arena_printf(&broker->arena, "%.*s../%s/%s", (int)library.size, library.at, folder, name),
        arena_printf(&broker->arena, "/usr/%s/%s", folder, name)};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (places[i] && !access(places[i], X_OK)) return places[i];
    return name;
}

/* Mosquitto's files have no way to quote. */
static const char *plain_text(Command *command, const char *key, const char *text,
                              const char *barred) {
    if (strpbrk(text, barred) || strpbrk(text, "\r\n"))
        option_fail(command, key, "a value without line ends, and a name without spaces or :#+");
    return text;
}

static Status store_and_free(Broker *broker, const char *name, Buffer *text, Error *err) {
    Status st = buffer_status(text, err);
    if (!st) st = file_store(broker->folder, name, buffer_span(text), err);
    buffer_free(text);
    return st;
}

static Status write_logins(Command *command, Broker *broker, Error *err) {
    json_t *users = option_values(command, command->options, "user"),
           *passwords = option_values(command, command->options, "password");
    if (json_array_size(users) != json_array_size(passwords) || !json_array_size(users))
        return error_set(err, ST_INVALID,
                         "devices need a login: give user and password, as often as needed");
    Buffer logins = {0};
    buffer_printf(&logins, BROKER_USER ":%s\n", broker->login.password);
    for (size_t i = 0; i < json_array_size(users); i++) {
        const char *user =
                       plain_text(command, "user", string_text(json_array_get(users, i)), " :#+"),
                   *password = string_text(json_array_get(passwords, i));
        if (!*user || !*password || !strcmp(user, BROKER_USER))
            option_fail(command, "user", "a password, and a name other than " BROKER_USER);
        buffer_printf(&logins, "%s:%s\n", user, plain_text(command, "password", password, ""));
    }
    if (command->status) buffer_free(&logins);
    TRY(command->status);
    TRY(store_and_free(broker, "logins", &logins, err));
    TRY(file_store(broker->folder, "rights",
                   span_of("pattern write #\nuser " BROKER_USER "\ntopic read #\n"), err));
    const char *arguments[] = {find_program(broker, "bin", "mosquitto_passwd"), "-U",
                               arena_printf(&broker->arena, "%s/logins", broker->folder), NULL};
    pid_t child;
    TRY(child_start(&(ChildOptions){arguments, -1, -1, true}, &child, err));
    return child_wait(child)
               ? error_set(err, ST_INVALID, "%s failed; is Mosquitto installed?", arguments[0])
               : ST_OK;
}

/* Devices get TLS wherever there is a certificate, unless the command says otherwise. */
static Status choose_certificate(Command *command, Broker *broker) {
    const Settings *settings = command->ingest->lake->settings;
    const json_t *options = broker->options;
    bool has_own = json_object_get(options, "tls_cert");
    if (!option_switch(command, options, "enable_tls", has_own || settings->tls_certificate))
        return command->status;
    broker->certificate =
        plain_text(command, "tls_cert",
                   option_text(command, options, "tls_cert", settings->tls_certificate), "");
    broker->key = plain_text(
        command, "tls_key",
        option_text(command, options, "tls_key", has_own ? NULL : settings->tls_key), "");
    return command->status;
}

/* Its queue for a subscription has no limit, since it has acknowledged those messages. A
 * subscription holds back its own acknowledgements, so many must be in flight. */
static Status write_configuration(Broker *broker, Error *err) {
    const char *folder = broker->folder;
    const struct passwd *self = getpwuid(geteuid());
    Buffer text = {0};
    buffer_printf(&text,
                  "allow_anonymous false\npassword_file %s/logins\nacl_file %s/rights\n"
                  "persistence true\npersistence_location %s/\nautosave_interval 1\n"
                  "max_queued_messages 0\nmax_inflight_messages 8192\n"
                  "log_dest stderr\nlog_type error\nlog_timestamp false\nuser %s\n"
                  "listener 0 /proc/self/fd/0/devices\n",
                  folder, folder, folder, self ? self->pw_name : "root");
    if (broker->certificate)
        buffer_printf(&text, "certfile %s\nkeyfile %s\n", broker->certificate, broker->key);
    /* It opens them in order, so the last answers only if the certificate was good. */
    buffer_puts(&text, "listener 0 /proc/self/fd/0/socket\n");
    return store_and_free(broker, "mosquitto.conf", &text, err);
}

static Status ended(const Broker *broker, Error *err) {
    Buffer log = {0};
    (void)path_load(broker->log, sizeof err->text, &log, err);
    Span said = span_trim(buffer_span(&log));
    error_format(err, "Mosquitto ended%s%.*s", said.size ? ": " : "", (int)said.size, said.at);
    buffer_free(&log);
    return ST_IO;
}

static void nap(void) {
    usleep(TICK_MILLISECONDS * 1000);
}

static bool is_running(const Broker *broker) {
    siginfo_t end = {0};
    return !waitid(P_PID, (id_t)broker->process, &end, WEXITED | WNOHANG | WNOWAIT) && !end.si_pid;
}

/* Mosquitto has one thread, so any save that ends from now on holds all that it has replied to. It
 * syncs the file and renames it, but leaves the folder to us. */
static bool save_queue(Broker *broker) {
    char events[4096];
    while (read(broker->saves, events, sizeof events) > 0) continue;
    while (!broker->is_stopping && is_running(broker)) {
        kill(broker->process, SIGUSR1);
        doorway_knock(broker->login.socket); /* it blocks signals while it waits */
        if (poll(&(struct pollfd){broker->saves, POLLIN, 0}, 1, SAVE_MILLISECONDS) > 0)
            return !fsync(broker->folder_handle);
    }
    return false;
}

/* Messages may gather for some times as long as the last save took. */
static void serve(Broker *broker, Doorway *doorway) {
    enum { TICK_NANOS = TICK_MILLISECONDS * 1000000, GATHERING = 4 };
    for (int64_t saving = 0; !broker->is_stopping && is_running(broker);) {
        if (!broker->is_up) {
            nap();
            broker->is_up = doorway_knock(broker->login.socket);
            continue;
        }
        if (!doorway_pass(doorway, TICK_NANOS, GATHERING * saving)) continue;
        int64_t began = clock_steady();
        if (save_queue(broker)) doorway_release(doorway);
        saving = MIN(clock_steady() - began, TICK_NANOS);
    }
    broker->is_up = false;
}

/* A socket's path may be only 107 bytes long, so the folder is the broker's standard input. It thus
 * also holds the folder's lock while it saves its queue after a crash of the server. */
static Status run_once(Broker *broker, Doorway *doorway, Error *err) {
    while (flock(broker->folder_handle, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        if (broker->is_stopping) return ST_OK;
        nap();
    }
    const char *arguments[] = {broker->program, "-c", broker->configuration, NULL};
    int log = open(broker->log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    pid_t child;
    Status st =
        child_start(&(ChildOptions){arguments, broker->folder_handle, log, true}, &child, err);
    if (log >= 0) close(log);
    if (st) return st;
    broker->process = child;
    serve(broker, doorway);
    kill(child, SIGTERM);
    child_wait(child);
    broker->process = 0;
    return broker->is_stopping ? ST_OK : ended(broker, err);
}

static void *supervise(void *context) {
    Broker *broker = context;
    while (!broker->is_stopping) {
        Doorway *doorway;
        Error err;
        Status st = doorway_open(broker->address, broker->devices_socket, &doorway, &err);
        if (!st) st = run_once(broker, doorway, &err);
        doorway_close(doorway);
        if (st) ingest_log_error(broker->ingest, "Broker", "%s", err.text);
        if (st && !broker->has_failed) broker->failure = err;
        if (st) broker->has_failed = true;
        for (int i = 0; i < RESTART_TICKS && !broker->is_stopping; i++) nap();
    }
    return NULL;
}

static void set_broker(Ingest *ingest, Broker *broker) {
    pthread_mutex_lock(&ingest->lock);
    ingest->broker = broker;
    pthread_mutex_unlock(&ingest->lock);
}

static void broker_free(Broker *broker) {
    broker->is_stopping = true;
    if (broker->has_thread) pthread_join(broker->thread, NULL);
    if (broker->folder_handle >= 0) close(broker->folder_handle);
    if (broker->saves >= 0) close(broker->saves);
    json_decref(broker->options);
    arena_free(&broker->arena);
    free(broker);
}

void broker_stop(Ingest *ingest) {
    Broker *broker = ingest->broker;
    set_broker(ingest, NULL);
    if (broker) broker_free(broker);
}

static Status prepare(Command *command, Broker *broker, Error *err) {
    Arena *arena = &broker->arena;
    const char *folder = broker->folder =
        arena_printf(arena, "%s/broker", command->ingest->lake->ingest);
    if (!folder || !(broker->configuration = arena_printf(arena, "%s/mosquitto.conf", folder)) ||
        !(broker->log = arena_printf(arena, "%s/log", folder)))
        return error_nomem(err);
    TRY_IN(folder_make(folder, err), err, "%s", folder);
    if (chmod(folder, 0700) ||
        (broker->folder_handle = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        (broker->saves = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0 ||
        inotify_add_watch(broker->saves, folder, IN_MOVED_TO) < 0)
        return error_from_errno(err);
    unsigned char secret[sizeof broker->login.password / 2];
    randombytes_buf(secret, sizeof secret);
    sodium_bin2hex(broker->login.password, sizeof broker->login.password, secret, sizeof secret);
    snprintf(broker->login.socket, sizeof broker->login.socket, "/proc/self/fd/%d/socket",
             broker->folder_handle);
    broker->devices_socket = arena_printf(arena, "/proc/self/fd/%d/devices", broker->folder_handle);
    if (!broker->devices_socket) return error_nomem(err);
    TRY(choose_certificate(command, broker));
    broker->program = find_program(broker, "sbin", "mosquitto");
    TRY(write_logins(command, broker, err));
    return write_configuration(broker, err);
}

/* A stored command keeps trying, since its port may come free. */
static Status start(Command *command, Broker *broker, Error *err) {
    if (!(broker->has_thread = !pthread_create(&broker->thread, NULL, supervise, broker)))
        return error_nomem(err);
    for (int i = 0; i < START_TICKS && !broker->is_up && !broker->has_failed; i++) nap();
    if (broker->is_up || command->source == FROM_STATE) return ST_OK;
    return error_set(err, ST_INVALID, "%s",
                     broker->has_failed ? broker->failure.text : "Mosquitto does not start");
}

Status run_broker(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    Address address = option_address(command);
    TRY(command->status);
    TRY(mqtt_load(err));
    if (ingest->broker && json_equal(ingest->broker->options, command->options)) return ST_OK;
    broker_stop(ingest);
    Broker *broker = malloc(sizeof *broker);
    if (!broker) return error_nomem(err);
    *broker =
        (Broker){ingest, json_incref(command->options), address, .folder_handle = -1, .saves = -1};
    Status st = prepare(command, broker, err);
    if (!st) st = start(command, broker, err);
    if (st) {
        broker_free(broker);
        return st;
    }
    set_broker(ingest, broker);
    return command_remember(command, "broker", "", err);
}

Status exit_broker(Command *command, Error *err) {
    broker_stop(command->ingest);
    return state_put(command, "broker", "", NULL, err);
}

bool broker_login(Ingest *ingest, Address address, BrokerLogin *out) {
    const char *host = address.host;
    pthread_mutex_lock(&ingest->lock);
    const Broker *broker = ingest->broker;
    bool is_ours = broker && (!strcasecmp(host, "local") ||
                              (address.port == broker->address.port &&
                               (json_has(broker->options, "external_ip", host) ||
                                json_has(broker->options, "internal_ip", host))));
    if (is_ours) *out = broker->login;
    pthread_mutex_unlock(&ingest->lock);
    return is_ours;
}

json_t *broker_details(Ingest *ingest) {
    const Broker *broker = ingest->broker;
    return broker
               ? json_sprintf("%s on port %u, process %d", broker->is_up ? "Listening" : "Starting",
                              broker->address.port, (int)broker->process)
               : NULL;
}
