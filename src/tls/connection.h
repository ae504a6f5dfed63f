/* The TLS state of one channel. Loop thread only.
 *
 * A connection is reference-counted, because a write completion or a handshake step can outlive the
 * handler. Such a callback finds `phase` at GYRE__TLS_STOPPED, and must then not use `context`. */
#pragma once

#include "tls/context/context.h"
#include "tls/handshake_queue.h"
#include <gyre/deadline.h>

typedef enum { GYRE__TLS_HANDSHAKING, GYRE__TLS_OPEN, GYRE__TLS_STOPPED } gyre__tls_phase;

typedef struct {
    gyre__tls_handshake_step handshake_step;
    gyre_context *context; /* set when the handler is added */
    gyre_buffer_pool *pool;
    gyre__tls_context *tls_context;
    SSL *ssl;
    unsigned ref_count;
    gyre__tls_phase phase;
    int transport_error; /* the error with which the channel rejected a record */
    bool is_established; /* the handshake has succeeded; stays true in GYRE__TLS_STOPPED */

    /* Timeouts; see timeouts.h. */
    gyre_deadline deadline;
    int64_t first_read_deadline; /* a drain waits until then for a new client's plaintext; or 0 */
    bool is_in_grace_period, has_grace_period_ended;

    /* Input. */
    gyre_cursor input;             /* the ciphertext that the current OpenSSL call may read */
    unsigned remaining_read_count; /* BIO reads until the next time check; a record takes two */
    gyre_buffer *pending_input;    /* ciphertext that waits for a handshake step or a time slice */
    size_t handshake_input_bytes;
    size_t counted_bytes; /* reported to the memory budget */
    int deferred_error;   /* reported once the plaintext before it has been delivered */
    bool is_reading, has_started_handshake, has_yielded, has_partial_record;
    bool has_transport_eof;
    bool is_input_closed; /* no more input is decrypted */

    /* Output. */
    bool is_waiting_for_send; /* the kernel has not accepted the previous window of records */
    bool is_shutdown_pending; /* `end_output` waits for `pending_writes` or the handshake */
    STAILQ_HEAD(, gyre__tls_write) pending_writes;
    struct gyre__tls_write *last_write; /* valid unless `pending_writes` is empty */

    char *host;                    /* a client's `host` argument, unmodified */
    char *protocol, *peer_subject; /* allocated by the first gyre_tls_get_info */
} gyre__tls_connection;

/* Takes the caller's reference to `tls_context`, also on failure. Log lines name `function`. */
[[nodiscard]] int gyre__tls_connection_new(gyre_loop *loop, const char *function,
                                           gyre__tls_context *tls_context, const char *host,
                                           gyre__tls_connection **connection);
void gyre__tls_connection_release(gyre__tls_connection *self);

static inline bool gyre__tls_connection_has_pending_writes(const gyre__tls_connection *self) {
    return !STAILQ_EMPTY(&self->pending_writes);
}

/* Reports to the memory budget the input that `self` and OpenSSL have buffered. */
void gyre__tls_connection_count_memory(gyre__tls_connection *self);

void gyre__tls_connection_drop_pending_input(gyre__tls_connection *self);

/* Enters GYRE__TLS_STOPPED, in which nothing is decrypted or encrypted. */
void gyre__tls_connection_stop(gyre__tls_connection *self);

/* Stops `self` and aborts its channel with `error`. */
void gyre__tls_connection_abort(gyre__tls_connection *self, int error);

void gyre__tls_connection_log_failure(gyre__tls_connection *self, const char *reason);

/* After a failed OpenSSL call: logs the reason, and returns the error code. */
[[nodiscard]] int gyre__tls_connection_take_error(gyre__tls_connection *self);
