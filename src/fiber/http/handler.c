/* An HTTP handler in a fiber, on the exchange's API only.
 *
 * The fiber starts inside the service's callback. If the request has no body and the fiber responds
 * without waiting, the exchange needs neither a watcher nor a reference, and pipelined responses
 * are sent together. */
#include "fiber/stream/stream.h"

#include "fiber/scope.h"
#include "fiber/spawn.h"
#include "util/validator.h"
#include <gyre/fiber_http.h>
#include <gyre/services.h>
#include <string.h>

/* The watcher of gyre_http_watch_from_fiber. */
typedef struct {
    gyre_http_watcher watcher; /* a callback that runs once is null after its call */
    void *arg;
    gyre__input_queue unread_body;
} successor;

typedef struct {
    gyre_stream body;
    gyre_http_exchange *exchange;
    gyre_http_fiber_fn fn;
    void *arg;
    gyre_http_message *request;
    gyre_http_message *trailers; /* owns the request's trailers, or null */
    gyre_buffer *complete_body;  /* owns the request's body, or null */
    gyre__fiber *fiber;          /* null once `fn` has returned */
    bool is_starting;            /* inside gyre_http_spawn_fiber */
    bool is_watching;            /* `finished` is still to come */
    bool retains_exchange, has_failed, has_successor;
    bool body_ended, input_ended, is_draining;
} http_handler;

/* Separate, so that creating a handler does not zero the other fields. */
typedef struct {
    http_handler handler;
    gyre_deadline deadline;
    successor successor; /* valid if `has_successor` */
} handler_storage;

/* Not passed as an option, because validating options takes 5% of a short request. */
static const char FIBER_NAME[] = "HTTP request";

static gyre_http_exchange *get_exchange(gyre_stream *stream) {
    return GYRE__CONTAINER(stream, http_handler, body)->exchange;
}

static successor *get_successor(http_handler *self) {
    return &GYRE__CONTAINER(self, handler_storage, handler)->successor;
}

static int get_failure_status(int error) {
    return error == -ECANCELED || error == -ETIMEDOUT || error == -ENOMEM ? 503 : 500;
}

/* The stream's operations. */

static void set_paused(gyre_stream *stream, bool is_paused) {
    is_paused ? gyre_http_pause(get_exchange(stream)) : gyre_http_resume(get_exchange(stream));
}

static void count_buffered(gyre_stream *stream, int64_t change) {
    gyre_http_count_buffered(get_exchange(stream), change);
}

static void abort_exchange(gyre_stream *stream, int error) {
    gyre_http_fail(get_exchange(stream), get_failure_status(error), error);
}

static bool is_writable(gyre_stream *stream) {
    return gyre_http_is_writable(get_exchange(stream));
}

static bool can_split_write(gyre_stream *) {
    return true;
}

static int write_bytes(gyre_stream *stream, const void *bytes, size_t size) {
    return gyre_http_write(get_exchange(stream), bytes, size);
}

static int write_message(gyre_stream *stream, gyre_message message) {
    if (message.type == &gyre_buffer_type)
        return gyre_http_write_buffer(get_exchange(stream), message.data);
    gyre_message_destroy(message);
    return GYRE_EUNHANDLED;
}

static int end_output(gyre_stream *stream) {
    return gyre_http_end(get_exchange(stream), nullptr);
}

static const gyre__stream_ops body_ops = {.set_paused = set_paused,
                                          .count_buffered = count_buffered,
                                          .abort = abort_exchange,
                                          .is_writable = is_writable,
                                          .can_split_write = can_split_write,
                                          .write = write_bytes,
                                          .write_message = write_message,
                                          .end_output = end_output};

static void free_if_unused(http_handler *self) {
    if (self->fiber || self->is_starting || self->is_watching) return;
    gyre_http_exchange *exchange = self->retains_exchange ? self->exchange : nullptr;
    gyre_http_message_free(self->request);
    if (self->trailers) gyre_http_message_free(self->trailers);
    if (self->complete_body) gyre_buffer_release(self->complete_body);
    gyre_buffer_pool_free(self->body.input.pool, self, sizeof(handler_storage));
    if (exchange) gyre_http_exchange_release(exchange);
}

/* The watcher. */

