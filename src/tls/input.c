/* Input is decrypted as soon as it is read; during a pause, the pipeline buffers the plaintext.
 * Ciphertext waits in `pending_input` only for a handshake step or the next time slice. The channel
 * is paused meanwhile, so that EOF, a reset or a timeout cannot overtake that input. */
#include "tls/input.h"

#include "tls/errors.h"
#include "tls/output.h"
#include "tls/resumption/session_verification.h"
#include "tls/timeouts.h"
#include "util/compiler.h"
#include "util/math.h"
#include <limits.h>
#include <string.h>

static constexpr size_t MAX_PLAINTEXT_BUFFER_SIZE = 64 << 10;
static constexpr unsigned READS_PER_CLOCK_CHECK = 16;

const gyre_message_type gyre_tls_handshake_type = {.name = "TLS handshake"};

/* Closes gracefully, so that the peer receives the alert. */
static void fail_connection(gyre__tls_connection *self, int error) {
    gyre__tls_connection_stop(self);
    gyre_context_fail(self->context, error);
    if (self->is_shutdown_pending) gyre_context_pass_end_output(self->context);
}

/* SSL_has_pending misses a record of which exactly the header has arrived ("RB" is OpenSSL's state
 * "read body"). An incomplete post-handshake message also counts as a partial record. */
static bool is_within_record(const gyre__tls_connection *self) {
    return SSL_has_pending(self->ssl) || !strcmp(SSL_rstate_string(self->ssl), "RB") ||
           (SSL_in_init(self->ssl) && SSL_want_read(self->ssl));
}

static void finish_handshake(gyre__tls_connection *self) {
    gyre_channel *channel = gyre_context_channel(self->context);
    self->phase = GYRE__TLS_OPEN;
    self->is_established = true;
    /* Overrides the application's modes: each read or write must consume all its bytes. */
    SSL_set_mode(self->ssl, SSL_MODE_AUTO_RETRY);
    SSL_clear_mode(self->ssl, SSL_MODE_ENABLE_PARTIAL_WRITE);
    gyre__tls_timeouts_finish_handshake(self);
    gyre_message event = gyre_message_of(&gyre_tls_handshake_type, channel);
    gyre_context_pass_event(self->context, &event);
    gyre_context_pass_active(self->context);
}

/* OpenSSL accepts a ticket before it calls the SNI callback, in which the application may change
 * the verification settings. A session may also come from the application's own cache. */
static int verify_resumed_client(gyre__tls_connection *self) {
    if (!self->tls_context->is_server || !SSL_session_reused(self->ssl)) return 0;
    int result = gyre__tls_session_verify(SSL_get_session(self->ssl), self->ssl);
    if (result == X509_V_OK) return 0;
    gyre__tls_connection_log_failure(self, "the resumed session has no valid client certificate");
    return gyre__tls_map_verify_result(result);
}

static void do_handshake(gyre__tls_connection *self) {
    if (self->host && SSL_in_before(self->ssl))
        gyre__tls_session_cache_resume(&self->tls_context->session_cache, self->ssl, self->host);
    self->handshake_input_bytes += self->input.left;
    self->remaining_read_count = UINT_MAX;
    gyre__tls_clear_errors();
    int result = SSL_do_handshake(self->ssl);
    if (result != 1 && SSL_get_error(self->ssl, result) == SSL_ERROR_WANT_READ) return;
    int error = result == 1 ? verify_resumed_client(self) : gyre__tls_connection_take_error(self);
    if (error)
        fail_connection(self, error);
    else
        finish_handshake(self);
}

static void end_input(gyre__tls_connection *self) {
    self->is_input_closed = true;
    gyre__tls_timeouts_update(self);
    gyre_context_pass_input_ended(self->context);
    /* Output may be waiting for the rest of a post-handshake message. */
    if (SSL_in_init(self->ssl)) gyre__tls_output_flush(self);
}

/* SSL_pending would miss records that were read ahead. This check avoids an SSL_read without input,
 * for which OpenSSL would allocate a buffer. */
static bool has_input(const gyre__tls_connection *self) {
    return self->input.left || SSL_has_pending(self->ssl);
}

/* Returns whether the time slice has expired. If so, the handler's `resumed` callback follows. */
static bool yield_if_slice_expired(gyre__tls_connection *self) {
    self->remaining_read_count = READS_PER_CLOCK_CHECK;
    self->has_yielded = gyre_context_yield(self->context);
    return self->has_yielded;
}

/* Returns an SSL_ERROR code, which is SSL_ERROR_NONE if there may be more to decrypt. One SSL_read
 * can consume any number of records without plaintext, so the BIO limits the work, through
 * `remaining_read_count`. */
