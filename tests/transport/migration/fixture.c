#include "transport/migration/fixture.h"

#include <gyre/socket.h>
#include <string.h>

migration_fixture move_test;

void run_both_loops() {
    gyre_loop_run_once(move_test.source, 0);
    gyre_loop_run_once(move_test.target, 0);
}

int set_up_two_loops(void **state) {
    setup_loop_fixture(state);
    move_test = (migration_fixture){.fixture = *state, .peer.fd = -1};
    move_test.target = start_manual_loop(*state, (gyre_loop_options){.track_leaks = true});
    move_test.fixture->loop = nullptr;
    move_test.source = start_manual_loop(*state, (gyre_loop_options){.track_leaks = true});
    run_both_loops();
    return 0;
}

int tear_down_two_loops(void **state) {
    if (move_test.peer.fd >= 0) peer_close(&move_test.peer);
    gyre_loop_shutdown_now(move_test.source);
    gyre_loop_shutdown_now(move_test.target);
    gyre_channel_release(move_test.channel);
    gyre_loop_free(move_test.target);
    return teardown_loop_fixture(state);
}

static void echo_input(gyre_context *context, gyre_buffer *data) {
    gyre_context_write_buffer(context, gyre_buffer_retain(data));
}

static void record_close(gyre_context *, gyre_close_cause, int error) {
    move_test.is_closed = true;
    move_test.close_error = error;
}

static int get_refusal(gyre_context *, gyre_migration *) {
    return move_test.refusal;
}

const gyre_handler movable_echo_handler = {
    .name = "echo", .read = echo_input, .closed = record_close, .migrate = get_refusal};

int set_up_line_echo(gyre_channel *channel, void *) {
    move_test.channel = gyre_channel_retain(channel);
    int error = gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE});
    return error ? error : gyre_pipeline_add(channel, &movable_echo_handler, nullptr);
}

void open_source_channel(int (*setup)(gyre_channel *, void *)) {
    assert_ok(gyre_channel_adopt(move_test.source, peer_create_pair(&move_test.peer, true),
                                 &(gyre_channel_options){.setup = setup}, nullptr));
    run_until_idle(move_test.fixture);
}

void open_paused_channel() {
    open_source_channel(set_up_line_echo);
    gyre_channel_pause(move_test.channel);
    run_until_idle(move_test.fixture);
}

int await_status(gyre_future *future) {
    run_both_until(gyre_future_status(future) != GYRE_EPENDING);
    int status = gyre_future_status(future);
    gyre_future_release(future);
    return status;
}

gyre_future *start_move(gyre_loop *target) {
    gyre_future *moved = nullptr;
    assert_ok(gyre_channel_migrate(move_test.channel, target, &moved));
    return moved;
}

int move_channel(gyre_loop *target) {
    return await_status(start_move(target));
}

void expect_peer_output(const char *expected) {
    char text[512] = {};
    run_both_until(peer_is_readable(&move_test.peer));
    assert_true(recv(move_test.peer.fd, text, sizeof text - 1, 0) > 0);
    assert_non_null(strstr(text, expected));
}

void assert_echoes_on(gyre_loop *loop) {
    assert_ptr_equal(gyre_channel_loop(move_test.channel), loop);
    peer_send_text(&move_test.peer, "ping\n");
    expect_peer_output("ping");
}
