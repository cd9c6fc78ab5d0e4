#include "remote/flight_channel.h"

#include <sodium.h>
#include <stdlib.h>
#include <strings.h>

#include "engine/tree.h"
#include "wire/flight.h"

#define USUAL_PORT "32011"

/* Moves *location past its scheme, if it has one. */
static Status parse_scheme(const char **location, bool *has_tls, Error *err) {
    static const char *const schemes[] = {"grpc+tls://", "https://", "beacon://",
                                          "grpc://",     "http://",  "grpc+tcp://"};
    enum { SECURE_SCHEMES = 2 };
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (strncasecmp(*location, schemes[i], strlen(schemes[i])) != 0) continue;
        *location += strlen(schemes[i]);
        *has_tls |= i < SECURE_SCHEMES;
        return ST_OK;
    }
    if (!strstr(*location, "://")) return ST_OK;
    return error_set(
        err, ST_INVALID,
        "expected a URL that starts with beacon://, grpc://, grpc+tls://, http:// or https://");
}

static Status parse_address(const char *text, FlightServer *out, Error *err) {
    size_t length = strcspn(text, "/");
    out->path = text + length + (text[length] == '/');
    char *host = arena_strndup(&out->arena, text, length);
    if (!host) return error_nomem(err);
    if (strchr(host, '@'))
        return error_set(err, ST_INVALID, "a login belongs in the options, not in the URL");
    char *bracket = *host == '[' ? strchr(host, ']') : NULL;
    char *colon = strchr(bracket ? bracket : host, ':');
    if (colon) *colon = '\0';
    if (bracket) *bracket = '\0';
    out->target.host = bracket ? host + 1 : host;
    out->target.port = colon ? colon + 1 : USUAL_PORT;
    uint64_t port;
    if (!*out->target.host || parse_whole_number(out->target.port, &port, err) || port > UINT16_MAX)
        return error_set(err, ST_INVALID, "expected host:port in the URL");
    return ST_OK;
}

static Status parse_login(const json_t *options, FlightServer *out, Error *err) {
    enum { BASE64 = sodium_base64_VARIANT_ORIGINAL };
    const char *name = json_text(options, "username"), *token = json_text(options, "token");
    const char *password = json_text(options, "password");
    if (*token ? *name || *password || strpbrk(token, "\r\n") : *password && !*name)
        return error_set(err, ST_INVALID, "a login is a username with a password, or a token");
    if (!*name && !*token) return ST_OK;
    const char *pair = arena_printf(&out->arena, "%s:%s", name, password);
    size_t size = sodium_base64_encoded_len(pair ? strlen(pair) : 0, BASE64);
    char *code = arena_alloc(&out->arena, size, 1);
    if (!pair || !code) return error_nomem(err);
    sodium_bin2base64(code, size, (const uint8_t *)pair, strlen(pair), BASE64);
    out->authorization = *token ? arena_printf(&out->arena, "Bearer %s", token)
                                : arena_printf(&out->arena, "Basic %s", code);
    return out->authorization ? ST_OK : error_nomem(err);
}

Status flight_server_parse(const Remote *remote, FlightServer *out, Error *err) {
    const char *location = remote->location;
    bool has_tls = false;
    out->target = (GrpcTarget){.timeout_seconds = remote->settings->remote_timeout_secs,
                               .access = remote->access};
    if (json_member(remote->options, "tls"))
        TRY_IN(parse_flag(json_text(remote->options, "tls"), &has_tls, err), err, "option tls");
    TRY(parse_scheme(&location, &has_tls, err));
    TRY(parse_address(location, out, err));
    if (has_tls) TRY(tls_trust(&out->trust, err));
    out->target.tls = out->trust;
    return parse_login(remote->options, out, err);
}

void flight_server_free(FlightServer *server) {
    tls_free(server->trust);
    arena_free(&server->arena);
}

static Status call(Channel *channel, const char *path, Buffer *message, Error *err) {
    Buffer *authorization = &channel->authorization;
    return grpc_call(channel->client, path, authorization->size ? buffer_text(authorization) : NULL,
                     message, 1, err);
}

