#include "ingest/subscription.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/authorities.h"
#include "ingest/receipts.h"
#include "remote/login.h"

enum { MOST_HELD_MESSAGES = 8192, MOST_HELD_BYTES = 8 << 20 };

static void count_message(Subscription *subscription, Status outcome, const Error *err) {
    pthread_mutex_lock(&subscription->ingest->lock);
    subscription->last_message = micros_now();
    ++*(outcome ? &subscription->failures : &subscription->successes);
    if (outcome) {
        subscription->last_failure = subscription->last_message;
        json_decref(subscription->failure);
        subscription->failure = json_from_bytes(err->text);
    }
    pthread_mutex_unlock(&subscription->ingest->lock);
}

/* Every mapping whose topic matches takes the message, or none does. */
static Status apply_mappings(Subscription *subscription, const char *topic, Span text,
                             Parcel *parcel, bool *matches, Error *err) {
    size_t entries = parcel->entries.size, readings = parcel->readings.size;
    Status st = ST_OK;
    bool is_own = false;
    for (size_t i = 0; !st && i < json_array_size(subscription->topics); i++) {
        json_t *mapping = json_array_get(subscription->topics, i);
        if (!mapping_matches(mapping, topic)) continue;
        *matches = is_own = true;
        st = mapping_apply(mapping, topic, text, parcel, err);
    }
    if (st) {
        parcel->entries.size = entries;
        parcel->readings.size = readings;
    }
    if (is_own) count_message(subscription, st, err);
    return st;
}

Status subscriptions_map_post(Parcel *parcel, const char *topic, Span text, Error *err) {
    Ingest *ingest = parcel->ingest;
    Status st = ST_OK;
    bool matches = false;
    pthread_rwlock_rdlock(&ingest->subscriptions_lock);
    for (Subscription *subscription = ingest->subscriptions; !st && subscription;
         subscription = subscription->next)
        if (subscription->feed == FEED_REST)
            st = apply_mappings(subscription, topic, text, parcel, &matches, err);
    pthread_rwlock_unlock(&ingest->subscriptions_lock);
    return matches ? st
                   : error_set(err, ST_INVALID,
                               "no subscription with broker = rest has the topic '%s'", topic);
}

void subscription_report(Subscription *subscription, const char *what) {
    ingest_log_error(subscription->ingest, subscription->feed == FEED_MQTT ? "MQTT" : "Kafka",
                     "subscription %d%s: %s", subscription->id,
                     subscription->authorities ? ", with enable_tls = true" : "", what);
}

bool subscription_pause(Subscription *subscription) {
    enum { MILLISECONDS = 200 };
    return ingest_pause(subscription->ingest, MILLISECONDS) && !subscription->is_stopping;
}

static bool set_aside(Subscription *subscription, const char *topic, Span payload, uint64_t receipt,
                      Error *reason) {
    char stem[64];
    Error err;
    snprintf(stem, sizeof stem, "message.%" PRId64 ".%016" PRIx64, micros_now(), receipt);
    error_prefix(reason, "topic %s", topic);
    while (ingest_set_aside(subscription->ingest, stem, payload, reason->text, &err)) {
        subscription_report(subscription, err.text);
        if (!subscription_pause(subscription)) return false;
    }
    return true;
}

bool subscription_take(Subscription *subscription, const char *topic, Span payload, uint64_t mark,
                       bool *may_repeat) {
    const uint64_t parts[] = {hash_bytes(topic, strlen(topic)),
                              hash_bytes(payload.at, payload.size), mark};
    uint64_t receipt = hash_bytes(parts, sizeof parts);
    *may_repeat =
        *may_repeat && receipts_have(subscription->ingest, subscription->identity, receipt);
    if (*may_repeat) return true;
    Parcel *parcel = &subscription->parcel;
    Span text = parcel_keep(parcel, payload.at, payload.size);
    Error err;
    bool matches = false;
    Status st = text.at ? apply_mappings(subscription, topic, text, parcel, &matches, &err)
                        : error_nomem(&err);
    if (!st && !matches) st = error_set(&err, ST_INVALID, "no mapping has this topic");
    if (!subscription->origin.size) {
        buffer_le(&subscription->origin, ORIGIN_SUBSCRIPTION, 1);
        buffer_le(&subscription->origin, subscription->identity, sizeof(uint64_t));
    }
    buffer_le(&subscription->origin, receipt, sizeof receipt);
    return !st || set_aside(subscription, topic, payload, receipt, &err);
}

