#include "os/terminal/saved_settings.h"
#include "util/validator.h"
#include <fcntl.h>
#include <gyre/signals.h>
#include <gyre/terminal.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct gyre_terminal {
    gyre_loop *loop; /* a weak reference */
    int fd;
    gyre_terminal_options options; /* with the current `mode` */
    gyre__saved_settings *saved;   /* null in GYRE_TERMINAL_ORIGINAL */
    gyre_terminal_size size;       /* as last reported */
    gyre_signal *continue_watcher, *resize_watcher;
    bool has_stopped; /* the loop is terminating */
};

int gyre_terminal_get_size(int fd, gyre_terminal_size *size) {
    struct winsize window;
    if (ioctl(fd, TIOCGWINSZ, &window)) return -errno;
    *size = (gyre_terminal_size){.columns = window.ws_col, .rows = window.ws_row};
    return 0;
}

int gyre_terminal_set_size(int fd, gyre_terminal_size size) {
    struct winsize window = {.ws_row = (uint16_t)size.rows, .ws_col = (uint16_t)size.columns};
    if (window.ws_row != size.rows || window.ws_col != size.columns) return -EINVAL;
    return ioctl(fd, TIOCSWINSZ, &window) ? -errno : 0;
}

static struct termios derive_settings(struct termios original, gyre_terminal_mode mode) {
    struct termios settings = original;
    if (mode == GYRE_TERMINAL_NO_ECHO) {
        settings.c_lflag = (settings.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
        return settings;
    }
    cfmakeraw(&settings);
    if (mode == GYRE_TERMINAL_RAW) settings.c_oflag = original.c_oflag;
    return settings;
}

static void restore_mode(gyre_terminal *self) {
    if (self->saved) gyre__saved_settings_restore(self->saved);
    self->saved = nullptr;
    self->options.mode = GYRE_TERMINAL_ORIGINAL;
}

static int apply_mode(gyre_terminal *self, gyre_terminal_mode mode) {
    if (mode == GYRE_TERMINAL_ORIGINAL) {
        restore_mode(self);
        return 0;
    }
    if (!self->saved) {
        /* In the background this waits for the foreground. Until then, the settings may be those of
         * the shell's line editor, which must not be saved. */
        tcflow(self->fd, TCOON);
        int error =
            gyre__saved_settings_new(self->fd, !self->options.leave_fatal_signals, &self->saved);
        if (error) return error;
    }
    struct termios settings = derive_settings(*gyre__saved_settings_get(self->saved), mode);
    int error = tcsetattr(self->fd, TCSANOW, &settings) ? -errno : 0;
    if (!error)
        self->options.mode = mode;
    else if (self->options.mode == GYRE_TERMINAL_ORIGINAL)
        restore_mode(self);
    return error;
}

static bool is_in_background(int fd) {
    pid_t foreground_group = tcgetpgrp(fd);
    return foreground_group > 0 && foreground_group != getpgrp();
}

/* A suspended program misses SIGWINCH, and the shell has replaced its mode. */
static void on_signal(void *arg, int status, int number) {
    gyre_terminal *self = arg;
    if (status) {
        self->has_stopped = true;
        restore_mode(self);
        return;
    }
    if (number == SIGCONT && !is_in_background(self->fd)) apply_mode(self, self->options.mode);
    gyre_terminal_size old_size = self->size;
    if (self->options.on_resize && !gyre_terminal_get_size(self->fd, &self->size) &&
        (self->size.columns != old_size.columns || self->size.rows != old_size.rows))
        self->options.on_resize(self->options.arg, self->size);
}

static void destroy_terminal(gyre_terminal *self) {
    gyre_loop *loop = self->loop;
    restore_mode(self);
    gyre_signal_free(self->continue_watcher);
    gyre_signal_free(self->resize_watcher);
    if (self->fd >= 0) close(self->fd);
    gyre_buffer_pool_free(gyre_loop_buffers(loop), self, sizeof *self);
    gyre_loop_release_weak(loop);
}

static int start_terminal(gyre_terminal *self, int fd, gyre_terminal_mode mode) {
    self->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (self->fd < 0) return -errno;
    if (!isatty(self->fd)) return -ENOTTY;
    int error = gyre_signal_new(self->loop, SIGCONT, on_signal, self, &self->continue_watcher);
    if (!error && self->options.on_resize)
        error = gyre_signal_new(self->loop, SIGWINCH, on_signal, self, &self->resize_watcher);
    if (!error) error = gyre_terminal_get_size(self->fd, &self->size);
    return error ? error : apply_mode(self, mode);
}

static void validate_mode(gyre__validator *validator, gyre_terminal_mode mode) {
    gyre__validate_range(validator, "mode", (int)mode, 0, GYRE_TERMINAL_BINARY, "");
}

int gyre_terminal_new_sized(gyre_loop *loop, int fd, const gyre_terminal_options *user_options,
                            size_t size, gyre_terminal **terminal) {
    gyre__validator validator = {.function = "gyre_terminal_new"};
    gyre_terminal_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    validate_mode(&validator, options.mode);
    int error = gyre_loop_check_thread(loop, validator.function);
    if (!error) error = gyre__validator_report(&validator, loop);
    if (error) return error;
    gyre_terminal *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre_terminal){.loop = gyre_loop_retain_weak(loop), .options = options};
    error = start_terminal(self, fd, options.mode);
    if (error)
        destroy_terminal(self);
    else
        *terminal = self;
    return error;
}

int gyre_terminal_set_mode(gyre_terminal *terminal, gyre_terminal_mode mode) {
    gyre__validator validator = {.function = __func__};
    validate_mode(&validator, mode);
    int error = gyre_loop_check_thread(terminal->loop, __func__);
    if (!error) error = gyre__validator_report(&validator, terminal->loop);
    if (!error && terminal->has_stopped) error = GYRE_ESHUTDOWN;
    return error ? error : apply_mode(terminal, mode);
}

int gyre_terminal_free(gyre_terminal *terminal) {
    if (!terminal) return 0;
    int error = gyre_loop_check_thread(terminal->loop, __func__);
    if (error && error != GYRE_ESHUTDOWN) return error;
    destroy_terminal(terminal);
    return 0;
}
