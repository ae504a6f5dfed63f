/* Maps OpenSSL's errors to gyre's error codes and log lines.
 *
 * OpenSSL's error queue is per thread, so all channels of a loop share it with the application. The
 * queue must be empty before each call whose failure is examined, and is left empty afterwards. */
#pragma once

#include <gyre/log.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

/* ERR_peek_error is much cheaper than ERR_clear_error. */
static inline void gyre__tls_clear_errors() {
    if (ERR_peek_error()) ERR_clear_error();
}

/* Returns the error code for an X509_V_ERR value. */
int gyre__tls_map_verify_result(long result);

/* Empties the error queue, and returns the code for the failure of `ssl`. `*reason` is a static
 * string. */
int gyre__tls_take_error(const SSL *ssl, const char **reason);

/* Logs why a context could not be loaded, with OpenSSL's reason if there is one, and empties the
 * error queue. Returns `error`, or -ENOMEM if OpenSSL ran out of memory. */
[[gnu::format(printf, 3, 4)]] int gyre__tls_log_load_error(const gyre_logger *logger, int error,
                                                           const char *format, ...);
