/* A Kafka consumer, whose offsets are committed after its rows. */
#include <librdkafka/rdkafka.h>
#include <stdio.h>

#include "base/library.h"
#include "ingest/subscription.h"

// clang-format off
#define SYMBOLS(X) \
    X(rd_kafka_conf_new) X(rd_kafka_conf_set) X(rd_kafka_conf_destroy) X(rd_kafka_conf_set_opaque) \
    X(rd_kafka_conf_set_rebalance_cb) X(rd_kafka_conf_set_error_cb) X(rd_kafka_conf_set_log_cb) \
    X(rd_kafka_new) X(rd_kafka_destroy) X(rd_kafka_poll_set_consumer) X(rd_kafka_subscribe) \
    X(rd_kafka_assign) X(rd_kafka_consumer_poll) X(rd_kafka_consumer_close) X(rd_kafka_commit) \
    X(rd_kafka_committed) X(rd_kafka_query_watermark_offsets) X(rd_kafka_message_destroy) \
    X(rd_kafka_message_timestamp) X(rd_kafka_topic_name) X(rd_kafka_err2str) \
    X(rd_kafka_topic_partition_list_new) X(rd_kafka_topic_partition_list_add) \
    X(rd_kafka_topic_partition_list_destroy)
// clang-format on
LIBRARY_DEFINE(rdkafka, SYMBOLS)

enum { POLL_MILLISECONDS = 100, PATIENCE_MILLISECONDS = 5000 };

typedef struct {
    Subscription *subscription;
    bool has_messages, is_abandoned;
    Map fresh; /* the partitions that have sent a message which was not stored before */
    Arena keys;
} Consumer;

Status kafka_load(Error *err) {
    return rdkafka_load(err);
}

static void commit(Consumer *consumer, rd_kafka_t *kafka) {
    if (!consumer->has_messages || consumer->is_abandoned ||
        (consumer->is_abandoned = !subscription_commit(consumer->subscription)))
        return;
    consumer->has_messages = false;
    rd_kafka_resp_err_t failure = rdkafka.rd_kafka_commit(kafka, NULL, false);
    if (failure && failure != RD_KAFKA_RESP_ERR__NO_OFFSET)
        subscription_report(consumer->subscription, rdkafka.rd_kafka_err2str(failure));
}

/* With no offset stored, `latest` would also skip what is sent while the server is down. */
static void pin_start(rd_kafka_t *kafka, rd_kafka_topic_partition_list_t *partitions) {
    if (rdkafka.rd_kafka_committed(kafka, partitions, PATIENCE_MILLISECONDS)) return;
    for (rd_kafka_topic_partition_t *part = partitions->elems;
         part < partitions->elems + partitions->cnt; part++) {
        int64_t low, high;
        if (part->offset < 0 &&
            !rdkafka.rd_kafka_query_watermark_offsets(kafka, part->topic, part->partition, &low,
                                                      &high, PATIENCE_MILLISECONDS))
            part->offset = high;
    }
    rdkafka.rd_kafka_commit(kafka, partitions, false);
}

static void on_rebalance(rd_kafka_t *kafka, rd_kafka_resp_err_t event,
                         rd_kafka_topic_partition_list_t *partitions, void *context) {
    Consumer *consumer = context;
    bool assigns = event == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    commit(consumer, kafka);
    if (assigns && strcasecmp(json_text(consumer->subscription->options, "reset"), "earliest"))
        pin_start(kafka, partitions);
    rdkafka.rd_kafka_assign(kafka, assigns ? partitions : NULL);
    consumer->subscription->is_connected = assigns;
    map_free(&consumer->fresh);
    consumer->fresh = (Map){0};
    arena_reset(&consumer->keys);
}

static void on_error(rd_kafka_t *kafka, int code, const char *reason, void *context) {
    (void)kafka;
    (void)reason; /* it holds timings, so the log could not count its repeats */
    subscription_report(((Consumer *)context)->subscription, rdkafka.rd_kafka_err2str(code));
}

