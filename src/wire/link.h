/* link.h: a socket that never blocks, with or without TLS. One thread at a time. */
#pragma once

#include "codec/codec.h"

/* As GnuTLS spells it. HTTP/2 needs TLS 1.2 or later. */
#define TLS_OLD_VERSIONS_OFF "-VERS-TLS1.0:-VERS-TLS1.1"

/* A server's certificate and key, or the authorities that a client trusts. Threads may share it. */
typedef struct Tls Tls;

/* Both are PEM files; the first may hold a chain. Here and below, free *out also on failure. */
Status tls_identity(const char *certificate, const char *key, Tls **out, Error *err);
/* Those in the file that SSL_CERT_FILE names, or else the system's. */
Status tls_trust(Tls **out, Error *err);
/* The contents of an identity's files. */
char *tls_certificate_text(const Tls *tls);
char *tls_key_text(const Tls *tls);
/* Accepts NULL. Close its links first. */
void tls_free(Tls *tls);

/* Start with only the socket set. */
typedef struct {
    int socket;
    struct gnutls_session_int *tls;
    bool is_greeting; /* the TLS handshake has not ended */
    Buffer queue;     /* what the socket has not taken yet, from `sent` on */
    size_t sent;
} Link;

/* Speaks TLS for HTTP/2: as a server if `host` is NULL, else as a client that verifies it. */
Status link_secure(Link *link, const Tls *tls, const char *host, Error *err);
void link_close(Link *link);

/* *size is 0 if nothing has come. The end of the stream is an error. */
Status link_receive(Link *link, void *out, size_t room, size_t *size, Error *err);
/* Sends what is queued and then `more`, and queues what the socket does not take. */
Status link_send(Link *link, Bytes more, Error *err);
/* What to poll for. */
short link_events(const Link *link);

static inline size_t link_backlog(const Link *link) {
    return link->queue.size - link->sent;
}
