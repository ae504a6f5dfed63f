/* Errors of accept, slow setups, and the listener of a process that is killed. */
#include "support/servers.h"
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int injected_error, remaining_error_count;

/* Replaces the C library's function. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags) {
    if (!remaining_error_count) return (int)syscall(SYS_accept4, fd, address, size, flags);
    remaining_error_count--;
    errno = injected_error;
    return -1;
}

static gyre_server *start_manual_server(loop_fixture *fixture, gyre_channel_options channels) {
    start_manual_loop(fixture, (gyre_loop_options){});
    return start_server(fixture, (gyre_server_options){}, channels);
}

/* The fixture's clock does not advance, so a backoff would never expire. */
static void a_network_error_of_one_connection_is_retried_at_once(void **state) {
    static const int errors[] = {EOPNOTSUPP, ENETDOWN,     EPROTO,      ENOPROTOOPT, EHOSTDOWN,
                                 ENONET,     EHOSTUNREACH, ENETUNREACH, ETIMEDOUT};
    loop_fixture *fixture = *state;
    gyre_server *server = start_manual_server(fixture, (gyre_channel_options){});
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        injected_error = errors[i];
        remaining_error_count = 1;
        peer_socket client = connect_to(server);
        run_until(fixture, get_server_stats(server).accepted > i || fixture->log.lines);
        assert_int_equal(fixture->log.lines, 0);
        assert_int_equal(remaining_error_count, 0);
        peer_close(&client);
    }
    gyre_server_free(server);
}

static void an_error_that_persists_does_not_spin(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_manual_server(fixture, (gyre_channel_options){});
    injected_error = EPERM;
    remaining_error_count = 10'000;
    peer_socket client = connect_to(server);
    run_until(fixture, fixture->log.lines || get_server_stats(server).accepted);
    assert_true(log_contains(&fixture->log, "cannot accept"));
    assert_sleeps(fixture);
    remaining_error_count = 0;
    advance_clock(fixture, GYRE_SECONDS(1));
    assert_echoes(fixture, &client);
    peer_close(&client);
    gyre_server_free(server);
}

static int run_slow_setup(gyre_channel *, void *fixture) {
    ((loop_fixture *)fixture)->clock.now += GYRE_MS(5);
    return 0;
}

static void a_slow_setup_ends_the_time_slice(void **state) {
    loop_fixture *fixture = *state;
    peer_socket clients[8];
    gyre_server *server = start_manual_server(
        fixture, (gyre_channel_options){.setup = run_slow_setup, .arg = fixture});
    for (size_t i = 0; i < COUNT_OF(clients); i++) clients[i] = connect_to(server);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        run_until(fixture, get_server_stats(server).accepted > i);
        assert_int_equal(get_server_stats(server).accepted, i + 1);
    }
    for (size_t i = 0; i < COUNT_OF(clients); i++) peer_close(&clients[i]);
    gyre_server_free(server);
}

/* Runs in a child process. Writes the server's address to `output_fd` once the server is accepting.
 */
[[noreturn]] static void serve_until_killed(int output_fd) {
    gyre_loop *loop = nullptr;
    gyre_server *server = nullptr;
    if (gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &loop) ||
        gyre_server_new(&(gyre_server_options){.loop = loop, .address = "127.0.0.1:0"}, nullptr,
                        &server))
        _exit(1);
    for (int i = 0; i < 3; i++) gyre_loop_run_once(loop, 0);
    if (write(output_fd, gyre_server_address(server), sizeof(gyre_address)) > 0)
        gyre_loop_run_once(loop, TEST_TIMEOUT);
    _exit(1);
}

static void the_port_of_a_killed_server_is_free_at_once(void **) {
    for (int i = 0; i < 20; i++) {
        int fds[2];
        gyre_address address;
        peer_socket client;
        assert_ok(pipe(fds));
        pid_t child = fork();
        assert_true(child >= 0);
        if (child == 0) serve_until_killed(fds[1]);
        close(fds[1]);
        assert_int_equal(read(fds[0], &address, sizeof address), sizeof address);
        close(fds[0]);
        assert_ok(kill(child, SIGKILL));
        while (waitpid(child, nullptr, 0) < 0) assert_int_equal(errno, EINTR);
        assert_status(peer_connect(&client, &address), -ECONNREFUSED);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_port_of_a_killed_server_is_free_at_once),
        loop_test(a_network_error_of_one_connection_is_retried_at_once),
        loop_test(an_error_that_persists_does_not_spin),
        loop_test(a_slow_setup_ends_the_time_slice),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
