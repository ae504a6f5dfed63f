#include "selector/backend_fd.h"

#include <sys/epoll.h>
#include <unistd.h>

static int update_epoll_set(int backend_fd, int operation, gyre__selector *selector) {
    struct epoll_event event = {.events = EPOLLIN};
    int fd = selector->methods->get_fd(selector);
    if (fd < 0) return fd;
    return epoll_ctl(backend_fd, operation, fd, &event) ? -errno : 0;
}

int gyre__backend_fd_open(gyre__selector *selector) {
    int backend_fd = epoll_create1(EPOLL_CLOEXEC);
    if (backend_fd < 0) return -errno;
    int error = update_epoll_set(backend_fd, EPOLL_CTL_ADD, selector);
    if (error) close(backend_fd);
    return error ? error : backend_fd;
}

int gyre__backend_fd_switch(int backend_fd, gyre__selector *from, gyre__selector *to) {
    int error = update_epoll_set(backend_fd, EPOLL_CTL_ADD, to);
    /* Closing the descriptor of `from` would not remove it while a forked child has a copy. */
    if (!error) update_epoll_set(backend_fd, EPOLL_CTL_DEL, from);
    return error;
}
