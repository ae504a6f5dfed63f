/* Feeds an exchange's body to a form decoder, from a watcher or from a fiber. */
#include "web/form/decoder.h"

#include <gyre/promise.h>

/* What both ways share. */
typedef struct {
    gyre__web_form_decoder decoder;
    gyre_http_exchange *exchange;
    gyre_loop *loop;
    size_t counted_size; /* in the memory budget */
    bool has_ended;
} form_reader;

static gyre_loop *get_loop(const gyre_http_exchange *exchange) {
    return gyre_channel_loop(gyre_http_exchange_channel(exchange));
}

static int init_reader(form_reader *self, gyre_http_exchange *exchange,
                       const gyre_http_message *request, const gyre_web_form_options *options) {
    *self = (form_reader){.exchange = exchange, .loop = get_loop(exchange)};
    return gyre__web_form_decoder_init(&self->decoder, gyre_loop_buffers(self->loop), request,
                                       options);
}

static int count_memory(form_reader *self, size_t size) {
    int64_t change = (int64_t)(size - self->counted_size);
    self->counted_size = size;
    return change ? gyre_http_count_buffered(self->exchange, change) : 0;
}

static int feed_buffer(form_reader *self, const gyre_buffer *buffer) {
    gyre_http_text input = {(const char *)gyre_buffer_data(buffer), gyre_buffer_size(buffer)};
    return gyre__web_form_decoder_feed(&self->decoder, input);
}

static int end_input(form_reader *self) {
    self->has_ended = true;
    return gyre__web_form_decoder_end(&self->decoder);
}

/* Call this after input, and after a job. */
static int update_reader(form_reader *self) {
    gyre__web_form_decoder *decoder = &self->decoder;
    int error = gyre__web_writer_update(&decoder->writer, self->loop, !decoder->options.skips_sync);
    return error ? error : count_memory(self, gyre__web_form_decoder_get_memory_size(decoder));
}

static bool is_complete(const form_reader *self) {
    return self->has_ended && !self->decoder.writer.job;
}

static gyre_web_form *finish_reader(form_reader *self, int error) {
    count_memory(self, 0);
    return gyre__web_form_decoder_finish(&self->decoder, error);
}

/* From a fiber. */

static int read_next_part(form_reader *self, gyre_stream *body) {
    gyre_message message;
    int error = gyre_stream_read_message(body, &message);
    if (error) return error == GYRE_EEOF ? end_input(self) : error;
    error = message.type == &gyre_buffer_type ? feed_buffer(self, message.data) : -ENOMSG;
    gyre_message_destroy(message);
    return error;
}

int gyre_web_read_form_sized(gyre_http_exchange *exchange, const gyre_http_message *request,
                             gyre_stream *body, const gyre_web_form_options *options, size_t size,
                             gyre_web_form **form) {
    *form = nullptr;
    gyre__validator validator = {.function = "gyre_web_read_form"};
    gyre_web_form_options resolved;
    gyre__web_form_resolve_options(&validator, &resolved, options, size);
    int error = gyre_loop_check_thread(get_loop(exchange), validator.function);
    if (!error) error = gyre__validator_report(&validator, get_loop(exchange));
    if (error) return error;

    form_reader reader;
    const gyre__web_writer *writer = &reader.decoder.writer;
    error = init_reader(&reader, exchange, request, &resolved);
    while (!error && !is_complete(&reader)) {
        error = reader.has_ended || gyre__web_writer_is_full(writer)
                    ? gyre_fiber_await_shared(writer->job)
                    : read_next_part(&reader, body);
        if (!error) error = update_reader(&reader);
    }
    *form = finish_reader(&reader, error);
    return error;
}

/* From a watcher. */

typedef struct {
    form_reader reader;
    gyre_buffer_pool *buffers;
    gyre_web_form_fn fn; /* null once it has been called */
    void *arg;
    int error;
    gyre_future *awaited_future; /* to which `listener` is attached, or null */
    gyre_listener listener;
} form_receiver;

static void advance_receiver(form_receiver *self);

static void on_future_completed(void *arg, gyre_future *future) {
    form_receiver *self = arg;
    self->awaited_future = nullptr;
    gyre_future_release(future);
    advance_receiver(self);
}

static void await_future(form_receiver *self, gyre_future *future) {
    if (self->awaited_future) return;
    self->awaited_future = gyre_future_retain(future);
    gyre_future_attach(future, &self->listener, on_future_completed, self);
}

static void deliver_form(form_receiver *self) {
    gyre_web_form_fn fn = self->fn;
    self->fn = nullptr;
    gyre_web_form *form = finish_reader(&self->reader, self->error);
    fn(self->arg, self->reader.exchange, form, self->error);
    gyre_web_form_release(form);
    if (self->error) gyre_web_reject_form(self->reader.exchange, self->error);
}

