/* Backend selection, and the reason that gyre_loop_backend reports. */
#include "support/spy.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int create_loop(loop_fixture *fixture, gyre_backend backend) {
    gyre_loop_options options =
        get_fixture_options(fixture, (gyre_loop_options){.backend = backend, .caller_run = true});
    gyre_loop_free(fixture->loop);
    fixture->loop = nullptr;
    return gyre_loop_new(&options, &fixture->loop);
}

static void require_io_uring(loop_fixture *fixture) {
    if (create_loop(fixture, GYRE_BACKEND_IO_URING)) skip();
}

static bool has_backend(const loop_fixture *fixture, gyre_backend backend,
                        const char *expected_reason) {
    const char *reason = nullptr;
    return gyre_loop_backend(fixture->loop, &reason) == backend && strstr(reason, expected_reason);
}

static void auto_selects_io_uring_if_available(void **state) {
    require_io_uring(*state);
    unsetenv("GYRE_BACKEND");
    assert_ok(create_loop(*state, GYRE_BACKEND_AUTO));
    if (has_backend(*state, GYRE_BACKEND_EPOLL, "iowait")) skip();
    assert_true(has_backend(*state, GYRE_BACKEND_IO_URING, "faster"));
}

static void the_environment_variable_applies_only_to_auto(void **state) {
    require_io_uring(*state);
    setenv("GYRE_BACKEND", " EPOLL\r\n", 1);
    assert_ok(create_loop(*state, GYRE_BACKEND_AUTO));
    assert_true(has_backend(*state, GYRE_BACKEND_EPOLL, "GYRE_BACKEND"));
    assert_ok(create_loop(*state, GYRE_BACKEND_IO_URING));
    assert_true(has_backend(*state, GYRE_BACKEND_IO_URING, "asked"));
    setenv("GYRE_BACKEND", "io_uring", 1);
    assert_ok(create_loop(*state, GYRE_BACKEND_AUTO));
    assert_true(has_backend(*state, GYRE_BACKEND_IO_URING, "GYRE_BACKEND"));
    assert_ok(create_loop(*state, GYRE_BACKEND_EPOLL));
    assert_true(has_backend(*state, GYRE_BACKEND_EPOLL, "asked"));
}

static void an_unknown_backend_is_rejected(void **state) {
    loop_fixture *fixture = *state;
    setenv("GYRE_BACKEND", "epoll2", 1);
    assert_status(create_loop(fixture, GYRE_BACKEND_AUTO), -EINVAL);
    assert_true(log_contains(&fixture->log, "GYRE_BACKEND has an unknown value"));
    assert_status(create_loop(fixture, (gyre_backend)7), -EINVAL);
    assert_ok(create_loop(fixture, GYRE_BACKEND_EPOLL));
    assert_status(gyre_loop_switch_backend(fixture->loop, (gyre_backend)7, nullptr), -EINVAL);
}

static bool deny_syscall(long syscall_number, int error) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)syscall_number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (unsigned)error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT_OF(rules), rules};
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

typedef struct {
    long syscall_number;
    int error;
    const char *reason;
} syscall_denial;

/* Runs in a child process, which cannot assert. Returns the number of the failed step, or 0. */
static int check_fallback(loop_fixture *fixture, const syscall_denial *denial) {
    spy task = {};
    gyre_future *switched = nullptr;
    int fd_count = count_descriptors();
    if (!deny_syscall(denial->syscall_number, denial->error)) return 1;
    if (create_loop(fixture, GYRE_BACKEND_IO_URING) != -denial->error) return 2;
    if (!log_contains(&fixture->log, denial->reason) || count_descriptors() != fd_count) return 3;
    if (create_loop(fixture, GYRE_BACKEND_AUTO) ||
        !has_backend(fixture, GYRE_BACKEND_EPOLL, denial->reason))
        return 4;
    if (gyre_loop_switch_backend(fixture->loop, GYRE_BACKEND_IO_URING, &switched)) return 5;
    gyre_loop_submit(fixture->loop, spy_task, &task);
    while (!task.calls) gyre_loop_run_once(fixture->loop, 0);
    if (gyre_future_status(switched) != -denial->error ||
        !has_backend(fixture, GYRE_BACKEND_EPOLL, ""))
        return 6;
    setenv("GYRE_BACKEND", "io_uring", 1);
    return create_loop(fixture, GYRE_BACKEND_AUTO) == -denial->error ? 0 : 7;
}

static void auto_falls_back_to_epoll_and_an_explicit_backend_does_not(void **state) {
    static const syscall_denial denials[] = {
        {SYS_io_uring_setup, EPERM, "seccomp"},       {SYS_io_uring_setup, ENOSYS, "lacks it"},
        {SYS_io_uring_setup, ENOMEM, "memory limit"}, {SYS_io_uring_setup, EINVAL, "6.1"},
        {SYS_io_uring_enter, EPERM, "seccomp"},       {SYS_io_uring_register, EPERM, "seccomp"},
    };
    loop_fixture *fixture = *state;
    require_io_uring(fixture);
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    unsetenv("GYRE_BACKEND");
    for (size_t i = 0; i < COUNT_OF(denials); i++) {
        int status = -1;
        pid_t child = fork();
        if (child == 0) _exit(check_fallback(fixture, &denials[i]));
        while (waitpid(child, &status, 0) < 0) assert_int_equal(errno, EINTR);
        assert_true(WIFEXITED(status));
        assert_int_equal(WEXITSTATUS(status), 0);
    }
}

static void auto_avoids_io_uring_under_valgrind(void **state) {
    unsetenv("GYRE_BACKEND");
    setenv("LD_PRELOAD", "/usr/libexec/valgrind/vgpreload_core-amd64-linux.so", 1);
    assert_ok(create_loop(*state, GYRE_BACKEND_AUTO));
    unsetenv("LD_PRELOAD");
    assert_true(has_backend(*state, GYRE_BACKEND_EPOLL, "Valgrind"));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(auto_selects_io_uring_if_available),
        loop_test(the_environment_variable_applies_only_to_auto),
        loop_test(an_unknown_backend_is_rejected),
        loop_test(auto_falls_back_to_epoll_and_an_explicit_backend_does_not),
        loop_test(auto_avoids_io_uring_under_valgrind),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
