#include "testing/sim/net/fd_table.h"

#include "testing/sim/net/ports.h"
#include "testing/sim/net/stream.h"
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* A descriptor that was handed to the program. The program may close it with close(2), which the
 * simulator does not intercept, and the number may then be reused. `file_status` detects that. */
typedef struct exported_fd {
    struct exported_fd *next;
    int fd;
    struct stat file_status;
} exported_fd;

static gyre__sim_socket **sockets_by_fd;
static size_t capacity;
static exported_fd *exported_fds;
static struct rlimit original_limit;

void gyre__sim_raise_fd_limit() {
    getrlimit(RLIMIT_NOFILE, &original_limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){original_limit.rlim_max, original_limit.rlim_max});
}

void gyre__sim_restore_fd_limit() {
    setrlimit(RLIMIT_NOFILE, &original_limit);
}

/* The hard limit differs between machines, so reaching it would make the run irreproducible. A
 * limit that the scenario has set itself does not fail the run. */
static void fail_at_hard_limit() {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == original_limit.rlim_max)
        gyre_sim_fail("reached the hard limit of %ju descriptors (ulimit -Hn); each simulated "
                      "socket uses one",
                      (uintmax_t)limit.rlim_cur);
}

static exported_fd **find_export(int fd) {
    exported_fd **slot = &exported_fds;
    while (*slot && (*slot)->fd != fd) slot = &(*slot)->next;
    return slot;
}

static bool was_closed(const exported_fd *entry) {
    struct stat file_status;
    return fstat(entry->fd, &file_status) || file_status.st_dev != entry->file_status.st_dev ||
           file_status.st_ino != entry->file_status.st_ino;
}

static void remove_export(int fd) {
    exported_fd **slot = find_export(fd), *entry = *slot;
    if (entry) *slot = entry->next;
    free(entry);
}

void gyre__sim_fd_export(int fd, gyre__sim_socket *socket) {
    gyre__sim_fd_attach(fd, socket);
    exported_fd *entry = gyre__sim_check_allocation(malloc(sizeof *entry));
    *entry = (exported_fd){.next = exported_fds, .fd = fd};
    fstat(fd, &entry->file_status);
    exported_fds = entry;
}

void gyre__sim_detach_closed_fds() {
    for (exported_fd *entry = exported_fds, *next = nullptr; entry; entry = next) {
        next = entry->next;
        if (was_closed(entry)) gyre__sim_fd_detach(entry->fd);
    }
}

bool gyre__sim_should_inject_emfile() {
    if (!gyre__sim_should_inject_fault(GYRE_SIM_NO_DESCRIPTORS)) return false;
    gyre_sim_note("fault: out of descriptors");
    return true;
}

int gyre__sim_fd_open(int family, int flags) {
    gyre__sim_detach_closed_fds();
    if (gyre__sim_should_inject_emfile()) return -EMFILE;
    int fd = socket(family, SOCK_STREAM | flags, 0);
    /* Makes a seed give the same run on a machine without IPv6. */
    if (fd < 0 && errno == EAFNOSUPPORT) fd = socket(AF_INET, SOCK_STREAM | flags, 0);
    if (fd < 0) fd = -errno;
    if (fd == -EMFILE) fail_at_hard_limit();
    return fd;
}

void gyre__sim_fd_attach(int fd, gyre__sim_socket *socket) {
    if ((size_t)fd >= capacity) {
        size_t new_capacity = 2 * (size_t)fd + 1;
        sockets_by_fd = gyre__sim_check_allocation(
            reallocarray(sockets_by_fd, new_capacity, sizeof(gyre__sim_socket *)));
        while (capacity < new_capacity) sockets_by_fd[capacity++] = nullptr;
    }
    /* The program closed the previous descriptor with this number by calling close(2). */
    if (sockets_by_fd[fd]) gyre__sim_fd_detach(fd);
    sockets_by_fd[fd] = socket;
    socket->fd_count++;
}

gyre__sim_socket *gyre__sim_find_socket(int fd) {
    const exported_fd *entry = *find_export(fd);
    return (size_t)fd < capacity && !(entry && was_closed(entry)) ? sockets_by_fd[fd] : nullptr;
}

void gyre__sim_fd_detach(int fd) {
    gyre__sim_socket *socket = sockets_by_fd[fd];
    sockets_by_fd[fd] = nullptr;
    remove_export(fd);
    if (socket->fd_count > 1) {
        socket->fd_count--;
        return;
    }
    gyre__sim_socket_remove_observers(socket);
    gyre__sim_unbind(socket);
    gyre__sim_stream_close(socket);
}

size_t gyre__sim_close_leaked_fds() {
    size_t leaked_count = 0;
    for (size_t fd = 0; fd < capacity; fd++)
        if (gyre__sim_find_socket((int)fd) && close((int)fd) == 0) leaked_count++;
    while (exported_fds) remove_export(exported_fds->fd);
    free(sockets_by_fd);
    sockets_by_fd = nullptr;
    capacity = 0;
    return leaked_count;
}
