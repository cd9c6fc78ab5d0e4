/* authorities.h: whom TLS clients trust by default. */
#pragma once

/* A PEM file: SSL_CERT_FILE, or else the system's. NULL leaves the choice to the TLS library, whose
 * own default lies where it was built and so does not move with an installation. */
const char *system_authorities(void);
