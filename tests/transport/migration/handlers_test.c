/* Moves of channels with each of gyre's handlers, and of datagram channels. */
#include "handler/channel_group/pending_adds.h"
#include "support/udp_recorder.h"
#include "transport/migration/fixture.h"

#include <gyre/fiber_stream.h>
#include <gyre/handover.h>
#include <gyre/unix.h>
#include <string.h>
#include <unistd.h>

static gyre_channel_group *group;

/* The operations on `group`, and the broadcasts that the channel must receive. */
static struct group_model {
    uint32_t random_state;
    bool is_member;
    uint16_t broadcast_count, expected[4096];
    size_t expected_count;
} model;

static unsigned get_random_index(unsigned count) {
    model.random_state = model.random_state * 1664525 + 1013904223;
    return (model.random_state >> 16) % count;
}

static void set_membership(bool is_member) {
    assert_ok(is_member ? gyre_channel_group_add(group, move_test.channel)
                        : gyre_channel_group_remove(group, move_test.channel));
    model.is_member = is_member;
}

static void broadcast_index() {
    uint16_t index = model.broadcast_count++;
    if (model.is_member) model.expected[model.expected_count++] = index;
    assert_ok(gyre_channel_group_broadcast(group, gyre_buffer_copy(nullptr, &index, sizeof index),
                                           nullptr));
}

static void open_group() {
    model = (struct group_model){.random_state = 1};
    open_paused_channel();
    gyre_context_remove(gyre_pipeline_next(move_test.channel, nullptr)); /* the framing */
    assert_ok(gyre_channel_group_new(move_test.target, nullptr, &group));
}

/* Ends with a broadcast to the channel, so that a surplus broadcast precedes an expected one. */
static void assert_broadcasts_and_free_group() {
    set_membership(true);
    broadcast_index();
    for (size_t i = 0; i < model.expected_count; i++) {
        uint16_t index = 0;
        run_both_until(peer_is_readable(&move_test.peer));
        assert_int_equal(recv(move_test.peer.fd, &index, sizeof index, 0), sizeof index);
        assert_int_equal(index, model.expected[i]);
    }
    run_both_until(gyre_channel_group_size(group) == 1);
    gyre_channel_group_free(group);
}

/* `fn` runs on the source after the channel has left, and before the task of an add. */
static void move_with_pending_add(gyre_task_fn fn) {
    open_group();
    gyre_future *moved = start_move(move_test.target);
    gyre_loop_run_once(move_test.target, 0);
    assert_ok(gyre_loop_submit(move_test.source, fn, nullptr));
    set_membership(true);
    broadcast_index();
    assert_ok(await_status(moved));
}

static void add_again(void *, int) {
    assert_ptr_equal(gyre_channel_loop(move_test.channel), move_test.target);
    set_membership(true);
    broadcast_index();
}

static void a_second_add_does_not_overtake_the_first(void **) {
    move_with_pending_add(add_again);
    assert_broadcasts_and_free_group();
}

static void shut_down_source(void *, int) {
    assert_ptr_equal(gyre_channel_loop(move_test.channel), move_test.target);
    gyre_loop_shutdown_now(move_test.source);
}

static void an_add_outlives_the_old_loop(void **) {
    move_with_pending_add(shut_down_source);
    assert_broadcasts_and_free_group();
}

static void remove_and_add_during_shutdown(void *, int) {
    shut_down_source(nullptr, 0);
    set_membership(false);
    broadcast_index();
    set_membership(true);
    broadcast_index();
}

static void operations_keep_their_order_while_the_old_loop_shuts_down(void **) {
    move_with_pending_add(remove_and_add_during_shutdown);
    set_membership(false);
    broadcast_index();
    assert_broadcasts_and_free_group();
}

static void apply_random_operations(void *, int) {
    for (unsigned count = 1 + get_random_index(3); count; count--) {
        unsigned choice = get_random_index(5);
        choice < 3 ? set_membership(choice) : broadcast_index();
    }
}