static void notify_once(http_handler *self, void (**callback)(void *, gyre_http_exchange *)) {
    auto function = *callback;
    *callback = nullptr;
    if (function) function(get_successor(self)->arg, self->exchange);
}

/* Delivers the events that the successor has not received, in their order. */
static void update_successor(http_handler *self) {
    if (GYRE__LIKELY(!self->has_successor) || !self->is_watching) return;
    successor *next = get_successor(self);
    while (next->unread_body.first) {
        gyre_message message;
        int error = gyre__input_queue_pop_message(&next->unread_body, &message);
        if (error) {
            gyre__input_queue_clear(&next->unread_body);
            next->watcher = (gyre_http_watcher){.finished = next->watcher.finished};
            gyre_http_fail(self->exchange, 503, error);
            return;
        }
        next->watcher.body(next->arg, self->exchange, message.data);
        gyre_message_destroy(message);
    }
    auto end = next->watcher.end;
    if (self->body_ended && next->watcher.body && end) {
        next->watcher.end = nullptr;
        end(next->arg, self->exchange, self->request->trailers);
    }
    if (self->input_ended) notify_once(self, &next->watcher.input_ended);
    if (self->is_draining) notify_once(self, &next->watcher.drain);
}

static void on_body(void *arg, gyre_http_exchange *exchange, gyre_buffer *data) {
    http_handler *self = arg;
    if (GYRE__LIKELY(!self->has_successor)) {
        gyre__stream_deliver(&self->body, &(gyre_message){&gyre_buffer_type, data});
        return;
    }
    update_successor(self);
    const successor *next = get_successor(self);
    if (next->watcher.body) next->watcher.body(next->arg, exchange, data);
}

static void on_body_end(void *arg, gyre_http_exchange *, gyre_http_fields trailers) {
    http_handler *self = arg;
    self->body_ended = true;
    if (trailers.count) {
        self->trailers = gyre_http_message_copy_to_pool(self->body.input.pool,
                                                        &(gyre_http_message){.trailers = trailers});
        if (self->trailers) {
            self->request->trailers = self->trailers->trailers;
        } else {
            self->body_ended = false;
            gyre__stream_end_input(&self->body, -ENOMEM);
            if (self->has_successor) gyre_http_fail(self->exchange, 503, -ENOMEM);
        }
    }
    update_successor(self);
    gyre__stream_deliver_eof(&self->body);
}

static void on_writability(void *arg, gyre_http_exchange *exchange, bool writable) {
    http_handler *self = arg;
    const successor *next = get_successor(self);
    if (self->has_successor && next->watcher.writability)
        next->watcher.writability(next->arg, exchange, writable);
    if (writable) gyre__stream_wake_writer(&self->body);
}

static void on_input_ended(void *self, gyre_http_exchange *) {
    ((http_handler *)self)->input_ended = true;
    update_successor(self);
}

static void on_drain(void *self, gyre_http_exchange *) {
    ((http_handler *)self)->is_draining = true;
    update_successor(self);
}

static void on_finished(void *arg, gyre_http_exchange *exchange, int error) {
    http_handler *self = arg;
    if (self->has_successor) {
        successor *next = get_successor(self);
        gyre__input_queue_clear(&next->unread_body);
        if (next->watcher.finished) next->watcher.finished(next->arg, exchange, error);
    }
    self->is_watching = false;
    self->has_failed = error;
    if (error) gyre__stream_discard_input(&self->body, error);
    gyre__stream_end_input(&self->body, GYRE_ECLOSED);
    gyre__stream_end_output(&self->body, error ? error : GYRE_ECLOSED);
    if (error && self->fiber) gyre__fiber_cancel(self->fiber);
    free_if_unused(self);
}

/* Returns false if the exchange cannot stream its body, because its `head` has returned. */
static bool watch_exchange(http_handler *self, bool streams_body) {
    const gyre_http_watcher watcher = {.body = streams_body ? on_body : nullptr,
                                       .end = on_body_end,
                                       .writability = on_writability,
                                       .finished = on_finished,
                                       .input_ended = on_input_ended,
                                       .drain = on_drain};
    int error = gyre_http_watch(self->exchange, &watcher, self);
    if (error == -EINVAL) return false;
    self->is_watching = !error;
    if (error == -EALREADY) {
        gyre_loop_log_limited(self->body.loop, GYRE_LOG_ERROR,
                              "gyre_http_spawn_fiber: the exchange has a watcher; expected none");
        gyre_http_fail(self->exchange, 500, error);
    }
    if (error) on_finished(self, self->exchange, error == GYRE_ECLOSED ? 0 : error);
    return true;
}

