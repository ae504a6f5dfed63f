#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/socket_pair.h"
#include "support/spy.h"
#include <gyre/udp.h>
#include <string.h>

/* A channel that echoes datagrams, and a plain socket as its peer. */
static struct {
    loop_fixture *fixture;
    gyre_channel *channel;
    gyre_address bound;
    plain_socket peer;
    int received_count, error, pause_after_count;
    int64_t handler_duration;
    bool should_keep;
    gyre_message kept_message;
} udp;

static void on_message(gyre_context *context, gyre_message *message) {
    assert_ptr_equal(message->type, &gyre_datagram_type);
    gyre_buffer *data = gyre_buffer_retain(gyre_datagram_data(message->data));
    gyre_context_write_message(context, gyre_datagram_reply(message->data, data), nullptr, nullptr);
    if (udp.should_keep)
        udp.kept_message = gyre_message_of(message->type, gyre_message_keep(message));
    udp.fixture->clock.now += udp.handler_duration;
    if (++udp.received_count == udp.pause_after_count) gyre_channel_pause(udp.channel);
}

static void on_event(gyre_context *, gyre_message *event) {
    assert_ptr_equal(event->type, &gyre_datagram_error_type);
    udp.error = *(int *)event->data;
}

static int add_handler(gyre_channel *channel, void *arg) {
    static const gyre_handler echo = {.message = on_message, .event = on_event};
    return gyre_pipeline_add(channel, &echo, arg);
}

static int set_up_udp(void **state) {
    setup_loop_fixture(state);
    memset(&udp, 0, sizeof udp);
    udp.fixture = *state;
    udp.peer = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    return !start_manual_loop(udp.fixture, (gyre_loop_options){});
}

static int tear_down_udp(void **state) {
    gyre_message_destroy(udp.kept_message);
    gyre_channel_release(udp.channel);
    close(udp.peer.fd);
    return teardown_loop_fixture(state);
}

static void reopen_peer(const char *address) {
    close(udp.peer.fd);
    udp.peer = open_plain_socket(address, SOCK_DGRAM);
}

static void open_udp(gyre_udp_options options) {
    gyre_future *opened = nullptr;
    options.loop = udp.fixture->loop;
    options.bound = &udp.bound;
    if (!options.address && !options.peer && !options.fd) options.address = "127.0.0.1:0";
    assert_ok(gyre_udp_open(&options, &(gyre_channel_options){.setup = add_handler}, &opened));
    assert_ok(run_until_complete(udp.fixture, opened));
    gyre_channel_release(udp.channel);
    udp.channel = gyre_future_take(opened);
    gyre_future_release(opened);
}

static void send_pattern(size_t size) {
    static uint8_t bytes[1 << 16];
    socklen_t name_size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(&udp.bound, &name_size);
    fill_pattern(bytes, 0, size);
    assert_int_equal(sendto(udp.peer.fd, bytes, size, 0, name, name_size), size);
}

/* Expects a datagram whose source is the address that send_pattern sends to. */
static void expect_pattern(size_t size) {
    static uint8_t bytes[1 << 16];
    struct sockaddr_storage from;
    socklen_t from_size = sizeof from, expected_size = 0;
    run_until(udp.fixture, is_readable(udp.peer.fd));
    assert_int_equal(
        recvfrom(udp.peer.fd, bytes, sizeof bytes, 0, (struct sockaddr *)&from, &from_size), size);
    assert_true(matches_pattern(bytes, 0, size));
    assert_memory_equal(&from, gyre_address_sockaddr(&udp.bound, &expected_size), from_size);
}

static void assert_echoes(size_t size) {
    send_pattern(size);
    expect_pattern(size);
}

static int write_pattern_datagram(const gyre_address *to, size_t size, spy *done) {
    uint8_t *bytes = nullptr;
    gyre_buffer *data = gyre_buffer_new(nullptr, size);
    assert_ok(gyre_buffer_extend(data, size, &bytes));
    fill_pattern(bytes, 0, size);
    return gyre_channel_write_message(udp.channel, gyre_datagram_to(nullptr, to, data), spy_task,
                                      done);
}

static void datagrams_of_any_size_are_echoed_on_each_kind_of_socket(void **) {
    const char *addresses[] = {"127.0.0.1:0", "[::1]:0", nullptr};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        reopen_peer(addresses[i] ? addresses[i] : create_unix_address());
        open_udp(
            (gyre_udp_options){.address = addresses[i] ? addresses[i] : create_unix_address()});
        assert_echoes(0);
        assert_echoes(1);
        assert_echoes(65507);
    }
}

