/* OpenSSL verifies nothing when it resumes a session, though the roots, the CRLs, the time and the
 * channel's own settings may differ from those of the full handshake. So the certificate in a
 * session is verified again, as the resuming channel would verify it in a full handshake. */
#pragma once

#include <openssl/ssl.h>

/* Called before a server issues a ticket. Adds to the session the data that the two functions below
 * need. */
bool gyre__tls_session_record_verification(SSL *ssl);

/* Returns true if `ssl` requests a client certificate, and the handshake of `session` did not. */
bool gyre__tls_session_lacks_certificate_request(SSL_SESSION *session, const SSL *ssl);

/* Returns X509_V_OK if `session` passes the verification of `ssl`, or else an X509_V_ERR code. */
int gyre__tls_session_verify(SSL_SESSION *session, SSL *ssl);
