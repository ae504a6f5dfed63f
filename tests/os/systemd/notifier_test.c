/* A datagram socket of the test takes the role of systemd. */
#include "support/plain_socket.h"
#include "support/servers.h"
#include "support/socket_pair.h"
#include <gyre/systemd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static loop_fixture *fixture;
static plain_socket manager;
static gyre_systemd_notifier *notifier;

static int set_up_manager(void **state) {
    setup_loop_fixture(state);
    fixture = *state;
    notifier = nullptr;
    manager = open_plain_socket(create_unix_address(), SOCK_DGRAM);
    return setenv("NOTIFY_SOCKET", manager.text + strlen("unix:"), 1) ||
           unsetenv("WATCHDOG_USEC") || unsetenv("WATCHDOG_PID") ||
           !start_manual_loop(fixture, (gyre_loop_options){});
}

static int tear_down_manager(void **state) {
    gyre_systemd_notifier_free(notifier);
    close(manager.fd);
    return teardown_loop_fixture(state);
}

static void start_notifier(gyre_systemd_options options) {
    gyre_systemd_notifier_free(notifier);
    options.loop = fixture->loop;
    assert_ok(gyre_systemd_notifier_new(&options, &notifier));
    run_until_idle(fixture);
}

/* Returns "" if no message is queued. The result is valid until the next call. */
static const char *receive_message() {
    static char text[128];
    ssize_t size = recv(manager.fd, text, sizeof text - 1, 0);
    text[size < 0 ? 0 : size] = '\0';
    return text;
}

/* Advances the manual loop's clock in steps of 1 s, and expects only pings. */
static int count_pings(int seconds) {
    int count = 0;
    for (int i = 0; i < seconds; i++) {
        advance_clock(fixture, GYRE_SECONDS(1));
        for (; is_readable(manager.fd); count++)
            assert_string_equal(receive_message(), "WATCHDOG=1");
    }
    return count;
}

static void expect_main_pid() {
    char expected[64];
    (void)snprintf(expected, sizeof expected, "MAINPID=%d\nREADY=1", (int)getpid());
    assert_string_equal(receive_message(), expected);
}

static void expect_reloading(int64_t earliest_time) {
    static const char prefix[] = "RELOADING=1\nMONOTONIC_USEC=";
    const char *text = receive_message();
    assert_memory_equal(text, prefix, strlen(prefix));
    assert_in_range(strtoll(text + strlen(prefix), nullptr, 10), earliest_time / 1000,
                    gyre_now() / 1000);
}

static void each_state_is_one_datagram_and_a_shutdown_sends_stopping_once(void **) {
    gyre_group *group = start_group(fixture, 3);
    start_notifier((gyre_systemd_options){.group = group});
    assert_ok(gyre_systemd_notify_ready(notifier));
    assert_string_equal(receive_message(), "READY=1");
    assert_ok(gyre_systemd_notify(notifier, "STATUS=3 clients"));
    assert_string_equal(receive_message(), "STATUS=3 clients");
    int64_t start_time = gyre_now();
    assert_ok(gyre_systemd_notify_reloading(notifier));
    expect_reloading(start_time);
    assert_status(gyre_systemd_notify(notifier, ""), -EINVAL);
    assert_int_equal(count_pings(5), 0);
    assert_ok(gyre_group_free(group));
    assert_string_equal(receive_message(), "STOPPING=1");
    assert_ok(gyre_systemd_notify_stopping(notifier));
    assert_string_equal(receive_message(), "");
}

static void a_process_that_was_never_ready_does_not_send_stopping(void **) {
    start_notifier((gyre_systemd_options){});
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    assert_string_equal(receive_message(), "");
    assert_ok(gyre_systemd_notify_stopping(notifier));
    assert_string_equal(receive_message(), "STOPPING=1");
}

static void pings_follow_the_environment_and_stop_when_the_notifier_is_freed(void **) {
    setenv("WATCHDOG_USEC", "4000000", 1);
    start_notifier((gyre_systemd_options){});
    assert_string_equal(receive_message(), "WATCHDOG=1");
    assert_int_equal(count_pings(8), 8);
    start_notifier((gyre_systemd_options){.watchdog_timeout = GYRE_SECONDS(8)});
    assert_int_equal(count_pings(8), 1 + 4);
    start_notifier((gyre_systemd_options){.watchdog_timeout = GYRE_OFF});
    assert_int_equal(count_pings(8), 0);
    setenv("WATCHDOG_PID", "2147483647", 1);
    start_notifier((gyre_systemd_options){});
    assert_int_equal(count_pings(8), 0);
}

