/* No timeout may expire on a peer that met the deadline, however late the loop runs. Every timeout
 * must expire on a peer that stays idle, and never early. */
#include "sim/peer.h"
#include <gyre/http.h>

/* Exceeds the delay that the network can add between two short messages. */
static constexpr int64_t NETWORK_MARGIN = GYRE_SECONDS(6);
/* The sender sees no progress while a slow reader consumes its receive buffer. RECEIVE_BUFFER_SIZE
 * keeps that time below NETWORK_MARGIN. */
enum { MAX_MESSAGES = 5, LARGE_BODY_SIZE = 192 << 10, RECEIVE_BUFFER_SIZE = 2 << 10 };
static constexpr int64_t MAX_READ_INTERVAL = GYRE_SECONDS(1);

static const char frame[] = "0123456789\n";

static int64_t timeout;

/* Returns the longest pause with which a peer still meets `timeout`. */
static int64_t get_max_pause() {
    return timeout - NETWORK_MARGIN;
}

static void sleep_within_timeout() {
    gyre_sim_sleep(sim_draw_duration(0, get_max_pause()));
}

static void draw_timeout() {
    timeout = sim_draw_duration(NETWORK_MARGIN + GYRE_SECONDS(1), GYRE_SECONDS(20));
}

static void check_timeout_elapsed(int64_t start_time) {
    int64_t idle_time = gyre_now() - start_time;
    if (idle_time < timeout)
        gyre_sim_fail("a timeout of %g s expired after %g s", gyre__sim_to_seconds(timeout),
                      gyre__sim_to_seconds(idle_time));
}

static void serve_peers(gyre_channel_options channels, void *(*run_peer)(void *)) {
    gyre_group *group = sim_create_group("server");
    gyre_server *server = sim_create_server(group, channels);
    sim_run_peers(run_peer, nullptr);
    gyre_server_free(server);
    GYRE_SIM_CHECK(gyre_group_free(group) == 0);
}

/* Read and frame timeouts. The server answers each line with `+`, and sends `!` if the timeout
 * expires. */

static bool uses_frame_timeout;

static void answer_frame(gyre_context *context, gyre_buffer *) {
    gyre_context_write(context, "+", 1);
}

static void report_timeout(gyre_context *context, int error) {
    /* The peer has closed in the middle of a frame. */
    if (error == GYRE_ETRUNCATED) return;
    GYRE_SIM_CHECK(error == (uses_frame_timeout ? GYRE_EFRAMETIMEOUT : GYRE_EREADTIMEOUT));
    gyre_context_write(context, "!", 1);
    gyre_channel_close(gyre_context_channel(context));
}

static int add_timeout(gyre_channel *channel, void *) {
    gyre_framing framing = {.kind = GYRE_FRAMING_LINE, .decode_only = true};
    if (uses_frame_timeout)
        framing.timeout = timeout;
    else
        GYRE_SIM_CHECK(gyre_read_timeout_add(channel, timeout, nullptr) == 0);
    return gyre_framing_add(channel, &framing);
}

static void expect_reply(int fd, char expected) {
    char reply = 0;
    ssize_t result = sim_peer_receive(fd, &reply, 1, 0);
    if (result < 0) gyre_sim_fail("a peer got %s; expected a reply", gyre_errname((int)result));
    if (reply != expected)
        gyre_sim_fail("the timeout of %g s expired on a peer that met the deadline",
                      gyre__sim_to_seconds(timeout));
}

static void *send_frames(void *) {
    int fd = sim_peer_connect();
    uint64_t frame_count = 1 + gyre_sim_random(MAX_MESSAGES);
    for (uint64_t i = 0; i < frame_count; i++) {
        gyre_sim_sleep(sim_draw_duration(0, get_max_pause() / 2));
        sim_peer_send_fragments(fd, frame, strlen(frame),
                                get_max_pause() / (uses_frame_timeout ? 1 : 2));
    }
    int64_t idle_start_time = gyre_now();
    bool stays_idle = sim_one_in(2);
    if (stays_idle)
        sim_peer_send_text(fd, "incomplete");
    else
        gyre__os->shutdown(fd, SHUT_WR);
    for (uint64_t i = 0; i < frame_count; i++) expect_reply(fd, '+');
    if (stays_idle) {
        expect_reply(fd, '!');
        check_timeout_elapsed(idle_start_time);
    }
    sim_peer_expect_eof(fd);
    gyre__os->close(fd);
    return nullptr;
}

