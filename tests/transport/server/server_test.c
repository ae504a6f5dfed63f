/* Listening, accepting and connection limits. */
#include "support/servers.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static loop_fixture *get_fixture(void **state) {
    return ((test_connection *)*state)->fixture;
}

static int try_create_server(loop_fixture *fixture, gyre_server_options options) {
    gyre_server *server = nullptr;
    options.loop = fixture->loop;
    int error = gyre_server_new(&options, nullptr, &server);
    gyre_server_free(server);
    return error;
}

static void serve_once(loop_fixture *fixture, const char *address) {
    gyre_server *server =
        start_server(fixture, (gyre_server_options){.address = address}, (gyre_channel_options){});
    peer_socket client = connect_to(server);
    assert_echoes(fixture, &client);
    peer_close(&client);
    gyre_server_drain(server, GYRE_FOREVER);
    run_until(fixture, has_closed(server));
    assert_int_equal(get_server_stats(server).accepted, 1);
    assert_int_equal(get_server_stats(server).open, 0);
    gyre_server_free(server);
}

static void serves_ipv4_a_name_and_an_abstract_socket(void **state) {
    char abstract[64];
    (void)snprintf(abstract, sizeof abstract, "unix:@gyre-test-%d", getpid());
    serve_once(get_fixture(state), "127.0.0.1:0");
    serve_once(get_fixture(state), "localhost:0");
    serve_once(get_fixture(state), abstract);
}

static void serves_ipv6(void **state) {
    int error = try_create_server(get_fixture(state), (gyre_server_options){.address = "[::1]:0"});
    if (error == -EAFNOSUPPORT || error == -EADDRNOTAVAIL) skip();
    serve_once(get_fixture(state), "[::1]:0");
}

static int bind_to_loopback_device(int fd, void *) {
    return setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2) ? -errno : 0;
}

static void an_address_without_a_host_also_accepts_ipv4(void **state) {
    loop_fixture *fixture = get_fixture(state);
    gyre_server *server =
        start_server(fixture, (gyre_server_options){.address = ":0"},
                     (gyre_channel_options){.prepare_socket = bind_to_loopback_device});
    gyre_address ipv4;
    peer_socket client;
    assert_ok(gyre_address_parse(&ipv4, "127.0.0.1:0", nullptr));
    gyre_address_set_port(&ipv4, gyre_address_port(gyre_server_address(server)));
    assert_ok(peer_connect(&client, &ipv4));
    assert_echoes(fixture, &client);
    peer_close(&client);
    gyre_server_free(server);
}

static int set_ipv6_only(int fd, void *arg) {
    if (setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int))) return -errno;
    return bind_to_loopback_device(fd, arg);
}

static void prepare_socket_overrides_the_default_socket_options(void **state) {
    int error = try_create_server(get_fixture(state), (gyre_server_options){.address = "[::1]:0"});
    if (error == -EAFNOSUPPORT) skip();
    gyre_server *server =
        start_server(get_fixture(state), (gyre_server_options){.address = "[::]:0"},
                     (gyre_channel_options){.prepare_socket = set_ipv6_only});
    int fd = gyre_server_dup_fd(server), is_ipv6_only = 0;
    assert_ok(getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &is_ipv6_only,
                         &(socklen_t){sizeof is_ipv6_only}));
    gyre__os->close(fd);
    gyre_server_free(server);
    assert_true(is_ipv6_only);
}

static void a_socket_file_is_replaced_only_if_it_is_stale(void **state) {
    if (gyre__os != &gyre__linux) skip(); /* A simulated socket has no file. */
    loop_fixture *fixture = get_fixture(state);
    char directory[] = P_tmpdir "/gyre-XXXXXX", address[64];
    assert_non_null(mkdtemp(directory));
    (void)snprintf(address, sizeof address, "unix:%s/socket", directory);
    const char *path = address + sizeof "unix:" - 1;
    gyre_server_options options = {.address = address};

    close(creat(path, 0600));
    assert_status(try_create_server(fixture, options), -EADDRINUSE);
    assert_ok(unlink(path));
    serve_once(fixture, address);
    gyre_server *second = start_server(fixture, options, (gyre_channel_options){});
    assert_status(try_create_server(fixture, options), -EADDRINUSE);
    gyre_server_free(second);
    assert_ok(unlink(path));
    assert_ok(rmdir(directory));
}

