#include "store/service.h"

#include <inttypes.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/map.h"

#define AZURE_VERSION "2021-08-06"

struct Remote {
    HttpClient *client;
    pthread_mutex_t lock; /* guards the rest */
    Map regions;          /* of the buckets that turned out to lie in another */
    Arena arena;
};

Remote *remote_create(void) {
    Remote *remote = calloc(1, sizeof *remote);
    if (remote && (remote->client = http_create())) {
        pthread_mutex_init(&remote->lock, NULL);
        return remote;
    }
    free(remote);
    return NULL;
}

void remote_destroy(Remote *remote) {
    if (!remote) return;
    http_destroy(remote->client);
    pthread_mutex_destroy(&remote->lock);
    map_free(&remote->regions);
    arena_free(&remote->arena);
    free(remote);
}

static const char *region_of(const Target *target) {
    Remote *remote = target->access->store->remote;
    pthread_mutex_lock(&remote->lock);
    const char *learnt = target->service == SERVICE_S3
                             ? map_get(&remote->regions, target->bucket, strlen(target->bucket))
                             : NULL;
    pthread_mutex_unlock(&remote->lock);
    return learnt ? learnt : target->credentials.region;
}

/* Whether a refusal named the bucket's region, so that the request is worth repeating. */
static bool learn_region(const Target *target, const HttpReply *reply) {
    const char *region = reply->region;
    if (target->service != SERVICE_S3 || (reply->status != 301 && reply->status != 400) ||
        !*region || region[strspn(region, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        return false;
    Remote *remote = target->access->store->remote;
    pthread_mutex_lock(&remote->lock);
    MapSlot *slot =
        map_put(&remote->regions, &remote->arena, target->bucket, strlen(target->bucket));
    if (slot && (!slot->value || strcmp(slot->value, region) != 0))
        slot->value = arena_strdup(&remote->arena, region);
    pthread_mutex_unlock(&remote->lock);
    return slot;
}

/* A request and the text that it points to. */
typedef struct {
    HttpRequest http;
    Arena arena;
    Buffer url; /* its failure stands for any lack of memory */
    const char *range;
} Draft;

static const char *keep(Draft *draft, const char *text) {
    draft->url.failed |= !text;
    return text ? text : "";
}

#define DRAFT_TEXT(draft, ...) keep(draft, arena_printf(&(draft)->arena, __VA_ARGS__))
#define ADD_HEADER(draft, ...) \
    ((draft)->http.headers[(draft)->http.header_count++] = DRAFT_TEXT(draft, __VA_ARGS__))

static void write_address(const Target *target, const Call *call, Draft *draft) {
    const char *endpoint = target->credentials.endpoint, *bucket = target->bucket;
    if (!endpoint) endpoint = DRAFT_TEXT(draft, "https://s3.%s.amazonaws.com", region_of(target));
    size_t scheme = url_scheme_length(endpoint), length = strlen(bucket);
    if (!target->bucket_in_host) {
        buffer_printf(&draft->url, "%s/%s", endpoint, bucket);
    } else if (!strncmp(endpoint + scheme, bucket, length) && endpoint[scheme + length] == '.') {
        buffer_puts(&draft->url, endpoint);
    } else {
        buffer_printf(&draft->url, "%.*s%s.%s", (int)scheme, endpoint, bucket, endpoint + scheme);
    }
    if (!call->on_bucket || target->bucket_in_host) buffer_puts(&draft->url, "/");
    if (!call->on_bucket) percent_encode(&draft->url, target->key, UNRESERVED "/");
}

static void write_query(const Call *call, Buffer *url) {
    char separator = '?';
    for (const Parameter *item = call->query; item < call->query + COUNT_OF(call->query); item++) {
        if (!item->value) continue;
        buffer_printf(url, "%c%s=", separator, item->name);
        percent_encode(url, item->value, UNRESERVED);
        separator = '&';
    }
}

static void sign_for_s3(const Target *target, Draft *draft) {
    const Credentials *keys = &target->credentials;
    if (!keys->key_id) return;
    draft->http.user = keys->key_id;
    draft->http.password = keys->secret;
    draft->http.signature = DRAFT_TEXT(draft, "aws:amz:%s:s3", region_of(target));
    ADD_HEADER(draft, "x-amz-content-sha256: UNSIGNED-PAYLOAD");
    if (keys->session_token) ADD_HEADER(draft, "x-amz-security-token: %s", keys->session_token);
}

/* Azure's Shared Key scheme: the method, eleven standard headers, the x-ms- headers in order, the
 * path and the decoded query. */
static void write_azure_text(const Target *target, const Call *call, Draft *draft, Buffer *text) {
    const HttpRequest *http = &draft->http;
    buffer_printf(text, "%s\n\n\n", http->method);
    if (http->body_size) buffer_printf(text, "%zu", http->body_size);
    buffer_printf(text, "\n\n%s\n\n\n\n%s\n\n%s\n", http->body ? "application/octet-stream" : "",
                  call->only_if_new ? "*" : "", draft->range);
    for (size_t i = 0; i < http->header_count; i++)
        if (!strncmp(http->headers[i], "x-ms-", strlen("x-ms-")))
            buffer_printf(text, "%s\n", http->headers[i]);
    const char *url = buffer_text(&draft->url);
    buffer_printf(text, "/%s%s", target->credentials.account_name,
                  strchrnul(url + url_scheme_length(url), '/'));
    for (const Parameter *item = call->query; item < call->query + COUNT_OF(call->query); item++)
        if (item->value) buffer_printf(text, "\n%s:%s", item->name, item->value);
}

static Status sign_for_azure(const Target *target, const Call *call, Draft *draft, Error *err) {
    const Credentials *keys = &target->credentials;
    char date[40];
    struct tm now;
    strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&(time_t){time(NULL)}, &now));
    if (call->is_whole_blob) ADD_HEADER(draft, "x-ms-blob-type:BlockBlob");
    ADD_HEADER(draft, "x-ms-date:%s", date);
    ADD_HEADER(draft, "x-ms-version:" AZURE_VERSION);
    if (!keys->account_key) return ST_OK;

    unsigned char key[256], mac[crypto_auth_hmacsha256_BYTES];
    size_t key_size = 0;
    if (sodium_base642bin(key, sizeof key, keys->account_key, strlen(keys->account_key), NULL,
                          &key_size, NULL, sodium_base64_VARIANT_ORIGINAL))
        return error_set(err, ST_INVALID, "the Azure account key is not base64");
    Buffer text = {0};
    write_azure_text(target, call, draft, &text);
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, key, key_size);
    crypto_auth_hmacsha256_update(&state, text.data, text.size);
    crypto_auth_hmacsha256_final(&state, mac);
    char signature[sodium_base64_ENCODED_LEN(sizeof mac, sodium_base64_VARIANT_ORIGINAL)];
    sodium_bin2base64(signature, sizeof signature, mac, sizeof mac, sodium_base64_VARIANT_ORIGINAL);
    ADD_HEADER(draft, "Authorization: SharedKey %s:%s", keys->account_name, signature);
    draft->url.failed |= text.failed;
    buffer_free(&text);
    return ST_OK;
}