static void group_operations_keep_their_order_across_moves(void **) {
    open_group();
    for (int i = 0; i < 8000; i++) {
        gyre_loop *loop = get_random_index(2) ? move_test.source : move_test.target;
        unsigned choice = get_random_index(8);
        move_test.fixture->clock.now += GYRE_MS(1);
        if (choice == 0) apply_random_operations(nullptr, 0);
        if (choice == 1) assert_ok(gyre_loop_submit(loop, apply_random_operations, nullptr));
        if (choice == 2 || choice == 3)
            assert_ok(gyre_channel_migrate(move_test.channel, loop, nullptr));
        if (choice > 3) gyre_loop_run_once(loop, 0);
    }
    for (int i = 0; i < 16; i++) run_both_loops();
    assert_broadcasts_and_free_group();
}

static void the_pending_add_index_finds_each_channel(void **) {
    enum { CHANNEL_COUNT = 200 };
    static group_shard shards[CHANNEL_COUNT]; /* Their addresses also stand for the channels. */
    gyre_channel_group index = {};
    group_command *commands[CHANNEL_COUNT] = {};
    model.random_state = 1;
    for (int round = 0; round < 5000; round++) {
        unsigned i = get_random_index(CHANNEL_COUNT);
        gyre_channel *channel = (gyre_channel *)&shards[i];
        group_command *earlier = commands[i];
        assert_ptr_equal(gyre__group_find_pending_add(&index, channel),
                         earlier ? &shards[i] : nullptr);
        commands[i] = nullptr;
        if (get_random_index(2)) {
            commands[i] = test_malloc(sizeof(group_command) + sizeof(shard_task));
            *commands[i] = (group_command){.args.channel = channel, .group = &index};
            commands[i]->tasks[0].shard = &shards[i];
            gyre__group_insert_pending_add(commands[i]);
        }
        if (earlier) gyre__group_remove_pending_add(earlier);
        test_free(earlier);
    }
    for (size_t i = 0; i < CHANNEL_COUNT; i++) test_free(commands[i]);
}

static int set_up_proxy_protocol(gyre_channel *channel, void *) {
    assert_ok(gyre_proxy_protocol_add(channel, nullptr));
    assert_ok(gyre_hex_dump_add(channel, &(gyre_hex_dump_options){.label = "dump"}, nullptr));
    return set_up_line_echo(channel, nullptr);
}

static void a_proxy_header_its_addresses_and_a_hex_dump_move(void **) {
    open_source_channel(set_up_proxy_protocol);
    peer_send_text(&move_test.peer, "PROXY TCP4 192.0.2.1 ");
    run_both_until(!gyre_channel_has_unread_input(move_test.channel));
    assert_ok(move_channel(move_test.target));
    peer_send_text(&move_test.peer, "192.0.2.2 1000 2000\r\n");
    assert_echoes_on(move_test.target);
    assert_true(log_contains(&move_test.fixture->log, "70 69 6e 67"));
    assert_ok(move_channel(move_test.source));
    gyre_address peer;
    char text[GYRE_ADDRESS_TEXT_SIZE];
    assert_ok(gyre_channel_peer_address(move_test.channel, &peer));
    assert_string_equal(gyre_address_format(&peer, text), "192.0.2.1:1000");
}

static void the_proxy_header_timeout_moves(void **) {
    open_source_channel(set_up_proxy_protocol);
    assert_ok(move_channel(move_test.target));
    gyre_loop_shutdown_now(move_test.source);
    move_test.fixture->clock.now += GYRE_SECONDS(11);
    run_both_until(peer_is_readable(&move_test.peer));
    peer_close(&move_test.peer);
    run_both_until(move_test.is_closed);
    assert_status(move_test.close_error, GYRE_EFRAMETIMEOUT);
}

