#include "support/test.h"
#include <fcntl.h>
#include <gyre/handover.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Opens descriptors 3, 4 and 5, and sets the variables that systemd would set for them. */
static int pass_three_sockets(void **) {
    char pid[16];
    (void)snprintf(pid, sizeof pid, "%d", (int)getpid());
    for (int fd = 3; fd <= 5; fd++) {
        close(fd);
        assert_int_equal(socket(AF_UNIX, SOCK_STREAM, 0), fd);
    }
    return setenv("LISTEN_PID", pid, 1) || setenv("LISTEN_FDS", "3", 1) ||
           setenv("LISTEN_FDNAMES", "web:admin:web", 1);
}

static void sockets_are_found_by_index_and_name_and_become_close_on_exec(void **) {
    assert_int_equal(gyre_systemd_socket(nullptr, 1), 4);
    for (int fd = 3; fd <= 5; fd++) assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(gyre_systemd_socket("admin", 0), 4);
    assert_int_equal(gyre_systemd_socket("web", 1), 5);
    assert_status(gyre_systemd_socket("web", 2), -ENOENT);
    assert_status(gyre_systemd_socket("we", 0), -ENOENT);
    close(5);
    assert_status(gyre_systemd_socket(nullptr, 2), -EBADF);
    unsetenv("LISTEN_FDNAMES");
    assert_int_equal(gyre_systemd_socket("unknown", 0), 3);
}

static void variables_that_are_malformed_or_for_another_pid_give_no_socket(void **state) {
    struct {
        const char *variable, *value;
        int error;
    } cases[] = {
        {"LISTEN_PID", "0", -ENOENT},           {"LISTEN_PID", "me", -EINVAL},
        {"LISTEN_FDS", "0", -ENOENT},           {"LISTEN_FDS", "-1", -EINVAL},
        {"LISTEN_FDS", "99999999999", -EINVAL}, {"LISTEN_FDNAMES", "web", -EINVAL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        pass_three_sockets(state);
        setenv(cases[i].variable, cases[i].value, 1);
        assert_status(gyre_systemd_socket(nullptr, 0), cases[i].error);
        assert_int_equal(fcntl(3, F_GETFD), 0);
    }
    unsetenv("LISTEN_PID");
    assert_status(gyre_systemd_socket(nullptr, 0), -ENOENT);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(sockets_are_found_by_index_and_name_and_become_close_on_exec,
                               pass_three_sockets),
        cmocka_unit_test(variables_that_are_malformed_or_for_another_pid_give_no_socket),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
