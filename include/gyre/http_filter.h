/** @file
 * Filters, from which middleware is made. A filter keeps state on an exchange, can change its
 * response, and learns how it ended.
 *
 * A response passes through the filters from the last added to the first. That includes the
 * responses that the server generates, such as 413, but not interim responses and upgrades. A
 * filter may pass the response on later, for example after work on a pool. The exchange finishes
 * only when the whole response has passed, and `response_timeout` applies until then.
 *
 * Loop only, unless noted. */
#ifndef GYRE_HTTP_FILTER_H
#define GYRE_HTTP_FILTER_H

#include <gyre/http_server.h>

/** The head of a response, as filters and protocols see it. Change a copy of one that gyre made. */
typedef struct gyre_http_response_head {
    int status;
    /** `body` has `length` bytes unless `omits_body` is set, and no write or end follows. */
    bool is_complete;
    /** The request is HEAD, or the status allows no body. No write or end follows. */
    bool omits_body;
    /** As in gyre_http_response. */
    bool close;
    /** The server has generated this response because the exchange failed. It has no body, and a
     * filter must pass it on at once. */
    bool is_rejection;
    /** The `content_type` of the gyre_http_response. `fields` may have the type instead. */
    gyre_http_text content_type;
    gyre_http_fields fields;
    /** The length to declare, or -1 if that is unknown or the status forbids one. */
    int64_t length;
    const void *body;
} gyre_http_response_head;

/** One filter's entry in one exchange, with its state. It is valid as long as the exchange. */
typedef struct gyre_http_filter_context gyre_http_filter_context;

/** A filter's callbacks, which must stay valid as long as its exchanges. Every field is optional,
 * and a part of the response for which there is no callback is passed on. A callback that returns
 * an error fails the exchange. `head`, `write` and `end` run inside the application's calls. */
typedef struct gyre_http_filter {
    /** The size of the state for each exchange, initially zeroed. */
    size_t state_size;
    /** Receives the final head, borrowed. */
    int (*head)(gyre_http_filter_context *context, const gyre_http_response_head *head);
    /** Takes ownership of a part of the body that produces `size` bytes, which is not 0. It is a
     * buffer, or a message of gyre_http_write_message such as a file region. */
    int (*write)(gyre_http_filter_context *context, gyre_message message, uint64_t size);
    /** Receives the end of the body. `trailers` are borrowed. */
    int (*end)(gyre_http_filter_context *context, gyre_http_fields trailers);
    /** A gyre_http_filter_flush is complete. Not called once the exchange has failed. */
    void (*flushed)(gyre_http_filter_context *context);
    /** As in gyre_http_watcher, and called after the watcher's. */
    void (*writability)(gyre_http_filter_context *context, bool writable);
    void (*drain)(gyre_http_filter_context *context);
    void (*finished)(gyre_http_filter_context *context, int error);
    /** The exchange is being freed, on the thread that released it last. */
    void (*destroy)(void *state);
    void *reserved[4];
} gyre_http_filter;

/** Adds a filter, before the response has started. `context` may be NULL.
 * @return 0; -EALREADY if the response has started; -ENOMEM; GYRE_EWRONGTHREAD; GYRE_ECLOSED. */
GYRE_API int gyre_http_add_filter(gyre_http_exchange *exchange, const gyre_http_filter *filter,
                                  gyre_http_filter_context **context);

/** Returns the context that was added last for `filter`, or NULL. Any thread, unless a filter is
 * being added. */
GYRE_API gyre_http_filter_context *gyre_http_find_filter(const gyre_http_exchange *exchange,
                                                         const gyre_http_filter *filter);

/** These return borrowed pointers. The state is aligned for any integer or pointer. Any thread. */
GYRE_API void *gyre_http_filter_get_state(gyre_http_filter_context *context);
GYRE_API gyre_http_exchange *gyre_http_filter_get_exchange(const gyre_http_filter_context *context);

/** These pass a part of the response to the filters that were added earlier, and then to the
 * client. The second takes ownership of `message`, also on failure. An error fails the exchange.
 * @return 0; GYRE_ECLOSED if the response has ended or failed; -EINVAL or -EMSGSIZE, with a log
 * line, for a part that is invalid, out of order or at odds with `length`; as gyre_http_write. */
GYRE_API int gyre_http_filter_pass_head(gyre_http_filter_context *context,
                                        const gyre_http_response_head *head);
GYRE_API int gyre_http_filter_pass_write(gyre_http_filter_context *context, gyre_message message,
                                         uint64_t size);
GYRE_API int gyre_http_filter_pass_end(gyre_http_filter_context *context,
                                       gyre_http_fields trailers);

/** Lets the body bypass this filter's `write` and `end`, which saves a copy. */
GYRE_API void gyre_http_filter_bypass_body(gyre_http_filter_context *context);

/** As gyre_http_fail, but also if the application's response is complete and still in a filter. */
GYRE_API void gyre_http_filter_fail(gyre_http_filter_context *context, int status, int error);

/** Counts output that the filter buffers against the exchange's water marks and write limit, which
 * applies back-pressure to the application. `change` is as for gyre_context_count_queued. The count
 * is cleared when the exchange finishes.
 * @return 0; GYRE_ECLOSED; GYRE_EWRITELIMIT or -ENOMEM, which also fail the exchange. */
GYRE_API int gyre_http_filter_count_queued(gyre_http_filter_context *context, int64_t change);

/** As gyre_http_count_buffered, for other memory of the filter, until the exchange finishes. */
GYRE_API int gyre_http_filter_count_buffered(gyre_http_filter_context *context, int64_t change);

/** Requests one call of `flushed`, when the kernel has all that has passed every filter so far. A
 * filter that produces a large body in parts paces itself with this.
 * @return As gyre_http_filter_pass_write. */
GYRE_API int gyre_http_filter_flush(gyre_http_filter_context *context);

/** Sets and returns one pointer that a router keeps on an exchange, initially NULL. gyre does not
 * use it. The second may be called on any thread, unless the pointer is being set. */
GYRE_API void gyre_http_set_route(gyre_http_exchange *exchange, const void *route);
GYRE_API const void *gyre_http_get_route(const gyre_http_exchange *exchange);

/** Inside the service's `head`: suspends the request, for example to authenticate it. The server
 * delivers no body and sends no `100 Continue` until gyre_http_repeat_head. Retain or watch the
 * exchange, which can be answered as usual.
 * @return 0; -EINVAL outside `head`; -EALREADY if the head is deferred, a response has started or a
 * watcher has `body`; -ENOMEM; GYRE_EWRONGTHREAD; GYRE_ECLOSED. */
GYRE_API int gyre_http_defer_head(gyre_http_exchange *exchange);

/** After the current callback, the server calls `head` again and proceeds as if the request had
 * just arrived, unless a response has started by then.
 * @return 0; -EINVAL if the head is not deferred; GYRE_EWRONGTHREAD; GYRE_ECLOSED. */
GYRE_API int gyre_http_repeat_head(gyre_http_exchange *exchange);

/** Returns the status of the final head that has passed every filter, or 0 if there is none. */
GYRE_API int gyre_http_get_status(const gyre_http_exchange *exchange);

/** Returns the number of body bytes that have passed every filter. */
GYRE_API uint64_t gyre_http_get_sent_size(const gyre_http_exchange *exchange);

#endif
