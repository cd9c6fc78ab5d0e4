/* Finds the endpoint and the keys for a path. Keys go only to an endpoint that came with them or
 * from the settings: a URL chooses the bucket, never the host. */
#include <ctype.h>
#include <string.h>

#include "store/service.h"

Status service_of(const char *url, Service *out, Error *err) {
    static const struct {
        const char *scheme;
        Service service;
    } schemes[] = {{"s3://", SERVICE_S3},
                   {"gs://", SERVICE_GCS},
                   {"az://", SERVICE_AZURE},
                   {"http://", SERVICE_WEB},
                   {"https://", SERVICE_WEB}};
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        *out = schemes[i].service;
        if (!strncmp(url, schemes[i].scheme, strlen(schemes[i].scheme))) return ST_OK;
    }
    return error_set(err, ST_UNSUPPORTED,
                     "a URL must start with s3://, gs://, az://, http:// or https://");
}

void percent_encode(Buffer *out, const char *text, const char *kept) {
    for (; *text; text++) {
        if ((isascii(*text) && isalnum(*text)) || strchr(kept, *text)) {
            buffer_append(out, text, 1);
        } else {
            buffer_printf(out, "%%%02X", (unsigned char)*text);
        }
    }
}

static bool is_name(const char *text, const char *punctuation) {
    if (!isascii(*text) || !isalnum(*text)) return false;
    while (*text && ((isascii(*text) && isalnum(*text)) || strchr(punctuation, *text))) text++;
    return !*text;
}

static Credentials from_settings(const Settings *settings, Service service) {
    switch (service) {
    case SERVICE_S3:
        if (settings->aws_skip_signature)
            return (Credentials){.endpoint = settings->aws_endpoint,
                                 .region = settings->aws_region};
        return (Credentials){.endpoint = settings->aws_endpoint,
                             .region = settings->aws_region,
                             .key_id = settings->aws_access_key_id,
                             .secret = settings->aws_secret_access_key,
                             .session_token = settings->aws_session_token};
    case SERVICE_GCS:
        return (Credentials){.endpoint = settings->gcs_endpoint,
                             .region = "auto",
                             .key_id = settings->gcs_access_key_id,
                             .secret = settings->gcs_secret_access_key};
    case SERVICE_AZURE:
        return (Credentials){.endpoint = settings->azure_storage_endpoint,
                             .account_name = settings->azure_storage_account_name,
                             .account_key = settings->azure_storage_account_key};
    default: return (Credentials){0};
    }
}

/* A secret replaces the settings' keys whole, and takes from them only the place that it omits. */
static Status find_credentials(Target *target, const char *url, Error *err) {
    const Store *store = target->access->store;
    Credentials usual = from_settings(store->settings, target->service);
    Credentials *found = &target->credentials;
    if (!store->find_secret || !store->find_secret(store->secrets, url, &target->arena, found))
        *found = usual;
    const char **texts[] = {&found->endpoint,   &found->region,        &found->key_id,
                            &found->secret,     &found->session_token, &found->account_name,
                            &found->account_key};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (*texts[i] && !**texts[i]) *texts[i] = NULL;
        if (*texts[i] && strpbrk(*texts[i], "\r\n"))
            return error_set(err, ST_INVALID, "the credentials hold a line break");
    }
    if (!found->endpoint) found->endpoint = usual.endpoint;
    if (!found->region) found->region = usual.region;
    if (!found->account_name) found->account_name = usual.account_name;
    if (!found->key_id != !found->secret)
        return error_set(err, ST_INVALID, "a key and its secret must be set together");
    if (found->region && !is_name(found->region, "-_"))
        return error_set(err, ST_INVALID, "the region is not a valid name");
    return ST_OK;
}

/* Gives the endpoint a scheme and no slash at its end. S3's usual one is left to the caller, since
 * it depends on the bucket's region. */
static Status settle_endpoint(Target *target, Error *err) {
    const Settings *settings = target->access->store->settings;
    const char *given = target->credentials.endpoint, *account = target->credentials.account_name;
    bool is_s3 = target->service == SERVICE_S3, is_azure = target->service == SERVICE_AZURE;
    if (is_azure && (account ? !is_name(account, "") : !given || target->credentials.account_key))
        return error_set(err, ST_INVALID, "AZURE_STORAGE_ACCOUNT_NAME must name an account");
    target->bucket_in_host = is_s3 && settings->s3_enable_virtual_hosting;
    if (!given && is_s3) return ST_OK;
    if (!given && !is_azure) return error_set(err, ST_INVALID, "GCS_ENDPOINT is empty");
    char *endpoint =
        given ? arena_printf(&target->arena, "%s%s", url_scheme_length(given) ? "" : "https://",
                             given)
              : arena_printf(&target->arena, "https://%s.blob.core.windows.net", account);
    if (!endpoint) return error_nomem(err);
    for (size_t end = strlen(endpoint); endpoint[end - 1] == '/';) endpoint[--end] = '\0';
    target->credentials.endpoint = endpoint;
    if (is_s3 && !settings->s3_allow_http && !strncmp(endpoint, "http://", strlen("http://")))
        return error_set(err, ST_INVALID, "BEACON_S3_ALLOW_HTTP forbids the http:// endpoint");
    return ST_OK;
}

/* A URL as it was typed may already be encoded; a path below the root never is. */
static Status find_on_web(Target *target, const char *base, const char *below, Error *err) {
    Buffer url = {0};
    percent_encode(&url, base, UNRESERVED "%:/?#[]@!$&'()*+,;=");
    if (*below) buffer_puts(&url, "/");
    percent_encode(&url, below, UNRESERVED "/");
    target->key = arena_strdup(&target->arena, buffer_text(&url));
    Status st = target->key ? buffer_status(&url, err) : error_nomem(err);
    buffer_free(&url);
    return st;
}

Status target_find(Access *access, const char *path, Target *out, Error *err) {
    *out = (Target){.access = access};
    bool is_url = url_scheme_length(path);
    const char *base = is_url ? path : access->store->root;
    const char *below = is_url || !strcmp(path, ".") ? "" : path;
    const char *url = arena_printf(&out->arena, "%s%s%s", base, *below ? "/" : "", below);
    if (!(out->url = url)) return error_nomem(err);
    TRY(service_of(url, &out->service, err));
    TRY(find_credentials(out, url, err));
    if (out->service == SERVICE_WEB) return find_on_web(out, base, below, err);

    const char *bucket = url + url_scheme_length(url), *end = strchrnul(bucket, '/');
    out->key = end + (*end == '/');
    if (!(out->bucket = arena_strndup(&out->arena, bucket, (size_t)(end - bucket))))
        return error_nomem(err);
    if (!is_name(out->bucket, out->service == SERVICE_AZURE ? "-" : "-._"))
        return error_set(err, ST_INVALID, "not a valid name for a bucket");
    /* Azure reads it as a slash, which would let ".." pass unseen. */
    if (out->service == SERVICE_AZURE && strchr(out->key, '\\')) return error_absent(err);
    return settle_endpoint(out, err);
}
