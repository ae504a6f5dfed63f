/* The operating system functions that the simulator replaces. Code that can run in a simulation
 * must call them through gyre__os. */
#pragma once

#include "util/compiler.h"
#include <gyre/log.h>
#include <gyre/thread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/socket.h>
#include <time.h>

typedef struct {
    gyre_thread_factory factory;
    size_t stack_size;
    int cpu; /* as in gyre_loop_options */
} gyre__thread_options;

typedef struct {
    /* If not NULL, provides the selector of every loop. */
    const struct gyre__selector_provider *selector;
    /* The default logger and the default allocator. */
    void (*log)(void *context, gyre_log_level level, const char *line);
    void *(*allocate)(size_t size, bool zeroed);
    void (*free)(void *memory, size_t size);

    /* Whether threads run in parallel, so that spinning can be useful. */
    bool is_parallel;
    /* See base/thread.h and base/sync.h. */
    size_t (*count_cpus)();
    int (*start_thread)(const gyre__thread_options *options, void *(*run)(void *), void *arg,
                        pthread_t *thread);
    void (*set_thread_name)(const char *name);
    void (*futex_wait)(atomic_int *futex, int expected, const struct timespec *deadline);
    void (*futex_wake)(atomic_int *futex, int max_count);
    /* A timer descriptor on CLOCK_REALTIME. `open` returns it, or a negated error. After `set` it
     * is unreadable until the clock reaches `time`, which is positive or GYRE_FOREVER. */
    int (*open_wall_timer)();
    int (*set_wall_timer)(int fd, int64_t time);
    int (*close_wall_timer)(int fd);

    /* See gyre_get_random. */
    uint64_t (*get_random)(uint64_t bound);

    /* These behave as the C library's functions of the same names. */
    pthread_t (*pthread_self)();
    int (*pthread_join)(pthread_t thread, void **result);
    int (*pthread_detach)(pthread_t thread);
    int (*pthread_cond_wait)(pthread_cond_t *condition, pthread_mutex_t *lock);
    int (*pthread_cond_signal)(pthread_cond_t *condition);
    int (*pthread_cond_broadcast)(pthread_cond_t *condition);
    int (*clock_gettime)(clockid_t clock, struct timespec *time);
    int (*nanosleep)(const struct timespec *duration, struct timespec *remaining);

    int (*socket)(int family, int type, int protocol);
    int (*bind)(int fd, const struct sockaddr *name, socklen_t size);
    int (*listen)(int fd, int backlog);
    int (*accept4)(int fd, struct sockaddr *name, socklen_t *size, int flags);
    int (*connect)(int fd, const struct sockaddr *name, socklen_t size);
    int (*getsockname)(int fd, struct sockaddr *name, socklen_t *size);
    int (*getpeername)(int fd, struct sockaddr *name, socklen_t *size);
    int (*getsockopt)(int fd, int level, int name, void *value, socklen_t *size);
    int (*setsockopt)(int fd, int level, int name, const void *value, socklen_t size);
    ssize_t (*recv)(int fd, void *bytes, size_t size, int flags);
    ssize_t (*sendmsg)(int fd, const struct msghdr *message, int flags);
    ssize_t (*sendfile)(int fd, int file, off_t *offset, size_t size);
    int (*shutdown)(int fd, int how);
    int (*close)(int fd);
    /* Returns a close-on-exec duplicate of `fd`, or -1 and sets errno. */
    int (*duplicate_fd)(int fd);
    /* Returns the result of an ioctl such as SIOCINQ or SIOCOUTQ, or 0 on failure. */
    size_t (*get_queued_bytes)(int fd, unsigned long request);
} gyre__os_table;

extern const gyre__os_table gyre__linux;

/* gyre__linux, except on a thread that is running a simulation. */
extern GYRE__THREAD_LOCAL const gyre__os_table *gyre__os;