static void a_reply_is_sent_from_the_requests_destination(void **) {
    const char *cases[][3] = {{"0.0.0.0:0", "127.0.0.7:0", "127.0.0.1:0"},
                              {":0", "127.0.0.7:0", "127.0.0.1:0"},
                              {":0", "[::1]:0", "[::1]:0"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        open_udp((gyre_udp_options){.address = cases[i][0]});
        uint16_t port = gyre_address_port(&udp.bound);
        gyre_address_parse(&udp.bound, cases[i][1], nullptr);
        gyre_address_set_port(&udp.bound, port);
        reopen_peer(cases[i][2]);
        assert_echoes(5);
    }
}

/* Queues one datagram for `destination` on a socket at `wildcard`, and then adopts the socket. */
static void adopt_with_queued_datagram(const char *wildcard, const char *destination) {
    plain_socket adopted = open_plain_socket(wildcard, SOCK_DGRAM);
    gyre_address target;
    assert_ok(gyre_address_parse(&target, destination, nullptr));
    gyre_address_set_port(&target, gyre_address_port(&adopted.address));
    udp.bound = target;
    send_pattern(5);
    run_until(udp.fixture, is_readable(adopted.fd));
    open_udp((gyre_udp_options){.fd = GYRE_FD(adopted.fd)});
    udp.bound = target;
}

static void a_datagram_queued_before_adoption_is_answered_from_its_destination(void **) {
    adopt_with_queued_datagram("0.0.0.0:0", "127.0.0.7:0");
    expect_pattern(5);
    adopt_with_queued_datagram("[::]:0", "127.0.0.7:0");
    expect_pattern(5);
    reopen_peer("[::1]:0");
    adopt_with_queued_datagram("[::]:0", "[::1]:0");
    expect_pattern(5);
}

static void a_broadcast_queued_before_adoption_is_answered_from_the_interface(void **) {
    assert_ok(setsockopt(udp.peer.fd, SOL_SOCKET, SO_BROADCAST, &(int){1}, sizeof(int)));
    adopt_with_queued_datagram("0.0.0.0:0", "127.255.255.255:0");
    uint16_t port = gyre_address_port(&udp.bound);
    udp.bound = udp.peer.address;
    gyre_address_set_port(&udp.bound, port);
    expect_pattern(5);
}

static void a_burst_is_read_in_batches_and_answered_in_order(void **) {
    open_udp((gyre_udp_options){});
    for (size_t i = 0; i < 100; i++) send_pattern(i);
    int max_count_per_turn = 0;
    for (int before = 0; udp.received_count < 100; before = udp.received_count) {
        run_until(udp.fixture, udp.received_count > before);
        if (udp.received_count - before > max_count_per_turn)
            max_count_per_turn = udp.received_count - before;
    }
    assert_true(max_count_per_turn > 2);
    for (size_t i = 0; i < 100; i++) expect_pattern(i);
}

static void a_slow_handler_yields_within_a_batch_and_loses_nothing(void **) {
    open_udp((gyre_udp_options){});
    for (size_t i = 0; i < 150; i++) send_pattern(i);
    run_until(udp.fixture, udp.received_count >= 30); /* The batch size has reached its maximum. */
    udp.handler_duration = GYRE_MS(10);
    int max_count_per_turn = 0;
    for (int previous_count = udp.received_count; udp.received_count < 150;
         previous_count = udp.received_count) {
        run_until(udp.fixture, udp.received_count > previous_count);
        if (udp.received_count - previous_count > max_count_per_turn)
            max_count_per_turn = udp.received_count - previous_count;
    }
    for (size_t i = 0; i < 150; i++) expect_pattern(i);
    /* One datagram in the time slice of the dispatch, and one in the slice at the end of the turn.
     */
    assert_in_range(max_count_per_turn, 1, 2);
}

static void a_drain_waits_for_the_rest_of_a_batch(void **) {
    open_udp((gyre_udp_options){});
    for (size_t i = 0; i < 62; i++) send_pattern(i);
    run_until(udp.fixture, udp.received_count >= 30);
    udp.handler_duration = GYRE_MS(10);
    run_until(udp.fixture, udp.received_count > 30);
    assert_ok(gyre_loop_shutdown(udp.fixture->loop, 0, GYRE_FOREVER, nullptr));
    run_until(udp.fixture, gyre_loop_state(udp.fixture->loop) == GYRE_TERMINATED);
    assert_int_equal(udp.received_count, 62);
    for (size_t i = 0; i < 62; i++) expect_pattern(i);
}

static void a_datagram_above_max_size_is_dropped_and_reported(void **) {
    open_udp((gyre_udp_options){.max_size = 100});
    send_pattern(101);
    assert_echoes(100);
    assert_status(udp.error, GYRE_ETRUNCATED);
}

static void a_failed_write_does_not_affect_other_writes(void **) {
    spy before = {}, large = {}, after = {};
    open_udp((gyre_udp_options){});
    assert_status(gyre_channel_write(udp.channel, "?", 1), -EDESTADDRREQ);
    assert_status(write_pattern_datagram(&(gyre_address){}, 1, &large), -EDESTADDRREQ);
    assert_ok(write_pattern_datagram(&udp.peer.address, 1, &before));
    assert_ok(write_pattern_datagram(&udp.peer.address, 70000, &large));
    assert_ok(write_pattern_datagram(&udp.peer.address, 2, &after));
    run_until(udp.fixture, after.calls);
    assert_called_once(before, 0);
    assert_called_once(large, -EMSGSIZE);
    assert_called_once(after, 0);
    expect_pattern(1);
    expect_pattern(2);
}

static void connect_peer(const gyre_address *address) {
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    assert_ok(connect(udp.peer.fd, name, size));
}

static void econnrefused_is_an_event_and_drops_no_later_datagram(void **) {
    open_udp((gyre_udp_options){.peer = udp.peer.text});
    for (int is_paused = 0; is_paused < 2; is_paused++) {
        /* While the peer socket is connected to itself, it keeps its port but refuses the channel's
         * datagrams. */
        connect_peer(&udp.peer.address);
        if (is_paused) gyre_channel_pause(udp.channel);
        udp.error = 0;
        assert_ok(gyre_channel_write(udp.channel, "lost", 4));
        run_until(udp.fixture, is_paused ? is_readable(gyre_channel_fd(udp.channel)) : udp.error);
        connect_peer(&udp.bound);
        assert_ok(gyre_channel_write(udp.channel, "", 0));
        expect_pattern(0);
        run_until(udp.fixture, udp.error);
        assert_status(udp.error, -ECONNREFUSED);
    }
}

static void writes_wait_for_a_connected_unix_peer(void **) {
    spy done = {};
    reopen_peer(create_unix_address());
    open_udp((gyre_udp_options){.address = create_unix_address(), .peer = udp.peer.text});
    for (size_t i = 0; i < 1000; i++)
        assert_ok(write_pattern_datagram(&udp.peer.address, i, &done));
    run_until_idle(udp.fixture);
    assert_true(done.calls < 1000);
    for (size_t i = 0; i < 1000; i++) expect_pattern(i);
}

static void a_pause_stops_a_batch_and_loses_nothing(void **) {
    open_udp((gyre_udp_options){});
    udp.pause_after_count = 3;
    for (size_t i = 0; i < 10; i++) send_pattern(i);
    run_until(udp.fixture, udp.received_count >= 3);
    run_until_idle(udp.fixture);
    assert_int_equal(udp.received_count, 3);
    gyre_channel_resume(udp.channel);
    for (size_t i = 0; i < 10; i++) expect_pattern(i);
}

static void a_kept_datagram_outlives_its_loop_and_retains_little_memory(void **) {
    open_udp((gyre_udp_options){});
    udp.should_keep = true;
    assert_echoes(10);
    gyre_channel_release(udp.channel);
    assert_ok(gyre_loop_free(udp.fixture->loop));
    udp.channel = nullptr;
    udp.fixture->loop = nullptr;
    assert_in_range(udp.fixture->heap.live_bytes, 1, 4096);
    gyre_address peer;
    char text[GYRE_ADDRESS_TEXT_SIZE];
    gyre_datagram_peer(udp.kept_message.data, &peer);
    assert_string_equal(gyre_address_format(&peer, text), udp.peer.text);
}

static void a_warm_echo_allocates_nothing(void **) {
    open_udp((gyre_udp_options){});
    for (int i = 0; i < 3; i++) assert_echoes(64);
    long allocations = udp.fixture->heap.allocations;
    for (int i = 0; i < 100; i++) assert_echoes(64);
    assert_int_equal(udp.fixture->heap.allocations, allocations);
}

static void an_adopted_socket_survives_a_rebuild_and_flushes_in_a_drain(void **) {
    open_udp((gyre_udp_options){.fd = GYRE_FD(open_plain_socket("127.0.0.1:0", SOCK_DGRAM).fd)});
    assert_ok(gyre_loop_rebuild(udp.fixture->loop, nullptr));
    run_until(udp.fixture, get_loop_stats(udp.fixture->loop).rebuilds);
    assert_echoes(3);
    spy done = {};
    gyre_channel_hold(udp.channel);
    assert_ok(gyre_loop_shutdown(udp.fixture->loop, 0, GYRE_FOREVER, nullptr));
    run_until(udp.fixture, gyre_channel_is_draining(udp.channel));
    assert_ok(write_pattern_datagram(&udp.peer.address, 4, &done));
    gyre_channel_unhold(udp.channel);
    run_until(udp.fixture, gyre_loop_state(udp.fixture->loop) == GYRE_TERMINATED);
    expect_pattern(4);
}

static void a_rejected_or_cancelled_open_leaks_no_socket(void **) {
    gyre_loop *loop = udp.fixture->loop;
    int fd_count = count_descriptors();
    struct {
        gyre_udp_options options;
        int error;
    } cases[] = {
        {{.loop = loop}, -EINVAL},
        {{.loop = loop, .peer = "db.test:53"}, -EINVAL},
        {{.loop = loop, .address = "53"}, GYRE_EADDRESS},
        {{.loop = loop, .address = udp.peer.text}, -EADDRINUSE},
        {{.loop = loop, .fd = GYRE_FD(socket(AF_UNIX, SOCK_STREAM, 0))}, -EPROTOTYPE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_status(gyre_udp_open(&cases[i].options, nullptr, nullptr), cases[i].error);
    gyre_future *opened = nullptr;
    assert_ok(
        gyre_udp_open(&(gyre_udp_options){.loop = loop, .peer = udp.peer.text}, nullptr, &opened));
    assert_ok(gyre_future_cancel(opened));
    gyre_future_release(opened);
    run_until(udp.fixture, count_descriptors() == fd_count);
}

static void without_memory_a_datagram_is_dropped_and_the_channel_stays_open(void **) {
    open_udp((gyre_udp_options){});
    run_until_idle(udp.fixture);
    udp.fixture->heap.fail_all = true;
    send_pattern(1);
    run_until(udp.fixture, udp.error);
    udp.fixture->heap.fail_all = false;
    assert_status(udp.error, -ENOMEM);
    assert_echoes(2);
}

static int write_two_bytes(void *channel) {
    return gyre_channel_write(channel, "ab", 2);
}

static void a_failed_write_from_another_thread_leaves_the_channel_writable(void **) {
    gyre_future *opened = nullptr;
    assert_ok(gyre_udp_open(&(gyre_udp_options){.loop = udp.fixture->loop, .peer = udp.peer.text},
                            &(gyre_channel_options){.high_water = 1}, &opened));
    assert_ok(run_until_complete(udp.fixture, opened));
    udp.channel = gyre_future_take(opened);
    gyre_future_release(opened);
    run_until_idle(udp.fixture);
    udp.fixture->heap.fail_in = 1;
    assert_status(run_on_new_thread(write_two_bytes, udp.channel), -ENOMEM);
    run_until_idle(udp.fixture);
    assert_true(gyre_channel_is_writable(udp.channel));
}

#define udp_test(function) cmocka_unit_test_setup_teardown(function, set_up_udp, tear_down_udp)

int main() {
    const struct CMUnitTest tests[] = {
        udp_test(datagrams_of_any_size_are_echoed_on_each_kind_of_socket),
        udp_test(a_reply_is_sent_from_the_requests_destination),
        udp_test(a_datagram_queued_before_adoption_is_answered_from_its_destination),
        udp_test(a_broadcast_queued_before_adoption_is_answered_from_the_interface),
        udp_test(a_burst_is_read_in_batches_and_answered_in_order),
        udp_test(a_slow_handler_yields_within_a_batch_and_loses_nothing),
        udp_test(a_drain_waits_for_the_rest_of_a_batch),
        udp_test(a_datagram_above_max_size_is_dropped_and_reported),
        udp_test(a_failed_write_does_not_affect_other_writes),
        udp_test(a_failed_write_from_another_thread_leaves_the_channel_writable),
        udp_test(econnrefused_is_an_event_and_drops_no_later_datagram),
        udp_test(writes_wait_for_a_connected_unix_peer),
        udp_test(a_pause_stops_a_batch_and_loses_nothing),
        udp_test(a_kept_datagram_outlives_its_loop_and_retains_little_memory),
        udp_test(a_warm_echo_allocates_nothing),
        udp_test(an_adopted_socket_survives_a_rebuild_and_flushes_in_a_drain),
        udp_test(a_rejected_or_cancelled_open_leaks_no_socket),
        udp_test(without_memory_a_datagram_is_dropped_and_the_channel_stays_open),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
