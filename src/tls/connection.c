#include "tls/connection.h"

#include "tls/errors.h"
#include "util/validator.h"
#include <arpa/inet.h>
#include <gyre/services.h>
#include <openssl/x509v3.h>
#include <string.h>

/* Estimates of OpenSSL's allocations, for the memory budget. */
enum {
    HANDSHAKE_STATE_SIZE = 48 << 10,
    RECORD_BUFFER_SIZE = SSL3_RT_MAX_PACKET_SIZE,
    LARGE_MESSAGE_BUFFER_SIZE = 176 << 10
};

/* The BIO is unbuffered: OpenSSL reads from `input`, and writes its records directly to the
 * previous handler. */

static int read_input(BIO *bio, char *buffer, size_t size, size_t *read_size) {
    gyre__tls_connection *self = BIO_get_data(bio);
    gyre_cursor *input = &self->input;
    BIO_clear_retry_flags(bio);
    *read_size = self->remaining_read_count ? GYRE__MIN(size, input->left) : 0;
    if (!*read_size) {
        BIO_set_retry_read(bio);
        return 0;
    }
    self->remaining_read_count--;
    memcpy(buffer, input->next, *read_size);
    input->next += *read_size;
    input->left -= *read_size;
    return 1;
}

static int write_records(BIO *bio, const char *bytes, size_t size, size_t *written_size) {
    gyre__tls_connection *self = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    int error = gyre_context_write(self->context, bytes, size);
    /* GYRE_ECLOSED is ignored: reading continues after the output has ended, and can produce an
     * alert. */
    if (error != GYRE_ECLOSED && error) self->transport_error = error;
    *written_size = self->transport_error ? 0 : size;
    return !self->transport_error;
}

static long control_bio(BIO *, int command, long, void *) {
    return command == BIO_CTRL_FLUSH;
}

static BIO *create_bio(gyre__tls_connection *self) {
    /* Created once, and never freed. */
    static BIO_METHOD *_Atomic shared_method;
    /* Acquire, paired with the CAS below: other threads see a fully initialized method. */
    BIO_METHOD *method = atomic_load_explicit(&shared_method, memory_order_acquire);
    if (!method) {
        BIO_METHOD *new_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "gyre channel");
        if (!new_method) return nullptr;
        BIO_meth_set_read_ex(new_method, read_input);
        BIO_meth_set_write_ex(new_method, write_records);
        BIO_meth_set_ctrl(new_method, control_bio);
        if (atomic_compare_exchange_strong_explicit(&shared_method, &method, new_method,
                                                    memory_order_acq_rel, memory_order_acquire))
            method = new_method;
        else
            BIO_meth_free(new_method);
    }
    BIO *bio = BIO_new(method);
    if (bio) BIO_set_data(bio, self);
    return bio;
}

/* Copies `host` to `name` without the parts that a certificate omits: the port, brackets, the zone
 * and a trailing dot. Returns false if `host` is invalid. */
static bool normalize_host(const char *host, char name[GYRE_ADDRESS_TEXT_SIZE]) {
    gyre_address address;
    size_t size = strlen(host);
    if (size >= GYRE_ADDRESS_TEXT_SIZE) return false;
    if (!gyre_address_parse(&address, host, nullptr)) {
        gyre_address_kind kind = gyre_address_get_kind(&address);
        if (kind == GYRE_ADDRESS_UNIX || kind == GYRE_ADDRESS_ANY) return false;
        gyre_address_host(&address, name);
    } else {
        size_t bracket_size = size && host[0] == '[' && host[size - 1] == ']';
        memcpy(name, host + bracket_size, size - 2 * bracket_size);
        name[size - 2 * bracket_size] = 0;
    }
    size = strchr(name, ':') ? strcspn(name, "%") : strlen(name);
    if (size && name[size - 1] == '.') size--;
    name[size] = 0;
    /* OpenSSL skips the check for an empty name, and matches any subdomain for a leading dot. */
    return size && size <= TLSEXT_MAXLEN_host_name && name[0] != '.';
}

