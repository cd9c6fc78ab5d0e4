#include "wire/listen.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int listen_at(const struct addrinfo *address) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (!bind(fd, address->ai_addr, address->ai_addrlen) && !listen(fd, SOMAXCONN)) return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

Status listen_on(const char *host, unsigned port, int *out, Error *err) {
    char service[NI_MAXSERV];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo *addresses;
    int failure =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    *out = -1;
    if (failure) return error_set(err, ST_INVALID, "%s", gai_strerror(failure));
    for (struct addrinfo *at = addresses; at && *out < 0; at = at->ai_next) *out = listen_at(at);
    int cause = errno;
    freeaddrinfo(addresses);
    return *out < 0 ? error_set(err, ST_IO, "%s", strerror(cause)) : ST_OK;
}
