/* The first byte sets the limits, and the steps of http2_steps.h follow. The application's steps
 * start calls and act on them. A GET is in progress at the start. */
#include "http2_steps.h"
#include <gyre/http2_client.h>
#include <gyre/promise.h>

enum { MAX_CALLS = 8, MAX_CONNECTIONS = 4 };

typedef struct {
    gyre_http_call *call; /* NULL unless the call is in progress. */
    body_state body;
    bool has_head, is_head_request;
} call_state;

static call_state calls[MAX_CALLS];
static gyre_http_client *client;

static void on_head(void *arg, gyre_http_call *, const gyre_http_message *response) {
    call_state *self = arg;
    fuzz_assert(!self->has_head && response->status >= 200, "a call has one final response");
    check_fields(response->fields);
    self->has_head = true;
    self->body.declared_size = self->is_head_request ? 0 : response->length;
}

static void on_body(void *arg, gyre_http_call *, gyre_buffer *data) {
    call_state *self = arg;
    fuzz_assert(self->has_head, "the head precedes the body");
    check_body_part(&self->body, data);
}

static void on_end(void *arg, gyre_http_call *, gyre_http_fields trailers) {
    check_body_end(&((call_state *)arg)->body, trailers);
}

static void on_done(void *arg, int error) {
    call_state *self = arg;
    fuzz_assert(self->call, "a call completes once");
    fuzz_assert(error || (self->has_head && self->body.has_ended), "a success has a response");
    self->call = nullptr;
}

static void start_call(call_state *self, int flags) {
    static const gyre_http_receiver receiver = {
        .head = on_head, .body = on_body, .end = on_end, .done = on_done};
    static const char *const methods[] = {"GET", "HEAD", "POST", "PUT"};
    gyre_http_request request = {.url = "http://192.0.2.1/",
                                 .method = methods[flags % 4],
                                 .body = flags % 4 == 2 ? ZEROS : nullptr,
                                 .size = flags % 4 == 2 ? (size_t)(flags * flags) * 2 : 0,
                                 .streamed = flags % 4 == 3};
    *self = (call_state){.is_head_request = flags % 4 == 1};
    if (gyre_http_send(client, &request, &receiver, self, &self->call)) self->call = nullptr;
}

static void apply_application_step(void *arg, int) {
    const fuzz_step *step = arg;
    call_state *self = &calls[step->stream % MAX_CALLS];
    if (!self->call) {
        start_call(self, step->flags);
        return;
    }
    switch (step->opcode - STEP_APPLICATION) {
    case 1:
        gyre_http_call_write(self->call, ZEROS, (size_t)(step->flags * step->flags) * 2);
        break;
    case 2:
        gyre_http_call_end(self->call, nullptr);
        break;
    case 4:
        gyre_http_call_cancel(self->call);
        break;
    case 5:
        self->body.is_paused = true;
        gyre_http_call_pause(self->call);
        break;
    default:
        self->body.is_paused = false;
        gyre_http_call_resume(self->call);
    }
}

/* The only connection is a test channel, which cannot be created inside a callback. */

static gyre_promise *pending_connect;
static gyre_channel_options channel_options;
static bool has_connected;

static int defer_connect(void *, const gyre_client_options *options,
                         const gyre_channel_options *channel, gyre_future **connected) {
    if (has_connected) return -ECONNREFUSED;
    has_connected = true;
    channel_options = *channel;
    return gyre_promise_new_with_future(options->loop, &pending_connect, connected);
}

static void release_channel(void *channel) {
    gyre_channel_release(channel);
}

static gyre_test_channel *complete_connect(gyre_test_channel *server) {
    gyre_test_channel *test = nullptr;
    gyre_test_options options = {.channel = &channel_options, .peer = server};
    fuzz_assert(pending_connect && !gyre_test_channel_new(&options, &test), "the client connects");
    gyre_promise_succeed(pending_connect, gyre_channel_retain(gyre_test_channel_get(test)),
                         release_channel);
    gyre_promise_release(pending_connect);
    gyre_test_channel_run(test);
    return test;
}

static void discard_input(gyre_context *, gyre_buffer *) {
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    int setting_bits = fuzz_read_byte(&input);
    static const gyre_handler discard_handler = {.read = discard_input};
    gyre_test_options server_options = {.channel =
                                            &(gyre_channel_options){.handler = &discard_handler},
                                        .logger.write = fuzz_discard_log_line};
    gyre_test_channel *server = nullptr;
    fuzz_assert(!gyre_test_channel_new(&server_options, &server), "the channel opens");
    gyre_loop *loop = gyre_channel_loop(gyre_test_channel_get(server));

    gyre_http_client_options options = {.loop = loop, .connector.connect = defer_connect};
    gyre_http2_options http2_options = make_http2_options(setting_bits);
    options.limits = make_limits(setting_bits);
    gyre_http2_client_options http2 = {.prior_knowledge = true, .connection = &http2_options};
    fuzz_assert(!gyre_http2_client_new(&options, &http2, &client), "the options are valid");
    has_connected = false;
    fuzz_step step = {};
    gyre_loop_submit(loop, apply_application_step, &step);
    gyre_test_channel_run(server);
    gyre_test_channel *test = complete_connect(server);

    apply_steps(test, input, apply_application_step);
    if (setting_bits & 64) gyre_test_channel_end_input(test);
    if (setting_bits & 128) gyre_http_client_free(client);
    gyre_test_channel_free(test);
    gyre_test_channel_free(server);
    if (!(setting_bits & 128)) gyre_http_client_free(client);
    for (size_t i = 0; i < MAX_CALLS; i++) fuzz_assert(!calls[i].call, "each call completes");
    return 0;
}