static void write_heartbeat(gyre_context *context, gyre_message *event) {
    assert_ptr_equal(event->type, &gyre_idle_event_type);
    assert_ptr_equal(gyre_loop_current(), move_test.target);
    assert_ok(gyre_context_write(context, "heartbeat", 9));
}

static int set_up_notices(gyre_channel *channel, void *) {
    static const gyre_handler handler = {.event = write_heartbeat, .migrate = gyre_migration_allow};
    assert_ok(gyre_goaway_add(channel, "goaway", 6, nullptr));
    assert_ok(gyre_idle_events_add(channel, GYRE_IDLE_WRITER, GYRE_SECONDS(10), nullptr));
    assert_ok(gyre_pipeline_add(channel, &handler, nullptr));
    return set_up_line_echo(channel, nullptr);
}

static void writer_idle_events_and_goaway_move(void **) {
    open_source_channel(set_up_notices);
    advance_clock(move_test.fixture, GYRE_SECONDS(6));
    assert_ok(move_channel(move_test.target));
    advance_clock(move_test.fixture, GYRE_SECONDS(3));
    run_both_loops();
    assert_false(peer_is_readable(&move_test.peer));
    advance_clock(move_test.fixture, GYRE_SECONDS(2));
    expect_peer_output("heartbeat");
    assert_ok(gyre_loop_shutdown(move_test.target, 0, GYRE_HOURS(1), nullptr));
    expect_peer_output("goaway");
}

static int set_up_fd_receiver(gyre_channel *channel, void *) {
    assert_ok(gyre_fd_receiver_add(channel, 1));
    return set_up_line_echo(channel, nullptr);
}

static void open_fd_receiver() {
    assert_ok(gyre_channel_adopt(move_test.source, peer_create_pair(&move_test.peer, false),
                                 &(gyre_channel_options){.setup = set_up_fd_receiver}, nullptr));
    run_until_idle(move_test.fixture);
}