bool subscription_is_full(const Subscription *subscription) {
    return subscription->origin.size / sizeof(uint64_t) > MOST_HELD_MESSAGES ||
           subscription->parcel.bytes > MOST_HELD_BYTES;
}

bool subscription_commit(Subscription *subscription) {
    Error err;
    while (parcel_commit(&subscription->parcel, buffer_span(&subscription->origin), &err)) {
        subscription_report(subscription, err.text);
        if (!subscription_pause(subscription)) return false;
    }
    /* Messages without rows leave their receipts to the next commit. */
    if (subscription->parcel.entries.size || subscription_is_full(subscription))
        subscription->origin.size = 0;
    parcel_clear(&subscription->parcel);
    return true;
}

static void subscription_free(Subscription *subscription) {
    subscription->is_stopping = true;
    if (subscription->has_thread) pthread_join(subscription->thread, NULL);
    parcel_free(&subscription->parcel);
    buffer_free(&subscription->origin);
    json_decref(subscription->options);
    json_decref(subscription->topics);
    json_decref(subscription->failure);
    free(subscription);
}

static Subscription *unlink_subscription(Ingest *ingest, Subscription **link) {
    pthread_rwlock_wrlock(&ingest->subscriptions_lock);
    Subscription *subscription = *link;
    *link = subscription->next;
    pthread_rwlock_unlock(&ingest->subscriptions_lock);
    return subscription;
}

void subscriptions_stop(Ingest *ingest) {
    for (Subscription *subscription = ingest->subscriptions; subscription;
         subscription = subscription->next)
        subscription->is_stopping = true;
    while (ingest->subscriptions)
        subscription_free(unlink_subscription(ingest, &ingest->subscriptions));
}

size_t subscriptions_count(Ingest *ingest, Feed feed) {
    size_t count = 0;
    for (const Subscription *subscription = ingest->subscriptions; subscription;
         subscription = subscription->next)
        count += subscription->feed == feed;
    return count;
}

/* A subscription is its broker and its topics. The same again, as from an edited start-up script,
 * takes the place of the first, and keeps its place in the broker's queue. */
static Status compile(Command *command, Subscription *subscription, Error *err) {
    static const char *const naming[] = {"broker", "ip", "port", "client_id", "group_id"};
    json_t *topics = option_values(command, command->options, "topic");
    if (!json_array_size(topics)) return error_set(err, ST_INVALID, "topic is missing");
    uint64_t sums[2] = {subscription->feed};
    for (size_t i = 0; i < COUNT_OF(naming) + json_array_size(topics); i++) {
        json_t *mapping = NULL;
        if (i >= COUNT_OF(naming)) {
            TRY(mapping_compile(command, json_array_get(topics, i - COUNT_OF(naming)), &mapping,
                                err));
            if (json_array_append(subscription->topics, mapping)) return error_nomem(err);
        }
        const char *word =
            mapping ? json_text(mapping, "name") : json_text(command->options, naming[i]);
        sums[1] = hash_bytes(word, strlen(word));
        sums[0] = hash_bytes(sums, sizeof sums);
    }
    subscription->identity = sums[0];
    return ST_OK;
}

