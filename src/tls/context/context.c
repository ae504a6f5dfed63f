#include "tls/context/context.h"

#include "tls/context/policy.h"
#include "tls/context/trust_store.h"
#include "tls/errors.h"
#include "tls/resumption/ticket_keys.h"
#include "util/validator.h"
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

static constexpr int64_t DEFAULT_HANDSHAKE_TIMEOUT = GYRE_SECONDS(10);
static constexpr int64_t DEFAULT_RECORD_TIMEOUT = GYRE_SECONDS(60);
static constexpr int DEFAULT_SESSION_COUNT = 256;
static constexpr size_t MAX_IDENTITY_COUNT = 1 << 20;
static constexpr size_t MAX_PROTOCOLS_SIZE = 4096;

struct gyre_tls {
    gyre__refcount ref_count;
    bool is_server;
    pthread_mutex_t lock; /* held only to read or replace `tls_context` */
    gyre__tls_context *tls_context;
};

static void validate_version(gyre__validator *validator, const char *name, int version) {
    if (!version || version == GYRE_TLS_1_2 || version == GYRE_TLS_1_3) return;
    gyre__validator_fail(validator, "%s is %#06x; expected GYRE_TLS_1_2, GYRE_TLS_1_3 or 0", name,
                         (unsigned)version);
}

static bool has_roots(const gyre_tls_options *options) {
    return options->ca_file || options->ca_pem;
}

/* Validates `options`, and replaces the timeouts and `sessions` with their effective values. */
static void resolve_options(gyre__validator *validator, bool is_server, gyre_tls_options *options) {
    validate_version(validator, "min_version", options->min_version);
    validate_version(validator, "max_version", options->max_version);
    if (options->max_version && options->min_version > options->max_version)
        gyre__validator_fail(validator,
                             "min_version is %#06x; expected at most max_version, which is %#06x",
                             (unsigned)options->min_version, (unsigned)options->max_version);
    GYRE__RESOLVE_TIMEOUT(validator, options, handshake_timeout, DEFAULT_HANDSHAKE_TIMEOUT);
    GYRE__RESOLVE_TIMEOUT(validator, options, record_timeout, DEFAULT_RECORD_TIMEOUT);
    options->sessions = (int)gyre__resolve_optional(validator, "sessions", options->sessions,
                                                    DEFAULT_SESSION_COUNT, 0);
    gyre__validate_range(validator, "verify", options->verify, GYRE_TLS_VERIFY_DEFAULT,
                         GYRE_TLS_VERIFY_NOTHING, "");
    if (options->verify == GYRE_TLS_VERIFY_IF_GIVEN && !(is_server && has_roots(options)))
        gyre__validator_fail(
            validator,
            "verify is GYRE_TLS_VERIFY_IF_GIVEN, which needs a server with ca_file or ca_pem");
    size_t count = options->more_identity_count;
    if (count && !is_server)
        gyre__validator_fail(validator, "more_identity_count is %zu; expected 0 for a client",
                             count);
    if (count > MAX_IDENTITY_COUNT)
        gyre__validator_fail(validator, "more_identity_count is %zu; expected at most %zu", count,
                             MAX_IDENTITY_COUNT);
    if (count && !options->more_identities)
        gyre__validator_fail(validator, "more_identity_count is %zu, but more_identities is NULL",
                             count);
}

static int set_resumption(gyre__tls_context *self, const gyre_tls_options *options) {
    static const unsigned char session_id_context[] = "gyre";
    bool is_disabled = !options->sessions;
    SSL_CTX_set_session_cache_mode(self->ssl_ctx, SSL_SESS_CACHE_OFF);
    /* One ticket is enough: each costs a significant part of a handshake, and a resumed session
     * gets a new ticket. */
    SSL_CTX_set_num_tickets(self->ssl_ctx, !is_disabled && SSL_CTX_get_num_tickets(self->ssl_ctx));
    if (is_disabled)
        SSL_CTX_set_options(self->ssl_ctx, SSL_OP_NO_TICKET);
    else if (self->is_server)
        gyre__tls_ticket_keys_attach(&self->ticket_keys, self->ssl_ctx);
    else
        gyre__tls_session_cache_attach(&self->session_cache, self->ssl_ctx, options->sessions);
    /* Without a session ID context, a server that verifies its clients resumes no session. */
    return SSL_CTX_set_session_id_context(self->ssl_ctx, session_id_context,
                                          sizeof session_id_context)
               ? 0
               : GYRE_ETLS;
}

