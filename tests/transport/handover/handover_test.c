/* Failed handovers. The old and the new instance share this process and one loop. */
#include "support/plain_socket.h"
#include "support/test_connection.h"
#include <gyre/handover.h>
#include <poll.h>
#include <pthread.h>
#include <sys/wait.h>

typedef struct {
    gyre_handover *handover;
    gyre_server *server;
} instance;

static const char *handover_address;

static int set_up_handover(void **state) {
    handover_address = create_unix_address();
    return setup_loop_fixture(state) || !start_loop(*state, (gyre_loop_options){});
}

static instance create_instance(loop_fixture *fixture, const char *address, int64_t timeout) {
    instance self = {};
    gyre_handover_options options = {
        .loop = fixture->loop, .address = handover_address, .timeout = timeout};
    assert_ok(gyre_handover_new(&options, &self.handover));
    assert_ok(gyre_handover_server(
        self.handover, &(gyre_server_options){.loop = fixture->loop, .address = address},
        &(gyre_channel_options){.setup = set_up_echo}, &self.server));
    return self;
}

static instance start_instance(loop_fixture *fixture, const char *address, int64_t timeout) {
    instance self = create_instance(fixture, address, timeout);
    assert_ok(gyre_handover_ready(self.handover));
    return self;
}

static void free_instance(instance self) {
    gyre_handover_free(self.handover);
    gyre_server_free(self.server);
}

static uint16_t get_port(instance self) {
    return gyre_address_port(gyre_server_address(self.server));
}

static void assert_still_serves(instance old_instance) {
    peer_socket client;
    assert_status(gyre_future_status(gyre_handover_replaced(old_instance.handover)), GYRE_EPENDING);
    assert_ok(peer_connect(&client, gyre_server_address(old_instance.server)));
    wait_until(peer_send_pattern(&client, 10) && peer_receive_pattern(&client, 10));
    peer_close(&client);
}

static void assert_replaced(instance old_instance) {
    assert_ok(gyre_future_wait(gyre_handover_replaced(old_instance.handover), TEST_TIMEOUT));
    assert_ok(gyre_future_wait(gyre_server_closed(old_instance.server), TEST_TIMEOUT));
}

static void a_new_process_that_exits_early_does_not_prevent_the_next_handover(void **state) {
    loop_fixture *fixture = *state;
    instance old_instance = start_instance(fixture, "127.0.0.1:0", 0);
    free_instance(create_instance(fixture, "127.0.0.1:0", 0));
    wait_until(fixture->log.lines);
    assert_still_serves(old_instance);
    instance new_instance = start_instance(fixture, "127.0.0.1:0", 0);
    assert_replaced(old_instance);
    assert_int_equal(get_port(new_instance), get_port(old_instance));
    assert_still_serves(new_instance);
    free_instance(old_instance);
    free_instance(new_instance);
}

static void a_new_process_that_is_ready_too_late_gets_etimedout(void **state) {
    loop_fixture *fixture = *state;
    instance old_instance = start_instance(fixture, "127.0.0.1:0", GYRE_MS(1)),
             late_instance = create_instance(fixture, "127.0.0.1:0", 0);
    wait_until(fixture->log.lines);
    assert_status(gyre_handover_ready(late_instance.handover), -ETIMEDOUT);
    free_instance(late_instance);
    assert_still_serves(old_instance);
    free_instance(old_instance);
}

/* The new process is a plain socket on the loop's thread, so that both sides stall together. */
static void a_stall_of_both_processes_does_not_count_towards_the_timeout(void **state) {
    loop_fixture *fixture = *state;
    const int64_t timeout = GYRE_MS(300);
    assert_ok(gyre_loop_free(fixture->loop));
    start_loop(fixture, (gyre_loop_options){.caller_run = true});
    instance old_instance = start_instance(fixture, "127.0.0.1:0", timeout);
    gyre_address address;
    assert_ok(gyre_address_parse(&address, handover_address, nullptr));
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(&address, &size);
    peer_socket new_process = {.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0)};
    assert_ok(connect(new_process.fd, name, size));
    run_until(fixture, peer_is_readable(&new_process));
    sleep_for(timeout + GYRE_MS(1));
    for (int turn = 0; turn < 3; turn++) gyre_loop_run_once(fixture->loop, 0);
    ssize_t sent_size = send(new_process.fd, "R", 1, MSG_NOSIGNAL);
    int status = sent_size == 1
                     ? run_until_complete(fixture, gyre_handover_replaced(old_instance.handover))
                     : -errno;
    peer_close(&new_process);
    free_instance(old_instance);
    assert_ok(status);
}

static void the_new_process_continues_if_the_old_process_exits(void **state) {
    instance old_instance = start_instance(*state, "127.0.0.1:0", 0),
             new_instance = create_instance(*state, "127.0.0.1:0", 0);
    gyre_future *closed = gyre_future_retain(gyre_server_closed(old_instance.server));
    free_instance(old_instance);
    assert_ok(gyre_future_wait(closed, TEST_TIMEOUT));
    gyre_future_release(closed);
    assert_ok(gyre_handover_ready(new_instance.handover));
    assert_still_serves(new_instance);
    free_instance(new_instance);
}