static void a_port_is_shared_only_on_request_and_free_again_afterwards(void **state) {
    loop_fixture *fixture = get_fixture(state);
    char text[GYRE_ADDRESS_TEXT_SIZE];
    gyre_server *server =
        start_server(fixture, (gyre_server_options){.reuse_port = true}, (gyre_channel_options){});
    gyre_server_options same_port_options = {
        .address = gyre_address_format(gyre_server_address(server), text)};
    peer_socket client = connect_to(server);
    assert_echoes(fixture, &client);
    assert_status(try_create_server(fixture, same_port_options), -EADDRINUSE);
    assert_ok(
        try_create_server(fixture, (gyre_server_options){.address = text, .reuse_port = true}));
    gyre_server_free(server);
    run_until_idle(fixture);
    assert_ok(try_create_server(fixture, same_port_options));
    assert_echoes(fixture, &client);
    peer_close(&client);
}

static void invalid_options_are_rejected_with_a_log_line(void **state) {
    loop_fixture *fixture = get_fixture(state);
    assert_status(try_create_server(fixture, (gyre_server_options){}), -EINVAL);
    assert_true(log_contains(&fixture->log, "address and fd are both unset"));
    assert_status(try_create_server(fixture, (gyre_server_options){.address = "8080"}),
                  GYRE_EADDRESS);
    assert_true(log_contains(&fixture->log, "as :80"));
    int unbound = socket(AF_INET, SOCK_STREAM, 0), datagram = socket(AF_INET, SOCK_DGRAM, 0);
    assert_status(try_create_server(fixture, (gyre_server_options){.fd = GYRE_FD(unbound)}),
                  -EINVAL);
    assert_true(log_contains(&fixture->log, "not a listening socket"));
    assert_status(try_create_server(fixture, (gyre_server_options){.fd = GYRE_FD(datagram)}),
                  -EPROTOTYPE);
    gyre_loop_shutdown_now(fixture->loop);
    assert_status(try_create_server(fixture, (gyre_server_options){.address = "127.0.0.1:0"}),
                  GYRE_ESHUTDOWN);
}

static void a_duplicate_of_the_listener_keeps_connections_for_a_new_server(void **state) {
    loop_fixture *fixture = get_fixture(state);
    gyre_server *old_server =
        start_server(fixture, (gyre_server_options){}, (gyre_channel_options){});
    int fd = gyre_server_dup_fd(old_server);
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    gyre_server_drain(old_server, 0);
    run_until(fixture, has_closed(old_server));
    assert_status(gyre_server_dup_fd(old_server), GYRE_ECLOSED);
    peer_socket client = connect_to(old_server);
    gyre_server *new_server =
        start_server(fixture, (gyre_server_options){.fd = GYRE_FD(fd)}, (gyre_channel_options){});
    assert_echoes(fixture, &client);
    peer_close(&client);
    gyre_server_free(new_server);
    gyre_server_free(old_server);
}

static int add_recorder(gyre_channel *channel, void *arg) {
    test_connection *connection = arg;
    connection->channel = gyre_channel_retain(channel);
    return gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &recording_handler, connection,
                                &connection->context);
}

static void accept_connection(test_connection *connection, const char *address,
                              gyre_channel_options channels) {
    channels.setup = add_recorder;
    channels.arg = connection;
    gyre_server *server =
        start_server(connection->fixture, (gyre_server_options){.address = address}, channels);
    connection->peer = connect_to(server);
    run_until(connection->fixture, connection->events[0]);
    gyre_server_free(server);
}

static int get_socket_option(const test_connection *connection, int level, int name) {
    int value = 0;
    assert_ok(getsockopt(gyre_channel_fd(connection->channel), level, name, &value,
                         &(socklen_t){sizeof value}));
    return value;
}