static int read_plaintext(gyre__tls_connection *self, uint8_t *bytes, size_t capacity,
                          size_t *size) {
    gyre__tls_clear_errors();
    while (*size < capacity && has_input(self) &&
           (self->remaining_read_count || !yield_if_slice_expired(self))) {
        size_t read_size = 0;
        int ssl_error = SSL_read_ex(self->ssl, bytes + *size, capacity - *size, &read_size)
                            ? SSL_ERROR_NONE
                            : SSL_get_error(self->ssl, 0);
        *size += read_size;
        if (ssl_error != SSL_ERROR_NONE && (ssl_error != SSL_ERROR_WANT_READ || !self->input.left))
            return ssl_error;
    }
    return SSL_ERROR_NONE;
}

/* Defers `error` until the plaintext buffered during a pause has been delivered. The exception is a
 * pause that may be waiting for pending writes, since those cannot be encrypted any more. */
static void fail_after_plaintext(gyre__tls_connection *self, int error) {
    if (gyre_context_is_paused(self->context) && !gyre__tls_connection_has_pending_writes(self) &&
        !self->is_shutdown_pending && gyre_channel_is_open(gyre_context_channel(self->context)))
        self->deferred_error = error;
    else
        fail_connection(self, error);
}

/* Delivers one buffer of plaintext. Returns whether more may follow. */
static bool decrypt_and_deliver(gyre__tls_connection *self) {
    /* A record that began in an earlier read can produce more plaintext than the size of `input`.
     */
    size_t capacity =
        GYRE__MIN(self->input.left + (SSL_has_pending(self->ssl) ? SSL3_RT_MAX_PLAIN_LENGTH : 0),
                  MAX_PLAINTEXT_BUFFER_SIZE);
    gyre_buffer *plaintext = gyre_buffer_new(self->pool, capacity);
    uint8_t *bytes = nullptr;
    if (gyre_buffer_extend(plaintext, capacity, &bytes)) {
        gyre__tls_connection_abort(self, -ENOMEM);
        return false;
    }
    size_t size = 0;
    int ssl_error = read_plaintext(self, bytes, capacity, &size);
    bool has_failed = ssl_error != SSL_ERROR_NONE && ssl_error != SSL_ERROR_WANT_READ &&
                      ssl_error != SSL_ERROR_ZERO_RETURN;
    /* Takes the error before a handler runs, since a handler may write or otherwise use OpenSSL. */
    int error = has_failed ? gyre__tls_connection_take_error(self) : 0;
    if (error) gyre__tls_connection_stop(self);

    if (size) {
        gyre__tls_timeouts_end_grace_period(self);
        gyre_buffer_narrow(plaintext, 0, size);
        gyre_context_pass_read(self->context, plaintext);
    }
    gyre_buffer_release(plaintext);
    if (error)
        fail_after_plaintext(self, error);
    else if (ssl_error == SSL_ERROR_ZERO_RETURN && self->phase == GYRE__TLS_OPEN)
        end_input(self);
    return ssl_error == SSL_ERROR_NONE;
}

static bool can_decrypt(const gyre__tls_connection *self) {
    return self->phase == GYRE__TLS_OPEN && !self->is_input_closed && has_input(self);
}

static int append_pending_input(gyre__tls_connection *self, const gyre_buffer *data) {
    size_t size = gyre_buffer_size(data);
    if (!self->pending_input) self->pending_input = gyre_buffer_new(self->pool, size);
    return gyre_buffer_append(self->pending_input, gyre_buffer_data(data), size);
}

/* Saves the unread end of `data`, ahead of any input that arrived during a callback. */
static void save_unread_input(gyre__tls_connection *self, gyre_buffer *data) {
    gyre_buffer *later_input = self->pending_input;
    self->pending_input =
        gyre_buffer_slice(data, gyre_buffer_size(data) - self->input.left, self->input.left);
    int error = self->pending_input ? 0 : -ENOMEM;
    if (!error && later_input) error = append_pending_input(self, later_input);
    gyre_buffer_release(later_input);
    if (error) gyre__tls_connection_abort(self, error);
}

static void consume_input(gyre__tls_connection *self, gyre_buffer *data) {
    if (data) self->input = gyre_buffer_cursor(data);
    if (self->phase == GYRE__TLS_HANDSHAKING) do_handshake(self);
    self->remaining_read_count = READS_PER_CLOCK_CHECK;
    bool has_more = can_decrypt(self);
    while (has_more)
        has_more = decrypt_and_deliver(self) && !self->has_yielded && can_decrypt(self) &&
                   !yield_if_slice_expired(self);
    if (self->has_yielded && self->input.left && can_decrypt(self)) save_unread_input(self, data);
    self->input.left = 0;
}