static int set_verification(gyre__tls_context *self, const gyre_tls_options *options) {
    if (options->verify == GYRE_TLS_VERIFY_NOTHING || (self->is_server && !has_roots(options)))
        return 0;
    int required_flag =
        options->verify == GYRE_TLS_VERIFY_IF_GIVEN ? 0 : SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
    SSL_CTX_set_verify(self->ssl_ctx, SSL_VERIFY_PEER | required_flag, nullptr);
    if (has_roots(options))
        return gyre__tls_trust_store_load(self->ssl_ctx, self->is_server, options);
    return SSL_CTX_set_default_verify_paths(self->ssl_ctx) ? 0 : -ENOMEM;
}

/* Returns the entry of the ALPN list `offered` that equals `name`, or null. */
static const unsigned char *find_protocol(const unsigned char *offered, size_t size,
                                          const char *name) {
    for (const unsigned char *entry = offered; entry < offered + size; entry += 1 + *entry)
        if (*entry == strlen(name) && !memcmp(entry + 1, name, *entry)) return entry;
    return nullptr;
}

/* A server's application data is the name given to gyre_tls_prefer_protocol, or null. */
static int select_protocol(SSL *ssl, const unsigned char **selected, unsigned char *size,
                           const unsigned char *offered, unsigned offered_size, void *arg) {
    const gyre__tls_context *self = arg;
    const char *preferred = SSL_get_app_data(ssl);
    const unsigned char *entry =
        preferred ? find_protocol(offered, offered_size, preferred) : nullptr;
    if (entry) {
        *selected = entry + 1;
        *size = *entry;
        return SSL_TLSEXT_ERR_OK;
    }
    if (!self->protocols) return SSL_TLSEXT_ERR_NOACK;
    int result = SSL_select_next_proto((unsigned char **)selected, size, self->protocols,
                                       (unsigned)self->protocols_size, offered, offered_size);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int set_protocols(gyre__tls_context *self, const gyre_tls_options *options) {
    const char *name = options->protocols;
    if (self->is_server) SSL_CTX_set_alpn_select_cb(self->ssl_ctx, select_protocol, self);
    if (!name) return 0;
    if (!(self->protocols = malloc(strlen(name) + 1))) return -ENOMEM;
    do {
        name += strspn(name, " ");
        size_t size = strcspn(name, ", ");
        const char *next = name + size + strspn(name + size, " ");
        if (!size || size > UINT8_MAX || (*next && *next != ',') ||
            self->protocols_size > MAX_PROTOCOLS_SIZE)
            return gyre__tls_log_load_error(
                &options->logger, -EINVAL,
                "protocols is \"%.100s\"; expected a list such as \"h2,http/1.1\", with names of 1 "
                "to 255 bytes and at most %zu bytes in total",
                options->protocols, MAX_PROTOCOLS_SIZE);
        self->protocols[self->protocols_size] = (unsigned char)size;
        memcpy(self->protocols + self->protocols_size + 1, name, size);
        self->protocols_size += size + 1;
        name = next;
    } while (*name++);
    if (!self->is_server &&
        SSL_CTX_set_alpn_protos(self->ssl_ctx, self->protocols, (unsigned)self->protocols_size))
        return -ENOMEM;
    return 0;
}

static size_t append_protocol(unsigned char *list, size_t list_size, const void *name,
                              size_t size) {
    list[list_size] = (unsigned char)size;
    memcpy(list + list_size + 1, name, size);
    return list_size + 1 + size;
}

int gyre__tls_context_prefer_protocol(const gyre__tls_context *self, SSL *ssl, const char *protocol,
                                      const char *fallback) {
    if (self->is_server) return SSL_set_app_data(ssl, (char *)protocol) ? 0 : -ENOMEM;
    unsigned char list[2 * (UINT8_MAX + 1)];
    size_t size = append_protocol(list, 0, protocol, strlen(protocol));
    if (fallback) size = append_protocol(list, size, fallback, strlen(fallback));
    return SSL_set_alpn_protos(ssl, list, (unsigned)size) ? -ENOMEM : 0;
}

static const gyre__tls_identity *find_identity(const gyre__tls_context *self, const char *name) {
    /* In order of preference. The Common Name is last, since most clients do not accept it. */
    static const unsigned match_flags[] = {
        X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_WILDCARDS,
        X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS,
        X509_CHECK_FLAG_NO_WILDCARDS, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS};
    for (size_t pass = 0; pass < sizeof match_flags / sizeof *match_flags; pass++)
        for (size_t i = 0; i < self->identity_count; i++)
            if (X509_check_host(self->identities[i].certificate, name, 0, match_flags[pass],
                                nullptr) == 1)
                return &self->identities[i];
    return nullptr;
}

static bool use_identity(SSL *ssl, const gyre__tls_identity *identity) {
    /* A certificate with another key type would otherwise remain selectable. */
    SSL_certs_clear(ssl);
    return SSL_use_cert_and_key(ssl, identity->certificate, identity->key, identity->chain, 1);
}

static int select_identity(SSL *ssl, int *alert, void *arg) {
    const gyre__tls_context *self = arg;
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    if (!name || self->identity_count == 1) return SSL_TLSEXT_ERR_OK;
    const gyre__tls_identity *found = find_identity(self, name);
    if (!found || found == self->identities || use_identity(ssl, found)) return SSL_TLSEXT_ERR_OK;
    *alert = SSL_AD_INTERNAL_ERROR;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Tests each identity, so that a key that OpenSSL finds too weak fails at load time and not in
 * every handshake. */
static int install_identity(gyre__tls_context *self, const gyre__tls_identity *identity) {
    if (identity == self->identities)
        return SSL_CTX_use_cert_and_key(self->ssl_ctx, identity->certificate, identity->key,
                                        identity->chain, 1);
    SSL *test_ssl = SSL_new(self->ssl_ctx);
    bool is_usable = test_ssl && use_identity(test_ssl, identity);
    SSL_free(test_ssl);
    return is_usable;
}

static int load_identities(gyre__tls_context *self, const gyre_tls_options *options) {
    for (size_t i = 0; i < self->identity_count; i++) {
        const gyre_tls_identity *source = i ? &options->more_identities[i - 1] : &options->identity;
        int error = gyre__tls_identity_load(&self->identities[i], source, &options->logger);
        if (error) return error;
        if (!install_identity(self, &self->identities[i]))
            return gyre__tls_log_load_error(&options->logger, GYRE_ECERT, "cannot use %s",
                                            source->certificate_file ? source->certificate_file
                                                                     : "the certificate");
    }
    if (self->is_server) {
        SSL_CTX_set_tlsext_servername_callback(self->ssl_ctx, select_identity);
        SSL_CTX_set_tlsext_servername_arg(self->ssl_ctx, self);
    }
    return 0;
}

static int init_ssl_ctx(gyre__tls_context *self, const gyre_tls_options *options) {
    self->ssl_ctx = SSL_CTX_new(self->is_server ? TLS_server_method() : TLS_client_method());
    if (!self->ssl_ctx)
        return gyre__tls_log_load_error(&options->logger, GYRE_ETLS, "SSL_CTX_new failed");
    /* Without SSL_MODE_NO_AUTO_CHAIN, each handshake would search the roots for a chain to send. */
    SSL_CTX_set_mode(self->ssl_ctx, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    int error = gyre__tls_policy_apply(self->ssl_ctx, options);
    if (!error) error = set_resumption(self, options);
    if (!error) error = set_protocols(self, options);
    if (!error) error = load_identities(self, options);
    if (!error) error = set_verification(self, options);
    if (!error && options->configure) error = options->configure(self->ssl_ctx, options->arg);
    if (error <= 0) return error;
    return gyre__tls_log_load_error(&options->logger, -EINVAL,
                                    "configure returned %d; expected 0 or a negative error code",
                                    error);
}

static int create_context(const char *function, bool is_server,
                          const gyre_tls_options *user_options, size_t size,
                          gyre__tls_context **tls_context) {
    gyre__validator validator = {.function = function};
    gyre_tls_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    resolve_options(&validator, is_server, &options);
    int error = gyre__validator_report_to_logger(&validator, options.logger, "TLS");
    if (error) return error;
    gyre__tls_clear_errors();
    const gyre_tls_identity *first = &options.identity;
    bool has_identity = is_server || first->certificate_file || first->certificate_pem ||
                        first->key_file || first->key_pem;
    size_t count = has_identity + options.more_identity_count;
    gyre__tls_context *self = calloc(1, sizeof *self + count * sizeof *self->identities);
    if (!self) return -ENOMEM;
    gyre__refcount_init(&self->ref_count, 1);
    self->is_server = is_server;
    self->identity_count = count;
    self->allow_truncation = options.allow_truncation;
    self->handshake_timeout = options.handshake_timeout;
    self->record_timeout = options.record_timeout;
    error = init_ssl_ctx(self, &options);
    gyre__tls_clear_errors();
    if (error)
        gyre__tls_context_release(self);
    else
        *tls_context = self;
    return error;
}

void gyre__tls_context_release(gyre__tls_context *self) {
    if (!gyre__refcount_decrement(&self->ref_count)) return;
    gyre__tls_session_cache_clear(&self->session_cache);
    gyre__tls_ticket_keys_clear(&self->ticket_keys);
    for (size_t i = 0; i < self->identity_count; i++)
        gyre__tls_identity_clear(&self->identities[i]);
    SSL_CTX_free(self->ssl_ctx);
    free(self->protocols);
    free(self);
}

int gyre_tls_new_sized(bool is_server, const gyre_tls_options *options, size_t size,
                       gyre_tls **tls) {
    gyre_tls *self = malloc(sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre_tls){.is_server = is_server, .lock = PTHREAD_MUTEX_INITIALIZER};
    gyre__refcount_init(&self->ref_count, 1);
    int error = create_context(is_server ? "gyre_tls_server_new" : "gyre_tls_client_new", is_server,
                               options, size, &self->tls_context);
    if (error)
        free(self);
    else
        *tls = self;
    return error;
}

int gyre_tls_reload_sized(gyre_tls *tls, const gyre_tls_options *options, size_t size) {
    gyre__tls_context *new_context = nullptr;
    int error = create_context("gyre_tls_reload", tls->is_server, options, size, &new_context);
    if (error) return error;
    pthread_mutex_lock(&tls->lock);
    gyre__tls_context *old_context = tls->tls_context;
    tls->tls_context = new_context;
    pthread_mutex_unlock(&tls->lock);
    gyre__tls_context_release(old_context);
    return 0;
}

gyre__tls_context *gyre__tls_acquire_context(gyre_tls *tls) {
    pthread_mutex_lock(&tls->lock);
    gyre__tls_context *tls_context = tls->tls_context;
    gyre__refcount_increment(&tls_context->ref_count);
    pthread_mutex_unlock(&tls->lock);
    return tls_context;
}

gyre_tls *gyre_tls_retain(gyre_tls *tls) {
    gyre__refcount_increment(&tls->ref_count);
    return tls;
}

void gyre_tls_release(gyre_tls *tls) {
    if (!tls || !gyre__refcount_decrement(&tls->ref_count)) return;
    gyre__tls_context_release(tls->tls_context);
    free(tls);
}
