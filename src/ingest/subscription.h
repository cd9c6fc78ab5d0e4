/* subscription.h: messages from MQTT, Kafka or POST requests, mapped to rows by their topic. */
#pragma once

#include "ingest/command.h"
#include "ingest/parcel.h"

typedef enum { FEED_REST, FEED_MQTT, FEED_KAFKA } Feed;

typedef struct Subscription {
    Ingest *ingest;
    Feed feed;
    int id;
    uint64_t identity; /* the same after a restart */
    char name[32];     /* for its broker, made from that */
    json_t *options;
    json_t *topics;          /* of mappings */
    Address broker;          /* borrows from the options */
    const char *authorities; /* the file of those that TLS trusts; NULL for no TLS */
    struct Subscription *next;

    /* For its own thread, which a feed other than REST has. */
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping, is_connected, is_ended; /* the last: for good, by a command */
    Parcel parcel;
    Buffer origin;

    /* Guarded by the ingest's lock. */
    uint64_t successes, failures;
    int64_t last_message, last_failure;
    json_t *failure;
} Subscription;

/* mapping.c */
/* Checks a `topic = (...)`, and gives its mapping, which the command keeps. */
Status mapping_compile(Command *command, json_t *topic, json_t **out, Error *err);
/* Both fail as options do. The first gives a new value, and the second lends a new column, or NULL.
 */
json_t *mapping_compile_value(Command *command, const char *key, const char *text);
json_t *mapping_add_column(Command *command, json_t *mapping, Span name, const char *type,
                           const char *source);
bool mapping_matches(const json_t *mapping, const char *topic);
/* Adds the rows of a message, or of an array of them, and borrows the text. */
Status mapping_apply(json_t *mapping, const char *topic, Span text, Parcel *parcel, Error *err);

/* policy.c. As mapping_apply, by a stored policy. What `names` says of the table comes first. */
Status policy_apply(const char *id, json_t *names, const char *topic, Span text, Parcel *parcel,
                    Error *err);
#define policy_missing(id, err) error_set(err, ST_INVALID, "there is no mapping policy '%s'", id)

/* subscription.c. The first five are for a feed's thread. */
/* Holds a message until the next commit. One that cannot be mapped goes to the error folder. `mark`
 * tells it from an equal one. While *may_repeat it is passed over if it was stored before, and the
 * first that was not clears that. False if the feed is stopping, and must acknowledge nothing more.
 */
bool subscription_take(Subscription *subscription, const char *topic, Span payload, uint64_t mark,
                       bool *may_repeat);
/* Puts what it holds on disk, however long that takes; false as above. */
bool subscription_commit(Subscription *subscription);
bool subscription_is_full(const Subscription *subscription);
void subscription_report(Subscription *subscription, const char *what);
/* Sleeps between tries; false if it is stopping. */
bool subscription_pause(Subscription *subscription);

Status subscriptions_map_post(Parcel *parcel, const char *topic, Span text, Error *err);
size_t subscriptions_count(Ingest *ingest, Feed feed);
void subscriptions_stop(Ingest *ingest);

/* mqtt.c and kafka.c */
Status mqtt_load(Error *err), kafka_load(Error *err);
void *mqtt_run(void *context), *kafka_run(void *context);
/* The folder of libmosquitto, once that is loaded, with a slash at its end. */
Span mqtt_library_folder(void);

/* broker.c */
#define BROKER_USER "pharos"
typedef struct {
    char socket[48], password[33];
} BrokerLogin;

/* How subscriptions reach the built-in broker; false unless the address is `local` or its own. */
bool broker_login(Ingest *ingest, Address address, BrokerLogin *out);
/* With `commanding` held. NULL if there is none. */
json_t *broker_details(Ingest *ingest);
void broker_stop(Ingest *ingest);
