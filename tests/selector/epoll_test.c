/* The epoll selector, without a loop. */
#include "selector/epoll.h"
#include "support/dispatch.h"
#include "support/socket_pair.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

static gyre_allocator allocator;
static gyre__selector *selector;
static int completion_count;

static int open_selector(loop_fixture *fixture) {
    allocator = get_allocator_interface(&fixture->heap);
    completion_count = 0;
    return gyre__epoll_provider.open(&gyre__epoll_provider, &allocator, nullptr, &selector);
}

static gyre__wait_report wait_for_events(int64_t duration) {
    gyre__wait_report report = {};
    int64_t now = gyre_now();
    assert_ok(selector->methods->wait(selector, now, now + duration, &report));
    return report;
}

static void count_completion(gyre__io *, unsigned) {
    completion_count++;
}

static gyre__io make_read_operation(int fd) {
    static const gyre__io_callbacks callbacks = {.on_ready = count_completion};
    return (gyre__io){.callbacks = &callbacks, .fd = fd, .interest = GYRE_READABLE};
}

static void wake_ups_end_one_wait_and_a_deadline_the_next(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(open_selector(fixture));
    for (int round = 0; round < 3; round++) {
        selector->methods->wake(selector);
        selector->methods->wake(selector);
        int64_t start = gyre_now();
        assert_true(wait_for_events(TEST_TIMEOUT).has_internal_event);
        assert_true(gyre_now() - start < TEST_TIMEOUT);
        start = gyre_now();
        assert_true(wait_for_events(GYRE_MS(2)).has_internal_event);
        assert_true(gyre_now() - start >= GYRE_MS(2));
    }
    selector->methods->close(selector);
}

static void ignore_signal(int) {
}

/* Contract: selector-health */
static void a_signal_ends_a_wait_as_an_internal_event(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(open_selector(fixture));
    assert_ok(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, nullptr));
    assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, nullptr));
    gyre__wait_report report = wait_for_events(TEST_TIMEOUT);
    assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){}, nullptr));
    assert_true(report.has_internal_event);
    selector->methods->close(selector);
}

static void a_cancel_discards_a_collected_completion(void **state) {
    loop_fixture *fixture = *state;
    socket_pair pair;
    assert_ok(open_selector(fixture));
    pair_open(&pair);
    pair_send(&pair);
    gyre__io io = make_read_operation(pair.local_fd);
    assert_ok(selector->methods->start(selector, &io));
    assert_int_equal(wait_for_events(0).completion_count, 1);
    selector->methods->cancel(selector, &io);
    dispatch_all(selector);
    assert_int_equal(completion_count, 0);
    assert_int_equal(wait_for_events(1).stale_event_count, 0);
    selector->methods->close(selector);
    pair_close(&pair);
}

static void an_event_for_a_reused_descriptor_is_stale(void **state) {
    loop_fixture *fixture = *state;
    socket_pair first, second;
    assert_ok(open_selector(fixture));
    pair_open(&first);
    pair_open(&second);
    int reused_fd = dup(first.local_fd);
    gyre__io old_operation = make_read_operation(reused_fd),
             new_operation = make_read_operation(reused_fd);
    assert_ok(selector->methods->start(selector, &old_operation));
    assert_int_equal(dup2(second.local_fd, reused_fd), reused_fd);
    assert_ok(selector->methods->start(selector, &new_operation));
    assert_status(selector->methods->update(selector, &old_operation), -ENOENT);
    selector->methods->cancel(selector, &old_operation);
    pair_send(&first);
    pair_send(&second);
    gyre__wait_report report = wait_for_events(0);
    assert_int_equal(report.stale_event_count, 1);
    assert_int_equal(report.completion_count, 1);
    selector->methods->close(selector);
    close(reused_fd);
    pair_close(&first);
    pair_close(&second);
}

static void all_descriptors_are_served_if_they_exceed_one_wait(void **state) {
    loop_fixture *fixture = *state;
    static gyre__io operations[700];
    socket_pair pair;
    assert_ok(open_selector(fixture));
    pair_open(&pair);
    pair_send(&pair);
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        operations[i] = make_read_operation(dup(pair.local_fd));
        /* A start that fails with -ENOMEM must not leave the descriptor in the epoll set. */
        fixture->heap.fail_all = true;
        int error = selector->methods->start(selector, &operations[i]);
        fixture->heap.fail_all = false;
        assert_ok(error == -ENOMEM ? selector->methods->start(selector, &operations[i]) : error);
    }
    gyre__wait_report report = wait_for_events(0);
    dispatch_all(selector);
    assert_int_equal(report.stale_event_count, 0);
    assert_int_equal(completion_count, report.completion_count);
    assert_true(completion_count + (int)wait_for_events(0).completion_count >=
                (int)COUNT_OF(operations));
    selector->methods->close(selector);
    for (size_t i = 0; i < COUNT_OF(operations); i++) close(operations[i].fd);
    pair_close(&pair);
}

static void opening_without_enough_descriptors_leaks_none(void **state) {
    loop_fixture *fixture = *state;
    struct rlimit original_limit;
    assert_ok(getrlimit(RLIMIT_NOFILE, &original_limit));
    int error = -EMFILE;
    for (rlim_t limit = 0; error == -EMFILE; limit++) {
        assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, original_limit.rlim_max}));
        error = open_selector(fixture);
        assert_ok(setrlimit(RLIMIT_NOFILE, &original_limit));
    }
    assert_ok(error);
    selector->methods->close(selector);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(wake_ups_end_one_wait_and_a_deadline_the_next),
        loop_test(a_signal_ends_a_wait_as_an_internal_event),
        loop_test(a_cancel_discards_a_collected_completion),
        loop_test(an_event_for_a_reused_descriptor_is_stale),
        loop_test(all_descriptors_are_served_if_they_exceed_one_wait),
        loop_test(opening_without_enough_descriptors_leaks_none),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
