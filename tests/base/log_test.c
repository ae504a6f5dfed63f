#include "base/log.h"
#include "support/test.h"
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static gyre__log create_log(loop_fixture *fixture, const char *name) {
    gyre__log log;
    gyre__log_init(&log, get_logger_interface(&fixture->log), name);
    return log;
}

static void control_characters_cannot_forge_a_line(void **state) {
    loop_fixture *fixture = *state;
    gyre__log log = create_log(fixture, "na\nme");
    gyre__log_write(&log, GYRE_LOG_ERROR, "%s", "a\r\n\033[1m\177 caf\xc3\xa9");
    assert_string_equal(fixture->log.text, "na?me: a???[1m? caf\xc3\xa9\n");
}

static void a_long_line_is_truncated(void **state) {
    loop_fixture *fixture = *state;
    gyre__log log = create_log(fixture, "name");
    gyre__log_write(&log, GYRE_LOG_ERROR, "%5000d", 1);
    assert_in_range(strlen(fixture->log.text), 100, 1000);
}

/* Contract: error-logging */
static void lines_above_the_rate_limit_are_dropped_and_counted(void **state) {
    loop_fixture *fixture = *state;
    gyre__log log = create_log(fixture, "name");
    gyre__log_rate_limit limit = {};
    int allowed_count = 0;
    for (int i = 0; i < 1000; i++) allowed_count += gyre__log_try_acquire(&log, &limit, GYRE_MS(i));
    assert_int_equal(allowed_count, 5);
    assert_true(gyre__log_try_acquire(&log, &limit, GYRE_MINUTES(1)));
    assert_string_equal(fixture->log.text, "name: 995 more lines were dropped\n");
}

static void log_to_fd(int fd) {
    gyre__log log;
    gyre__log_init(&log, (gyre_logger){}, "name");
    int saved_stderr = dup(STDERR_FILENO);
    dup2(fd, STDERR_FILENO);
    gyre__log_write(&log, GYRE_LOG_WARNING, "hello");
    dup2(saved_stderr, STDERR_FILENO);
    close(saved_stderr);
    clearerr(stderr);
}

static volatile sig_atomic_t sigpipe_count;

static void count_sigpipe(int) {
    sigpipe_count++;
}

static void the_default_logger_writes_to_standard_error_and_raises_no_sigpipe(void **) {
    int pipe_fds[2];
    char line[64] = "";
    assert_ok(sigaction(SIGPIPE, &(struct sigaction){.sa_handler = count_sigpipe}, nullptr));
    assert_ok(pipe(pipe_fds));
    log_to_fd(pipe_fds[1]);
    assert_true(read(pipe_fds[0], line, sizeof line - 1) > 0);
    assert_string_equal(line, "warning: name: hello\n");
    close(pipe_fds[0]);
    log_to_fd(pipe_fds[1]);
    assert_int_equal(sigpipe_count, 0);

    /* A SIGPIPE that was already pending is still delivered. */
    sigset_t signal_set;
    sigemptyset(&signal_set);
    sigaddset(&signal_set, SIGPIPE);
    assert_ok(pthread_sigmask(SIG_BLOCK, &signal_set, nullptr));
    assert_ok(raise(SIGPIPE));
    log_to_fd(pipe_fds[1]);
    assert_ok(pthread_sigmask(SIG_UNBLOCK, &signal_set, nullptr));
    assert_int_equal(sigpipe_count, 1);
    close(pipe_fds[1]);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(control_characters_cannot_forge_a_line),
        loop_test(a_long_line_is_truncated),
        loop_test(lines_above_the_rate_limit_are_dropped_and_counted),
        cmocka_unit_test(the_default_logger_writes_to_standard_error_and_raises_no_sigpipe),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
