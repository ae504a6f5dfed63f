/* The TLS pipeline handler, whose `arg` is a gyre__tls_connection, and the public functions that
 * take a channel. */
#include "tls/errors.h"
#include "tls/input.h"
#include "tls/output.h"
#include "tls/timeouts.h"
#include <gyre/migration.h>
#include <gyre/services.h>
#include <stdio.h>

static gyre__tls_connection *get_connection(const gyre_context *context) {
    return gyre_context_arg(context);
}

static int on_added(gyre_context *context) {
    gyre__tls_connection *self = get_connection(context);
    self->context = context;
    gyre_context_mark_secure(context);
    int error = gyre__tls_input_init(self);
    if (!error && gyre_context_is_active(context))
        error = gyre__tls_input_start_client_handshake(self);
    if (error)
        gyre__tls_connection_stop(self);
    else
        self->ref_count++;
    return error;
}

/* A decoder that rejects the input cannot know that ALPN selected a protocol other than its own, so
 * the mismatch is logged here. */
static void log_rejected_protocol(gyre__tls_connection *self, int error) {
    if (error != GYRE_EMALFORMED && error != GYRE_EFRAMETOOLARGE && error != GYRE_ELINETOOLONG)
        return;
    const unsigned char *name = nullptr;
    unsigned size = 0;
    SSL_get0_alpn_selected(self->ssl, &name, &size);
    if (!size) return;
    char reason[400];
    (void)snprintf(reason, sizeof reason,
                   "ALPN selected \"%.*s\", and a handler rejected the input with %s; `protocols` "
                   "must list only what the handlers implement",
                   (int)size, name, gyre_errname(error));
    gyre__tls_connection_log_failure(self, reason);
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    log_rejected_protocol(get_connection(context), error);
    gyre__tls_connection_stop(get_connection(context));
    gyre__tls_output_fail_pending(get_connection(context), error ? error : GYRE_ECLOSED);
}

/* Aborts the channel, which would otherwise continue unencrypted. */
static void on_removed(gyre_context *context) {
    gyre__tls_connection *self = get_connection(context);
    gyre__tls_connection_abort(self, GYRE_EABORTED);
    gyre__tls_output_fail_pending(self, GYRE_EABORTED);
    gyre__tls_connection_release(self);
}

/* Later handlers get `active` when the handshake has finished. */
static void on_active(gyre_context *context) {
    int error = gyre__tls_input_start_client_handshake(get_connection(context));
    if (error) gyre__tls_connection_abort(get_connection(context), error);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    gyre__tls_input_receive(get_connection(context), data);
}

static void on_resumed(gyre_context *context) {
    gyre__tls_input_resume(get_connection(context));
}

static void on_error(gyre_context *context, int error) {
    gyre__tls_connection *self = get_connection(context);
    /* The memory budget has dropped the input buffered during a pause, so later records cannot be
     * decrypted. */
    if (error == GYRE_EMEMORYBUDGET) gyre__tls_input_discard(self);
    gyre_context_pass_error(context, error);
    /* Before the handshake has finished, handlers cannot send a response to the error. */
    if (error == GYRE_EMEMORYBUDGET && !self->is_established)
        gyre__tls_connection_abort(self, error);
}

static void on_input_ended(gyre_context *context) {
    get_connection(context)->has_transport_eof = true;
    gyre__tls_input_report_end(get_connection(context));
}

static void on_drain(gyre_context *context) {
    gyre__tls_timeouts_update(get_connection(context));
}

static int on_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    return gyre__tls_output_write(get_connection(context), message, done, arg);
}

static void on_deferred(gyre_context *context) {
    gyre__tls_output_flush(get_connection(context));
}

static void on_end_output(gyre_context *context) {
    gyre__tls_connection *self = get_connection(context);
    /* A closing channel finishes its handshake only if it has data to send. */
    if (self->phase == GYRE__TLS_HANDSHAKING && !gyre__tls_connection_has_pending_writes(self) &&
        !gyre_channel_is_open(gyre_context_channel(context)))
        gyre__tls_connection_stop(self);
    if (self->phase == GYRE__TLS_STOPPED) {
        gyre_context_pass_end_output(context);
        return;
    }
    self->is_shutdown_pending = true;
    gyre__tls_output_flush(self);
}

static void detach_from_loop(gyre_context *context) {
    gyre__tls_handshake_queue_remove(&get_connection(context)->handshake_step);
}

static void attach_to_loop(gyre_context *context) {
    get_connection(context)->pool = gyre_context_buffers(context);
}

static void attach_and_queue_step(gyre_context *context) {
    gyre__tls_connection *self = get_connection(context);
    attach_to_loop(context);
    int error = gyre__tls_handshake_queue_add(&self->handshake_step, gyre_context_loop(context));
    if (error) gyre__tls_connection_abort(self, error == GYRE_ESHUTDOWN ? -ECANCELED : error);
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    gyre__tls_connection *self = get_connection(context);
    gyre_migration_add_memory(migration, self, sizeof *self);
    gyre_migration_add_deadline(migration, &self->deadline);
    gyre__tls_output_add_to_migration(self, migration);
    gyre_migration_add_hooks(migration, context, detach_from_loop,
                             self->handshake_step.queue ? attach_and_queue_step : attach_to_loop);
    return 0;
}