/* libcurl keeps a password or token from the other hosts that a redirect may lead to. */
static void prepare_for_web(const Target *target, Draft *draft) {
    const Credentials *keys = &target->credentials;
    buffer_puts(&draft->url, target->key);
    draft->http.follows_redirects = true;
    draft->http.user = keys->key_id;
    draft->http.password = keys->secret;
    if (keys->session_token) ADD_HEADER(draft, "Authorization: Bearer %s", keys->session_token);
}

static Status prepare(const Target *target, const Call *call, Draft *draft, Error *err) {
    Extent range = call->http.range;
    if (call->http.range_out) {
        draft->range = DRAFT_TEXT(draft, "bytes=%" PRIu64 "-%" PRIu64, range.offset,
                                  range.offset + range.size - 1);
        ADD_HEADER(draft, "Range: %s", draft->range);
    }
    if (call->http.body) ADD_HEADER(draft, "Content-Type: application/octet-stream");
    if (call->only_if_new) ADD_HEADER(draft, "If-None-Match: *");
    if (target->service == SERVICE_WEB) {
        prepare_for_web(target, draft);
    } else {
        write_address(target, call, draft);
        if (target->service == SERVICE_AZURE) {
            TRY(sign_for_azure(target, call, draft, err));
        } else {
            sign_for_s3(target, draft);
        }
        write_query(call, &draft->url);
    }
    draft->http.url = buffer_text(&draft->url);
    return buffer_status(&draft->url, err);
}

static Status send_call(const Target *target, const Call *call, HttpReply *reply, Error *err) {
    Draft draft = {.http = call->http, .range = ""};
    Access *access = target->access;
    Status st = prepare(target, call, &draft, err);
    if (!st) st = http_send(access->store->remote->client, access, &draft.http, reply, err);
    buffer_free(&draft.url);
    arena_free(&draft.arena);
    return st;
}

static const char *explain(const Target *target, long status, const char *code) {
    const Credentials *keys = &target->credentials;
    bool has_keys = keys->key_id || keys->account_key || keys->session_token;
    if (!strcmp(code, "RequestTimeTooSkewed")) return "this machine's clock is wrong";
    if (!strcmp(code, "AccessDenied") && has_keys) return "access denied to this key";
    if (status == 401 || status == 403 || strstr(code, "Token") || strstr(code, "Authoriz"))
        return has_keys ? "access denied: the key or its secret is wrong"
                        : "access denied, and no credentials are set";
    if (status == 429 || status == 503) return "the server is still busy after several tries";
    return "the server refused the request";
}

/* Of the server's words only the code is repeated, since the rest may quote the key. */
static Status refusal(const Target *target, const Call *call, const HttpReply *reply, Error *err) {
    char code[48] = "";
    const char *element = target->bucket ? strstr(reply->problem, "<Code>") : NULL;
    if (element) sscanf(element, "<Code>%47[A-Za-z]", code);
    bool lacks_bucket = !strcmp(code, "NoSuchBucket") || !strcmp(code, "ContainerNotFound");
    if (reply->status == 404 && (lacks_bucket || call->on_bucket))
        return error_set(err, ST_IO, "the %s \"%s\" does not exist",
                         target->service == SERVICE_AZURE ? "container" : "bucket", target->bucket);
    if (reply->status == 404) return error_absent(err);
    if (call->only_if_new && (reply->status == 412 || reply->status == 409))
        return error_exists(err);
    return error_set(err, ST_IO, "%s (HTTP %ld%s%s)", explain(target, reply->status, code),
                     reply->status, *code ? ", " : "", code);
}

Status service_call(const Target *target, const Call *call, HttpReply *reply, Error *err) {
    TRY(send_call(target, call, reply, err));
    if (learn_region(target, reply)) TRY(send_call(target, call, reply, err));
    if (http_succeeded(reply) || (call->http.range_out && reply->status == 416)) return ST_OK;
    return refusal(target, call, reply, err);
}

uint64_t etag_version(const char *etag, uint64_t size) {
    if (!strncmp(etag, "W/", 2)) etag += 2;
    if (*etag == '"') etag++;
    uint64_t parts[] = {size,
                        *etag ? hash_bytes(etag, strcspn(etag, "\"")) : (uint64_t)clock_now()};
    return hash_bytes(parts, sizeof parts);
}