static int run_frame_server(void *) {
    static const gyre_handler handler = {.read = answer_frame, .error = report_timeout};
    draw_timeout();
    serve_peers((gyre_channel_options){.setup = add_timeout, .handler = &handler}, send_frames);
    return 0;
}

static void a_read_timeout_measures_the_peer(void **) {
    uses_frame_timeout = false;
    sim_assert_seeds_pass("read timeout", LOSSLESS_FAULTS, run_frame_server, nullptr);
}

static void a_frame_timeout_measures_the_peer(void **) {
    uses_frame_timeout = true;
    sim_assert_seeds_pass("frame timeout", LOSSLESS_FAULTS, run_frame_server, nullptr);
}

/* The HTTP server's head and idle timeouts. */

static void handle_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    /* A handler that blocks makes its loop late for every connection. */
    if (sim_one_in(16)) gyre_sim_sleep(sim_draw_duration(0, 2 * timeout));
    size_t size = gyre_http_is(request->path, "/large") ? LARGE_BODY_SIZE : 0;
    gyre_http_respond(exchange, &(gyre_http_response){.body = sim_get_payload(), .size = size});
}

/* The connection is not idle while the response leaves the kernel's send queue. */
static void download_slowly(int fd) {
    sim_peer_set_receive_buffer(fd, RECEIVE_BUFFER_SIZE);
    sim_peer_send_text(fd, "GET /large HTTP/1.1\r\nHost: a\r\n\r\n");
    sim_peer_expect_status(fd, 200, "a download");
    sim_peer_expect_payload_slowly(fd, LARGE_BODY_SIZE, MAX_READ_INTERVAL, "");
}

static void *send_requests(void *) {
    static const char head[] = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n";
    int fd = sim_peer_connect();
    int64_t idle_start_time = 0;
    for (uint64_t remaining_count = 1 + gyre_sim_random(MAX_MESSAGES); remaining_count;
         remaining_count--) {
        if (sim_one_in(16))
            download_slowly(fd);
        else
            sleep_within_timeout();
        sim_peer_send(fd, head, 1);
        sim_peer_send_fragments(fd, head + 1, strlen(head) - 1, get_max_pause());
        sim_peer_send_fragments(fd, "bod", strlen("bod"), get_max_pause());
        idle_start_time = gyre_now();
        sim_peer_send_text(fd, "y");
        sim_peer_expect_status(fd, 200, "a request that met the deadline");
    }
    if (sim_one_in(2)) {
        /* Goes idle before a request, within its head, or before its body. */
        size_t size = sim_one_in(3) ? 0 : sim_one_in(2) ? strlen(head) / 2 : strlen(head);
        if (size) idle_start_time = gyre_now();
        sim_peer_send(fd, head, size);
        if (size)
            sim_peer_expect_status(fd, 408, "an incomplete request");
        else
            sim_peer_expect_eof(fd);
        check_timeout_elapsed(idle_start_time);
    }
    gyre__os->close(fd);
    return nullptr;
}

static int run_http_server(void *) {
    draw_timeout();
    gyre_http_service service = {
        .request = handle_request, .head_timeout = timeout, .idle_timeout = timeout};
    serve_peers((gyre_channel_options){.setup = gyre_http_serve, .arg = &service}, send_requests);
    return 0;
}

static void the_http_servers_timeouts_measure_the_client(void **) {
    sim_assert_seeds_pass("HTTP server timeouts", LOSSLESS_FAULTS, run_http_server, nullptr);
}

