#include "store/http.h"

#include <curl/curl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/authorities.h"
#include "base/clock.h"
#include "base/library.h"

/* These are macros that check their arguments' types, and cannot follow a dot. */
#undef curl_easy_setopt
#undef curl_easy_getinfo

// clang-format off
#define SYMBOLS(X) \
    X(curl_global_init) X(curl_easy_init) X(curl_easy_cleanup) X(curl_easy_reset) \
    X(curl_easy_setopt) X(curl_easy_perform) X(curl_easy_getinfo) X(curl_easy_header) \
    X(curl_easy_strerror) X(curl_slist_append) X(curl_slist_free_all)
// clang-format on
LIBRARY_DEFINE(curl, SYMBOLS)

enum {
    ATTEMPTS = 8,
    FIRST_PAUSE_MS = 40,
    LONGEST_PAUSE_MS = 10000,
    CONNECT_SECONDS = 10,
    STALL_SECONDS = 30,
    MOST_SKIPPED = 64 << 20, /* from a server that ignores ranges */
};

struct HttpClient {
    pthread_mutex_t lock;
    Buffer idle; /* of CURL *, each with its open connections */
};

typedef struct {
    CURL *handle;
    Access *access;
    const HttpRequest *request;
    HttpReply *reply;
    uint64_t position; /* in the resource, of the next byte to arrive */
    bool is_satisfied; /* the transfer was cut off because the rest is not needed */
    Status status;     /* why else it was */
    Error *err;
} Transfer;

HttpClient *http_create(void) {
    HttpClient *client = calloc(1, sizeof *client);
    if (client) pthread_mutex_init(&client->lock, NULL);
    return client;
}

/* NULL if there is none. */
static CURL *take_idle(HttpClient *client) {
    CURL *handle = NULL;
    pthread_mutex_lock(&client->lock);
    if (client->idle.size) {
        client->idle.size -= sizeof handle;
        memcpy((void *)&handle, client->idle.data + client->idle.size, sizeof handle);
    }
    pthread_mutex_unlock(&client->lock);
    return handle;
}

static void keep_idle(HttpClient *client, CURL *handle) {
    curl.curl_easy_reset(handle);
    curl.curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L); /* or closing it drops a waiting SIGPIPE */
    pthread_mutex_lock(&client->lock);
    buffer_append(&client->idle, (const void *)&handle, sizeof handle);
    bool kept = !client->idle.failed;
    pthread_mutex_unlock(&client->lock);
    if (!kept) curl.curl_easy_cleanup(handle);
}