static Status enrol(Command *command, Subscription *subscription, Error *err) {
    Ingest *ingest = command->ingest;
    char key[32];
    snprintf(key, sizeof key, "%016" PRIx64, subscription->identity);
    snprintf(subscription->name, sizeof subscription->name, "pharos-%016" PRIx64,
             subscription->identity ^ journal_identity(ingest->journal));
    TRY(command_remember(command, "subscription", key, err));
    Subscription **link = &ingest->subscriptions;
    while (*link && (*link)->identity != subscription->identity) link = &(*link)->next;
    subscription->id = *link ? (*link)->id : ++ingest->last_subscription;
    if (*link) subscription_free(unlink_subscription(ingest, link));
    if (subscription->feed != FEED_REST &&
        !(subscription->has_thread = !pthread_create(
              &subscription->thread, NULL, subscription->feed == FEED_MQTT ? mqtt_run : kafka_run,
              subscription)))
        return error_nomem(err);
    pthread_rwlock_wrlock(&ingest->subscriptions_lock);
    subscription->next = *link;
    *link = subscription;
    pthread_rwlock_unlock(&ingest->subscriptions_lock);
    return ST_OK;
}

/* The built-in broker drops a message that no subscription has asked for yet. */
static void await_local_broker(const Command *command, const Subscription *subscription) {
    enum { TRIES = 1000, MILLISECONDS = 5 };
    if (command->source == FROM_STATE || subscription->feed != FEED_MQTT ||
        !broker_login(command->ingest, subscription->broker, &(BrokerLogin){0}))
        return;
    for (int i = 0; i < TRIES && !subscription->is_connected; i++)
        ingest_pause(command->ingest, MILLISECONDS);
}

static Status subscribe(Command *command, Feed feed, uint64_t port, bool has_tls, Error *err) {
    TRY(command->status);
    const char *authorities = has_tls ? system_authorities() : NULL;
    if (has_tls && !authorities)
        return error_set(err, ST_INVALID, "TLS: found no authorities; set SSL_CERT_FILE");
    if (feed != FEED_REST) TRY((feed == FEED_MQTT ? mqtt_load : kafka_load)(err));
    Subscription *subscription = malloc(sizeof *subscription);
    if (!subscription) return error_nomem(err);
    *subscription = (Subscription){command->ingest,
                                   feed,
                                   .options = json_deep_copy(command->options),
                                   .topics = json_array(),
                                   .authorities = authorities,
                                   .is_connected = feed == FEED_REST,
                                   .parcel.ingest = command->ingest};
    subscription->broker = (Address){
        json_text(subscription->options, feed == FEED_KAFKA ? "ip" : "broker"), (unsigned)port};
    Status st = subscription->options ? compile(command, subscription, err) : error_nomem(err);
    if (!st) st = enrol(command, subscription, err);
    if (!st) await_local_broker(command, subscription);
    if (st) subscription_free(subscription);
    return st;
}

/* Unless the command says so, no password leaves this machine in the clear. */
Status run_msg_client(Command *command, Error *err) {
    enum { PLAIN_PORT = 1883, TLS_PORT = 8883 };
    const char *broker = option_text(command, command->options, "broker", NULL);
    uint64_t port = option_number(command, "port", PLAIN_PORT, 1, UINT16_MAX);
    bool is_near =
        words_have("local rest", broker) || login_is_local(broker) ||
        broker_login(command->ingest, (Address){broker, (unsigned)port}, &(BrokerLogin){0});
    bool has_tls =
        option_switch(command, command->options, "enable_tls",
                      port == TLS_PORT || (*json_text(command->options, "password") && !is_near));
    if (has_tls && !json_object_get(command->options, "port")) port = TLS_PORT;
    return subscribe(command, strcasecmp(broker, "rest") ? FEED_MQTT : FEED_REST, port, has_tls,
                     err);
}

Status run_kafka_consumer(Command *command, Error *err) {
    option_text(command, command->options, "ip", NULL);
    uint64_t port = option_number(command, "port", 0, 1, UINT16_MAX);
    bool has_tls = option_switch(command, command->options, "enable_tls", false);
    if (!words_have("latest earliest", option_text(command, command->options, "reset", "latest")))
        option_fail(command, "reset", "latest or earliest");
    return subscribe(command, FEED_KAFKA, port, has_tls, err);
}