static void consume_pending_input(gyre__tls_connection *self) {
    gyre_buffer *pending_input = self->pending_input;
    self->pending_input = nullptr;
    consume_input(self, pending_input);
    gyre_buffer_release(pending_input);
}

/* Processes `data`, which may be null, and then `pending_input`. */
static void process_input(gyre__tls_connection *self, gyre_buffer *data) {
    self->is_reading = true;
    self->has_yielded = false;
    if (data)
        consume_input(self, data);
    else
        consume_pending_input(self);
    while (!self->has_yielded && self->pending_input) consume_pending_input(self);
    self->is_reading = false;
    gyre__tls_output_flush(self);
    if (self->phase == GYRE__TLS_OPEN) {
        self->has_partial_record = is_within_record(self);
        /* SSL_MODE_RELEASE_BUFFERS misses buffers allocated for a post-handshake message. */
        if (!self->has_partial_record) SSL_free_buffers(self->ssl);
    }
    gyre__tls_connection_count_memory(self);
    gyre__tls_timeouts_update(self);
    gyre__tls_input_report_end(self);
}

static void run_handshake_step(gyre__tls_handshake_step *step) {
    gyre__tls_connection *self = GYRE__CONTAINER(step, gyre__tls_connection, handshake_step);
    /* `removed` can run during the step, which is not one of the handler's callbacks. */
    self->ref_count++;
    gyre_context_resume(self->context);
    process_input(self, nullptr);
    gyre__tls_connection_release(self);
}

/* From its first step on, a handshake holds the channel, so a drain waits for it. */
static int queue_handshake_step(gyre__tls_connection *self) {
    int error =
        gyre__tls_handshake_queue_add(&self->handshake_step, gyre_context_loop(self->context));
    if (error) return error;
    self->has_started_handshake = true;
    gyre_context_pause(self->context);
    gyre_context_hold(self->context, true);
    return 0;
}

int gyre__tls_input_init(gyre__tls_connection *self) {
    self->handshake_step.run = run_handshake_step;
    return gyre__tls_timeouts_start_handshake(self);
}

int gyre__tls_input_start_client_handshake(gyre__tls_connection *self) {
    if (self->tls_context->is_server || self->has_started_handshake ||
        self->phase != GYRE__TLS_HANDSHAKING)
        return 0;
    return queue_handshake_step(self);
}

void gyre__tls_input_receive(gyre__tls_connection *self, gyre_buffer *data) {
    if (self->phase == GYRE__TLS_STOPPED || self->is_input_closed) return;
    bool is_waiting = self->is_reading || self->has_yielded || self->handshake_step.queue;
    if (self->phase == GYRE__TLS_OPEN && !is_waiting) {
        process_input(self, data);
        return;
    }
    int error = append_pending_input(self, data);
    if (!error && !is_waiting) error = queue_handshake_step(self);
    if (error) gyre__tls_connection_abort(self, error);
    gyre__tls_connection_count_memory(self);
}

void gyre__tls_input_resume(gyre__tls_connection *self) {
    if (self->has_yielded)
        process_input(self, nullptr);
    else
        gyre__tls_input_report_end(self);
}

void gyre__tls_input_discard(gyre__tls_connection *self) {
    self->is_input_closed = true;
    gyre__tls_connection_drop_pending_input(self);
    gyre__tls_timeouts_update(self);
}

void gyre__tls_input_report_end(gyre__tls_connection *self) {
    if (self->deferred_error && !gyre_context_is_paused(self->context)) {
        int error = self->deferred_error;
        self->deferred_error = 0;
        fail_connection(self, error);
    }
    if (!self->has_transport_eof || self->is_input_closed || self->phase == GYRE__TLS_STOPPED ||
        self->is_reading || self->has_yielded || self->handshake_step.queue)
        return;
    gyre_channel *channel = gyre_context_channel(self->context);
    if (self->phase == GYRE__TLS_HANDSHAKING && self->has_started_handshake) {
        fail_connection(self, GYRE_ETRUNCATED);
    } else if (self->phase == GYRE__TLS_HANDSHAKING) {
        /* The peer sent nothing, as in a TCP health check. */
        gyre__tls_connection_stop(self);
        gyre_channel_close(channel);
        if (self->is_shutdown_pending) gyre_context_pass_end_output(self->context);
    } else if (!gyre_channel_is_open(channel) ||
               (self->tls_context->allow_truncation && !self->has_partial_record)) {
        end_input(self);
    } else if (!gyre_context_is_paused(self->context)) {
        /* Output still works, so handlers can reply. */
        gyre__tls_input_discard(self);
        gyre_context_fail(self->context, GYRE_ETRUNCATED);
    }
}
