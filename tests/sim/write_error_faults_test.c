/* A server replies before an upload is complete, and resets the connection. The input that the
 * client's kernel has received must be delivered before the write error. */
#include "sim/peer.h"
#include <gyre/http.h>

enum { REPLY_BITS = 11, BUFFER_SIZE = 16 << 10, UPLOAD_SIZE = 256 << 10 };

/* A paused channel keeps its input for `stall_timeout` after an error. This bound keeps the total
 * pause time below that. */
static constexpr int64_t MAX_PAUSED_INTERVAL = GYRE_SECONDS(10);

static int listener;

/* The reply is acknowledged before the reset, so no fault can have lost it. */
static void reply_and_reset(int fd, const void *reply, size_t size) {
    static char upload[BUFFER_SIZE];
    for (uint64_t remaining_count = gyre_sim_random(4); remaining_count; remaining_count--)
        GYRE_SIM_CHECK(sim_peer_receive(fd, upload, sizeof upload, 0) > 0);
    GYRE_SIM_CHECK(sim_peer_send(fd, reply, size) == 0);
    sim_peer_wait_for_ack(fd);
    /* This read makes the client's socket writable at about the time of the reset. */
    if (sim_one_in(2)) gyre__os->recv(fd, upload, sizeof upload, 0);
    peer_reset(&(peer_socket){.fd = fd});
}

static gyre_group *create_client_group() {
    listener = sim_peer_listen();
    sim_peer_set_receive_buffer(listener, BUFFER_SIZE / 2);
    return sim_create_group("client");
}

typedef struct {
    gyre_channel *channel;
    gyre_timer timer;
    size_t reply_size, received_size;
    int64_t interval;
    bool pauses;
} uploader;

/* Writes indefinitely, and randomly pauses and resumes reading. */
static void continue_upload(void *arg, int status) {
    uploader *self = arg;
    if (status) return;
    if (gyre_channel_is_writable(self->channel))
        gyre_channel_write(self->channel, sim_get_payload(), 1 + sim_draw_size(16));
    if (self->pauses && self->interval < MAX_PAUSED_INTERVAL && sim_one_in(2))
        gyre_channel_pause(self->channel);
    else
        gyre_channel_resume(self->channel);
    gyre_timer_start(&self->timer, self->interval += self->interval / 2);
}

static void start_upload(gyre_context *context) {
    uploader *self = gyre_context_arg(context);
    self->channel = gyre_context_channel(context);
    gyre_context_write(context, sim_get_payload(), UPLOAD_SIZE / 4);
    gyre_timer_init(&self->timer, gyre_context_loop(context), continue_upload, self);
    continue_upload(self, 0);
}

static void count_reply(gyre_context *context, gyre_buffer *data) {
    uploader *self = gyre_context_arg(context);
    size_t size = gyre_buffer_size(data);
    GYRE_SIM_CHECK(memcmp(gyre_buffer_data(data), sim_get_payload() + self->received_size, size) ==
                   0);
    self->received_size += size;
}

static void check_reply(gyre_context *context, gyre_close_cause, int error) {
    uploader *self = gyre_context_arg(context);
    gyre_timer_stop(&self->timer);
    if (self->received_size != self->reply_size)
        gyre_sim_fail("a channel closed with %s after %zu of the %zu bytes that had arrived",
                      gyre_errname(error), self->received_size, self->reply_size);
    GYRE_SIM_CHECK(error == -ECONNRESET);
}

static int run_stream_upload(void *) {
    static const gyre_handler handler = {
        .active = start_upload, .read = count_reply, .closed = check_reply};
    gyre_group *group = create_client_group();
    uploader client = {.reply_size = 1 + sim_draw_size(REPLY_BITS),
                       .interval = GYRE_US(10) + (int64_t)sim_draw_size(26),
                       .pauses = sim_one_in(2)};
    gyre_future *connected = nullptr, *closed = nullptr;
    gyre_client_options options = {
        .loop = gyre_group_next(group), .address = ADDRESS, .timeout = GYRE_FOREVER};
    gyre_channel_options channel = {.handler = &handler, .arg = &client};
    GYRE_SIM_CHECK(gyre_client_connect(&options, &channel, &connected) == 0);
    reply_and_reset(sim_peer_accept(listener), sim_get_payload(), client.reply_size);
    GYRE_SIM_CHECK(gyre_future_wait(connected, PEER_TIMEOUT) == 0);
    GYRE_SIM_CHECK(gyre_channel_closed(gyre_future_value(connected), &closed) == 0);
    GYRE_SIM_CHECK(gyre_future_wait(closed, GYRE_HOURS(12)) == -ECONNRESET);
    gyre_future_release(closed);
    gyre_future_release(connected);
    gyre__os->close(listener);
    return gyre_group_free(group);
}

static void input_precedes_a_write_error(void **) {
    sim_assert_seeds_pass("write error", LOSSLESS_FAULTS, run_stream_upload, nullptr);
}

static int run_http_upload(void *) {
    static const char reply[] =
        "HTTP/1.1 413 Content Too Large\r\nConnection: close\r\nContent-Length: 4\r\n\r\nbig\n";
    gyre_group *group = create_client_group();
    gyre_http_client *client = nullptr;
    /* The timeouts have their own scenario. */
    gyre_http_client_options options = {.loop = gyre_group_next(group),
                                        .connect_timeout = GYRE_FOREVER,
                                        .stall_timeout = GYRE_FOREVER};
    GYRE_SIM_CHECK(gyre_http_client_new(&options, &client) == 0);
    gyre_future *future = nullptr;
    gyre_http_request request = {.url = "http://" ADDRESS "/",
                                 .method = "POST",
                                 .body = sim_get_payload(),
                                 .size = UPLOAD_SIZE,
                                 .timeout = GYRE_FOREVER};
    GYRE_SIM_CHECK(gyre_http_fetch(client, &request, &future) == 0);
    int fd = sim_peer_accept(listener);
    GYRE_SIM_CHECK(sim_peer_receive_head(fd, (char[MAX_HEAD_SIZE]){}) == 0);
    reply_and_reset(fd, reply, strlen(reply));
    int error = gyre_future_wait(future, PEER_TIMEOUT);
    if (error) gyre_sim_fail("an upload failed with %s; expected 413", gyre_errname(error));
    GYRE_SIM_CHECK(((const gyre_http_message *)gyre_future_value(future))->status == 413);
    gyre_future_release(future);
    gyre_http_client_free(client);
    gyre__os->close(listener);
    return gyre_group_free(group);
}

static void an_early_response_precedes_a_write_error(void **) {
    sim_assert_seeds_pass("HTTP early response", LOSSLESS_FAULTS, run_http_upload, nullptr);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(input_precedes_a_write_error),
        cmocka_unit_test(an_early_response_precedes_a_write_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