Status exit_msg_client(Command *command, Error *err) {
    bool ends_all = !strcasecmp(command->subject, "all"), is_found = ends_all;
    uint64_t id = 0;
    if (!ends_all && parse_whole_number(command->subject, &id, err))
        return error_set(err, ST_INVALID, "expected a subscription's number, or all");
    for (Subscription **link = &command->ingest->subscriptions; *link;) {
        if (!ends_all && (uint64_t)(*link)->id != id) {
            link = &(*link)->next;
            continue;
        }
        char key[32];
        snprintf(key, sizeof key, "%016" PRIx64, (*link)->identity);
        TRY(state_put(command, "subscription", key, NULL, err));
        (*link)->is_ended = is_found = true;
        subscription_free(unlink_subscription(command->ingest, link));
    }
    return is_found ? ST_OK
                    : error_set(err, ST_NOT_FOUND, "there is no subscription %s", command->subject);
}

static json_t *describe(const Subscription *subscription) {
    const json_t *options = subscription->options;
    const char *port = json_text(options, "port");
    return json_pack("[iss++sIIIoos]", subscription->id, json_text(options, "user"),
                     subscription->broker.host, *port ? ":" : "", port,
                     subscription->is_connected ? "Connected" : "Not connected",
                     (json_int_t)subscription->successes + (json_int_t)subscription->failures,
                     (json_int_t)subscription->successes, (json_int_t)subscription->failures,
                     json_moment(subscription->last_message),
                     json_moment(subscription->last_failure), string_text(subscription->failure));
}

static void describe_topics(Command *command, const Subscription *subscription, json_t *rows) {
    const json_t *given = option_values(command, subscription->options, "topic");
    for (size_t t = 0; t < json_array_size(subscription->topics); t++) {
        const json_t *mapping = json_array_get(subscription->topics, t),
                     *topic = json_array_get(given, t);
        size_t count = json_count(mapping, "columns");
        for (size_t c = 0; c < MAX(count, 1); c++) {
            const json_t *column = json_item(mapping, "columns", c);
            reply_add(command, rows,
                      json_pack("[isbssssssbO]", subscription->id, json_text(mapping, "name"),
                                (!count && !json_count(mapping, "policies")) ||
                                    json_count(mapping, "spread"),
                                subscription->feed == FEED_MQTT ? "1" : "",
                                json_text(topic, "dbms"), json_text(topic, "table"),
                                json_text(column, "name"), json_text(column, "type"),
                                json_text(column, "source"),
                                json_is_true(json_object_get(column, "is_optional")),
                                json_object_get(mapping, "policies")));
        }
    }
}

Status get_msg_client(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    json_t *rows = command_keep(command, json_array()),
           *topics = command_keep(command, json_array());
    uint64_t id = option_number(command, "id", 0, 0, INT32_MAX);
    pthread_rwlock_rdlock(&ingest->subscriptions_lock);
    pthread_mutex_lock(&ingest->lock);
    for (const Subscription *subscription = ingest->subscriptions; subscription;
         subscription = subscription->next) {
        if (id && id != (uint64_t)subscription->id) continue;
        reply_add(command, rows, describe(subscription));
        describe_topics(command, subscription, topics);
    }
    pthread_mutex_unlock(&ingest->lock);
    pthread_rwlock_unlock(&ingest->subscriptions_lock);
    TRY(reply_rows(command, rows,
                   "Subscription ID|User|Broker|Connection|Messages|Success|Errors|Last message "
                   "time|Last error time|Last Error",
                   err));
    if (reply_wants_json(command)) return ST_OK;
    buffer_puts(command->out, "\n");
    return reply_rows(
        command, topics,
        "Subscription ID|Topic|Dynamic|QOS|DBMS|Table|Column name|Column Type|Mapping "
        "Function|Optional|Policies",
        err);
}
