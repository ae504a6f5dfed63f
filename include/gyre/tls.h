/** @file
 * TLS 1.2 and 1.3 as a pipeline handler, using OpenSSL 3. Link with gyre::tls.
 *
 * Later handlers read and write plaintext. When the handshake has finished, they get a
 * gyre_tls_handshake_type event and then `active`. Earlier writes wait for the handshake. On a
 * failure, they get one of these errors, and OpenSSL's reason is written to the loop's log:
 *
 * - GYRE_ECERTEXPIRED, GYRE_ECERTNAME, GYRE_ECERTISSUER, GYRE_ECERTREVOKED, GYRE_ECERT: either
 *   side rejected a certificate.
 * - GYRE_EPLAINHTTP, GYRE_EHANDSHAKETIMEOUT, GYRE_EMEMORYBUDGET, -ENOMEM.
 * - GYRE_EFRAMETIMEOUT: the rest of a record did not arrive within `record_timeout`.
 * - GYRE_ETRUNCATED: the peer's input ended without close_notify.
 * - GYRE_ETLS: any other failure.
 *
 * Writes are encrypted at the end of the current read or turn. An empty write without a completion
 * encrypts up to 64 KiB of the queued writes immediately, so that gyre_channel_flush can send them.
 */
#ifndef GYRE_TLS_H
#define GYRE_TLS_H

#include <gyre/log.h>
#include <gyre/pipeline.h>

/** OpenSSL's SSL and SSL_CTX. */
struct ssl_st;
struct ssl_ctx_st;

/** The certificates, settings and sessions of a server or a client. Any number of channels on any
 * loops can share it. Like OpenSSL, it allocates with malloc, not with a loop's allocator. */
typedef struct gyre_tls gyre_tls;

/** A certificate with its chain, and its key, in PEM format. Each is given as a file or a string.
 */
typedef struct gyre_tls_identity {
    const char *certificate_file;
    /** Default: the key is read from the certificate's file or string. */
    const char *key_file;
    const char *certificate_pem;
    const char *key_pem;
    /** The password of an encrypted key. gyre never prompts for a password. */
    const char *password;
    void *reserved[3];
} gyre_tls_identity;

typedef enum gyre_tls_verify {
    /** The peer must have a valid certificate. A server verifies its clients only if it has
       `ca_file` or `ca_pem`. */
    GYRE_TLS_VERIFY_DEFAULT,
    /** A server accepts a client without a certificate, but rejects an invalid certificate. */
    GYRE_TLS_VERIFY_IF_GIVEN,
    /** The peer is not verified, so an attacker on the network path can impersonate it. */
    GYRE_TLS_VERIFY_NOTHING
} gyre_tls_verify;

enum { GYRE_TLS_1_2 = 0x0303, GYRE_TLS_1_3 = 0x0304 };

/** Zero selects the default of each field. gyre keeps no pointer into the options. */
typedef struct gyre_tls_options {
    /** Required for a server. A client sends its identity if the server requests a certificate. */
    gyre_tls_identity identity;
    /** Additional identities of a server. For a client that sends a host name (SNI), the server
     * uses the first identity that lists the name, else the first with a matching wildcard, else
     * `identity`. */
    const gyre_tls_identity *more_identities;
    size_t more_identity_count;

    /** The trusted roots, as a PEM file or string. By default, a client trusts the system's roots.
     * Any certificate revocation lists (CRLs) in the PEM are checked for the whole chain. */
    const char *ca_file;
    const char *ca_pem;
    gyre_tls_verify verify;

    /** The application protocols (ALPN) in order of preference, such as "h2,http/1.1". A server
     * rejects a client that offers only other protocols. */
    const char *protocols;
    /** Default GYRE_TLS_1_2 and GYRE_TLS_1_3, or the narrower range of OpenSSL's configuration. */
    int min_version, max_version;

    /** The time limit for a handshake, or GYRE_FOREVER. Default 10 s. Like any gyre_deadline, it
     * restarts while the channel is paused, which includes waiting behind other handshakes. */
    int64_t handshake_timeout;
    /** The number of sessions that a client caches, one for each pair of server and client
     * certificate. Default 256. A server caches none, because it stores sessions in tickets.
     * GYRE_OFF disables resumption on either side. */
    int sessions;
    /** Treats EOF without close_notify as a clean end of input. This is safe only if the
     * application protocol marks the end of each message. */
    bool allow_truncation;

    /** Called with each new SSL_CTX after gyre has configured it, for any other setting. It returns
     * 0, or a negative error code, which the constructor or gyre_tls_reload then returns. */
    int (*configure)(struct ssl_ctx_st *ssl_ctx, void *arg);
    void *arg;
    /** Receives the reason if these options cannot be loaded. */
    gyre_logger logger;

    /** The longest wait for the next byte of an incomplete record, or GYRE_FOREVER. Default 60 s.
     */
    int64_t record_timeout;
} gyre_tls_options;

/** The parameters that a handshake negotiated. The strings are valid until the handler is removed.
 */
