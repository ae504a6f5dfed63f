#include "selector/backend_selection.h"

#include "selector/epoll.h"
#include "selector/io_uring/selector.h"
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define WHITE_SPACE " \t\r\n"

const char *gyre_backend_name(gyre_backend backend) {
    return backend == GYRE_BACKEND_EPOLL      ? "epoll"
           : backend == GYRE_BACKEND_IO_URING ? "io_uring"
                                              : "auto";
}

/* Returns false if GYRE_BACKEND is set and names no backend. */
static bool parse_backend_variable(gyre_backend *backend) {
    static const struct {
        const char *name;
        gyre_backend backend;
    } names[] = {{"", GYRE_BACKEND_AUTO},
                 {"auto", GYRE_BACKEND_AUTO},
                 {"epoll", GYRE_BACKEND_EPOLL},
                 {"io_uring", GYRE_BACKEND_IO_URING},
                 {"io-uring", GYRE_BACKEND_IO_URING}};
    const char *value = secure_getenv("GYRE_BACKEND");
    if (!value) return true;
    value += strspn(value, WHITE_SPACE);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        size_t length = strlen(names[i].name);
        if (strncasecmp(value, names[i].name, length) != 0 ||
            value[length + strspn(value + length, WHITE_SPACE)])
            continue;
        *backend = names[i].backend;
        return true;
    }
    return false;
}

/* Valgrind runs one thread at a time, and does not switch threads during io_uring_enter. */
static bool is_under_valgrind() {
    const char *preloaded = secure_getenv("LD_PRELOAD");
    return preloaded && strstr(preloaded, "/vgpreload_core-");
}

static const gyre__backend_selection *get_fallback_selection(int error) {
    static const gyre__backend_selection not_built = {
        GYRE_BACKEND_EPOLL, "io_uring is not available: gyre was built without liburing"};
    static const gyre__backend_selection absent = {
        GYRE_BACKEND_EPOLL, "io_uring is not available: the kernel lacks it, or seccomp hides it"};
    static const gyre__backend_selection forbidden = {
        GYRE_BACKEND_EPOLL,
        "io_uring is not available: seccomp or kernel.io_uring_disabled forbids it"};
    static const gyre__backend_selection limited = {
        GYRE_BACKEND_EPOLL,
        "io_uring is not available: a memory limit, such as RLIMIT_MEMLOCK, refuses a ring"};
    static const gyre__backend_selection outdated = {
        GYRE_BACKEND_EPOLL, "io_uring is not available: the kernel lacks a feature of Linux 6.1"};
    static const gyre__backend_selection other = {
        GYRE_BACKEND_EPOLL, "io_uring is not available: a ring could not be set up"};
    switch (error) {
    case -ENOTSUP:
        return &not_built;
    case -ENOSYS:
        return &absent;
    case -EPERM:
    case -EACCES:
        return &forbidden;
    case -ENOMEM:
        return &limited;
    case -EINVAL:
        return &outdated;
    default:
        return &other;
    }
}

int gyre__backend_select(gyre_backend requested, const gyre_allocator *allocator,
                         gyre_buffer_pool *buffers, gyre__selector **selector,
                         const gyre__backend_selection **choice, const char **error_message) {
    static const gyre__backend_selection by_option[] = {
        [GYRE_BACKEND_AUTO] = {GYRE_BACKEND_IO_URING, "it is the faster one, and available"},
        [GYRE_BACKEND_EPOLL] = {GYRE_BACKEND_EPOLL, "the program asked for it"},
        [GYRE_BACKEND_IO_URING] = {GYRE_BACKEND_IO_URING, "the program asked for it"}};
    static const gyre__backend_selection by_environment[] = {
        [GYRE_BACKEND_EPOLL] = {GYRE_BACKEND_EPOLL, "GYRE_BACKEND names it"},
        [GYRE_BACKEND_IO_URING] = {GYRE_BACKEND_IO_URING, "GYRE_BACKEND names it"}};
    static const gyre__backend_selection for_valgrind = {GYRE_BACKEND_EPOLL,
                                                         "io_uring hangs under Valgrind"};
    /* Linux 6.1.39 and 6.5 began to count a ring's wait as iowait. Vendors backport that change, so
     * the kernel's version is not checked. */
    static const gyre__backend_selection for_iowait = {
        GYRE_BACKEND_EPOLL,
        "the kernel lacks IORING_ENTER_NO_IOWAIT, so an idle ring would show as iowait"};
    gyre_backend effective = requested;
    *error_message = nullptr;
    if (requested == GYRE_BACKEND_AUTO && !parse_backend_variable(&effective)) {
        *error_message =
            "the variable GYRE_BACKEND has an unknown value; expected epoll, io_uring or auto";
        return -EINVAL;
    }
    *choice = effective == requested ? &by_option[effective] : &by_environment[effective];
    if (effective == GYRE_BACKEND_AUTO && is_under_valgrind()) *choice = &for_valgrind;
    if ((*choice)->backend == GYRE_BACKEND_IO_URING) {
        int error = gyre__uring_provider.open(&gyre__uring_provider, allocator, buffers, selector);
        if (!error && (effective != GYRE_BACKEND_AUTO || gyre__uring_avoids_iowait(*selector)))
            return 0;
        if (!error) (*selector)->methods->close(*selector);
        *choice = error ? get_fallback_selection(error) : &for_iowait;
        if (effective != GYRE_BACKEND_AUTO) {
            *error_message = (*choice)->reason;
            return error;
        }
    }
    return gyre__epoll_provider.open(&gyre__epoll_provider, allocator, buffers, selector);
}
