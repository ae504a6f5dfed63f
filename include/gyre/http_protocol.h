/** @file
 * The interface between an exchange and the protocol that carries it. An application does not need
 * this header. gyre::http2 is built on it, and another protocol with streams and pseudo-header
 * fields can be too.
 *
 * The exchange has what all versions share: the service's callbacks, validation, limits, watchers,
 * filters and metrics. The protocol has the framing, flow control and timers. For each request it:
 *
 * 1. calls gyre_http_protocol_open, and then the `receive` functions;
 * 2. calls gyre_http_protocol_update after those, and when `schedule_update` has requested it;
 * 3. calls gyre_http_protocol_close once an update returns true, or when the stream fails.
 *
 * Loop only, unless noted. The functions that take an exchange run the application's callbacks, so
 * a protocol must not call them inside one of its own operations or inside each other. */
#ifndef GYRE_HTTP_PROTOCOL_H
#define GYRE_HTTP_PROTOCOL_H

#include <gyre/http_filter.h>
#include <gyre/log.h>
#include <gyre/pipeline.h>

/** The operations on a stream, all required unless noted. `stream` is the argument of
 * gyre_http_protocol_open. The exchange has validated every argument, and the order of calls. An
 * operation that returns an error fails the exchange, and `abort` follows. */
typedef struct gyre_http_protocol {
    /** For gyre_http_message and the metrics. */
    int major_version;

    /** Sends an interim or final head, and the body if `is_complete`. `head` is borrowed. The
     * protocol adds `Date` to a final head that has none, and `Content-Length` if `length` is not
     * negative. If `omits_body` is set, the head ends the stream, and no write or `end` follows. */
    int (*send_head)(void *stream, const gyre_http_response_head *head);
    /** Writes a copy of a part of the body. `size` is not 0. */
    int (*write)(void *stream, const void *bytes, size_t size);
    /** As `write`, but takes ownership of `message`, also on failure. */
    int (*write_message)(void *stream, gyre_message message, uint64_t size);
    /** Ends the body. `trailers` are borrowed, and may be empty. */
    int (*end)(void *stream, gyre_http_fields trailers);
    /** The exchange has failed, and sends nothing more. A complete response is still delivered, and
     * an incomplete one must not appear complete. `error` is GYRE_EMALFORMED for a malformed
     * request, and -EPROTONOSUPPORT for a request that needs HTTP/1.1. */
    void (*abort)(void *stream, int error);

    /** Calls `done` exactly once, and not inside any operation: with 0 when the kernel has all that
     * was sent before this call, or with the error that prevents that, also after
     * gyre_http_protocol_close. Several flushes may be pending. */
    int (*flush)(void *stream, gyre_task_fn done, void *arg);
    /** As gyre_context_count_queued, for the stream's water marks. */
    int (*count_queued)(void *stream, int64_t change);
    bool (*is_writable)(void *stream);

    /** Stops or resumes the calls of `receive` functions. Input resumes after this returns. */
    void (*set_paused)(void *stream, bool is_paused);
    /** The application has made progress, so the stream's timeout restarts. */
    void (*restart_timeout)(void *stream);
    /** Requests a call of gyre_http_protocol_update, after the current callback has returned. */
    void (*schedule_update)(void *stream);
    /** Optional. The application is asking for the exchange's channel, whose writability it may
     * take for the stream's. */
    void (*select)(void *stream);
    void *reserved[4];
} gyre_http_protocol;

/** Checks `service`, a struct of `size` bytes, and copies it to `resolved` with every default
 * filled in. A disabled timeout becomes GYRE_FOREVER, and a disabled `drain_grace_period` stays
 * GYRE_OFF. `function` names the caller in the log of `loop`. Any thread.
 * @return 0; -EINVAL, with a log line that names the option. */
GYRE_API int gyre_http_resolve_service(const gyre_http_service *service, size_t size,
                                       gyre_http_service *resolved, gyre_loop *loop,
                                       const char *function);

/** As gyre_http_resolve_service, but only checks `service`, and logs to `logger`. For start-up,
 * since a server otherwise refuses the service with each connection. */
GYRE_API int gyre_http_validate_service(const gyre_http_service *service, size_t size,
                                        gyre_logger logger, const char *function);

