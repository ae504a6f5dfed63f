/** @file
 * An HTTP client with a connection pool. gyre_http_client_new creates one for HTTP/1.1, and
 * gyre/http2_client.h one that also uses HTTP/2.
 *
 * An HTTP/1.1 connection carries one request at a time. If a reused connection closes before the
 * first byte of the response, the client retries the request once on a new connection, provided
 * that the method is idempotent and the body is not streamed. Before each request, it checks that
 * the server has neither closed the connection nor sent unsolicited bytes. The client does not
 * follow redirects.
 *
 * The timeouts use gyre/deadline.h, so they exclude any time for which the loop was stalled. */
#ifndef GYRE_HTTP_CLIENT_H
#define GYRE_HTTP_CLIENT_H

#include <gyre/client.h>
#include <gyre/url.h>

/** A pool of connections to any number of origins, from gyre_http_client_new. */
typedef struct gyre_http_client gyre_http_client;

/** A request whose response goes to callbacks, from gyre_http_send. */
typedef struct gyre_http_call gyre_http_call;

/** Opens a client's connections. gyre/proxy_client.h provides a connector. */
typedef struct gyre_http_connector {
    /** Called on the loop instead of gyre_client_connect, and must behave as that does. It may
     * change copies of the options, for example to use a Unix socket. */
    int (*connect)(void *context, const gyre_client_options *options,
                   const gyre_channel_options *channel, gyre_future **connected);
    void *context;
} gyre_http_connector;

/** `loop` is required. Zero selects the default of any other field, and GYRE_FOREVER disables a
 * timeout. */
typedef struct gyre_http_client_options {
    gyre_loop *loop;
    /** Required for URLs with host names. Its context must stay valid until every call is done. */
    gyre_resolver resolver;
    /** Called for each new connection, to add handlers before the HTTP handler. If `url->secure` is
     * set, `setup` must add TLS for `url->host`. If gyre_channel_is_secure is then false when
     * `active` reaches the HTTP handler, the call fails with GYRE_ETLSREQUIRED and nothing is sent.
     * `url` is borrowed. */
    int (*setup)(gyre_channel *channel, const gyre_url *url, void *arg);
    void *arg;

    /** The maximum number of connections to one origin, or GYRE_OFF for no limit. Further calls
     * wait in order. Default 16. */
    int64_t max_connections;
    /** The maximum number of calls that wait for one origin, or GYRE_OFF for no limit. Further
     * calls fail with GYRE_EQUEUEFULL. Default 4,096. */
    int64_t max_waiting;
    /** How long an idle connection stays in the pool, or GYRE_OFF to disable reuse. Default 30 s.
     */
    int64_t idle_timeout;
    /** The `timeout` of gyre_client_options. GYRE_OFF is invalid. */
    int64_t connect_timeout;
    /** A call that is not paused fails with GYRE_EREADTIMEOUT after this long without progress. An
     * upload that the server is still reading counts as progress. Default 60 s. */
    int64_t stall_timeout;
    gyre_http_limits limits;
    /** A waiting call fails with GYRE_EPOOLTIMEOUT if no call to its origin gets a connection for
     * this long. Default 60 s. */
    int64_t pool_timeout;
    /** By default the client connects directly. The context must stay valid until every call is
     * done. */
    gyre_http_connector connector;
} gyre_http_client_options;

/** `url` or `origin` is required. The client copies the request and all that it points to. gyre
 * writes `Content-Length`, `Transfer-Encoding` and `Connection`, and rejects them in `fields`. gyre
 * adds `Host` unless `fields` has one. HTTP/2 sends `Host` as `:authority`, and omits `Keep-Alive`,
 * `Proxy-Connection`, `Upgrade` and any `TE` other than `trailers`. */
typedef struct gyre_http_request {
    /** Parsed by gyre_url_parse. Characters that are invalid in a request target, such as a space,
     * are percent-encoded. */
    const char *url;
    /** Default GET. */
    const char *method;
    /** Replaces the URL's path and query with `*` or with a target for a proxy. CONNECT requires
     * `host:port`, which also becomes the default `Host`. If the target is an absolute URL, put its
     * `Host` in `fields`. */
    const char *target;
    const char *content_type;
    gyre_http_fields fields;
    const void *body;
    size_t size;
    /** If true, the body is written with gyre_http_call_write, and `size` is its length, or 0 if
     * that is unknown. */
    bool streamed;
    /** The protocol to upgrade to, such as `websocket`. Requires the receiver's `upgrade` callback.
     */
    const char *upgrade;
    /** The call fails with -ETIMEDOUT if it is not complete within this time. Default 5 minutes for
     * gyre_http_fetch, and no limit for gyre_http_send. */
    int64_t timeout;
    /** Replaces `url` with a result of gyre_url_parse, so that many requests need one parse. */
    const gyre_url *origin;
} gyre_http_request;

/** The callbacks for a streamed response. Any may be NULL. Their arguments are borrowed. */
typedef struct gyre_http_receiver {
    /** The final response's head. */
    void (*head)(void *arg, gyre_http_call *call, const gyre_http_message *response);
    /** The parts do not correspond to the server's chunks, which may be split or joined. */
    void (*body)(void *arg, gyre_http_call *call, gyre_buffer *data);
    void (*end)(void *arg, gyre_http_call *call, gyre_http_fields trailers);
    /** For a streamed request: called with true when writing may begin, and afterwards as in
     * gyre_handler. With `Expect: 100-continue`, writing begins at `100 Continue` or after 1 s. */
    void (*writability)(void *arg, gyre_http_call *call, bool writable);
    /** Called instead of `head` for status 101, or for a 2xx response to CONNECT. The callback adds
     * the new protocol's handlers, which receive every byte after the response, and the channel
     * leaves the client's pool. Returning an error closes the channel and fails the call. */
    int (*upgrade)(void *arg, gyre_channel *channel, const gyre_http_message *response);
    /** The last callback. It runs exactly once, and never inside a call from the application. The
     * gyre_http_call is freed when it returns. `error` is 0, or as for gyre_http_fetch. */
    void (*done)(void *arg, int error);
    /** Each response with a status of 1xx other than 101. More than 32 fail the call. */
    void (*interim)(void *arg, gyre_http_call *call, const gyre_http_message *response);
} gyre_http_receiver;