void http_destroy(HttpClient *client) {
    if (!client) return;
    for (CURL *handle; (handle = take_idle(client));) curl.curl_easy_cleanup(handle);
    buffer_free(&client->idle);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

/* "" if the reply has no such header. */
static const char *header(CURL *handle, const char *name) {
    struct curl_header *found = NULL;
    return curl.curl_easy_header(handle, name, 0, CURLH_HEADER, -1, &found) ? "" : found->value;
}

static void read_headers(Transfer *transfer) {
    HttpReply *reply = transfer->reply;
    CURL *handle = transfer->handle;
    curl_off_t length = -1, modified = -1;
    curl.curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &reply->status);
    curl.curl_easy_getinfo(handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    curl.curl_easy_getinfo(handle, CURLINFO_FILETIME_T, &modified);
    if (modified > 0 && modified < INT64_MAX / NANOS_PER_SECOND)
        reply->modified = modified * NANOS_PER_SECOND;
    snprintf(reply->etag, sizeof reply->etag, "%s", header(handle, "ETag"));
    snprintf(reply->region, sizeof reply->region, "%s", header(handle, "x-amz-bucket-region"));
    reply->is_folder = !strcmp(header(handle, "x-ms-meta-hdi_isfolder"), "true");
    reply->size = (uint64_t)length;
    if (reply->status != 206) return;
    const char *range = header(handle, "Content-Range"), *total = strchr(range, '/');
    transfer->position = strtoull(range + strcspn(range, "0123456789"), NULL, 10);
    reply->size = total && total[1] != '*' ? strtoull(total + 1, NULL, 10) : UINT64_MAX;
}

static Status receive_range(Transfer *transfer, const char *bytes, size_t size) {
    Extent range = transfer->request->range;
    HttpReply *reply = transfer->reply;
    uint64_t start = transfer->position, next = range.offset + reply->received;
    if (start > next || next - start > MOST_SKIPPED)
        return error_set(transfer->err, ST_UNSUPPORTED, "the server does not serve byte ranges");
    transfer->position += size;
    if (transfer->position <= next) return ST_OK;
    uint64_t offered = transfer->position - next;
    uint64_t taken = MIN(offered, range.size - reply->received);
    memcpy((char *)transfer->request->range_out + reply->received, bytes + (next - start), taken);
    reply->received += taken;
    transfer->is_satisfied = taken < offered;
    return ST_OK;
}

static Status receive_whole(Transfer *transfer, const char *bytes, size_t size) {
    const HttpRequest *request = transfer->request;
    if (size > request->limit - transfer->reply->received)
        return error_too_large(transfer->err, request->limit);
    transfer->reply->received += size;
    buffer_append(request->out, bytes, size);
    TRY(buffer_status(request->out, transfer->err));
    return request->drain ? request->drain(request->context, request->out, transfer->err) : ST_OK;
}

static size_t receive(const char *bytes, size_t one, size_t size, void *context) {
    (void)one;
    Transfer *transfer = context;
    HttpReply *reply = transfer->reply;
    if (!reply->status) read_headers(transfer);
    if (!http_succeeded(reply)) {
        size_t length = strlen(reply->problem), room = sizeof reply->problem - 1 - length;
        memcpy(reply->problem + length, bytes, MIN(size, room));
        transfer->is_satisfied = size > room;
    } else if (transfer->request->range_out) {
        transfer->status = receive_range(transfer, bytes, size);
    } else if (transfer->request->out) {
        transfer->status = receive_whole(transfer, bytes, size);
    }
    transfer->access->bytes_read += size;
    return transfer->status || transfer->is_satisfied ? 0 : size;
}

static int poll_cancelled(void *context, curl_off_t down_total, curl_off_t down,
                          curl_off_t up_total, curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    return ((Transfer *)context)->access->cancelled;
}

bool is_metadata_address(const struct sockaddr *address) {
    static const uint8_t link_local[] = {169, 254}, alibaba[] = {100, 100, 100, 200};
    static const uint8_t amazon[] = {0xFD, 0x00, 0x0E, 0xC2}, google[] = {0xFD, 0x20, 0x00, 0xCE};
    const uint8_t *four = (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr;
    if (address->sa_family == AF_INET6) {
        const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
        if (!IN6_IS_ADDR_V4MAPPED(six))
            return IN6_IS_ADDR_LINKLOCAL(six) || !memcmp(six->s6_addr, amazon, sizeof amazon) ||
                   !memcmp(six->s6_addr, google, sizeof google);
        four = six->s6_addr + 12;
    }
    return !memcmp(four, link_local, sizeof link_local) || !memcmp(four, alibaba, sizeof alibaba);
}

/* Sees the address after names and redirects have been resolved. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *to) {
    (void)purpose;
    Transfer *transfer = context;
    if (!is_metadata_address(&to->addr))
        return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    transfer->status = error_set(transfer->err, ST_DENIED, "refusing a cloud metadata address");
    return CURL_SOCKET_BAD;
}

#define SET(option, value) (failed |= curl.curl_easy_setopt(handle, CURLOPT_##option, value) != 0)

static bool configure(Transfer *transfer, struct curl_slist *headers) {
    const HttpRequest *request = transfer->request;
    CURL *handle = transfer->handle;
    const char *authorities = system_authorities();
    bool failed = false;
    SET(URL, request->url);
    SET(PROTOCOLS_STR, "http,https");
    SET(FOLLOWLOCATION, (long)request->follows_redirects);
    SET(MAXREDIRS, 10L);
    SET(USERAGENT, "pharos/" PHAROS_VERSION);
    SET(HTTPHEADER, headers);
    SET(NOSIGNAL, 1L);
    SET(FILETIME, 1L);
    SET(BUFFERSIZE, 128L << 10);
    SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    SET(LOW_SPEED_LIMIT, request->is_one_long_try ? 0L : 1L);
    SET(LOW_SPEED_TIME, (long)STALL_SECONDS);
    SET(WRITEFUNCTION, receive);
    SET(WRITEDATA, transfer);
    SET(NOPROGRESS, 0L);
    SET(XFERINFOFUNCTION, poll_cancelled);
    SET(XFERINFODATA, transfer);
    SET(OPENSOCKETFUNCTION, open_socket);
    SET(OPENSOCKETDATA, transfer);
    if (authorities) SET(CAINFO, authorities);
    if (strcmp(request->method, "GET") != 0) SET(CUSTOMREQUEST, request->method);
    if (request->body) SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
    if (request->body) SET(POSTFIELDS, request->body);
    if (request->user) SET(USERNAME, request->user);
    if (request->password) SET(PASSWORD, request->password);
    if (request->signature) SET(AWS_SIGV4, request->signature);
    return !failed;
}

static bool may_pass(CURLcode code, long status) {
    switch (code) {
    case CURLE_OK:
        return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    default: return false;
    }
}

/* The jitter keeps threads that were throttled together from coming back together. */
static void back_off(const Transfer *transfer, int attempt) {
    uint32_t half = (uint32_t)FIRST_PAUSE_MS / 2 << attempt;
    curl_off_t asked = 0;
    curl.curl_easy_getinfo(transfer->handle, CURLINFO_RETRY_AFTER, &asked);
    int64_t pause =
        MAX(MIN(asked, LONGEST_PAUSE_MS / 1000) * 1000, half + randombytes_uniform(half));
    for (; pause > 0 && !transfer->access->cancelled; pause -= 20)
        nanosleep(&(struct timespec){.tv_nsec = MIN(pause, 20) * 1000000}, NULL);
}

static Status perform(Transfer *transfer, Error *err) {
    Buffer *out = transfer->request->out;
    size_t before = out ? out->size : 0;
    CURLcode code = CURLE_OK;
    for (int attempt = 0, timeouts = 0;; attempt++) {
        TRY(access_check_cancelled(transfer->access, err));
        memset(transfer->reply, 0, sizeof *transfer->reply);
        transfer->position = 0;
        transfer->is_satisfied = false;
        if (out) out->size = before;
        code = curl.curl_easy_perform(transfer->handle);
        TRY(transfer->status);
        if (transfer->is_satisfied) code = CURLE_OK;
        if (!code && !transfer->reply->status) read_headers(transfer);
        if (transfer->request->is_one_long_try) break;
        /* Each time-out has already cost a long wait. */
        timeouts += code == CURLE_OPERATION_TIMEDOUT;
        if (attempt + 1 == ATTEMPTS || timeouts == 3 || !may_pass(code, transfer->reply->status))
            break;
        back_off(transfer, attempt);
    }
    TRY(access_check_cancelled(transfer->access, err));
    return code ? error_set(err, ST_IO, "the request failed: %s", curl.curl_easy_strerror(code))
                : ST_OK;
}

static void start_library(void) {
    curl.curl_global_init(CURL_GLOBAL_DEFAULT);
}

Status http_send(HttpClient *client, Access *access, const HttpRequest *request, HttpReply *reply,
                 Error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(curl_load(err));
    pthread_once(&once, start_library);
    CURL *handle = take_idle(client);
    if (!handle && !(handle = curl.curl_easy_init())) return error_nomem(err);
    /* The empty header saves uploads a round trip. */
    struct curl_slist *headers = curl.curl_slist_append(NULL, "Expect:");
    bool ready = headers;
    for (size_t i = 0; ready && i < request->header_count; i++)
        ready = curl.curl_slist_append(headers, request->headers[i]);
    Transfer transfer = {handle, access, request, reply, .err = err};
    Status st = ready && configure(&transfer, headers)
                    ? perform(&transfer, err)
                    : error_set(err, ST_IO, "libcurl cannot set up the request");
    keep_idle(client, handle);
    curl.curl_slist_free_all(headers);
    return st;
}
