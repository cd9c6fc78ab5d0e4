/* An MQTT subscription. libmosquitto queues a message's acknowledgement as it reads it, but in its
 * threaded mode sends nothing until mosquitto_loop_write, which is called only after a commit. That
 * holds for QoS 1 alone, since at 2 the broker lets go of a message before we see it. */
#include <dlfcn.h>
#include <mosquitto.h>
#include <poll.h>
#include <stdlib.h>

#include "base/library.h"
#include "ingest/subscription.h"

// clang-format off
#define SYMBOLS(X) \
    X(mosquitto_lib_init) X(mosquitto_new) X(mosquitto_destroy) X(mosquitto_threaded_set) \
    X(mosquitto_int_option) X(mosquitto_username_pw_set) X(mosquitto_connect_async) \
    X(mosquitto_disconnect) X(mosquitto_socket) X(mosquitto_subscribe) X(mosquitto_unsubscribe) \
    X(mosquitto_loop_read) X(mosquitto_loop_write) X(mosquitto_loop_misc) X(mosquitto_want_write) \
    X(mosquitto_connect_with_flags_callback_set) X(mosquitto_message_callback_set) \
    X(mosquitto_subscribe_callback_set) X(mosquitto_strerror) X(mosquitto_connack_string) \
    X(mosquitto_tls_set)
// clang-format on
LIBRARY_DEFINE(libmosquitto, SYMBOLS)

enum {
    QOS = 1,
    KEEP_ALIVE_SECONDS = 60,
    POLL_MILLISECONDS = 100,
    SESSION_PRESENT = 1,
    REFUSED = 0x80
};

typedef struct {
    Subscription *subscription;
    bool resumes;    /* the broker has kept the session */
    bool may_repeat; /* it resends what was not acknowledged before anything new */
    bool is_abandoned;
} Client;

Status mqtt_load(Error *err) {
    TRY(libmosquitto_load(err));
    static bool is_initialised; /* commands run one at a time */
    if (!is_initialised) libmosquitto.mosquitto_lib_init();
    is_initialised = true;
    return ST_OK;
}

Span mqtt_library_folder(void) {
    Dl_info found;
    const char *slash =
        dladdr((void *)libmosquitto.mosquitto_new, &found) ? strrchr(found.dli_fname, '/') : NULL;
    return slash ? (Span){found.dli_fname, (size_t)(slash + 1 - found.dli_fname)} : span_of("");
}

static const char *topic_name(const Client *client, size_t index) {
    return json_text(json_array_get(client->subscription->topics, index), "name");
}

static void on_connect(struct mosquitto *connection, void *context, int refusal, int flags) {
    Client *client = context;
    if (refusal) {
        subscription_report(client->subscription, libmosquitto.mosquitto_connack_string(refusal));
        return;
    }
    client->may_repeat = client->resumes = flags & SESSION_PRESENT;
    for (size_t i = 0; i < json_array_size(client->subscription->topics); i++)
        if (libmosquitto.mosquitto_subscribe(connection, NULL, topic_name(client, i), QOS))
            subscription_report(client->subscription, "a topic's name is not valid");
}

static void on_subscribe(struct mosquitto *connection, void *context, int number, int count,
                         const int *granted) {
    (void)connection;
    (void)number;
    Client *client = context;
    if (count && *granted == REFUSED)
        subscription_report(client->subscription, "the broker refused a topic");
    else
        client->subscription->is_connected = true;
}

/* Each subscribing brings the retained messages again. */
static void on_message(struct mosquitto *connection, void *context,
                       const struct mosquitto_message *message) {
    (void)connection;
    Client *client = context;
    if ((message->retain && client->resumes) || client->is_abandoned) return;
    Span payload = {message->payload ? message->payload : "", (size_t)message->payloadlen};
    client->is_abandoned =
        !subscription_take(client->subscription, message->topic, payload, (uint64_t)message->mid,
                           message->qos ? &client->may_repeat : &(bool){false});
}