/** The functions behind the inline wrappers below. The size arguments let the structs grow. */
GYRE_API int gyre_http_client_new_sized(const gyre_http_client_options *options, size_t size,
                                        gyre_http_client **client);
GYRE_API int gyre_http_fetch_sized(gyre_http_client *client, const gyre_http_request *request,
                                   size_t size, gyre_future **response);
GYRE_API int gyre_http_send_sized(gyre_http_client *client, const gyre_http_request *request,
                                  size_t size, const gyre_http_receiver *receiver,
                                  size_t receiver_size, void *arg, gyre_http_call **call);

/** Creates a client, which the caller frees. The client does not keep its loop running. Any thread.
 * @return 0; -EINVAL, with a log line that names the option; -ENOMEM. */
static inline int gyre_http_client_new(const gyre_http_client_options *options,
                                       gyre_http_client **client) {
    return gyre_http_client_new_sized(options, sizeof *options, client);
}

/** Closes the idle connections and frees the handle, without blocking. Calls in progress continue.
 * Any thread, before or after the loop is freed. NULL is ignored. */
GYRE_API void gyre_http_client_free(gyre_http_client *client);

/** Returns the client's loop, which stays valid as long as the client. Any thread. */
GYRE_API gyre_loop *gyre_http_client_loop(const gyre_http_client *client);

/** Sends a request, and aggregates the response. Any thread. The caller releases the future, and
 * may cancel it. For any HTTP status, the future's value is a gyre_http_message, like those of
 * gyre_http_message_copy.
 *
 * The future fails with an error of gyre_client_connect; with the error that closed the connection;
 * with GYRE_ETRUNCATED, GYRE_ETLSREQUIRED, GYRE_EMEMORYBUDGET, or the error of a limit or timeout;
 * or with GYRE_EMALFORMED or GYRE_EHTTPCODING, and a log line that names the cause.
 * @return 0; GYRE_EADDRESS or -EINVAL, with a log line that says why; -EPROTONOSUPPORT for a secure
 * URL without `setup`; as gyre_loop_submit. */
static inline int gyre_http_fetch(gyre_http_client *client, const gyre_http_request *request,
                                  gyre_future **response) {
    return gyre_http_fetch_sized(client, request, sizeof *request, response);
}

/** Sends a request, and delivers the response to the callbacks of `receiver` on the loop.
 * `receiver` is copied. Any thread. `call` may be NULL; the handle that it receives and the
 * gyre_http_call functions are loop only. On the loop, the request may be written to its channel
 * inside this call. No callback of `receiver` runs inside it.
 * @return As gyre_http_fetch. */
static inline int gyre_http_send(gyre_http_client *client, const gyre_http_request *request,
                                 const gyre_http_receiver *receiver, void *arg,
                                 gyre_http_call **call) {
    return gyre_http_send_sized(client, request, sizeof *request, receiver, sizeof *receiver, arg,
                                call);
}

/** These write and end a streamed request's body, as gyre_http_write, its variants and
 * gyre_http_end do. HTTP/1.1 sends `trailers` only if the body's length is unknown.
 * @return Also -EAGAIN before writing may begin. */
GYRE_API int gyre_http_call_write(gyre_http_call *call, const void *bytes, size_t size);
GYRE_API int gyre_http_call_write_buffer(gyre_http_call *call, gyre_buffer *buffer);
GYRE_API int gyre_http_call_write_message(gyre_http_call *call, gyre_message message,
                                          uint64_t size);
GYRE_API int gyre_http_call_end(gyre_http_call *call, const gyre_http_fields *trailers);

/** Returns true if writing may begin or has begun, and the connection or stream is writable. */
GYRE_API bool gyre_http_call_is_writable(const gyre_http_call *call);

/** Pauses delivery of the response immediately, until gyre_http_call_resume. */
GYRE_API void gyre_http_call_pause(gyre_http_call *call);
GYRE_API void gyre_http_call_resume(gyre_http_call *call);

/** Fails the call with -ECANCELED, unless the call has finished. Only `done` is called afterwards.
 */
GYRE_API void gyre_http_call_cancel(gyre_http_call *call);

/** Returns false if the server cannot have processed the request, because it was never sent or the
 * server refused it. A failed request can then be repeated, whatever its method. `done` may call
 * this. */
GYRE_API bool gyre_http_call_was_sent(const gyre_http_call *call);

/** Parses the head of one response at the start of `bytes`, for a handshake on a channel that no
 * client owns. As for a response to HEAD, no body is expected. `limits` may be NULL. Any thread; it
 * needs 40 KiB of stack.
 * @return The head's size, and `head` receives a message for gyre_http_message_free; 0 if the head
 * is incomplete; -ENOMEM; -EINVAL for invalid `limits`; GYRE_EMALFORMED or the error of a limit, in
 * which case `why`, unless NULL, receives a static message instead of NULL. */
GYRE_API int gyre_http_parse_response_head(const void *bytes, size_t size,
                                           const gyre_http_limits *limits, gyre_http_message **head,
                                           const char **why);

#endif