static void advance_receiver(form_receiver *self) {
    if (!self->fn) return;
    form_reader *reader = &self->reader;
    if (!self->error) self->error = update_reader(reader);
    if (self->error || is_complete(reader)) {
        deliver_form(self);
        return;
    }
    const gyre__web_writer *writer = &reader->decoder.writer;
    if (writer->job) await_future(self, writer->job);
    if (gyre__web_writer_is_full(writer))
        gyre_http_pause(reader->exchange);
    else
        gyre_http_resume(reader->exchange);
}

static void on_body(void *arg, gyre_http_exchange *, gyre_buffer *data) {
    form_receiver *self = arg;
    if (self->fn && !self->error) self->error = feed_buffer(&self->reader, data);
    advance_receiver(self);
}

static void on_body_end(void *arg, gyre_http_exchange *, gyre_http_fields) {
    form_receiver *self = arg;
    if (self->fn && !self->error) self->error = end_input(&self->reader);
    advance_receiver(self);
}

static void on_finished(void *arg, gyre_http_exchange *, int error) {
    form_receiver *self = arg;
    if (self->awaited_future) {
        gyre_future_detach(self->awaited_future, &self->listener);
        gyre_future_release(self->awaited_future);
    }
    if (self->fn) {
        self->error = error ? error : GYRE_ECLOSED;
        deliver_form(self);
    }
    gyre_buffer_pool_free(self->buffers, self, sizeof *self);
}

static int feed_complete_body(form_reader *self, const gyre_http_message *request) {
    if (!gyre__web_has_complete_body(request)) {
        gyre_loop_log_limited(
            self->loop, GYRE_LOG_ERROR,
            "gyre_web_receive_form: the body is not available; expected a call in "
            "`head` or `request`");
        return -EINVAL;
    }
    int error = gyre__web_form_decoder_feed(&self->decoder, request->body);
    return error ? error : end_input(self);
}

/* `trigger` has succeeded. Its listener delivers a result that is already known, since `fn` must
 * not run inside this call. */
static int start_receiver(form_receiver *self, gyre_http_exchange *exchange,
                          const gyre_http_message *request, const gyre_web_form_options *options,
                          gyre_future *trigger) {
    gyre_http_watcher watcher = {.body = on_body, .end = on_body_end, .finished = on_finished};
    /* Only a service's `head` may set a `body` callback. */
    int error = gyre_http_watch(exchange, &watcher, self);
    bool is_streamed = error != -EINVAL;
    if (!is_streamed)
        error = gyre_http_watch(exchange, &(gyre_http_watcher){.finished = on_finished}, self);
    if (error) return error;

    self->error = init_reader(&self->reader, exchange, request, options);
    if (!self->error && !is_streamed) self->error = feed_complete_body(&self->reader, request);
    /* The pause withholds `100 Continue`. */
    if (self->error) gyre_http_pause(exchange);
    if (self->error || !is_streamed) await_future(self, trigger);
    return 0;
}

static int create_receiver(gyre_http_exchange *exchange, const gyre_http_message *request,
                           const gyre_web_form_options *options, gyre_web_form_fn fn, void *arg) {
    gyre_loop *loop = get_loop(exchange);
    gyre_buffer_pool *buffers = gyre_loop_buffers(loop);
    form_receiver *self = gyre_buffer_pool_allocate(buffers, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (form_receiver){.buffers = buffers, .fn = fn, .arg = arg};
    gyre_future *trigger = nullptr;
    int error = gyre_future_new_succeeded(loop, nullptr, nullptr, &trigger);
    if (!error) error = start_receiver(self, exchange, request, options, trigger);
    gyre_future_release(trigger);
    if (error) gyre_buffer_pool_free(buffers, self, sizeof *self);
    return error;
}

int gyre_web_receive_form_sized(gyre_http_exchange *exchange, const gyre_http_message *request,
                                const gyre_web_form_options *options, size_t size,
                                gyre_web_form_fn fn, void *arg) {
    gyre__validator validator = {.function = "gyre_web_receive_form"};
    int error = gyre_loop_check_thread(get_loop(exchange), validator.function);
    if (error) return error;
    gyre_web_form_options resolved;
    gyre__web_form_resolve_options(&validator, &resolved, options, size);
    gyre__validate_not_null(&validator, "fn", fn);
    error = gyre__validator_report(&validator, get_loop(exchange));
    if (!error) error = create_receiver(exchange, request, &resolved, fn, arg);
    if (error) gyre_web_reject_form(exchange, error);
    return error;
}