/* In `head`, only a watcher with `body` prevents the call of the service's `request`. */
static void watch_exchange_without_body(http_handler *self) {
    if (!watch_exchange(self, true)) watch_exchange(self, false);
}

/* The fiber. */

/* Returns the status for an error that a read of the request's body caused, or 0. */
static int get_client_error_status(const http_handler *self, int error) {
    if (error != self->body.read_error) return 0;
    if (error == GYRE_EEOF || error == GYRE_ETRUNCATED) return 400;
    return error == GYRE_EREADTIMEOUT ? 408 : error == GYRE_EFRAMETOOLARGE ? 413 : 0;
}

static void fail_exchange(http_handler *self, int error) {
    int status = get_client_error_status(self, error);
    bool was_incomplete =
        !gyre_http_fail(self->exchange, status ? status : get_failure_status(error), error);
    bool is_expected = status || error == -ECANCELED ||
                       (!was_incomplete && (error == GYRE_ECLOSED || self->has_failed));
    if (!is_expected)
        gyre_loop_log_limited(
            self->body.loop, GYRE_LOG_ERROR, "HTTP: the fiber for %.*s %.*s failed: %s",
            (int)self->request->method.size, self->request->method.data,
            (int)self->request->path.size, self->request->path.data, gyre_strerror(error));
}

static int handle_request(void *arg, gyre_value *) {
    http_handler *self = arg;
    gyre_loop *loop = self->body.loop;
    int error = self->fn(self->arg, self->exchange, self->request, &self->body);
    gyre__fiber_forbid_waits(self->fiber);
    if (error)
        fail_exchange(self, gyre_loop_check_result(loop, "gyre_http_fiber_fn", error));
    else if (self->has_successor)
        update_successor(self);
    else if (!gyre_http_fail(self->exchange, 500, GYRE_EUNHANDLED))
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR,
                              "HTTP: a fiber returned 0 without a complete response");
    gyre__stream_stop(&self->body);
    gyre__fiber_allow_waits(self->fiber);
    self->fiber = nullptr;
    free_if_unused(self);
    return 0;
}

/* The request's body is shared with the stream, so that it is copied once. */
static int copy_request(http_handler *self, const gyre_http_message *request) {
    gyre_buffer_pool *pool = self->body.input.pool;
    if (GYRE__LIKELY(!request->body.size)) {
        self->request = gyre_http_message_copy_to_pool(pool, request);
        return self->request ? 0 : -ENOMEM;
    }
    gyre_http_message head = *request;
    head.body = (gyre_http_text){};
    self->request = gyre_http_message_copy_to_pool(pool, &head);
    self->complete_body = gyre_buffer_copy(pool, request->body.data, request->body.size);
    if (!self->request || !self->complete_body) return -ENOMEM;
    self->request->body =
        (gyre_http_text){(const char *)gyre_buffer_data(self->complete_body), request->body.size};
    return 0;
}

/* Returns what reads return after the body, if any, that was passed with the request. */
static int check_complete_body(const http_handler *self) {
    if (self->complete_body || !self->request->length) return GYRE_EEOF;
    gyre_loop_log_limited(self->body.loop, GYRE_LOG_ERROR,
                          "gyre_http_spawn_fiber: the request's body is not available; expected a "
                          "call in `head`, or the message that `request` received");
    return -EINVAL;
}

static void start_handler(http_handler *self) {
    const gyre_http_message *request = self->request;
    bool is_watched = request->length && !self->complete_body && watch_exchange(self, true);
    if (self->complete_body) on_body(self, self->exchange, self->complete_body);
    if (!is_watched) {
        if (!self->body.input_error) self->body.input_error = check_complete_body(self);
        self->body_ended = self->body.input_error == GYRE_EEOF;
    } else if (gyre_http_find(request->fields, "expect").data) {
        /* Delays `100 Continue` until a read waits, so that `fn` can refuse the body. */
        self->body.is_paused = true;
        gyre_http_pause(self->exchange);
    }
    gyre__fiber_run_now(self->fiber);
    if (!self->fiber) return;
    gyre_http_exchange_retain(self->exchange);
    self->retains_exchange = true;
    if (!is_watched && !self->has_successor) watch_exchange_without_body(self);
}

