#include "base/os.h"

#include "base/allocator.h"
#include "base/clock.h"
#include "base/sigpipe.h"
#include "base/thread.h"
#include <errno.h>
#include <fcntl.h>
#include <gyre/clock.h>
#include <linux/futex.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

static void write_to_stderr(void *, gyre_log_level level, const char *line) {
    static const char *const level_names[] = {"error", "warning", "info"};

    gyre__sigpipe_guard guard;
    gyre__sigpipe_block(&guard);
    int written = fprintf(stderr, "%s: %s\n", level_names[level], line);
    gyre__sigpipe_restore(&guard, written < 0 && errno == EPIPE);
}

static void futex_wait(atomic_int *futex, int expected, const struct timespec *deadline) {
    /* Without a deadline the kernel would restart the call after a signal. ThreadSanitizer defers
     * signal handlers until the call returns, so it would never run them. */
    static const struct timespec distant_deadline = {.tv_sec = INT32_MAX};
    /* Unlike FUTEX_WAIT, this takes an absolute time. */
    syscall(SYS_futex, futex, FUTEX_WAIT_BITSET_PRIVATE, expected,
            deadline ? deadline : &distant_deadline, nullptr, FUTEX_BITSET_MATCH_ANY);
}

static void futex_wake(atomic_int *futex, int max_count) {
    syscall(SYS_futex, futex, FUTEX_WAKE_PRIVATE, max_count, nullptr, nullptr, 0);
}

/* Keeps no state, which a forked child would share with its parent. */
static uint64_t get_random(uint64_t bound) {
    uint64_t bits = 0;
    /* getrandom can fail early in a boot, or under seccomp. */
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) != sizeof bits)
        bits = ((uint64_t)gyre_now() + (uint64_t)getpid()) * UINT64_C(0x9e3779b97f4a7c15);
    return bound ? bits % bound : bits;
}

static int duplicate_fd(int fd) {
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static bool is_tcp_socket(int fd) {
    int protocol = 0;
    return !getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol}) &&
           protocol == IPPROTO_TCP;
}

static size_t get_queued_bytes(int fd, unsigned long request) {
    int bytes = 0;
    if (ioctl(fd, request, &bytes) == 0) return (size_t)bytes;
    /* qemu-user lacks SIOCOUTQNSD, and 0 would report queued output as transmitted. SIOCOUTQ is an
     * upper bound, because it also counts the transmitted bytes that are not yet acknowledged. */
    bool has_upper_bound =
        request == SIOCOUTQNSD && is_tcp_socket(fd) && ioctl(fd, SIOCOUTQ, &bytes) == 0;
    return has_upper_bound ? (size_t)bytes : 0;
}

static int open_wall_timer() {
    int fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
    return fd < 0 ? -errno : fd;
}

/* The kernel re-evaluates an absolute timer when the clock is set and after a suspend, so
 * TFD_TIMER_CANCEL_ON_SET is not needed. Setting a timer also clears its expiration count. */
static int set_wall_timer(int fd, int64_t time) {
    struct itimerspec setting = {};
    if (time != GYRE_FOREVER) setting.it_value = gyre__to_timespec(time);
    return timerfd_settime(fd, TFD_TIMER_ABSTIME, &setting, nullptr) ? -errno : 0;
}

const gyre__os_table gyre__linux = {
    .log = write_to_stderr,
    .allocate = gyre__heap_allocate,
    .free = gyre__heap_free,
    .is_parallel = true,
    .count_cpus = gyre__pthread_count_cpus,
    .start_thread = gyre__pthread_start,
    .set_thread_name = gyre__pthread_set_name,
    .futex_wait = futex_wait,
    .futex_wake = futex_wake,
    .get_random = get_random,
    .open_wall_timer = open_wall_timer,
    .set_wall_timer = set_wall_timer,
    .close_wall_timer = close,
    .pthread_self = pthread_self,
    .pthread_join = pthread_join,
    .pthread_detach = pthread_detach,
    .pthread_cond_wait = pthread_cond_wait,
    .pthread_cond_signal = pthread_cond_signal,
    .pthread_cond_broadcast = pthread_cond_broadcast,
    .clock_gettime = clock_gettime,
    .nanosleep = nanosleep,
    .socket = socket,
    .bind = bind,
    .listen = listen,
    .accept4 = accept4,
    .connect = connect,
    .getsockname = getsockname,
    .getpeername = getpeername,
    .getsockopt = getsockopt,
    .setsockopt = setsockopt,
    .recv = recv,
    .sendmsg = sendmsg,
    .sendfile = sendfile,
    .shutdown = shutdown,
    .close = close,
    .duplicate_fd = duplicate_fd,
    .get_queued_bytes = get_queued_bytes,
};

GYRE__THREAD_LOCAL const gyre__os_table *gyre__os = &gyre__linux;