static bool can_read(struct mosquitto *connection, int milliseconds) {
    bool writes = milliseconds && libmosquitto.mosquitto_want_write(connection);
    struct pollfd watched = {libmosquitto.mosquitto_socket(connection),
                             POLLIN | (writes ? POLLOUT : 0), 0};
    return poll(&watched, 1, milliseconds) > 0 && watched.revents & ~POLLOUT;
}

static int converse(Client *client, struct mosquitto *connection) {
    Subscription *subscription = client->subscription;
    int code = MOSQ_ERR_SUCCESS;
    while (!code && !subscription->is_stopping) {
        for (int wait = POLL_MILLISECONDS;
             !code && !subscription_is_full(subscription) && can_read(connection, wait); wait = 0)
            code = libmosquitto.mosquitto_loop_read(connection, 1);
        int cause = errno;
        if (client->is_abandoned || !subscription_commit(subscription)) return MOSQ_ERR_SUCCESS;
        errno = cause;
        if (!code) code = libmosquitto.mosquitto_loop_write(connection, 1);
        if (!code) code = libmosquitto.mosquitto_loop_misc(connection);
    }
    /* Or the broker would go on queueing for a session that nobody resumes. */
    for (size_t i = 0; !code && subscription->is_ended && i < json_array_size(subscription->topics);
         i++)
        libmosquitto.mosquitto_unsubscribe(connection, NULL, topic_name(client, i));
    if (!code && !libmosquitto.mosquitto_disconnect(connection))
        libmosquitto.mosquitto_loop_write(connection, 1);
    return code;
}

static int connect_to_broker(Subscription *subscription, struct mosquitto *connection) {
    Address broker = subscription->broker;
    const char *user = json_text(subscription->options, "user"),
               *password = json_text(subscription->options, "password");
    BrokerLogin local;
    if (broker_login(subscription->ingest, broker, &local)) {
        broker = (Address){local.socket, 0};
        user = BROKER_USER;
        password = local.password;
    } else if (!strcasecmp(broker.host, "local")) {
        return MOSQ_ERR_NO_CONN;
    } else if (subscription->authorities &&
               libmosquitto.mosquitto_tls_set(connection, subscription->authorities, NULL, NULL,
                                              NULL, NULL)) {
        return MOSQ_ERR_TLS;
    }
    libmosquitto.mosquitto_int_option(connection, MOSQ_OPT_TCP_NODELAY, broker.port != 0);
    if (*user)
        libmosquitto.mosquitto_username_pw_set(connection, user, *password ? password : NULL);
    return libmosquitto.mosquitto_connect_async(connection, broker.host, (int)broker.port,
                                                KEEP_ALIVE_SECONDS);
}

/* Each try has a new client, so that no acknowledgement is left over from the last. */
void *mqtt_run(void *context) {
    Subscription *subscription = context;
    const char *given = json_text(subscription->options, "client_id");
    do {
        Client client = {.subscription = subscription};
        struct mosquitto *connection =
            libmosquitto.mosquitto_new(*given ? given : subscription->name, false, &client);
        if (!connection) continue;
        libmosquitto.mosquitto_threaded_set(connection, true);
        libmosquitto.mosquitto_connect_with_flags_callback_set(connection, on_connect);
        libmosquitto.mosquitto_subscribe_callback_set(connection, on_subscribe);
        libmosquitto.mosquitto_message_callback_set(connection, on_message);
        int code = connect_to_broker(subscription, connection);
        if (!code) code = converse(&client, connection);
        if (code && code != MOSQ_ERR_CONN_REFUSED)
            subscription_report(subscription, libmosquitto.mosquitto_strerror(code));
        subscription->is_connected = false;
        libmosquitto.mosquitto_destroy(connection);
    } while (!subscription->is_stopping && subscription_pause(subscription));
    return NULL;
}
