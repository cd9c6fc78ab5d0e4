/* A made-up statement or command may name any host, program or folder. None of them is reached. */
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/library.h"
#include "fuzz.h"

uint16_t fuzz_own_port;

/* This and the next also replace the C library's for curl, libpq and the other libraries. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int connect(int socket, const struct sockaddr *address, socklen_t size) {
    const struct sockaddr_in *to = (const struct sockaddr_in *)address;
    if (address->sa_family == AF_INET && to->sin_addr.s_addr == htonl(INADDR_LOOPBACK) &&
        fuzz_own_port && to->sin_port == htons(fuzz_own_port))
        return (int)syscall(SYS_connect, socket, address, size);
    errno = EACCES;
    return -1;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **out) {
    if (!host || strcmp(host, "127.0.0.1") != 0) return EAI_NONAME;
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(host, service, hints, out);
}

/* The linker's --wrap sends Pharos's own calls to these. */
int __wrap_bind(int socket, const struct sockaddr *address, socklen_t size) {
    const struct sockaddr_in *at = (const struct sockaddr_in *)address;
    if (address->sa_family == AF_UNIX || (address->sa_family == AF_INET && !at->sin_port &&
                                          at->sin_addr.s_addr == htonl(INADDR_LOOPBACK)))
        return (int)syscall(SYS_bind, socket, address, size);
    errno = EACCES;
    return -1;
}

pid_t __wrap_fork(void) {
    errno = EPERM;
    return -1;
}

Status __real_folder_make(const char *path, Error *err);
Status __wrap_folder_make(const char *path, Error *err) {
    return fuzz_owns(path) ? __real_folder_make(path, err)
                           : error_set(err, ST_DENIED, "outside the scratch folder");
}

/* These clients would try a refused address again for seconds. */
__typeof__(library_load) __real_library_load;
Status __wrap_library_load(const char *soname, const char *const *symbols, void *table,
                           atomic_bool *loaded, Error *err) {
    const char *clients[] = {SONAME_curl, SONAME_odbc, SONAME_libmosquitto, SONAME_rdkafka};
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        if (!strcmp(soname, clients[i])) return error_set(err, ST_DENIED, "not loaded here");
    return __real_library_load(soname, symbols, table, loaded, err);
}