/** Opens the exchange of one stream of the handler `context`. `protocol`, `stream` and `service`
 * must stay valid until gyre_http_protocol_close. Returns NULL if memory runs out. */
GYRE_API gyre_http_exchange *gyre_http_protocol_open(const gyre_http_protocol *protocol,
                                                     void *stream, gyre_context *context,
                                                     const gyre_http_service *service);

/** Validates a request's header section by RFC 9113, section 8, and calls the service. `fields` has
 * the pseudo-header fields too, and its entries are changed. Each value must be followed by a zero
 * byte. The protocol enforces `limits.field_bytes` and `limits.field_count` while it decodes. */
GYRE_API void gyre_http_protocol_receive_head(gyre_http_exchange *exchange, gyre_http_field *fields,
                                              size_t count, bool ends_stream);

/** Delivers `size` bytes at `offset` in the borrowed `buffer`, unless the response is complete. A
 * body that exceeds its declared length is rejected. Do not call it during a pause. */
GYRE_API void gyre_http_protocol_receive_body(gyre_http_exchange *exchange, gyre_buffer *buffer,
                                              size_t offset, size_t size);

/** Validates `trailers` and the body's length, and ends a request whose head did not end it. Do not
 * call it during a pause. */
GYRE_API void gyre_http_protocol_receive_end(gyre_http_exchange *exchange,
                                             gyre_http_fields trailers);

/** Calls the `writability` callbacks. */
GYRE_API void gyre_http_protocol_notify_writability(gyre_http_exchange *exchange, bool writable);

/** Fails the exchange as gyre_http_fail does, such as with 431. No effect after a complete
 * response. */
GYRE_API void gyre_http_protocol_reject(gyre_http_exchange *exchange, int status, int error);

/** Returns how long the exchange may now go without progress, or GYRE_FOREVER. The protocol does
 * not count time in which the stream has queued output. */
GYRE_API int64_t gyre_http_protocol_get_timeout(const gyre_http_exchange *exchange);

/** Fails the exchange because that timeout has expired. */
GYRE_API void gyre_http_protocol_expire(gyre_http_exchange *exchange);

/** Applies the application's calls, and reports the connection's state to the watcher. Call it also
 * when that state changes. `input_ended` means that the client has sent FIN.
 * @return True if the exchange needs the stream no longer. The stream may have queued output. */
GYRE_API bool gyre_http_protocol_update(gyre_http_exchange *exchange, bool is_draining,
                                        bool input_ended);

/** Calls the `finished` callbacks, and releases the protocol's reference. No operation is called
 * afterwards, and the protocol clears the count of `count_queued`. `error`, or GYRE_ECLOSED if that
 * is 0, is reported only if the exchange still needed the stream. */
GYRE_API void gyre_http_protocol_close(gyre_http_exchange *exchange, int error);

/** Returns true if `exchange` has a reference besides the caller's, so that the application may
 * still be working on it. The exchange may have been closed. */
GYRE_API bool gyre_http_protocol_is_retained(const gyre_http_exchange *exchange);

/** Returns how many bytes the exchange counts in the memory budget, such as an aggregated body.
 * gyre_http_protocol_close subtracts them. */
GYRE_API size_t gyre_http_protocol_get_buffered_size(const gyre_http_exchange *exchange);

/** Validates a response's header section, for a client. `fields` is as for
 * gyre_http_protocol_receive_head, and `response` points into it. `length` is -1 unless declared;
 * the caller knows whether a body is allowed. Any thread.
 * @return NULL, or a static message that says why the response is malformed. */
GYRE_API const char *gyre_http_parse_response_fields(gyre_http_field *fields, size_t count,
                                                     gyre_http_message *response);

/** As gyre_http_parse_response_fields, for trailers. It removes the fields that are allowed only in
 * a head, and updates `count`. */
GYRE_API const char *gyre_http_parse_response_trailers(gyre_http_field *fields, size_t *count);

/** Returns true if `field` concerns only an HTTP/1.1 connection (RFC 9113, section 8.2.2), so that
 * a later version must not send it. `TE: trailers` does not. Any thread. */
GYRE_API bool gyre_http_is_connection_field(const gyre_http_field *field);

/** Returns the value of a `Date` field for now, valid until the thread's next HTTP call. Any
 * thread. */
GYRE_API gyre_http_text gyre_http_get_date();

#endif