typedef struct {
    plain_socket listener;
    int rejection_count;
} old_process;

/* Accepts and closes `rejection_count` connections. If that is 0, it closes the listener instead,
 * with a connection in the backlog. */
static void *run_old_process(void *arg) {
    const old_process *self = arg;
    for (int i = 0; i == 0 || i < self->rejection_count; i++) {
        poll(&(struct pollfd){.fd = self->listener.fd, .events = POLLIN}, 1, -1);
        close(self->rejection_count ? accept(self->listener.fd, nullptr, nullptr)
                                    : self->listener.fd);
    }
    return nullptr;
}

static int connect_to_old_process(loop_fixture *fixture, int rejection_count) {
    old_process old = {open_plain_socket(handover_address, SOCK_SEQPACKET), rejection_count};
    assert_ok(listen(old.listener.fd, 1));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, nullptr, run_old_process, &old), 0);
    gyre_handover *handover = nullptr;
    int error = gyre_handover_new(
        &(gyre_handover_options){.loop = fixture->loop, .address = handover_address}, &handover);
    assert_int_equal(pthread_join(thread, nullptr), 0);
    gyre_handover_free(handover);
    if (rejection_count) close(old.listener.fd);
    return error;
}

static void the_new_process_starts_if_the_old_process_exits_before_it_accepts(void **state) {
    assert_ok(connect_to_old_process(*state, 0));
}

static void a_rejected_process_gets_econnreset(void **state) {
    assert_status(connect_to_old_process(*state, 2), -ECONNRESET);
}

static void a_changed_address_is_bound_and_the_old_one_closed(void **state) {
    instance old_instance = start_instance(*state, "127.0.0.1:0", 0),
             new_instance = start_instance(*state, "[::1]:0", 0);
    assert_replaced(old_instance);
    assert_still_serves(new_instance);
    gyre_address old_address = *gyre_server_address(old_instance.server);
    int fd = bind_plain_socket(&old_address, SOCK_STREAM);
    assert_true(fd >= 0);
    close(fd);
    free_instance(old_instance);
    free_instance(new_instance);
}

static void an_unresponsive_old_process_or_a_tcp_address_is_an_error(void **state) {
    loop_fixture *fixture = *state;
    gyre_handover *handover = nullptr;
    plain_socket unresponsive = open_plain_socket(handover_address, SOCK_SEQPACKET);
    assert_ok(listen(unresponsive.fd, 1));
    gyre_handover_options options = {
        .loop = fixture->loop, .address = handover_address, .timeout = GYRE_MS(1)};
    assert_status(gyre_handover_new(&options, &handover), -ETIMEDOUT);
    close(unresponsive.fd);
    options.address = "127.0.0.1:0";
    assert_status(gyre_handover_new(&options, &handover), -EINVAL);
}

/* Sends HANDOVER_READY, and exits with 0 if it receives no listeners. */
[[noreturn]] static void connect_as_another_user(const gyre_address *address) {
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    char received_data = 0;
    if (seteuid(geteuid() + 1) || connect(fd, name, size)) _exit(2);
    send(fd, "R", 1, MSG_NOSIGNAL);
    _exit(recv(fd, &received_data, 1, 0) > 0);
}

static void another_user_gets_no_listener_and_starts_no_drain(void **state) {
    if (geteuid() != 0) skip(); /* Only root can become another user. */
    instance old_instance = start_instance(*state, "127.0.0.1:0", 0);
    gyre_address address;
    gyre_address_parse(&address, handover_address, nullptr);
    int status = -1;
    pid_t child = fork();
    if (child == 0) connect_as_another_user(&address);
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_still_serves(old_instance);
    free_instance(old_instance);
}

static void the_loop_may_terminate_before_the_handover_is_freed(void **state) {
    loop_fixture *fixture = *state;
    instance old_instance = start_instance(fixture, "127.0.0.1:0", 0);
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    assert_status(gyre_future_status(gyre_handover_replaced(old_instance.handover)), -ECANCELED);
    free_instance(old_instance);
}

#define handover_test(function)                                                                    \
    cmocka_unit_test_setup_teardown(function, set_up_handover, teardown_loop_fixture)

int main() {
    const struct CMUnitTest tests[] = {
        handover_test(a_new_process_that_exits_early_does_not_prevent_the_next_handover),
        handover_test(a_new_process_that_is_ready_too_late_gets_etimedout),
        handover_test(a_stall_of_both_processes_does_not_count_towards_the_timeout),
        handover_test(the_new_process_continues_if_the_old_process_exits),
        handover_test(the_new_process_starts_if_the_old_process_exits_before_it_accepts),
        handover_test(a_rejected_process_gets_econnreset),
        handover_test(a_changed_address_is_bound_and_the_old_one_closed),
        handover_test(an_unresponsive_old_process_or_a_tcp_address_is_an_error),
        handover_test(another_user_gets_no_listener_and_starts_no_drain),
        handover_test(the_loop_may_terminate_before_the_handover_is_freed),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