static void take(Consumer *consumer, const rd_kafka_message_t *message) {
    if (message->err) {
        subscription_report(consumer->subscription, rdkafka.rd_kafka_err2str(message->err));
        return;
    }
    const char *topic = rdkafka.rd_kafka_topic_name(message->rkt);
    const uint64_t partition[] = {hash_bytes(topic, strlen(topic)), (uint64_t)message->partition};
    const int64_t mark[] = {message->partition, message->offset,
                            rdkafka.rd_kafka_message_timestamp(message, NULL)};
    MapSlot *slot = map_put(&consumer->fresh, &consumer->keys, partition, sizeof partition);
    bool may_repeat = !slot || !slot->value;
    consumer->has_messages = true;
    consumer->is_abandoned |=
        !subscription_take(consumer->subscription, topic,
                           (Span){message->payload ? message->payload : "", message->len},
                           hash_bytes(mark, sizeof mark), &may_repeat);
    if (slot && !may_repeat) slot->value = consumer;
}

static Status create(Consumer *consumer, rd_kafka_t **out, Error *err) {
    const Subscription *subscription = consumer->subscription;
    char server[512];
    snprintf(server, sizeof server, "%s:%u", subscription->broker.host, subscription->broker.port);
    const char *group = json_text(subscription->options, "group_id");
    /* An offset that retention has passed goes on from the oldest message, never the newest. */
    const char *const settings[][2] = {
        {"bootstrap.servers", server},
        {"group.id", *group ? group : subscription->name},
        {"security.protocol", subscription->authorities ? "ssl" : "plaintext"},
        {"ssl.ca.location", subscription->authorities},
        {"enable.auto.commit", "false"},
        {"auto.offset.reset", "earliest"},
        {"session.timeout.ms", "6000"},
        {"heartbeat.interval.ms", "2000"},
        {"fetch.wait.max.ms", "100"}};
    rd_kafka_conf_t *configuration = rdkafka.rd_kafka_conf_new();
    bool failed = false;
    for (size_t i = 0; !failed && i < COUNT_OF(settings); i++)
        failed = rdkafka.rd_kafka_conf_set(configuration, settings[i][0], settings[i][1], err->text,
                                           sizeof err->text);
    rdkafka.rd_kafka_conf_set_opaque(configuration, consumer);
    rdkafka.rd_kafka_conf_set_rebalance_cb(configuration, on_rebalance);
    rdkafka.rd_kafka_conf_set_error_cb(configuration, on_error);
    rdkafka.rd_kafka_conf_set_log_cb(configuration, NULL);
    if (!failed && (*out = rdkafka.rd_kafka_new(RD_KAFKA_CONSUMER, configuration, err->text,
                                                sizeof err->text)))
        return ST_OK;
    rdkafka.rd_kafka_conf_destroy(configuration);
    return ST_INVALID;
}

static rd_kafka_resp_err_t subscribe(const Subscription *subscription, rd_kafka_t *kafka) {
    rd_kafka_topic_partition_list_t *topics = rdkafka.rd_kafka_topic_partition_list_new(1);
    for (size_t i = 0; i < json_array_size(subscription->topics); i++)
        rdkafka.rd_kafka_topic_partition_list_add(
            topics, json_text(json_array_get(subscription->topics, i), "name"),
            RD_KAFKA_PARTITION_UA);
    rdkafka.rd_kafka_poll_set_consumer(kafka);
    rd_kafka_resp_err_t failure = rdkafka.rd_kafka_subscribe(kafka, topics);
    rdkafka.rd_kafka_topic_partition_list_destroy(topics);
    return failure;
}

void *kafka_run(void *context) {
    Subscription *subscription = context;
    Consumer consumer = {.subscription = subscription};
    rd_kafka_t *kafka;
    Error err;
    if (create(&consumer, &kafka, &err)) {
        subscription_report(subscription, err.text);
        return NULL;
    }
    rd_kafka_resp_err_t failure = subscribe(subscription, kafka);
    if (failure) subscription_report(subscription, rdkafka.rd_kafka_err2str(failure));
    while (!failure && !subscription->is_stopping && !consumer.is_abandoned) {
        rd_kafka_message_t *message;
        for (int wait = POLL_MILLISECONDS; !subscription_is_full(subscription) &&
                                           (message = rdkafka.rd_kafka_consumer_poll(kafka, wait));
             wait = 0) {
            take(&consumer, message);
            rdkafka.rd_kafka_message_destroy(message);
        }
        commit(&consumer, kafka);
    }
    rdkafka.rd_kafka_consumer_close(kafka);
    rdkafka.rd_kafka_destroy(kafka);
    map_free(&consumer.fresh);
    arena_free(&consumer.keys);
    return NULL;
}
