/* Modes and sizes of a real pseudo-terminal, and its restoration however the program ends. */
#include "os/process/process_fixture.h"
#include <fcntl.h>
#include <gyre/pipe.h>
#include <gyre/terminal.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    int master_fd, slave_fd;
    struct termios original;
} pseudo_terminal;

static struct termios get_settings(const pseudo_terminal *pty) {
    struct termios settings = {};
    assert_int_equal(tcgetattr(pty->slave_fd, &settings), 0);
    return settings;
}

static pseudo_terminal open_pty() {
    pseudo_terminal pty = {};
    assert_int_equal(openpty(&pty.master_fd, &pty.slave_fd, nullptr, nullptr, nullptr), 0);
    pty.original = get_settings(&pty);
    return pty;
}

static void close_pty(const pseudo_terminal *pty) {
    close(pty->master_fd);
    close(pty->slave_fd);
}

static bool is_original(const pseudo_terminal *pty) {
    struct termios now = get_settings(pty);
    return now.c_iflag == pty->original.c_iflag && now.c_oflag == pty->original.c_oflag &&
           now.c_lflag == pty->original.c_lflag && !memcmp(now.c_cc, pty->original.c_cc, NCCS);
}

static gyre_terminal *create_terminal(process_fixture *self, int fd,
                                      gyre_terminal_options options) {
    gyre_terminal *terminal = nullptr;
    assert_ok(gyre_terminal_new(self->fixture->loop, fd, &options, &terminal));
    return terminal;
}

static void raw_mode_delivers_each_byte_and_is_undone(void **state) {
    process_fixture *self = *state;
    pseudo_terminal pty = open_pty();
    gyre_terminal *terminal =
        create_terminal(self, pty.slave_fd, (gyre_terminal_options){.mode = GYRE_TERMINAL_RAW});
    const gyre_channel_options options = {.handler = &recording_handler, .arg = &self->output};
    assert_ok(gyre_pipe_open(self->fixture->loop, pty.slave_fd, -1, &options, nullptr));
    assert_int_equal(write(pty.master_fd, "\3", 1), 1);
    run_stepping_until(self, 0, self->output.reads);
    assert_string_equal(self->output.input, "\3|");
    assert_true(get_settings(&pty).c_oflag & OPOST);
    assert_ok(gyre_terminal_set_mode(terminal, GYRE_TERMINAL_BINARY));
    assert_false(get_settings(&pty).c_oflag & OPOST);
    assert_ok(gyre_terminal_set_mode(terminal, GYRE_TERMINAL_NO_ECHO));
    assert_int_equal(get_settings(&pty).c_lflag & (ECHO | ICANON | ISIG), ICANON | ISIG);
    assert_ok(gyre_terminal_free(terminal));
    assert_true(is_original(&pty));
    assert_true(signal(SIGTERM, SIG_DFL) == SIG_DFL);
    close_pty(&pty);
    run_stepping_until(self, 0, self->output.closed);
    assert_int_equal(self->output.cause, GYRE_CLOSED_BY_EOF);
}

static void the_end_of_the_loop_restores_the_terminal(void **state) {
    process_fixture *self = *state;
    pseudo_terminal pty = open_pty();
    gyre_terminal *terminal =
        create_terminal(self, pty.slave_fd, (gyre_terminal_options){.mode = GYRE_TERMINAL_RAW});
    assert_false(is_original(&pty));
    assert_ok(gyre_loop_shutdown(self->fixture->loop, 0, GYRE_FOREVER, nullptr));
    assert_ok(gyre_loop_run(self->fixture->loop));
    assert_true(is_original(&pty));
    assert_status(gyre_terminal_set_mode(terminal, GYRE_TERMINAL_RAW), GYRE_ESHUTDOWN);
    assert_ok(gyre_terminal_free(terminal));
    close_pty(&pty);
}

/* Runs in a forked child. `signal_number` 0 means exit. */
[[noreturn]] static void end_in_raw_mode(int fd, int signal_number, bool leave_fatal_signals) {
    static gyre_loop *loop;
    static gyre_terminal *terminal;
    const gyre_terminal_options options = {.mode = GYRE_TERMINAL_RAW,
                                           .leave_fatal_signals = leave_fatal_signals};
    setrlimit(RLIMIT_CORE, &(struct rlimit){});
    if (signal_number) (void)signal(signal_number, SIG_DFL);
    if (gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &loop) ||
        gyre_terminal_new(loop, fd, &options, &terminal) || raise(signal_number))
        _exit(1);
    exit(0);
}

static bool is_restored_after(int signal_number, bool leave_fatal_signals) {
    pseudo_terminal pty = open_pty();
    int status = -1;
    (void)fflush(nullptr);
    if (fork() == 0) end_in_raw_mode(pty.slave_fd, signal_number, leave_fatal_signals);
    wait(&status);
    assert_int_equal(status & ~WCOREFLAG, W_EXITCODE(0, signal_number));
    bool is_restored = is_original(&pty);
    close_pty(&pty);
    return is_restored;
}

