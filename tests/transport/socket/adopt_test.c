/* gyre_channel_adopt, and the addresses of an adopted channel. */
#include "support/test_connection.h"
#include "transport/socket/socket.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

static int fail_setup(gyre_channel *channel, void *connection) {
    gyre_pipeline_add(channel, &recording_handler, connection);
    return -EACCES;
}

static void the_descriptor_is_closed_on_failure(void **state) {
    test_connection *connection = *state;
    gyre_loop *loop = connection->fixture->loop;
    assert_status(gyre_channel_adopt(loop, open("/dev/null", O_RDONLY), nullptr, nullptr),
                  -ENOTSOCK);
    assert_status(gyre_channel_adopt(loop, socket(AF_UNIX, SOCK_DGRAM, 0), nullptr, nullptr),
                  -EPROTOTYPE);
    gyre_channel_options options = {.setup = fail_setup, .arg = connection};
    assert_status(
        gyre_channel_adopt(loop, peer_create_pair(&connection->peer, false), &options, nullptr),
        -EACCES);
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, -EACCES);
    assert_string_equal(connection->events, "closed");
}

static void the_socket_becomes_non_blocking_and_close_on_exec(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){});
    assert_true(fcntl(gyre_channel_fd(connection->channel), F_GETFL) & O_NONBLOCK);
    assert_int_equal(fcntl(gyre_channel_fd(connection->channel), F_GETFD), FD_CLOEXEC);
}

static void record_peer_address(gyre_context *context, gyre_close_cause, int) {
    gyre_channel_peer_address(gyre_context_channel(context), gyre_context_arg(context));
}

static void the_closed_callback_can_get_the_peer_address_after_a_reset(void **state) {
    static const gyre_handler handler = {.closed = record_peer_address};
    test_connection *connection = *state;
    gyre_address before, after = {};
    open_tcp_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_channel_peer_address(connection->channel, &before));
    assert_ok(gyre_pipeline_add(connection->channel, &handler, &after));
    peer_reset(&connection->peer);
    run_until(connection->fixture, connection->closed);
    assert_int_equal(gyre_address_port(&after), gyre_address_port(&before));
    assert_status(gyre_channel_peer_address(connection->channel, &after), GYRE_ECLOSED);
}

static void addresses_can_be_replaced(void **state) {
    test_connection *connection = *state;
    gyre_address peer, local, reported;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_address_parse(&peer, "192.0.2.1:1", nullptr));
    assert_ok(gyre_address_parse(&local, "192.0.2.2:2", nullptr));
    assert_ok(gyre_channel_set_addresses(connection->channel, &peer, &local));
    assert_ok(gyre_channel_peer_address(connection->channel, &reported));
    assert_int_equal(gyre_address_port(&reported), 1);
    assert_ok(gyre_channel_local_address(connection->channel, &reported));
    assert_int_equal(gyre_address_port(&reported), 2);
}

static void keepalive_can_be_changed_on_an_open_channel(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){});
    int fd = gyre_channel_fd(connection->channel);
    assert_ok(gyre_channel_set_keepalive(connection->channel, GYRE_SECONDS(30), GYRE_MS(4500), 3));
    assert_int_equal(gyre__socket_get_option(fd, SOL_SOCKET, SO_KEEPALIVE), 1);
    assert_int_equal(gyre__socket_get_option(fd, IPPROTO_TCP, TCP_KEEPIDLE), 30);
    assert_ok(gyre_channel_set_keepalive(connection->channel, GYRE_OFF, 0, 0));
    assert_int_equal(gyre__socket_get_option(fd, SOL_SOCKET, SO_KEEPALIVE), 0);
    assert_int_equal(gyre__socket_get_option(fd, IPPROTO_TCP, TCP_KEEPINTVL), 5);
    assert_int_equal(gyre__socket_get_option(fd, IPPROTO_TCP, TCP_KEEPCNT), 3);
    assert_status(gyre_channel_set_keepalive(connection->channel, 1, 0, 128), -EINVAL);
    assert_true(log_contains(&connection->fixture->log, "probe_count is 128"));
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(the_descriptor_is_closed_on_failure),
        connection_test(the_socket_becomes_non_blocking_and_close_on_exec),
        connection_test(the_closed_callback_can_get_the_peer_address_after_a_reset),
        connection_test(addresses_can_be_replaced),
        connection_test(keepalive_can_be_changed_on_an_open_channel),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
