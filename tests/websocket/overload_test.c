/* Connections that share a loop and the memory budget with a connection that sends highly
 * compressed messages. */
#include "support/servers.h"
#include "util/math.h"
#include "websocket/compressed_frames.h"
#include "websocket/socket_endpoint.h"

/* The longest time slice of a turn, which is the I/O slice. */
enum { TIME_SLICE_MS = 4 };

static loop_fixture *fixture;
static gyre_server *server;
static int message_count, closed_count, evicted_count;
static int64_t clock_step, message_duration;

static int64_t read_clock(void *) {
    return fixture->clock.now += clock_step;
}

static void count_message(gyre_context *, gyre_message *message) {
    message_count++;
    if (gyre_buffer_size(message->data)) fixture->clock.now += message_duration;
}

static void count_close(gyre_context *, gyre_close_cause, int) {
    closed_count++;
}

static void count_eviction(gyre_context *, int error) {
    evicted_count += error == GYRE_EMEMORYBUDGET;
}

static int add_handlers(gyre_channel *channel, void *) {
    static const gyre_handler counter = {
        .message = count_message, .error = count_eviction, .closed = count_close};
    int error = ws_set_up_without_handshake(channel, nullptr);
    if (error) return error;
    return gyre_pipeline_insert(channel, GYRE_PLACE_INSTEAD, endpoint.application_context, &counter,
                                nullptr, nullptr);
}

static int set_up_test(void **state) {
    setup_loop_fixture(state);
    fixture = *state;
    endpoint = (struct ws_endpoint){.options = deflate_options};
    message_count = closed_count = evicted_count = 0;
    clock_step = message_duration = 0;
    start_loop(fixture, (gyre_loop_options){.caller_run = true, .clock = {.now = read_clock}});
    server = start_server(fixture, (gyre_server_options){},
                          (gyre_channel_options){.setup = add_handlers});
    return 0;
}

static int tear_down_test(void **state) {
    gyre_memory_budget_set_limit(0);
    gyre_server_free(server);
    return teardown_loop_fixture(state);
}

#define overload_test(function)                                                                    \
    cmocka_unit_test_setup_teardown(function, set_up_test, tear_down_test)

static void inflating_one_message_takes_many_turns(void **) {
    peer_socket peer = connect_to(server);
    peer_send_frames(&peer, ws_compress_zeroes(16 << 20, true));
    clock_step = GYRE_MS(TIME_SLICE_MS);
    gyre_memory_budget_stats stats = {};
    run_until(fixture, (gyre_memory_budget_get_stats(&stats), stats.used_bytes || message_count));
    int turn_count = 0;
    for (; !message_count; turn_count++) assert_ok(gyre_loop_run_once(fixture->loop, 0));
    assert_true(turn_count >= 12);
    peer_close(&peer);
}

static void costly_messages_after_cheap_ones_yield_one_by_one(void **) {
    enum { CHEAP_COUNT = 100, COSTLY_COUNT = 8 };
    gyre_buffer *frames = gyre_buffer_new(nullptr, 0);
    ws_frame costly = ws_compress_zeroes(100000, true);
    for (int i = 0; i < CHEAP_COUNT + COSTLY_COUNT; i++)
        ws_append_frame(frames, i < CHEAP_COUNT ? (ws_frame)FRAME(FIN | TEXT, "") : costly, true);
    peer_socket peer = connect_to(server);
    ws_peer_send_buffer(&peer, frames);
    message_duration = GYRE_MS(TIME_SLICE_MS + 1);
    while (message_count < CHEAP_COUNT + COSTLY_COUNT) {
        int previous_count = message_count;
        run_until(fixture, message_count > previous_count);
        /* A turn has two time slices. */
        assert_true(message_count <= GYRE__MAX(previous_count, CHEAP_COUNT) + 2);
    }
    peer_close(&peer);
}

static void unfinished_messages_stay_within_the_budget(void **) {
    enum { PEER_COUNT = 24, LIMIT = 8 << 20, MESSAGE_SIZE = 4 << 20 };
    assert_ok(gyre_memory_budget_set_limit(LIMIT));
    clock_step = GYRE_US(100);
    peer_socket peers[PEER_COUNT], small_peer = connect_to(server);
    ws_frame fragment = ws_compress_zeroes(MESSAGE_SIZE, false);
    for (int i = 0; i < PEER_COUNT; i++) {
        peers[i] = connect_to(server);
        peer_send_frames(&peers[i], fragment);
    }
    for (int sent_count = 1; evicted_count < PEER_COUNT - LIMIT / MESSAGE_SIZE; sent_count++) {
        peer_send_frames(&small_peer, FRAME(FIN | TEXT, "a"));
        run_until(fixture, message_count == sent_count);
        assert_in_range(fixture->heap.live_bytes, 0, PEER_COUNT * MESSAGE_SIZE / 2);
        assert_in_range(sent_count, 1, 10000);
    }
    for (int i = 0; i < PEER_COUNT; i++) peer_close(&peers[i]);
    peer_close(&small_peer);
    run_until(fixture, closed_count == PEER_COUNT + 1);
}

int main() {
    const struct CMUnitTest tests[] = {
        overload_test(inflating_one_message_takes_many_turns),
        overload_test(costly_messages_after_cheap_ones_yield_one_by_one),
        overload_test(unfinished_messages_stay_within_the_budget),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