static void accepted_sockets_have_the_options(void **state) {
    test_connection *connection = *state;
    gyre_channel_options options = {.keepalive = GYRE_SECONDS(30), .send_buffer = 20000};
    accept_connection(connection, nullptr, options);
    assert_int_equal(get_socket_option(connection, IPPROTO_TCP, TCP_NODELAY), 1);
    assert_int_equal(get_socket_option(connection, SOL_SOCKET, SO_KEEPALIVE), 1);
    assert_int_equal(get_socket_option(connection, IPPROTO_TCP, TCP_KEEPIDLE), 30);
    assert_int_equal(get_socket_option(connection, SOL_SOCKET, SO_SNDBUF), 2 * 20000);
    assert_int_equal(fcntl(gyre_channel_fd(connection->channel), F_GETFD), FD_CLOEXEC);
    finish_connection(connection);

    char abstract[64];
    (void)snprintf(abstract, sizeof abstract, "unix:@gyre-options-%d", getpid());
    accept_connection(connection, abstract, options);
    assert_int_equal(get_socket_option(connection, SOL_SOCKET, SO_SNDBUF), 2 * 20000);
}

static void an_echo_is_safe_against_a_client_that_never_reads(void **state) {
    test_connection *connection = *state;
    connection->on_read = echo_input;
    accept_connection(connection, nullptr, (gyre_channel_options){});
    run_until(connection->fixture,
              (peer_send_pattern(&connection->peer, connection->peer.sent + (1 << 20)),
               gyre_channel_queued(connection->channel) > 4 << 20));
    for (int i = 0; i < 50; i++) {
        peer_send_pattern(&connection->peer, connection->peer.sent + (1 << 20));
        run_until_idle(connection->fixture);
    }
    assert_true(gyre_channel_queued(connection->channel) < 5 << 20);
}

static int fail_setup(gyre_channel *, void *) {
    return -EACCES;
}

static void a_failed_setup_closes_only_its_connection(void **state) {
    loop_fixture *fixture = get_fixture(state);
    gyre_server *server = start_server(fixture, (gyre_server_options){.max_connections = 1},
                                       (gyre_channel_options){.setup = fail_setup});
    for (int i = 0; i < 3; i++) {
        peer_socket client = connect_to(server);
        run_until(fixture, peer_read_to_eof(&client) == -ECONNRESET);
        peer_close(&client);
    }
    assert_true(log_contains(&fixture->log, gyre_strerror(-EACCES)));
    gyre_server_free(server);
}

static void connections_beyond_the_limit_wait_in_the_backlog(void **state) {
    enum { MAX_CONNECTION_COUNT = 2, CLIENT_COUNT = 5 };
    loop_fixture *fixture = get_fixture(state);
    gyre_server *server =
        start_server(fixture, (gyre_server_options){.max_connections = MAX_CONNECTION_COUNT},
                     (gyre_channel_options){});
    peer_socket clients[CLIENT_COUNT];
    for (int i = 0; i < CLIENT_COUNT; i++) clients[i] = connect_to(server);
    for (int i = 0; i < CLIENT_COUNT; i++) {
        assert_echoes(fixture, &clients[i]);
        run_until_idle(fixture);
        assert_in_range(get_server_stats(server).open, 1, MAX_CONNECTION_COUNT);
        peer_close(&clients[i]);
    }
    gyre_server_free(server);
}

static void a_server_backs_off_on_emfile_and_then_accepts_again(void **state) {
    enum { FREE_FD_COUNT = 32, CLIENT_COUNT = 64 };
    loop_fixture *fixture = get_fixture(state);
    gyre_server *server = start_server(fixture, (gyre_server_options){}, (gyre_channel_options){});
    peer_socket clients[CLIENT_COUNT];
    for (int i = 0; i < CLIENT_COUNT; i++) clients[i] = connect_to(server);
    struct rlimit original_limit;
    assert_ok(getrlimit(RLIMIT_NOFILE, &original_limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){get_descriptor_limit(FREE_FD_COUNT),
                                                        original_limit.rlim_max}));
    run_until(fixture, log_contains(&fixture->log, "cannot accept"));
    for (int second = 0; second < 30; second++) advance_clock(fixture, GYRE_SECONDS(1));
    run_until_idle(fixture);
    assert_sleeps(fixture);
    assert_int_equal(fixture->log.lines, 1);
    assert_in_range(get_server_stats(server).open, FREE_FD_COUNT - 2, FREE_FD_COUNT);
    for (int i = 0; i < CLIENT_COUNT; i++) {
        assert_echoes(fixture, &clients[i]);
        peer_shutdown_output(&clients[i]);
    }
    assert_ok(setrlimit(RLIMIT_NOFILE, &original_limit));
    assert_in_range(fixture->log.lines, 1, 7);
    for (int i = 0; i < CLIENT_COUNT; i++) peer_close(&clients[i]);
    gyre_server_free(server);
}