/* Reads a call to its end, and keeps its last message. */
static Status await_reply(Channel *channel, Buffer *out, Error *err) {
    for (out->size = 0;;) {
        Bytes message;
        TRY(grpc_next(channel->client, &message, err));
        if (!message.data) return buffer_status(out, err);
        out->size = 0;
        buffer_append(out, message.data, message.size);
    }
}

/* Some servers take a password only in a handshake. One that gives no token gets it each time. */
static Status log_in(Channel *channel, Error *err) {
    const char *given = channel->server->authorization;
    if (given) buffer_puts(&channel->authorization, given);
    if (!given || strncmp(given, "Basic", strlen("Basic")) != 0)
        return buffer_status(&channel->authorization, err);
    TRY(call(channel, FLIGHT_SERVICE "Handshake", &(Buffer){0}, err));
    TRY_IN(await_reply(channel, &channel->info, err), err, "cannot log in");
    if (*grpc_authorization(channel->client)) {
        channel->authorization.size = 0;
        buffer_puts(&channel->authorization, grpc_authorization(channel->client));
    }
    return buffer_status(&channel->authorization, err);
}

Status channel_open(const FlightServer *server, Channel **out, Error *err) {
    if (!(*out = calloc(1, sizeof **out))) return error_nomem(err);
    (*out)->server = server;
    TRY(grpc_connect(&server->target, &(*out)->client, err));
    return log_in(*out, err);
}

void channel_close(Channel *channel) {
    if (!channel) return;
    grpc_close(channel->client);
    buffer_free(&channel->authorization);
    buffer_free(&channel->info);
    ipc_feed_free(&channel->feed);
    free(channel);
}

Status channel_ask(Channel *channel, const char *sql, Error *err) {
    Buffer command = {0}, descriptor = {0};
    proto_add_text(&command, FLIGHT_FIRST, sql);
    proto_add_number(&descriptor, DESCRIPTOR_TYPE, DESCRIPTOR_IS_COMMAND);
    flight_pack(&descriptor, DESCRIPTOR_COMMAND, "CommandStatementQuery", &command);
    TRY(call(channel, FLIGHT_SERVICE "GetFlightInfo", &descriptor, err));
    TRY(await_reply(channel, &channel->info, err));
    if (!channel->info.size) return error_set(err, ST_IO, "the reply is empty");
    channel->endpoints = cursor_over(channel->info.data, channel->info.size);
    return proto_check((Bytes){channel->info.data, channel->info.size}, err);
}

Status channel_describe(Channel *channel, IpcFeed *out, bool *is_spent, Error *err) {
    Bytes schema = proto_bytes((Bytes){channel->info.data, channel->info.size}, INFO_SCHEMA);
    Cursor c = cursor_over(schema.data, schema.size);
    Bytes header, body;
    bool has_rows = true;
    if (flight_split_ipc(&c, &header, &body)) TRY(ipc_feed(out, header, body, &has_rows, err));
    if (!(*is_spent = !out->root.schema.n_children)) return ST_OK;
    for (has_rows = true; has_rows;) TRY(channel_next(channel, &has_rows, err));
    ipc_feed_free(out);
    *out = channel->feed;
    channel->feed = (IpcFeed){0};
    return ST_OK;
}

/* An endpoint may name other hosts, but only the super-user may, so this server is asked. */
static Status start_endpoint(Channel *channel, Error *err) {
    for (ProtoField field; proto_next(&channel->endpoints, &field);) {
        if (field.field != INFO_ENDPOINT) continue;
        Bytes ticket = proto_bytes(field.bytes, ENDPOINT_TICKET);
        Buffer message = {0};
        buffer_append(&message, ticket.data, ticket.size);
        ipc_feed_free(&channel->feed);
        channel->is_reading = true;
        return call(channel, FLIGHT_SERVICE "DoGet", &message, err);
    }
    return ST_OK;
}

Status channel_next(Channel *channel, bool *has_rows, Error *err) {
    for (*has_rows = false; !*has_rows;) {
        Bytes message;
        if (!channel->is_reading) TRY(start_endpoint(channel, err));
        if (!channel->is_reading) break;
        TRY(grpc_next(channel->client, &message, err));
        channel->is_reading = message.data;
        if (message.data) TRY(flight_feed(&channel->feed, message, has_rows, err));
    }
    return ST_OK;
}
