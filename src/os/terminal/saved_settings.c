#include "os/terminal/saved_settings.h"

#include <gyre/terminal.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct gyre__saved_settings {
    _Atomic pid_t pid; /* of the process that saved the settings, or 0 if the entry is free */
    int fd;
    unsigned device;
    bool catches_signals;
    struct termios settings;
};

static const int fatal_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                    SIGABRT, SIGSEGV, SIGBUS,  SIGFPE,  SIGILL};

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static gyre__saved_settings table[GYRE_MAX_CHANGED_TERMINALS];
static atomic_int reader_count;

static void apply_settings(const gyre__saved_settings *saved) {
    /* In the background, tcsetattr would stop the program with SIGTTOU. */
    sigset_t sigttou, old_mask;
    sigemptyset(&sigttou);
    sigaddset(&sigttou, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &sigttou, &old_mask);
    if (atomic_load(&saved->pid) == getpid()) tcsetattr(saved->fd, TCSANOW, &saved->settings);
    pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
}

void gyre_terminal_restore_all() {
    int saved_errno = errno;
    atomic_fetch_add(&reader_count, 1);
    for (size_t i = 0; i < GYRE_MAX_CHANGED_TERMINALS; i++)
        if (atomic_load(&table[i].pid)) apply_settings(&table[i]);
    atomic_fetch_sub(&reader_count, 1);
    errno = saved_errno;
}

[[gnu::destructor]] static void restore_at_exit() {
    gyre_terminal_restore_all();
}

/* Has the effect of SIG_DFL, so it is harmless if someone saves it and reinstalls it later. */
static void handle_fatal_signal(int number) {
    gyre_terminal_restore_all();
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

static void replace_handlers(sighandler_t old_handler, sighandler_t new_handler) {
    for (size_t i = 0; i < sizeof fatal_signals / sizeof *fatal_signals; i++) {
        struct sigaction action;
        if (sigaction(fatal_signals[i], nullptr, &action) || action.sa_handler != old_handler)
            continue;
        sigaction(fatal_signals[i], &(struct sigaction){.sa_handler = new_handler}, nullptr);
    }
}

/* Requires `table_lock`. */
static void update_handlers() {
    bool is_needed = false;
    for (size_t i = 0; i < GYRE_MAX_CHANGED_TERMINALS; i++)
        is_needed |= atomic_load(&table[i].pid) && table[i].catches_signals;
    if (is_needed)
        replace_handlers(SIG_DFL, handle_fatal_signal);
    else
        replace_handlers(handle_fatal_signal, SIG_DFL);
}

/* Requires `table_lock`. */
static int add_entry(int fd, bool catches_signals, gyre__saved_settings **saved) {
    unsigned device = 0;
    if (ioctl(fd, TIOCGDEV, &device)) return -errno;
    gyre__saved_settings *entry = nullptr;
    for (size_t i = 0; i < GYRE_MAX_CHANGED_TERMINALS; i++) {
        pid_t pid = atomic_load(&table[i].pid);
        if (pid && table[i].device == device && pid == getpid()) return -EBUSY;
        if (!pid && !entry) entry = &table[i];
    }
    if (!entry) return -ENOSPC;
    if (tcgetattr(fd, &entry->settings)) return -errno;
    entry->fd = fd;
    entry->device = device;
    entry->catches_signals = catches_signals;
    atomic_store(&entry->pid, getpid());
    update_handlers();
    *saved = entry;
    return 0;
}

int gyre__saved_settings_new(int fd, bool catches_signals, gyre__saved_settings **saved) {
    pthread_mutex_lock(&table_lock);
    int error = add_entry(fd, catches_signals, saved);
    pthread_mutex_unlock(&table_lock);
    return error;
}

const struct termios *gyre__saved_settings_get(const gyre__saved_settings *saved) {
    return &saved->settings;
}

void gyre__saved_settings_restore(gyre__saved_settings *saved) {
    pthread_mutex_lock(&table_lock);
    apply_settings(saved);
    atomic_store(&saved->pid, 0);
    while (atomic_load(&reader_count)) sched_yield();
    update_handlers();
    pthread_mutex_unlock(&table_lock);
}
