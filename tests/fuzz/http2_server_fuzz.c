/* The first byte sets the limits, and the steps of http2_steps.h follow. The application's steps
 * act on the watched exchanges. A request is aggregated if its path is "/". */
#include "http2_steps.h"
#include <gyre/http2_server.h>

enum { MAX_EXCHANGES = 8 };

typedef struct {
    gyre_http_exchange *exchange; /* Retained, or NULL. */
    body_state body;
    bool is_watched;
} exchange_state;

static exchange_state exchanges[MAX_EXCHANGES];
static gyre_http2_options http2_options;

static void on_body(void *arg, gyre_http_exchange *exchange, gyre_buffer *data) {
    exchange_state *self = arg;
    check_body_part(&self->body, data);
    gyre_http_write_buffer(exchange, gyre_buffer_keep(data));
}

static void on_end(void *arg, gyre_http_exchange *exchange, gyre_http_fields trailers) {
    check_body_end(&((exchange_state *)arg)->body, trailers);
    gyre_http_end(exchange, &trailers);
}

static void on_finished(void *arg, gyre_http_exchange *exchange, int) {
    exchange_state *self = arg;
    fuzz_assert(self->is_watched && self->exchange == exchange, "an exchange finishes once");
    self->is_watched = false;
}

static void on_head(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    check_text(request->method, "\r\n\t ");
    check_text(request->target, "\r\n\t ");
    check_text(request->host, "\r\n\t /@");
    check_fields(request->fields);
    if (gyre_http_is(request->path, "/")) return;
    exchange_state *self = exchanges;
    while (self < exchanges + MAX_EXCHANGES && self->exchange) self++;
    if (self == exchanges + MAX_EXCHANGES) {
        gyre_http_respond_text(exchange, 503, "full");
        return;
    }
    *self = (exchange_state){.exchange = gyre_http_exchange_retain(exchange),
                             .body.declared_size = request->length};
    const gyre_http_watcher watcher = {.body = on_body, .end = on_end, .finished = on_finished};
    self->is_watched = !gyre_http_watch(exchange, &watcher, self);
}

static void on_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    body_state body = {.declared_size = request->length,
                       .received_bytes = (int64_t)request->body.size};
    check_body_end(&body, request->trailers);
    gyre_http_respond(
        exchange, &(gyre_http_response){.body = request->body.data, .size = request->body.size});
}

static void release_exchange(exchange_state *self) {
    gyre_http_exchange_release(self->exchange);
    self->exchange = nullptr;
}

static void apply_application_step(void *arg, int) {
    const fuzz_step *step = arg;
    exchange_state *self = &exchanges[step->stream % MAX_EXCHANGES];
    if (!self->exchange) return;
    size_t size = (size_t)(step->flags * step->flags) * 2;
    switch (step->opcode - STEP_APPLICATION) {
    case 0:
        gyre_http_begin(self->exchange, &(gyre_http_response){.size = size});
        break;
    case 1:
        gyre_http_write(self->exchange, ZEROS, size);
        break;
    case 2:
        gyre_http_end(self->exchange, nullptr);
        break;
    case 3:
        gyre_http_respond(self->exchange, &(gyre_http_response){.status = step->size ? 103 : 200,
                                                                .close = step->flags & 1,
                                                                .body = ZEROS,
                                                                .size = size});
        break;
    case 4:
        gyre_http_fail(self->exchange, 500, -EIO);
        break;
    case 5:
        self->body.is_paused = true;
        gyre_http_pause(self->exchange);
        break;
    case 6:
        self->body.is_paused = false;
        gyre_http_resume(self->exchange);
        break;
    default:
        if (!self->is_watched) release_exchange(self);
    }
}

static int set_up_channel(gyre_channel *channel, void *service) {
    return gyre_http2_serve_with_options(channel, service, &http2_options);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    int setting_bits = fuzz_read_byte(&input);
    http2_options = make_http2_options(setting_bits);
    gyre_http_service service = {
        .head = on_head, .request = on_request, .limits = make_limits(setting_bits)};
    gyre_test_options options = {.setup = set_up_channel,
                                 .arg = &service,
                                 .accepted = true,
                                 .logger.write = fuzz_discard_log_line};
    gyre_test_channel *test = nullptr;
    fuzz_assert(!gyre_test_channel_new(&options, &test), "the channel opens");
    gyre_test_channel_feed_text(test, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");

    apply_steps(test, input, apply_application_step);
    if (setting_bits & 64) gyre_test_channel_end_input(test);
    if (setting_bits & 128) {
        gyre_test_channel_advance(test, GYRE_HOURS(1));
        fuzz_assert(gyre_test_channel_closed(test, nullptr, nullptr),
                    "a timeout closes the channel");
    }
    gyre_test_channel_free(test);
    for (size_t i = 0; i < MAX_EXCHANGES; i++) {
        fuzz_assert(!exchanges[i].is_watched, "each watched exchange finishes");
        release_exchange(&exchanges[i]);
    }
    return 0;
}