static void an_exit_or_a_fatal_signal_restores_the_terminal(void **) {
    assert_true(is_restored_after(0, true));
    assert_true(is_restored_after(SIGTERM, false));
    assert_true(is_restored_after(SIGABRT, false));
    assert_false(is_restored_after(SIGTERM, true));
}

static void only_the_process_that_changed_a_mode_restores_it(void **state) {
    pseudo_terminal pty = open_pty();
    gyre_terminal *terminal =
        create_terminal(*state, pty.slave_fd, (gyre_terminal_options){.mode = GYRE_TERMINAL_RAW});
    if (fork() == 0) {
        gyre_terminal_restore_all();
        _exit(0);
    }
    wait(nullptr);
    assert_false(is_original(&pty));
    gyre_terminal_restore_all();
    assert_true(is_original(&pty));
    /* As after Ctrl-Z and fg. */
    assert_int_equal(raise(SIGCONT), 0);
    run_stepping_until((process_fixture *)*state, 0, !is_original(&pty));
    assert_ok(gyre_terminal_free(terminal));
    close_pty(&pty);
}

static void record_size(void *destination, gyre_terminal_size size) {
    *(gyre_terminal_size *)destination = size;
}

static void a_changed_size_is_reported_once(void **state) {
    process_fixture *self = *state;
    pseudo_terminal pty = open_pty();
    gyre_terminal_size size = {};
    gyre_terminal *terminal = create_terminal(
        self, pty.slave_fd, (gyre_terminal_options){.on_resize = record_size, .arg = &size});
    assert_true(is_original(&pty));
    assert_ok(
        gyre_terminal_set_size(pty.master_fd, (gyre_terminal_size){.columns = 132, .rows = 43}));
    assert_int_equal(raise(SIGWINCH), 0); /* The test is not in this terminal's session. */
    run_stepping_until(self, 0, size.columns);
    assert_true(size.columns == 132 && size.rows == 43);
    size.columns = 0;
    assert_int_equal(raise(SIGWINCH), 0);
    run_until_idle(self->fixture);
    assert_int_equal(size.columns, 0);
    assert_ok(gyre_terminal_free(terminal));
    close_pty(&pty);
}

static void a_child_on_a_pseudo_terminal_sees_its_size_and_ctrl_c(void **state) {
    process_fixture *self = *state;
    pseudo_terminal pty = open_pty();
    assert_ok(
        gyre_terminal_set_size(pty.master_fd, (gyre_terminal_size){.columns = 80, .rows = 24}));
    spawn_recorded(self, (gyre_process_options){.arguments = SHELL("stty size </dev/tty; exec cat"),
                                                .input.fd = GYRE_FD(pty.slave_fd),
                                                .group = GYRE_PROCESS_NEW_SESSION});
    run_stepping_until(self, 0, self->output.reads);
    assert_int_equal(write(pty.master_fd, "a\n", 2), 2);
    run_stepping_until(self, 0, self->output.reads == 2);
    assert_string_equal(self->output.input, "24 80|a|");
    assert_int_equal(write(pty.master_fd, "\3", 1), 1);
    assert_int_equal(wait_for_result(self, 0)->signal_number, SIGINT);
    close_pty(&pty);
}

static void misuse_is_refused(void **state) {
    process_fixture *self = *state;
    gyre_loop *loop = self->fixture->loop;
    pseudo_terminal pty = open_pty();
    const gyre_terminal_options raw = {.mode = GYRE_TERMINAL_RAW};
    gyre_terminal *terminal = create_terminal(self, pty.slave_fd, raw), *second = nullptr;
    int null_fd = open("/dev/null", O_RDONLY);
    assert_status(gyre_terminal_new(loop, pty.slave_fd, &raw, &second), -EBUSY);
    assert_status(gyre_terminal_new(loop, null_fd, nullptr, &second), -ENOTTY);
    assert_status(gyre_terminal_new(loop, -1, nullptr, &second), -EBADF);
    assert_status(gyre_terminal_get_size(null_fd, &(gyre_terminal_size){}), -ENOTTY);
    assert_status(gyre_terminal_set_size(pty.master_fd, (gyre_terminal_size){.rows = -1}), -EINVAL);
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
    assert_status(gyre_terminal_set_mode(terminal, (gyre_terminal_mode)9), -EINVAL);
    assert_true(log_contains(&self->fixture->log, "gyre_terminal_set_mode: mode is 9"));
    assert_ok(gyre_terminal_set_mode(terminal, GYRE_TERMINAL_ORIGINAL));
    assert_true(is_original(&pty));
    assert_ok(gyre_terminal_free(terminal));
    close(null_fd);
    close_pty(&pty);
}

int main() {
    const struct CMUnitTest tests[] = {
        process_test(raw_mode_delivers_each_byte_and_is_undone),
        process_test(the_end_of_the_loop_restores_the_terminal),
        cmocka_unit_test(an_exit_or_a_fatal_signal_restores_the_terminal),
        process_test(only_the_process_that_changed_a_mode_restores_it),
        process_test(a_changed_size_is_reported_once),
        process_test(a_child_on_a_pseudo_terminal_sees_its_size_and_ctrl_c),
        process_test(misuse_is_refused),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