enum { LOOP_COUNT = 3 };
static atomic_int channel_counts[LOOP_COUNT];

static int count_by_loop(gyre_channel *channel, void *group) {
    for (size_t i = 0; i < LOOP_COUNT; i++)
        if (gyre_group_loop(group, i) == gyre_loop_current()) channel_counts[i]++;
    return set_up_echo(channel, nullptr);
}

static void connections_are_distributed_round_robin(void **state) {
    loop_fixture *fixture = get_fixture(state);
    for (int accept_on_all_loops = 0; accept_on_all_loops <= 1; accept_on_all_loops++) {
        /* With a fake clock that does not advance, a preempted loop does not count as stalled. */
        gyre_loop_options options = get_fixture_options(
            fixture, (gyre_loop_options){.clock = get_clock_interface(&fixture->clock)});
        gyre_group *group = nullptr;
        assert_ok(
            gyre_group_new(&(gyre_group_options){.loops = LOOP_COUNT, .loop = &options}, &group));
        gyre_server *server = start_server(
            fixture,
            (gyre_server_options){.group = group, .accept_on_all_loops = accept_on_all_loops},
            (gyre_channel_options){.setup = count_by_loop, .arg = group});
        for (int i = 0; i < 4 * LOOP_COUNT; i++) {
            peer_socket client = connect_to(server);
            assert_echoes(fixture, &client);
            peer_close(&client);
        }
        assert_ok(gyre_group_free(group));
        assert_true(has_closed(server));
        gyre_server_free(server);
        for (int i = 0; i < LOOP_COUNT; i++)
            assert_int_equal(atomic_exchange(&channel_counts[i], 0), 4);
    }
}

static void the_limit_holds_when_every_loop_accepts(void **state) {
    loop_fixture *fixture = get_fixture(state);
    gyre_group *group = start_group(fixture, LOOP_COUNT);
    gyre_server *server = start_server(
        fixture,
        (gyre_server_options){.group = group, .accept_on_all_loops = true, .max_connections = 1},
        (gyre_channel_options){});
    peer_socket clients[20];
    for (size_t i = 0; i < LOOP_COUNT; i++) flush_tasks(gyre_group_loop(group, i));
    for (size_t i = 0; i < COUNT_OF(clients); i++) clients[i] = connect_to(server);
    for (size_t i = 0; i < COUNT_OF(clients); i++) peer_send_text(&clients[i], "?");
    for (size_t served_count = 0, i = 0; served_count < COUNT_OF(clients);
         i = (i + 1) % COUNT_OF(clients)) {
        sleep_for(GYRE_US(10)); /* A simulated thread yields only when it waits. */
        if (clients[i].fd < 0 || gyre__os->recv(clients[i].fd, (char[1]){}, 1, 0) != 1) continue;
        for (size_t j = 0; j < LOOP_COUNT; j++) flush_tasks(gyre_group_loop(group, j));
        assert_int_equal(get_server_stats(server).open, 1);
        peer_close(&clients[i]);
        served_count++;
    }
    gyre_server_free(server);
    assert_ok(gyre_group_free(group));
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(serves_ipv4_a_name_and_an_abstract_socket),
        connection_test(serves_ipv6),
        connection_test(an_address_without_a_host_also_accepts_ipv4),
        connection_test(prepare_socket_overrides_the_default_socket_options),
        connection_test(a_socket_file_is_replaced_only_if_it_is_stale),
        connection_test(a_port_is_shared_only_on_request_and_free_again_afterwards),
        connection_test(invalid_options_are_rejected_with_a_log_line),
        connection_test(a_duplicate_of_the_listener_keeps_connections_for_a_new_server),
        connection_test(accepted_sockets_have_the_options),
        connection_test(an_echo_is_safe_against_a_client_that_never_reads),
        connection_test(a_failed_setup_closes_only_its_connection),
        connection_test(connections_beyond_the_limit_wait_in_the_backlog),
        connection_test(a_server_backs_off_on_emfile_and_then_accepts_again),
        connection_test(connections_are_distributed_round_robin),
        connection_test(the_limit_holds_when_every_loop_accepts),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