/* The HTTP client's connect and stall timeouts, and its pool. */

typedef struct {
    int listener, fd;
    size_t upload_size;
    bool stays_idle, closes_connection;
    int64_t idle_start_time;
} origin_server;

static void *answer_request(void *arg) {
    static const char response[] = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
    origin_server *self = arg;
    char head[MAX_HEAD_SIZE];
    /* The client may have closed a pooled connection. */
    while (self->fd < 0 || sim_peer_receive_head(self->fd, head)) {
        if (self->fd >= 0) gyre__os->close(self->fd);
        self->fd = sim_peer_accept(self->listener);
    }
    sim_peer_expect_payload_slowly(self->fd, self->upload_size, MAX_READ_INTERVAL, "");
    if (!self->upload_size) sleep_within_timeout();
    self->idle_start_time = gyre_now();
    sim_peer_send(self->fd, response, 1);
    sim_peer_send_fragments(self->fd, response + 1, strlen(response) - 1 - self->stays_idle,
                            get_max_pause());
    if (self->closes_connection && !self->stays_idle) {
        gyre_sim_sleep((int64_t)sim_draw_size(32));
        if (gyre__os->shutdown(self->fd, SHUT_WR) == 0) sim_peer_wait_for_ack(self->fd);
        gyre__os->close(self->fd);
        self->fd = -1;
    }
    return nullptr;
}

static void post_request(gyre_http_client *client, origin_server *origin) {
    gyre_future *response = nullptr;
    gyre_http_request request = {.url = "http://" ADDRESS "/",
                                 .method = "POST",
                                 .body = sim_get_payload(),
                                 .size = origin->upload_size,
                                 .timeout = GYRE_FOREVER};
    GYRE_SIM_CHECK(gyre_http_fetch(client, &request, &response) == 0);
    pthread_t peer = sim_peer_start(answer_request, origin);
    int status = gyre_future_wait(response, PEER_TIMEOUT);
    int expected = origin->stays_idle ? GYRE_EREADTIMEOUT : 0;
    if (status != expected || (status && !origin->idle_start_time))
        gyre_sim_fail("a POST of %zu bytes to a server that met the deadline ended with %s",
                      request.size, gyre_errname(status));
    if (status) check_timeout_elapsed(origin->idle_start_time);
    sim_peer_join(peer);
    gyre_future_release(response);
}

static int run_http_client(void *) {
    draw_timeout();
    gyre_group *group = sim_create_group("client");
    gyre_http_client *client = nullptr;
    gyre_http_client_options options = {
        .loop = gyre_group_next(group), .connect_timeout = timeout, .stall_timeout = timeout};
    GYRE_SIM_CHECK(gyre_http_client_new(&options, &client) == 0);
    origin_server origin = {.listener = sim_peer_listen(), .fd = -1};
    sim_peer_set_receive_buffer(origin.listener, RECEIVE_BUFFER_SIZE);
    for (uint64_t remaining_count = 1 + gyre_sim_random(MAX_MESSAGES); remaining_count;
         remaining_count--) {
        origin.upload_size = sim_one_in(8) ? LARGE_BODY_SIZE : 0;
        origin.stays_idle = remaining_count == 1 && sim_one_in(2);
        origin.closes_connection = sim_one_in(3);
        origin.idle_start_time = 0;
        post_request(client, &origin);
    }
    if (origin.fd >= 0) gyre__os->close(origin.fd);
    gyre__os->close(origin.listener);
    gyre_http_client_free(client);
    return gyre_group_free(group);
}

static void the_http_clients_timeouts_measure_the_server(void **) {
    sim_assert_seeds_pass("HTTP client timeouts", LOSSLESS_FAULTS, run_http_client, nullptr);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_timeout_measures_the_peer),
        cmocka_unit_test(a_frame_timeout_measures_the_peer),
        cmocka_unit_test(the_http_servers_timeouts_measure_the_client),
        cmocka_unit_test(the_http_clients_timeouts_measure_the_server),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
