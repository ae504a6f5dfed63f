/** @file
 * A terminal's input mode and window size. Link gyre::os. To read or write the terminal, open a
 * channel with gyre/pipe.h. */
#ifndef GYRE_TERMINAL_H
#define GYRE_TERMINAL_H

#include <gyre/error.h>
#include <gyre/types.h>
#include <stddef.h>

/** The maximum number of terminals whose mode is changed at the same time. */
#define GYRE_MAX_CHANGED_TERMINALS 256

/** From gyre_terminal_new. */
typedef struct gyre_terminal gyre_terminal;

typedef enum gyre_terminal_mode {
    /** The settings that gyre found. */
    GYRE_TERMINAL_ORIGINAL,
    /** Lines are not echoed, as for a password. */
    GYRE_TERMINAL_NO_ECHO,
    /** Each byte is delivered at once, without echo or translation, and Ctrl-C is a byte. Output
     * is still processed, so LF begins a new line. */
    GYRE_TERMINAL_RAW,
    /** As GYRE_TERMINAL_RAW, and output is not processed either. */
    GYRE_TERMINAL_BINARY
} gyre_terminal_mode;

/** Both are 0 if the terminal does not know its size. */
typedef struct gyre_terminal_size {
    int columns, rows;
} gyre_terminal_size;

/** Zero selects the default of each field. */
typedef struct gyre_terminal_options {
    gyre_terminal_mode mode;
    /** Called on the loop when the size has changed. It may free the terminal. The kernel reports
     * changes only to the terminal's foreground process group. */
    void (*on_resize)(void *arg, gyre_terminal_size size);
    void *arg;
    /** By default, while a mode is changed, gyre catches SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE
     * and the signals of a crash if they have their default action. It restores the terminals, and
     * lets the signal kill the program. This field leaves those signals alone. */
    bool leave_fatal_signals;
} gyre_terminal_options;

/** Called by the inline wrapper below, which passes the struct's size for ABI compatibility. */
GYRE_API int gyre_terminal_new_sized(gyre_loop *loop, int fd, const gyre_terminal_options *options,
                                     size_t size, gyre_terminal **terminal);

/** Controls the terminal `fd`, which the caller still owns and may close. `options` may be NULL.
 * gyre restores the original settings when the terminal is freed, the loop terminates or the
 * program calls exit. It watches SIGCONT, to set the mode again after a suspension. Loop only.
 * @return 0; -ENOTTY; -EBADF; -EINVAL, with a log line that names the option; as
 * gyre_terminal_set_mode; -EMFILE; -ENOMEM; GYRE_ESHUTDOWN; GYRE_EWRONGTHREAD. */
static inline int gyre_terminal_new(gyre_loop *loop, int fd, const gyre_terminal_options *options,
                                    gyre_terminal **terminal) {
    return gyre_terminal_new_sized(loop, fd, options, sizeof *options, terminal);
}

/** Changes the mode at once, so flush a channel's queued output first. A program in the background
 * is stopped by SIGTTOU until it is in the foreground. Loop only.
 * @return 0; -EINVAL; -EBUSY if another gyre_terminal has changed this terminal's mode; -ENOSPC at
 * GYRE_MAX_CHANGED_TERMINALS; -EIO after a hang-up; GYRE_ESHUTDOWN; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_terminal_set_mode(gyre_terminal *terminal, gyre_terminal_mode mode);

/** Restores the original settings, and frees `terminal`. No callback follows. Loop only, or any
 * thread once the loop has terminated. NULL is ignored.
 * @return 0; GYRE_EWRONGTHREAD, in which case nothing is done. */
GYRE_API int gyre_terminal_free(gyre_terminal *terminal);

/** Restores the original settings of every terminal, for use before `_exit` or an exec. Any thread,
 * also in a signal handler. It does nothing in a forked child. */
GYRE_API void gyre_terminal_restore_all();

/** These get and set the window size of the terminal `fd`. Setting it on a pseudo-terminal sends
 * SIGWINCH to the program that runs there. Any thread.
 * @return 0; -ENOTTY; -EBADF; -EINVAL unless both dimensions are from 0 to 65,535. */
GYRE_API int gyre_terminal_get_size(int fd, gyre_terminal_size *size);
GYRE_API int gyre_terminal_set_size(int fd, gyre_terminal_size size);

#endif
