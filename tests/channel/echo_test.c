/* Echo traffic, and its allocations. */
#include "channel/pipeline/context.h"
#include "support/test_connection.h"
#include "transport/socket/socket_channel.h"

static_assert(sizeof(gyre__socket_channel) <= 168 && sizeof(gyre_context) <= 56,
              "the memory of an idle connection must not grow");

static void echo_up_to(test_connection *connection, uint64_t total) {
    run_until(connection->fixture, (peer_send_pattern(&connection->peer, total),
                                    peer_receive_pattern(&connection->peer, total)));
}

static void assert_echo_until_eof(test_connection *connection) {
    connection->on_read = echo_input;
    peer_send_text(&connection->peer, "hello");
    peer_expect_text(connection->fixture, &connection->peer, "hello");
    assert_string_equal(connection->events, "active");
    echo_up_to(connection, 3 << 20);
    run_until(connection->fixture, gyre_channel_is_writable(connection->channel));
    connection->events[0] = '\0';
    peer_shutdown_output(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
    assert_string_equal(connection->events, "ended closed");
    run_until(connection->fixture, peer_read_to_eof(&connection->peer) == PEER_EOF);
    assert_int_equal(connection->fixture->log.lines, 0);
}

static void echoes_over_a_socket_pair(void **state) {
    open_unix_connection(*state, (gyre_channel_options){});
    assert_echo_until_eof(*state);
}

static void echoes_over_tcp(void **state) {
    open_tcp_connection(*state, (gyre_channel_options){});
    assert_echo_until_eof(*state);
}

static void a_warm_echo_allocates_nothing(void **state) {
    static const size_t sizes[] = {64, 1500, 16 << 10};
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    connection->on_read = echo_input;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (int round = 0; round < 200; round++)
            echo_up_to(connection, connection->peer.sent + sizes[i]);
        long old_allocation_count = connection->fixture->heap.allocations;
        for (int round = 0; round < 200; round++)
            echo_up_to(connection, connection->peer.sent + sizes[i]);
        assert_int_equal(connection->fixture->heap.allocations, old_allocation_count);
    }
}

static void an_idle_connection_holds_no_buffer(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    connection->on_read = echo_input;
    for (uint64_t size = 1; size <= 1 << 20; size *= 32) {
        echo_up_to(connection, connection->peer.sent + size);
        run_until_idle(connection->fixture);
        assert_null(connection->channel->output);
        assert_null(connection->channel->extension);
    }
}

static void traffic_survives_selector_rebuilds(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){.send_buffer = 16 << 10});
    connection->on_read = echo_input;
    for (uint64_t round = 1; round <= 50; round++) {
        peer_send_pattern(&connection->peer, round * 100000);
        if (round % 5 == 0) gyre_channel_pause(connection->channel);
        assert_ok(gyre_loop_rebuild(connection->fixture->loop, nullptr));
        run_until(connection->fixture, get_loop_stats(connection->fixture->loop).rebuilds == round);
        gyre_channel_resume(connection->channel);
        if (round % 10 == 0) echo_up_to(connection, round * 100000);
    }
    assert_false(connection->closed);
}

static void send_more_input(test_connection *connection, gyre_buffer *) {
    peer_send_pattern(&connection->peer, connection->peer.sent + (128 << 10));
}

static void set_flag(void *flag, int status) {
    *(bool *)flag = status == 0;
}

static void a_socket_that_is_always_readable_starves_nothing(void **state) {
    test_connection *busy = *state, quiet = {.fixture = busy->fixture, .on_read = echo_input};
    open_unix_connection(busy, (gyre_channel_options){});
    open_unix_connection(&quiet, (gyre_channel_options){});
    busy->on_read = send_more_input;
    send_more_input(busy, nullptr);
    bool fired = false;
    gyre_timer timer;
    gyre_timer_init(&timer, busy->fixture->loop, set_flag, &fired);
    assert_ok(gyre_timer_start(&timer, 0));
    peer_send_text(&quiet.peer, "me too");
    peer_expect_text(busy->fixture, &quiet.peer, "me too");
    run_until(busy->fixture, fired && busy->reads > 10);
    finish_connection(&quiet);
}

enum { CONNECTION_COUNT = 32, RETAINED_BYTES = 40000 };

typedef struct {
    test_connection connection;
    gyre_buffer *buffers[RETAINED_BYTES / 100];
} retaining_connection;

static void retain_input(test_connection *connection, gyre_buffer *data) {
    gyre_buffer **slot = &((retaining_connection *)connection)->buffers[connection->reads - 1];
    *slot = connection->reads % 2 ? gyre_buffer_retain(data) : gyre_buffer_keep(data);
}

static void connections_may_keep_what_they_read(void **state) {
    static retaining_connection connections[CONNECTION_COUNT];
    loop_fixture *fixture = ((test_connection *)*state)->fixture;
    for (retaining_connection *entry = connections; entry < connections + CONNECTION_COUNT;
         entry++) {
        entry->connection = (test_connection){.fixture = fixture, .on_read = retain_input};
        open_unix_connection(&entry->connection, (gyre_channel_options){});
    }
    for (uint64_t total = RETAINED_BYTES / 10; total <= RETAINED_BYTES;
         total += RETAINED_BYTES / 10) {
        for (size_t i = 0; i < CONNECTION_COUNT; i++)
            assert_true(peer_send_pattern(&connections[i].connection.peer, total));
        for (size_t i = 0; i < CONNECTION_COUNT; i++)
            run_until(fixture, connections[i].connection.bytes_read == total);
    }
    for (retaining_connection *entry = connections; entry < connections + CONNECTION_COUNT;
         entry++) {
        uint64_t position = 0;
        for (long i = 0; i < entry->connection.reads; i++) {
            size_t size = gyre_buffer_size(entry->buffers[i]);
            assert_true(matches_pattern(gyre_buffer_data(entry->buffers[i]), position, size));
            position += size;
            gyre_buffer_release(entry->buffers[i]);
        }
        assert_false(entry->connection.closed);
        finish_connection(&entry->connection);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(echoes_over_a_socket_pair),
        connection_test(echoes_over_tcp),
        connection_test(a_warm_echo_allocates_nothing),
        connection_test(an_idle_connection_holds_no_buffer),
        connection_test(traffic_survives_selector_rebuilds),
        connection_test(a_socket_that_is_always_readable_starves_nothing),
        connection_test(connections_may_keep_what_they_read),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