int gyre_http_spawn_fiber_sized(gyre_http_exchange *exchange, const gyre_http_message *request,
                                gyre_http_fiber_fn fn, void *arg, const gyre_fiber_options *options,
                                size_t size) {
    gyre_channel *channel = gyre_http_exchange_channel(exchange);
    gyre_loop *loop = gyre_channel_loop(channel);
    if (gyre_loop_current() != loop) return GYRE_EWRONGTHREAD;
    gyre_fiber_options copy;
    if (GYRE__UNLIKELY(options || !fn || !request)) {
        gyre__validator validator = {.function = "gyre_http_spawn_fiber"};
        gyre__validate_not_null(&validator, "request", request);
        gyre__validate_not_null(&validator, "fn", fn);
        gyre__copy_options(&validator, &copy, sizeof copy, options, size);
        if (gyre__validator_report(&validator, loop) || !request) {
            gyre_http_fail(exchange, 500, -EINVAL);
            return -EINVAL;
        }
    }
    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    handler_storage *storage = gyre_buffer_pool_allocate(pool, sizeof *storage);
    int error = -ENOMEM;
    if (storage) {
        http_handler *self = &storage->handler;
        /* Copying a constant is faster than the string instruction that zeroes this size. */
        static const http_handler initial_handler = {.is_starting = true};
        *self = initial_handler;
        self->exchange = exchange;
        self->fn = fn;
        self->arg = arg;
        gyre__stream_init(&self->body, &body_ops, channel, loop, pool, &storage->deadline);
        error = copy_request(self, request);
        if (!error)
            error = gyre__fiber_spawn_parked(loop, handle_request, self, options ? &copy : nullptr,
                                             &self->fiber);
        if (!error && !options) memcpy(self->fiber->name, FIBER_NAME, sizeof FIBER_NAME);
        if (!error) start_handler(self);
        self->is_starting = false;
        free_if_unused(self);
    }
    if (error) gyre_http_fail(exchange, error == -EINVAL ? 500 : 503, error);
    return error;
}

/* Returns whether the stream still has the request's body, or will receive it. */
static bool has_whole_body(const gyre_stream *body) {
    return !body->read_count && !body->read_error && !body->reader &&
           (!body->input_error || body->input_error == GYRE_EEOF);
}

/* Moves the unread body and the control of the pause from the stream to the successor. */
static void detach_stream(http_handler *self) {
    gyre_stream *body = &self->body;
    successor *next = get_successor(self);
    next->unread_body = (gyre__input_queue){.pool = body->input.pool};
    if (next->watcher.body) {
        next->unread_body = body->input;
        body->input = (gyre__input_queue){.pool = body->input.pool};
    }
    gyre__stream_discard_input(body, GYRE_ECLOSED);
    gyre__stream_end_output(body, GYRE_ECLOSED);
}

int gyre_http_watch_from_fiber_sized(gyre_http_exchange *exchange, const gyre_http_watcher *watcher,
                                     size_t size, void *arg) {
    const gyre__fiber *fiber = gyre__fiber_get_current();
    http_handler *self = fiber && fiber->fn == handle_request ? fiber->arg : nullptr;
    if (!self || self->exchange != exchange)
        return gyre_http_watch_sized(exchange, watcher, size, arg);
    /* A change of 0 only checks that the response is still incomplete. */
    int error = self->has_successor ? -EALREADY : gyre_http_count_buffered(exchange, 0);
    if (error) return error;
    successor *next = get_successor(self);
    if (!watcher || !gyre_options_copy(&next->watcher, sizeof next->watcher, watcher, size) ||
        (next->watcher.body && !has_whole_body(&self->body)))
        return -EINVAL;
    if (!self->is_watching && !self->body.output_error) watch_exchange_without_body(self);
    if (!self->is_watching) return GYRE_ECLOSED;
    next->arg = arg;
    self->has_successor = true;
    detach_stream(self);
    return 0;
}
