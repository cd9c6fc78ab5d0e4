#include "base/authorities.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"

const char *system_authorities(void) {
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
    };
    const char *chosen = getenv("SSL_CERT_FILE");
    if (chosen && *chosen) return chosen;
    for (size_t i = 0; i < COUNT_OF(bundles); i++)
        if (!access(bundles[i], R_OK)) return bundles[i];
    return NULL;
}