static const gyre_handler tls_handler = {
    .name = "TLS",
    .added = on_added,
    .removed = on_removed,
    .active = on_active,
    .read = on_read,
    .input_ended = on_input_ended,
    .error = on_error,
    .drain = on_drain,
    .closed = on_closed,
    .resumed = on_resumed,
    .write = on_write,
    .end_output = on_end_output,
    .deferred = on_deferred,
    .migrate = on_migrate,
};

static int insert_handler(const char *function, gyre_channel *channel, gyre_context *decoder,
                          gyre_tls *tls, const char *host, gyre_context **added) {
    gyre__tls_connection *self = nullptr;
    int error = gyre__tls_connection_new(gyre_channel_loop(channel), function,
                                         gyre__tls_acquire_context(tls), host, &self);
    if (error) return error;
    error = gyre_pipeline_insert(channel, decoder ? GYRE_PLACE_INSTEAD : GYRE_PLACE_LAST, decoder,
                                 &tls_handler, self, added);
    gyre__tls_connection_release(self);
    return error;
}

int gyre_tls_add(gyre_channel *channel, gyre_tls *tls, const char *host) {
    return insert_handler(__func__, channel, nullptr, tls, host, nullptr);
}

int gyre_tls_start(gyre_context *decoder, gyre_tls *tls, const char *host, gyre_context **added) {
    return decoder
               ? insert_handler(__func__, gyre_context_channel(decoder), decoder, tls, host, added)
               : -EINVAL;
}

static gyre__tls_connection *find_connection(gyre_channel *channel) {
    gyre_context *context = gyre_pipeline_find(channel, &tls_handler);
    return context ? get_connection(context) : nullptr;
}

static bool is_protocol_name(const char *name) {
    return name && *name && strlen(name) <= UINT8_MAX;
}

int gyre_tls_prefer_protocol(gyre_channel *channel, const char *protocol, const char *fallback) {
    gyre__tls_connection *self = find_connection(channel);
    if (!self) return -ENOENT;
    if (self->has_started_handshake) return -EALREADY;
    if (!is_protocol_name(protocol) || (fallback && !is_protocol_name(fallback))) return -EINVAL;
    int error = gyre__tls_context_prefer_protocol(self->tls_context, self->ssl, protocol, fallback);
    if (error) gyre__tls_clear_errors();
    return error;
}

static int cache_protocol(gyre__tls_connection *self) {
    const unsigned char *name = nullptr;
    unsigned size = 0;
    SSL_get0_alpn_selected(self->ssl, &name, &size);
    if (self->protocol || !size) return 0;
    self->protocol = OPENSSL_strndup((const char *)name, size);
    return self->protocol ? 0 : -ENOMEM;
}

static int cache_peer_subject(gyre__tls_connection *self) {
    const X509 *peer = SSL_get0_peer_certificate(self->ssl);
    if (self->peer_subject || !peer || SSL_get_verify_mode(self->ssl) == SSL_VERIFY_NONE ||
        SSL_get_verify_result(self->ssl) != X509_V_OK)
        return 0;
    BIO *text = BIO_new(BIO_s_mem());
    /* XN_FLAG_RFC2253 escapes commas and control characters, so different subjects have different
     * strings. */
    if (text && X509_NAME_print_ex(text, X509_get_subject_name(peer), 0, XN_FLAG_RFC2253) >= 0) {
        char *bytes = nullptr;
        long size = BIO_get_mem_data(text, &bytes);
        self->peer_subject = OPENSSL_strndup(size ? bytes : "", (size_t)size);
    }
    BIO_free(text);
    return self->peer_subject ? 0 : -ENOMEM;
}

int gyre_tls_get_info_sized(gyre_channel *channel, gyre_tls_info *info, size_t size) {
    gyre__tls_connection *self = find_connection(channel);
    if (!self) return -ENOENT;
    if (!self->is_established) return GYRE_EPENDING;
    if (cache_protocol(self) || cache_peer_subject(self)) {
        gyre__tls_clear_errors();
        return -ENOMEM;
    }
    gyre_tls_info full_info = {
        .version = SSL_version(self->ssl),
        .cipher = SSL_get_cipher_name(self->ssl),
        .protocol = self->protocol,
        .server_name = SSL_get_servername(self->ssl, TLSEXT_NAMETYPE_host_name),
        .peer_subject = self->peer_subject,
        .resumed = SSL_session_reused(self->ssl),
    };
    /* A caller with older headers has a smaller struct. */
    (void)gyre_options_copy(info, size, &full_info, sizeof full_info);
    return 0;
}

struct ssl_st *gyre_tls_native(gyre_channel *channel) {
    gyre__tls_connection *self = find_connection(channel);
    return self ? self->ssl : nullptr;
}
