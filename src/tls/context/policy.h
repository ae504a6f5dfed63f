/* Protocol versions and ciphers. A new SSL_CTX carries the system's policy, from OpenSSL's
 * configuration; gyre's defaults only narrow it. */
#pragma once

#include <gyre/tls.h>
#include <openssl/ssl.h>

/* `ssl_ctx` must be unmodified. Each failure is logged. */
[[nodiscard]] int gyre__tls_policy_apply(SSL_CTX *ssl_ctx, const gyre_tls_options *options);
