#include "wire/link.h"

#include <arpa/inet.h>
#include <errno.h>
#include <gnutls/gnutls.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/authorities.h"
#include "base/library.h"

// clang-format off
#define SYMBOLS(X) \
    X(gnutls_certificate_allocate_credentials) X(gnutls_certificate_free_credentials) \
    X(gnutls_certificate_set_x509_key_mem) X(gnutls_certificate_set_x509_trust_file) \
    X(gnutls_init) X(gnutls_deinit) \
    X(gnutls_set_default_priority_append) X(gnutls_credentials_set) X(gnutls_alpn_set_protocols) \
    X(gnutls_server_name_set) X(gnutls_session_set_verify_cert) X(gnutls_transport_set_int2) \
    X(gnutls_session_get_verify_cert_status) X(gnutls_handshake) X(gnutls_record_recv) \
    X(gnutls_record_send) X(gnutls_record_get_direction) X(gnutls_strerror) \
    X(gnutls_error_is_fatal) X(gnutls_load_file)
// clang-format on
LIBRARY_DEFINE(gnutls, SYMBOLS)

struct Tls {
    gnutls_certificate_credentials_t credentials;
    gnutls_datum_t certificate, key; /* each with a NUL after it */
};

static Status load_file(const char *path, gnutls_datum_t *out, Error *err) {
    if (!gnutls.gnutls_load_file(path, out)) return ST_OK;
    return error_set(err, ST_IO, "%s: %s", path, strerror(errno));
}

static Status tls_create(Tls **out, Error *err) {
    TRY(gnutls_load(err));
    if (!(*out = calloc(1, sizeof **out))) return error_nomem(err);
    return gnutls.gnutls_certificate_allocate_credentials(&(*out)->credentials) ? error_nomem(err)
                                                                                : ST_OK;
}

Status tls_identity(const char *certificate, const char *key, Tls **out, Error *err) {
    TRY(tls_create(out, err));
    Tls *tls = *out;
    TRY(load_file(certificate, &tls->certificate, err));
    TRY(load_file(key, &tls->key, err));
    int code = gnutls.gnutls_certificate_set_x509_key_mem(tls->credentials, &tls->certificate,
                                                          &tls->key, GNUTLS_X509_FMT_PEM);
    if (code >= 0) return ST_OK;
    return error_set(err, ST_INVALID, "%s with the key %s: %s", certificate, key,
                     gnutls.gnutls_strerror(code));
}

/* GnuTLS from conda-forge knows no store of the system, so it is named here. */
Status tls_trust(Tls **out, Error *err) {
    TRY(tls_create(out, err));
    const char *path = system_authorities();
    if (!path) return error_set(err, ST_INVALID, "TLS: found no authorities; set SSL_CERT_FILE");
    int count = gnutls.gnutls_certificate_set_x509_trust_file((*out)->credentials, path,
                                                              GNUTLS_X509_FMT_PEM);
    if (count > 0) return ST_OK;
    return error_set(err, ST_INVALID, "TLS: %s holds no certificate to trust; set SSL_CERT_FILE",
                     path);
}

char *tls_certificate_text(const Tls *tls) {
    return (char *)tls->certificate.data;
}

char *tls_key_text(const Tls *tls) {
    return (char *)tls->key.data;
}

void tls_free(Tls *tls) {
    if (!tls) return;
    if (tls->credentials) gnutls.gnutls_certificate_free_credentials(tls->credentials);
    free(tls->certificate.data);
    free(tls->key.data);
    free(tls);
}

static bool is_address(const char *host) {
    struct in_addr ignored;
    return strchr(host, ':') || inet_pton(AF_INET, host, &ignored) == 1;
}