typedef struct gyre_tls_info {
    int version;
    const char *cipher;
    /** The application protocol, or NULL. */
    const char *protocol;
    /** The host name that the client sent (SNI), or NULL. A server has not verified this name. */
    const char *server_name;
    /** The subject of the peer's verified certificate, such as "CN=alice,O=Example", or NULL. */
    const char *peer_subject;
    bool resumed;
} gyre_tls_info;

/** The type of the event that follows a successful handshake. Its data is the gyre_channel. */
GYRE_API const gyre_message_type gyre_tls_handshake_type;

/** Called by the inline wrappers below, which pass the struct sizes so that the structs can grow.
 */
GYRE_API int gyre_tls_new_sized(bool is_server, const gyre_tls_options *options, size_t size,
                                gyre_tls **tls);
GYRE_API int gyre_tls_reload_sized(gyre_tls *tls, const gyre_tls_options *options, size_t size);
GYRE_API int gyre_tls_get_info_sized(gyre_channel *channel, gyre_tls_info *info, size_t size);

/** Creates a gyre_tls for a server, which the caller releases. Any thread; it blocks while it reads
 * the files.
 * @return 0; -ENOMEM; or, with a log line that gives the reason: -EINVAL; the error of reading a
 * file; GYRE_ECERT for invalid PEM; GYRE_EKEYMISMATCH; GYRE_ETLS; the error of `configure`. */
static inline int gyre_tls_server_new(const gyre_tls_options *options, gyre_tls **tls) {
    return gyre_tls_new_sized(true, options, sizeof *options, tls);
}

/** As gyre_tls_server_new, for a client. `options` may be NULL. */
static inline int gyre_tls_client_new(const gyre_tls_options *options, gyre_tls **tls) {
    return gyre_tls_new_sized(false, options, sizeof *options, tls);
}

/** Replaces all options and reads their files. The new options apply to later calls of
 * gyre_tls_add; existing channels are unaffected. Earlier sessions are not resumed. Any thread; it
 * blocks.
 * @return As gyre_tls_server_new. After an error, the previous options remain in effect. */
static inline int gyre_tls_reload(gyre_tls *tls, const gyre_tls_options *options) {
    return gyre_tls_reload_sized(tls, options, sizeof *options);
}

/** Adds a reference, and returns `tls`. Any thread. */
GYRE_API gyre_tls *gyre_tls_retain(gyre_tls *tls);

/** Releases a reference. Existing channels remain usable. Any thread. NULL is ignored. */
GYRE_API void gyre_tls_release(gyre_tls *tls);

/** Adds the TLS handler at the end of the pipeline, so call it before adding the handlers that read
 * plaintext. `host` is NULL for a server. For a client, `host` is the name or IP address that the
 * server's certificate must have as a subjectAltName; a port may follow, as in gyre/address.h. The
 * caller may release `tls` and `host` after the call. Loop only.
 * @return As gyre_pipeline_add; -EINVAL, with a log line, if `host` is missing or invalid. */
GYRE_API int gyre_tls_add(gyre_channel *channel, gyre_tls *tls, const char *host);

/** Implements STARTTLS, which upgrades a connection that began in plaintext. To use TLS from the
 * first byte, call gyre_tls_add instead.
 *
 * The TLS handler replaces `decoder`, which must be the first handler that buffers input. Earlier
 * writes are sent unencrypted. Bytes that `decoder` has not delivered are treated as TLS input, so
 * plaintext injected after the STARTTLS command is never delivered as protected data. `added`,
 * unless it is NULL, receives the handler's context, after which the caller inserts a new decoder.
 * Loop only.
 * @return As gyre_tls_add. */
GYRE_API int gyre_tls_start(gyre_context *decoder, gyre_tls *tls, const char *host,
                            gyre_context **added);

/** Prefers `protocol`, such as "h2", on this channel only. A client offers it, and then `fallback`
 * unless that is NULL, instead of the `protocols` of the options. A server selects it before those,
 * and if the options have none, accepts a client that offers only other protocols. Call it before
 * the handshake starts. Both strings must stay valid until the handshake has finished. Loop only.
 * @return 0; -ENOENT if `channel` has no TLS handler; -EALREADY; -EINVAL unless each name has 1 to
 * 255 bytes; -ENOMEM. */
GYRE_API int gyre_tls_prefer_protocol(gyre_channel *channel, const char *protocol,
                                      const char *fallback);

/** Gets the negotiated parameters. It can be called until the `closed` callback returns. Loop only.
 * @return 0; GYRE_EPENDING before the handshake has finished; -ENOENT if `channel` has no TLS
 * handler; -ENOMEM. */
static inline int gyre_tls_get_info(gyre_channel *channel, gyre_tls_info *info) {
    return gyre_tls_get_info_sized(channel, info, sizeof *info);
}

/** Returns the channel's SSL, borrowed, or NULL if `channel` has no TLS handler. Settings made
 * directly after gyre_tls_add apply to the handshake. Do not read, write or shut down through the
 * SSL, and do not change its BIO or application data. Loop only. */
GYRE_API struct ssl_st *gyre_tls_native(gyre_channel *channel);

#endif
