/* A simulated socket is backed by a real descriptor, which must not affect a run. */
#include "support/peer_socket.h"
#include <gyre/sim.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define ADDRESS "10.0.0.1:80"
enum { LOW_LIMIT = 32 };

static gyre_loop *loop;
static gyre_sim_report report;

static int run_simulation(gyre_sim_scenario scenario, void *arg) {
    return gyre_sim_run(&(gyre_sim_options){.faults = GYRE_OFF}, scenario, arg, &report);
}

/* Returns a duplicate of a freed server's listener. Only that descriptor keeps the socket
 * listening. */
static int duplicate_listener() {
    gyre_server *server = nullptr;
    GYRE_SIM_CHECK(gyre_loop_new(nullptr, &loop) == 0);
    gyre_server_options options = {.loop = loop, .address = ADDRESS};
    GYRE_SIM_CHECK(gyre_server_new(&options, nullptr, &server) == 0);
    int fd = gyre_server_dup_fd(server);
    gyre_server_free(server);
    gyre_sim_sleep(GYRE_SECONDS(1));
    return fd;
}

static int try_to_connect() {
    gyre_future *connected = nullptr;
    gyre_client_options options = {.loop = loop, .address = ADDRESS};
    GYRE_SIM_CHECK(gyre_client_connect(&options, nullptr, &connected) == 0);
    int error = gyre_future_wait(connected, GYRE_FOREVER);
    if (!error) gyre_channel_abort(gyre_future_value(connected), 0);
    gyre_future_release(connected);
    gyre_sim_sleep(GYRE_SECONDS(1));
    return error;
}

static int close_a_listener(void *) {
    int fd = duplicate_listener();
    GYRE_SIM_CHECK(try_to_connect() == 0);
    GYRE_SIM_CHECK(close(fd) == 0);
    GYRE_SIM_CHECK(try_to_connect() == -ECONNREFUSED);
    return gyre_loop_free(loop);
}

static void a_listener_closed_by_the_program_refuses_connections(void **) {
    assert_ok(run_simulation(close_a_listener, nullptr));
}

static int reuse_fd_number(void *reused_fd) {
    int fd = *(int *)reused_fd = duplicate_listener(), file_fd = create_pattern_file(1);
    GYRE_SIM_CHECK(gyre_loop_free(loop) == 0 && dup2(file_fd, fd) == fd);
    GYRE_SIM_CHECK(gyre__os->recv(fd, &(char){}, 1, 0) < 0 && errno == ENOTSOCK);
    return close(file_fd);
}

static void a_reused_fd_number_is_no_longer_simulated(void **) {
    int fd = -1;
    assert_ok(run_simulation(reuse_fd_number, &fd));
    assert_ok(close(fd));
}

static int open_many_sockets(void *) {
    int fds[2 * LOW_LIMIT];
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        GYRE_SIM_CHECK((fds[i] = gyre__os->socket(AF_INET, SOCK_STREAM, 0)) >= 0);
    for (size_t i = 0; i < COUNT_OF(fds); i++) gyre__os->close(fds[i]);
    return 0;
}

static void the_soft_limit_is_raised_during_a_run(void **) {
    struct rlimit original_limit, final_limit;
    assert_ok(getrlimit(RLIMIT_NOFILE, &original_limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LOW_LIMIT, original_limit.rlim_max}));
    int result = run_simulation(open_many_sockets, nullptr);
    assert_ok(getrlimit(RLIMIT_NOFILE, &final_limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &original_limit));
    assert_ok(result);
    assert_int_equal(final_limit.rlim_cur, LOW_LIMIT);
}

/* Runs in a child process, because a hard limit cannot be raised again. */
static void reaching_the_hard_limit_fails_the_run(void **) {
    int status = 0;
    pid_t child = fork();
    if (!child)
        _exit(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LOW_LIMIT, LOW_LIMIT}) ||
              !run_simulation(open_many_sockets, nullptr) || !strstr(report.failure, "ulimit -Hn"));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_listener_closed_by_the_program_refuses_connections),
        cmocka_unit_test(a_reused_fd_number_is_no_longer_simulated),
        cmocka_unit_test(the_soft_limit_is_raised_during_a_run),
        cmocka_unit_test(reaching_the_hard_limit_fails_the_run),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