static void pings_stop_while_one_loop_is_stalled(void **) {
    gyre_group *group = start_group(fixture, 2);
    latch stall = {};
    start_notifier((gyre_systemd_options){.group = group, .watchdog_timeout = GYRE_MS(4)});
    wait_until(count_pings(1));
    assert_ok(gyre_loop_call(gyre_group_loop(group, 1), wait_for_latch, &stall, nullptr));
    wait_until(stall.waiter_count);
    /* The stalled loop may have run once since the last ping. */
    int ping_count = count_pings(1);
    for (int i = 0; i < 10; i++) {
        uint64_t fired_count = get_loop_stats(gyre_group_loop(group, 0)).timers_fired;
        wait_until(get_loop_stats(gyre_group_loop(group, 0)).timers_fired > fired_count);
        ping_count += count_pings(1);
    }
    stall.open = true;
    assert_in_range(ping_count, 0, 2);
    wait_until(count_pings(1));
    /* A loop that has shut down is not stalled. */
    assert_ok(gyre_group_free(group));
    count_pings(1);
    assert_int_equal(count_pings(3), 3);
}

static void pings_continue_during_a_drain(void **) {
    gyre_hold *hold = nullptr;
    start_notifier((gyre_systemd_options){.watchdog_timeout = GYRE_SECONDS(4)});
    assert_int_equal(count_pings(1), 2);
    assert_ok(gyre_hold_new(fixture->loop, nullptr, nullptr, &hold));
    assert_ok(gyre_loop_shutdown(fixture->loop, 0, GYRE_FOREVER, nullptr));
    assert_int_equal(count_pings(3), 3);
    gyre_hold_free(hold);
    run_until(fixture, gyre_loop_state(fixture->loop) == GYRE_TERMINATED);
}