static int set_expected_host(gyre__tls_connection *self, const char *host, char *name) {
    X509_VERIFY_PARAM *parameters = SSL_get0_param(self->ssl);
    X509_VERIFY_PARAM_set_hostflags(parameters, X509_VERIFY_PARAM_get_hostflags(parameters) |
                                                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                    X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    unsigned char ip[sizeof(struct in6_addr)];
    size_t ip_size = inet_pton(AF_INET, name, ip) == 1    ? sizeof(struct in_addr)
                     : inet_pton(AF_INET6, name, ip) == 1 ? sizeof(struct in6_addr)
                                                          : 0;
    /* SNI does not allow IP addresses. */
    bool is_set = ip_size ? X509_VERIFY_PARAM_set1_ip(parameters, ip, ip_size)
                          : X509_VERIFY_PARAM_set1_host(parameters, name, 0) &&
                                SSL_set_tlsext_host_name(self->ssl, name);
    return is_set && (self->host = OPENSSL_strdup(host)) ? 0 : -ENOMEM;
}

static void validate_host(gyre__validator *validator, const gyre__tls_context *tls_context,
                          const char *host, char name[GYRE_ADDRESS_TEXT_SIZE]) {
    if (host && tls_context->is_server)
        gyre__validator_fail(validator, "host is \"%.100s\"; expected NULL for a server", host);
    else if (host && !normalize_host(host, name))
        gyre__validator_fail(validator, "host is \"%.100s\"; expected a host name or an IP address",
                             host);
    else if (!host && !tls_context->is_server &&
             SSL_CTX_get_verify_mode(tls_context->ssl_ctx) != SSL_VERIFY_NONE)
        gyre__validator_fail(
            validator,
            "host is NULL; a client needs the host name or IP address to verify the certificate");
}

static int init_ssl(gyre__tls_connection *self, gyre_loop *loop, const char *function,
                    const char *host) {
    char name[GYRE_ADDRESS_TEXT_SIZE];
    gyre__validator validator = {.function = function};
    validate_host(&validator, self->tls_context, host, name);
    int error = gyre__validator_report(&validator, loop);
    if (error) return error;
    self->ssl = SSL_new(self->tls_context->ssl_ctx);
    BIO *bio = self->ssl ? create_bio(self) : nullptr;
    if (!bio) return -ENOMEM;
    SSL_set_bio(self->ssl, bio, bio);
    (self->tls_context->is_server ? SSL_set_accept_state : SSL_set_connect_state)(self->ssl);
    return host ? set_expected_host(self, host, name) : 0;
}

int gyre__tls_connection_new(gyre_loop *loop, const char *function, gyre__tls_context *tls_context,
                             const char *host, gyre__tls_connection **connection) {
    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    gyre__tls_connection *self = gyre_buffer_pool_allocate(pool, sizeof *self);
    if (!self) {
        gyre__tls_context_release(tls_context);
        return -ENOMEM;
    }
    *self = (gyre__tls_connection){.pool = pool, .tls_context = tls_context, .ref_count = 1};
    STAILQ_INIT(&self->pending_writes);
    int error = init_ssl(self, loop, function, host);
    gyre__tls_clear_errors();
    if (error)
        gyre__tls_connection_release(self);
    else
        *connection = self;
    return error;
}

void gyre__tls_connection_release(gyre__tls_connection *self) {
    if (--self->ref_count) return;
    SSL_free(self->ssl);
    OPENSSL_free(self->host);
    OPENSSL_free(self->protocol);
    OPENSSL_free(self->peer_subject);
    gyre__tls_context_release(self->tls_context);
    gyre_buffer_pool_free(self->pool, self, sizeof *self);
}

/* For these handshake messages, OpenSSL allocates the size that the header declares, up to 128 KiB.
 */
static bool is_reading_large_message(const gyre__tls_connection *self) {
    if (self->phase != GYRE__TLS_HANDSHAKING) return false;
    OSSL_HANDSHAKE_STATE state = SSL_get_state(self->ssl);
    return state == TLS_ST_SR_CLNT_HELLO || state == TLS_ST_SR_CERT || state == TLS_ST_CR_CERT;
}

void gyre__tls_connection_count_memory(gyre__tls_connection *self) {
    size_t size = self->pending_input ? gyre_buffer_size(self->pending_input) : 0;
    if (self->has_started_handshake && !self->is_established)
        size += HANDSHAKE_STATE_SIZE + self->handshake_input_bytes +
                (is_reading_large_message(self) ? LARGE_MESSAGE_BUFFER_SIZE : 0);
    if (self->has_partial_record) size += RECORD_BUFFER_SIZE;
    /* The result is ignored: an error fails the channel, which resets its counts. */
    if (size != self->counted_bytes)
        gyre_context_count_buffered(self->context, (int64_t)(size - self->counted_bytes));
    self->counted_bytes = size;
}

void gyre__tls_connection_drop_pending_input(gyre__tls_connection *self) {
    gyre_buffer_release(self->pending_input);
    self->pending_input = nullptr;
    gyre__tls_connection_count_memory(self);
}

void gyre__tls_connection_stop(gyre__tls_connection *self) {
    self->phase = GYRE__TLS_STOPPED;
    gyre_deadline_stop(&self->deadline);
    gyre__tls_handshake_queue_remove(&self->handshake_step);
    gyre__tls_connection_drop_pending_input(self);
    gyre_context_hold(self->context, false);
}

void gyre__tls_connection_abort(gyre__tls_connection *self, int error) {
    gyre_channel_abort(gyre_context_channel(self->context), error);
    gyre__tls_connection_stop(self);
}

void gyre__tls_connection_log_failure(gyre__tls_connection *self, const char *reason) {
    gyre_address address = {};
    char address_text[GYRE_ADDRESS_TEXT_SIZE];
    gyre_channel_peer_address(gyre_context_channel(self->context), &address);
    const char *peer = self->host ? self->host : gyre_address_format(&address, address_text);
    gyre_loop_log_limited(gyre_context_loop(self->context), GYRE_LOG_WARNING, "TLS%s%s failed: %s",
                          peer[0] ? " with " : "", peer, reason);
}

int gyre__tls_connection_take_error(gyre__tls_connection *self) {
    const char *reason = nullptr;
    int error = gyre__tls_take_error(self->ssl, &reason);
    if (self->transport_error) return self->transport_error;
    gyre__tls_connection_log_failure(self, reason);
    return error;
}