Status link_secure(Link *link, const Tls *tls, const char *host, Error *err) {
    static const gnutls_datum_t http2 = {(unsigned char *)"h2", 2};
    unsigned role = host ? GNUTLS_CLIENT : GNUTLS_SERVER;
    if (gnutls.gnutls_init(&link->tls, role | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL) ||
        gnutls.gnutls_set_default_priority_append(link->tls, TLS_OLD_VERSIONS_OFF, NULL, 0) ||
        gnutls.gnutls_credentials_set(link->tls, GNUTLS_CRD_CERTIFICATE, tls->credentials) ||
        gnutls.gnutls_alpn_set_protocols(link->tls, &http2, 1, 0) ||
        (host && !is_address(host) &&
         gnutls.gnutls_server_name_set(link->tls, GNUTLS_NAME_DNS, host, strlen(host))))
        return error_set(err, ST_IO, "cannot start TLS");
    if (host) gnutls.gnutls_session_set_verify_cert(link->tls, host, 0);
    gnutls.gnutls_transport_set_int2(link->tls, link->socket, link->socket);
    link->is_greeting = true;
    return ST_OK;
}

void link_close(Link *link) {
    if (link->tls) gnutls.gnutls_deinit(link->tls);
    if (link->socket >= 0) close(link->socket);
    buffer_free(&link->queue);
    *link = (Link){.socket = -1};
}

static const char *certificate_fault(const Link *link) {
    unsigned faults = gnutls.gnutls_session_get_verify_cert_status(link->tls);
    if (faults & GNUTLS_CERT_SIGNER_NOT_FOUND) return "is signed by no authority that is trusted";
    if (faults & GNUTLS_CERT_UNEXPECTED_OWNER) return "is for another host";
    if (faults & GNUTLS_CERT_EXPIRED) return "has expired";
    return "is not valid";
}

/* Of a call that gave a negative `code`: ST_OK if it is only to be tried again later. */
static Status check_failure(const Link *link, ssize_t code, Error *err) {
    if (!link->tls)
        return errno == EAGAIN || errno == EINTR ? ST_OK
                                                 : error_set(err, ST_IO, "%s", strerror(errno));
    if (code == GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR)
        return error_set(err, ST_IO, "TLS: its certificate %s", certificate_fault(link));
    if (code != GNUTLS_E_REHANDSHAKE && !gnutls.gnutls_error_is_fatal((int)code)) return ST_OK;
    return error_set(err, ST_IO, "TLS: %s", gnutls.gnutls_strerror((int)code));
}

static Status greet(Link *link, Error *err) {
    int code = link->is_greeting ? gnutls.gnutls_handshake(link->tls) : 0;
    link->is_greeting = code < 0;
    return code < 0 ? check_failure(link, code, err) : ST_OK;
}

Status link_receive(Link *link, void *out, size_t room, size_t *size, Error *err) {
    *size = 0;
    TRY(greet(link, err));
    if (link->is_greeting) return ST_OK;
    ssize_t got = link->tls ? gnutls.gnutls_record_recv(link->tls, out, room)
                            : recv(link->socket, out, room, 0);
    if (got < 0) return check_failure(link, got, err);
    *size = (size_t)got;
    return got ? ST_OK : error_set(err, ST_IO, "the connection was closed");
}

/* Takes what has been sent off the front. */
static Status transmit(Link *link, Bytes *bytes, int flags, Error *err) {
    while (bytes->size && !link->is_greeting) {
        ssize_t sent = link->tls ? gnutls.gnutls_record_send(link->tls, bytes->data, bytes->size)
                                 : send(link->socket, bytes->data, bytes->size, flags);
        if (sent < 0) return check_failure(link, sent, err);
        *bytes = (Bytes){bytes->data + sent, bytes->size - (size_t)sent};
    }
    return ST_OK;
}

Status link_send(Link *link, Bytes more, Error *err) {
    TRY(greet(link, err));
    TRY(buffer_status(&link->queue, err));
    if (link_backlog(link)) {
        Bytes queued = {link->queue.data + link->sent, link_backlog(link)};
        TRY(transmit(link, &queued, MSG_NOSIGNAL | (more.size ? MSG_MORE : 0), err));
        link->sent = link->queue.size - queued.size;
    }
    if (!link_backlog(link)) {
        link->sent = link->queue.size = 0;
        TRY(transmit(link, &more, MSG_NOSIGNAL, err));
    }
    buffer_append(&link->queue, more.data, more.size);
    return buffer_status(&link->queue, err);
}

short link_events(const Link *link) {
    if (link->is_greeting) return gnutls.gnutls_record_get_direction(link->tls) ? POLLOUT : POLLIN;
    return link_backlog(link) ? POLLIN | POLLOUT : POLLIN;
}