static void a_full_queue_drops_pings_and_a_closed_socket_is_an_error(void **) {
    start_notifier((gyre_systemd_options){.watchdog_timeout = GYRE_SECONDS(4)});
    for (int i = 0; i < 10'000 && !fixture->log.lines; i++) advance_clock(fixture, GYRE_SECONDS(1));
    assert_true(log_contains(&fixture->log, "could not send WATCHDOG=1"));
    close(manager.fd);
    assert_status(gyre_systemd_notify_ready(notifier), -ECONNREFUSED);
    manager = open_plain_socket(manager.text, SOCK_DGRAM);
    assert_int_equal(count_pings(2), 2);
}

/* Sends numbered messages until systemd's queue and the backlog are full. Returns their number. */
static int fill_backlog() {
    char state[32];
    for (int count = 0;; count++) {
        (void)snprintf(state, sizeof state, "STATUS=%d", count);
        int error = gyre_systemd_notify(notifier, state);
        if (!error) continue;
        assert_status(error, -ENOBUFS);
        return count;
    }
}

static const char *wait_for_message() {
    wait_until((advance_clock(fixture, GYRE_MS(10)), is_readable(manager.fd)));
    return receive_message();
}

static void expect_numbered_messages(int count) {
    for (int i = 0; i < count; i++)
        assert_int_equal(strtol(wait_for_message() + strlen("STATUS="), nullptr, 10), i);
}

static void messages_wait_in_order_while_the_queue_is_full(void **) {
    start_notifier((gyre_systemd_options){});
    for (int round = 0; round < 2; round++) {
        int count = fill_backlog();
        assert_ok(gyre_systemd_notify_ready(notifier));
        expect_numbered_messages(count);
        assert_string_equal(wait_for_message(), "READY=1");
        advance_clock(fixture, GYRE_SECONDS(1));
        assert_int_equal(get_loop_stats(fixture->loop).timers_waiting, 0);
    }
}

static void *count_messages_until_stopping(void *count) {
    for (const char *text = ""; strcmp(text, "STOPPING=1") != 0; *(int *)count += *text != '\0') {
        sched_yield();
        text = receive_message();
    }
    return nullptr;
}

static void a_shutdown_or_a_free_sends_the_backlog(void **) {
    for (int is_shutdown = 0; is_shutdown < 2; is_shutdown++) {
        start_notifier((gyre_systemd_options){});
        int sent_count = fill_backlog(), received_count = 0;
        assert_ok(gyre_systemd_notify_stopping(notifier));
        pthread_t thread;
        assert_ok(pthread_create(&thread, nullptr, count_messages_until_stopping, &received_count));
        if (is_shutdown) {
            assert_ok(gyre_loop_free(fixture->loop));
            fixture->loop = nullptr;
        } else {
            gyre_systemd_notifier_free(notifier);
            notifier = nullptr;
        }
        pthread_join(thread, nullptr);
        assert_int_equal(received_count, sent_count + 1);
    }
}

static void a_backlog_that_systemd_does_not_receive_is_dropped_and_logged(void **) {
    start_notifier((gyre_systemd_options){});
    fill_backlog();
    gyre_systemd_notifier_free(notifier);
    notifier = nullptr;
    assert_true(log_contains(&fixture->log, "could not notify systemd"));
}

/* Returns the connection of a new process, which has received the sockets. */
static int connect_new_process(const char *handover_address) {
    gyre_address address;
    socklen_t size = 0;
    assert_ok(gyre_address_parse(&address, handover_address, nullptr));
    const struct sockaddr *name = gyre_address_sockaddr(&address, &size);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    int64_t start_time = gyre_now();
    assert_ok(connect(fd, name, size));
    run_until(fixture, is_readable(fd));
    expect_reloading(start_time);
    return fd;
}

static void a_handover_reports_the_reload_and_then_only_the_new_main_pid(void **) {
    /* This process has itself inherited the environment from an earlier one. */
    setenv("WATCHDOG_USEC", "4000000", 1);
    setenv("WATCHDOG_PID", "2147483647", 1);
    const char *address = create_unix_address();
    gyre_handover *handover = nullptr;
    assert_ok(gyre_handover_new(&(gyre_handover_options){.loop = fixture->loop, .address = address},
                                &handover));
    start_notifier((gyre_systemd_options){.handover = handover});
    gyre_systemd_notifier *second = nullptr;
    assert_status(
        gyre_systemd_notifier_new(
            &(gyre_systemd_options){.loop = fixture->loop, .handover = handover}, &second),
        -EEXIST);
    assert_int_equal(count_pings(3), 0);
    assert_ok(gyre_handover_ready(handover));
    assert_ok(gyre_systemd_notify_ready(notifier));
    expect_main_pid();

    close(connect_new_process(address));
    run_until(fixture, is_readable(manager.fd));
    assert_string_equal(receive_message(), "READY=1");
    assert_int_equal(count_pings(3), 3);

    int fd = connect_new_process(address);
    assert_int_equal(send(fd, "R", 1, 0), 1);
    assert_ok(run_until_complete(fixture, gyre_handover_replaced(handover)));
    expect_main_pid();
    close(fd);
    gyre_handover_free(handover);
    assert_int_equal(count_pings(3), 0);
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    assert_string_equal(receive_message(), "");
}

static void without_systemd_nothing_is_sent_and_malformed_variables_are_named(void **) {
    gyre_systemd_options options = {.loop = fixture->loop};
    static const char *const cases[][2] = {
        {"WATCHDOG_PID", "me"}, {"WATCHDOG_USEC", "-1"}, {"NOTIFY_SOCKET", "vsock:2:1"}};
    setenv("WATCHDOG_USEC", "99999999999999999999", 1);
    fixture->heap.fail_all = true;
    assert_status(gyre_systemd_notifier_new(&options, &notifier), -ENOMEM);
    fixture->heap.fail_all = false;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv(cases[i][0], cases[i][1], 1);
        assert_status(gyre_systemd_notifier_new(&options, &notifier), -EINVAL);
        assert_true(log_contains(&fixture->log, cases[i][0]));
    }
    unsetenv("NOTIFY_SOCKET");
    start_notifier((gyre_systemd_options){.watchdog_timeout = GYRE_SECONDS(1)});
    assert_ok(gyre_systemd_notify_ready(notifier));
    assert_int_equal(count_pings(2), 0);
    assert_int_equal(get_loop_stats(fixture->loop).timers_waiting, 0);
}

#define manager_test(function)                                                                     \
    cmocka_unit_test_setup_teardown(function, set_up_manager, tear_down_manager)

int main() {
    const struct CMUnitTest tests[] = {
        manager_test(each_state_is_one_datagram_and_a_shutdown_sends_stopping_once),
        manager_test(a_process_that_was_never_ready_does_not_send_stopping),
        manager_test(pings_follow_the_environment_and_stop_when_the_notifier_is_freed),
        manager_test(pings_stop_while_one_loop_is_stalled),
        manager_test(pings_continue_during_a_drain),
        manager_test(a_full_queue_drops_pings_and_a_closed_socket_is_an_error),
        manager_test(messages_wait_in_order_while_the_queue_is_full),
        manager_test(a_shutdown_or_a_free_sends_the_backlog),
        manager_test(a_backlog_that_systemd_does_not_receive_is_dropped_and_logged),
        manager_test(a_handover_reports_the_reload_and_then_only_the_new_main_pid),
        manager_test(without_systemd_nothing_is_sent_and_malformed_variables_are_named),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