static void send_line_with_fd() {
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    struct msghdr header = {.msg_iov = &(struct iovec){(char[]){"fd\n"}, 3},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    struct cmsghdr *cmsg = (struct cmsghdr *)control;
    *cmsg = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    int fd = create_pattern_file(1);
    memcpy(CMSG_DATA(cmsg), &fd, sizeof fd);
    assert_int_equal(sendmsg(move_test.peer.fd, &header, 0), 3);
    assert_ok(close(fd));
}

static void a_full_descriptor_queue_moves(void **) {
    open_fd_receiver();
    send_line_with_fd();
    expect_peer_output("fd");
    send_line_with_fd();
    assert_ok(move_channel(move_test.target));
    assert_ok(close(gyre_channel_take_fd(move_test.channel)));
    expect_peer_output("fd");
    assert_ok(close(gyre_channel_take_fd(move_test.channel)));
    assert_status(gyre_channel_take_fd(move_test.channel), -ENOENT);
}

/* The descriptor receiver has no receive in the kernel, so only the send delays the move. */
static void a_send_in_the_selector_is_delivered_once(void **) {
    open_fd_receiver();
    gyre_future *moved = start_move(move_test.target);
    gyre_loop_run_once(move_test.target, 0);
    peer_send_text(&move_test.peer, "one\n");
    assert_ok(await_status(moved));
    assert_ok(gyre_channel_write(move_test.channel, "two", 3));
    gyre_channel_end_output(move_test.channel);
    for (int i = 0; i < 16; i++) run_both_loops();
    char text[32] = {};
    assert_int_equal(recv(move_test.peer.fd, text, sizeof text - 1, 0), 8);
    assert_string_equal(text, "one\ntwo\n");
}

static udp_recorder receiver, sender;

static void open_datagram_channel() {
    static gyre_handler handler;
    handler = udp_recording_handler;
    handler.migrate = gyre_migration_allow;
    open_udp_recorder(&receiver, move_test.fixture, (gyre_udp_options){});
    move_test.channel = gyre_channel_retain(receiver.channel);
    gyre_context_remove(gyre_pipeline_next(move_test.channel, nullptr));
    assert_ok(gyre_pipeline_add(move_test.channel, &handler, &receiver));
}

static void record_failed_write(void *loop, int status) {
    assert_status(status, -EDESTADDRREQ);
    *(gyre_loop **)loop = gyre_loop_current();
}

static int write_without_destination(void *loop) {
    return write_indexed_datagram(move_test.channel, nullptr, 0, 1, record_failed_write, loop);
}

static void a_failed_remote_write_completes_on_the_target(void **) {
    open_datagram_channel();
    static gyre_loop *done_loop;
    assert_ok(run_on_new_thread(write_without_destination, (void *)&done_loop));
    gyre_future *moved = start_move(move_test.target);
    gyre_loop_run_once(move_test.target, 0);
    assert_ok(await_status(moved));
    run_both_until(done_loop);
    assert_ptr_equal(done_loop, move_test.target);
    gyre_channel_release(receiver.channel);
}

static void a_datagram_channel_moves_with_buffered_input(void **) {
    enum { DATAGRAM_COUNT = 40 };
    open_datagram_channel();
    open_udp_recorder(&sender, move_test.fixture, (gyre_udp_options){.peer = receiver.text});
    receiver.pause_after_count = 1;
    for (size_t i = 0; i < DATAGRAM_COUNT; i++)
        assert_ok(write_indexed_datagram(sender.channel, nullptr, i, 100, nullptr, nullptr));
    run_both_until(receiver.count);
    assert_ok(move_channel(move_test.target));
    gyre_channel_resume(move_test.channel);
    run_both_until(receiver.count == DATAGRAM_COUNT);
    assert_false(receiver.has_corrupt_datagram);

    assert_ok(
        write_indexed_datagram(move_test.channel, &receiver.last_peer, 0, 100, nullptr, nullptr));
    assert_ok(move_channel(move_test.source));
    run_both_until(sender.count);
    close_udp_recorder(&sender);
    close_udp_recorder(&receiver);
}

static int echo_stream(void *, gyre_stream *stream) {
    char bytes[16];
    ssize_t size = 0;
    while ((size = gyre_stream_read(stream, bytes, sizeof bytes)) > 0)
        gyre_stream_write(stream, bytes, (size_t)size);
    return 0;
}

static int set_up_stream(gyre_channel *channel, void *) {
    move_test.channel = gyre_channel_retain(channel);
    return gyre_stream_serve(channel, &(gyre_stream_service){.serve = echo_stream});
}

static void a_fiber_stream_refuses_the_move(void **) {
    open_source_channel(set_up_stream);
    assert_status(move_channel(move_test.target), -ENOTSUP);
    assert_true(log_contains(&move_test.fixture->log, "\"fiber stream\" has no migrate callback"));
    assert_echoes_on(move_test.source);
}

int main() {
    const struct CMUnitTest tests[] = {
        two_loop_test(a_second_add_does_not_overtake_the_first),
        two_loop_test(an_add_outlives_the_old_loop),
        two_loop_test(operations_keep_their_order_while_the_old_loop_shuts_down),
        two_loop_test(group_operations_keep_their_order_across_moves),
        cmocka_unit_test(the_pending_add_index_finds_each_channel),
        two_loop_test(a_proxy_header_its_addresses_and_a_hex_dump_move),
        two_loop_test(the_proxy_header_timeout_moves),
        two_loop_test(writer_idle_events_and_goaway_move),
        two_loop_test(a_full_descriptor_queue_moves),
        two_loop_test(a_send_in_the_selector_is_delivered_once),
        two_loop_test(a_failed_remote_write_completes_on_the_target),
        two_loop_test(a_datagram_channel_moves_with_buffered_input),
        two_loop_test(a_fiber_stream_refuses_the_move),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
