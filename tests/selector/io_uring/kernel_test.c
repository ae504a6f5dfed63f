/* The io_uring backend on kernels that lack a feature or reject a submission. Replacements for two
 * liburing functions simulate those kernels. */
#include "support/test_connection.h"
#include <stdlib.h>
#include <string.h>

#if __has_include(<liburing.h>)

#include <dlfcn.h>
#include <liburing.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FEATURE_NO_IOWAIT = 1 << 17, ENTER_NO_IOWAIT = 1 << 7 };

typedef struct {
    bool lacks_no_iowait, lacks_receive_limit, rejects_submissions;
    struct io_uring *ring;
    int wait_count, iowait_count;
} kernel_state;

static kernel_state kernel;

int io_uring_queue_init_params(unsigned entries, struct io_uring *ring, struct io_uring_params *p) {
    int (*original)(unsigned, struct io_uring *, struct io_uring_params *) =
        dlsym(RTLD_NEXT, __func__);
    int error = original(entries, ring, p);
    if (kernel.lacks_no_iowait) ring->features &= ~(unsigned)FEATURE_NO_IOWAIT;
    kernel.ring = ring;
    return error;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
int io_uring_enter2(unsigned fd, unsigned to_submit, unsigned min_complete, unsigned flags,
                    sigset_t *sig, size_t sz) {
    if (kernel.rejects_submissions && to_submit) return -EBUSY;
    if (kernel.lacks_no_iowait && flags & ENTER_NO_IOWAIT) return -EINVAL;
    kernel.wait_count += min_complete > 0;
    kernel.iowait_count += min_complete > 0 && !(flags & ENTER_NO_IOWAIT);
    for (unsigned i = 1; kernel.lacks_receive_limit && i <= to_submit; i++) {
        struct io_uring_sq *queue = &kernel.ring->sq;
        struct io_uring_sqe *sqe = &queue->sqes[(queue->sqe_tail - i) & queue->ring_mask];
        /* A non-zero `addr2` makes every kernel return EINVAL. */
        if (sqe->opcode == IORING_OP_RECV && sqe->file_index) sqe->addr2 = 1;
    }
    long result = syscall(SYS_io_uring_enter, fd, to_submit, min_complete, flags, sig, sz);
    return result < 0 ? -errno : (int)result;
}

static void start_or_skip(loop_fixture *fixture, kernel_state simulated) {
    gyre_loop_options options = get_fixture_options(
        fixture, (gyre_loop_options){.backend = GYRE_BACKEND_IO_URING,
                                     .caller_run = true,
                                     .clock = get_clock_interface(&fixture->clock)});
    kernel = simulated;
    if (gyre_loop_new(&options, &fixture->loop)) skip();
}

static void an_idle_loop_is_not_accounted_as_iowait(void **state) {
    start_or_skip(*state, (kernel_state){});
    if (!(kernel.ring->features & FEATURE_NO_IOWAIT)) skip();
    assert_sleeps(*state);
    assert_true(kernel.wait_count > 0);
    assert_int_equal(kernel.iowait_count, 0);
}

static void only_auto_selects_epoll_where_iowait_is_unavoidable(void **state) {
    loop_fixture *fixture = *state;
    const char *reason = nullptr;
    start_or_skip(fixture, (kernel_state){.lacks_no_iowait = true});
    assert_sleeps(fixture);
    assert_int_equal(gyre_loop_backend(fixture->loop, nullptr), GYRE_BACKEND_IO_URING);
    assert_ok(gyre_loop_free(fixture->loop));
    unsetenv("GYRE_BACKEND");
    assert_int_equal(gyre_loop_backend(start_manual_loop(fixture, (gyre_loop_options){}), &reason),
                     GYRE_BACKEND_EPOLL);
    assert_non_null(strstr(reason, "iowait"));
    assert_int_equal(fixture->log.lines, 0);
}

static void receives_are_single_shot_where_a_multishot_has_no_limit(void **state) {
    enum { TOTAL_SIZE = 1 << 20 };
    loop_fixture *fixture = *state;
    test_connection connection = {.fixture = fixture, .on_read = echo_input};
    start_or_skip(fixture, (kernel_state){.lacks_receive_limit = true});
    open_unix_connection(&connection, (gyre_channel_options){});
    for (int64_t deadline = gyre_now() + TEST_TIMEOUT;
         !peer_receive_pattern(&connection.peer, TOTAL_SIZE);) {
        long read_count = connection.reads;
        peer_send_pattern(&connection.peer, TOTAL_SIZE);
        assert_ok(gyre_loop_run_once(fixture->loop, 0));
        assert_in_range(connection.reads - read_count, 0, 1);
        assert_true(gyre_now() < deadline);
    }
    peer_shutdown_output(&connection.peer);
    run_until(fixture, connection.closed);
    assert_ok(connection.error);
    finish_connection(&connection);
}

static void a_cancel_that_finds_the_submission_queue_full_is_retried(void **state) {
    loop_fixture *fixture = *state;
    test_connection closing = {.fixture = fixture},
                    surviving = {.fixture = fixture, .on_read = echo_input};
    start_or_skip(fixture, (kernel_state){});
    open_unix_connection(&closing, (gyre_channel_options){});
    open_unix_connection(&surviving, (gyre_channel_options){});
    run_until_idle(fixture);
    for (struct io_uring_sqe *sqe = nullptr; (sqe = io_uring_get_sqe(kernel.ring));)
        *sqe = (struct io_uring_sqe){.opcode = IORING_OP_NOP};
    kernel.rejects_submissions = true;
    gyre_channel_abort(closing.channel, -ECONNABORTED);
    run_until(fixture, closing.closed);
    kernel.rejects_submissions = false;
    /* A request that was left in the kernel would keep the socket open. */
    run_until(fixture, peer_read_to_eof(&closing.peer));
    run_until(fixture,
              peer_send_pattern(&surviving.peer, 1) && peer_receive_pattern(&surviving.peer, 1));
    finish_connection(&closing);
    finish_connection(&surviving);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(an_idle_loop_is_not_accounted_as_iowait),
        loop_test(only_auto_selects_epoll_where_iowait_is_unavoidable),
        loop_test(receives_are_single_shot_where_a_multishot_has_no_limit),
        loop_test(a_cancel_that_finds_the_submission_queue_full_is_retried),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}

#else

int main() {
    return 77; /* CTest's SKIP_RETURN_CODE */
}

#endif
