#include "transport/pipe/descriptor.h"

#include "base/sigpipe.h"
#include "util/math.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* After POLLOUT a pipe accepts PIPE_BUF bytes. A terminal promises less, so its writes are smaller.
 */
enum { MAX_SHARED_TERMINAL_WRITE_SIZE = 256 };
/* A pseudo-terminal's master does not process its output, and after POLLOUT the kernel allocates at
 * least one more buffer of TTY_BUFFER_PAGE bytes for it, which is 1,792 with 4 KiB pages. */
enum { MAX_SHARED_MASTER_WRITE_SIZE = 1536 };

int gyre__descriptor_check_access(int fd, int access_mode) {
    if (fd == -1) return 0;
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || flags & O_PATH) return -EBADF;
    return (flags & O_ACCMODE) == access_mode || (flags & O_ACCMODE) == O_RDWR ? 0 : -EBADF;
}

int gyre__descriptor_poll(int fd, short events) {
    struct pollfd request = {.fd = fd, .events = events};
    return poll(&request, 1, 0) > 0 ? request.revents : 0;
}

static int open_non_blocking(const char *path, int access_mode) {
    return open(path, access_mode | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

/* Unlike dup, this creates a new open file description. It fails without /proc, or if the file
 * belongs to another user. */
static int reopen_through_proc(int fd, int access_mode) {
    char path[48];
    (void)snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    return open_non_blocking(path, access_mode);
}

static int reopen_pipe(int fd, int access_mode) {
    int new_fd = reopen_through_proc(fd, access_mode);
    /* A FIFO that is opened after its last writer has left reports no POLLHUP for that writer. */
    if (new_fd < 0 || !(gyre__descriptor_poll(fd, 0) & POLLHUP)) return new_fd;
    close(new_fd);
    return -1;
}

/* Returns `new_fd` if it is the same terminal as `fd`. Otherwise closes it and returns -1. */
static int keep_if_same_terminal(int fd, int new_fd) {
    unsigned device = 0, new_device = 0;
    if (new_fd < 0 || (!ioctl(fd, TIOCGDEV, &device) && !ioctl(new_fd, TIOCGDEV, &new_device) &&
                       device == new_device))
        return new_fd;
    close(new_fd);
    return -1;
}

static int reopen_terminal(int fd, int access_mode) {
    int new_fd = keep_if_same_terminal(fd, reopen_through_proc(fd, access_mode));
    /* After `su`, the controlling terminal belongs to another user, but /dev/tty still opens it. */
    return new_fd >= 0 ? new_fd
                       : keep_if_same_terminal(fd, open_non_blocking("/dev/tty", access_mode));
}

static bool is_stream_socket(int fd) {
    int type = 0;
    return !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) &&
           type == SOCK_STREAM;
}

int gyre__descriptor_open(gyre__descriptor *self, int fd, int access_mode, bool is_exclusive) {
    struct stat status;
    *self = (gyre__descriptor){.fd = -1, .kind = GYRE__DESCRIPTOR_SHARED};
    if (fstat(fd, &status)) return -errno;
    /* If the program started without this stream, a loop's eventfd, epoll or io_uring descriptor
     * may have its number. Those have no file type. */
    if (fd <= STDERR_FILENO && !(status.st_mode & S_IFMT)) return -EBADF;
    if (S_ISDIR(status.st_mode)) return -EISDIR;
    if (S_ISSOCK(status.st_mode) && !is_stream_socket(fd)) return -EPROTOTYPE;
    /* A terminal that has hung up fails every ioctl with EIO. */
    self->is_terminal = S_ISCHR(status.st_mode) && (isatty(fd) || errno == EIO);
    /* Only a pseudo-terminal's master has TIOCGPTN. Opening its path would create another. */
    self->is_master = self->is_terminal && !ioctl(fd, TIOCGPTN, &(unsigned){});
    if (S_ISSOCK(status.st_mode))
        self->kind = GYRE__DESCRIPTOR_SOCKET;
    else if (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode))
        self->kind = GYRE__DESCRIPTOR_FILE;
    else if (is_exclusive && fd > STDERR_FILENO && fcntl(fd, F_GETFL) & O_NONBLOCK)
        self->kind = GYRE__DESCRIPTOR_PRIVATE;
    else if (S_ISFIFO(status.st_mode))
        self->fd = reopen_pipe(fd, access_mode);
    else if (self->is_terminal && !self->is_master)
        self->fd = reopen_terminal(fd, access_mode);

    if (self->fd >= 0)
        self->kind = GYRE__DESCRIPTOR_PRIVATE;
    else
        self->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return self->fd < 0 ? -errno : 0;
}

void gyre__descriptor_close(gyre__descriptor *self) {
    if (self->fd >= 0) close(self->fd);
    self->fd = -1;
}

void gyre__descriptor_discard(int fd) {
    if (fd < 0) return;
    int null_fd = fd <= STDERR_FILENO ? open("/dev/null", O_RDWR | O_CLOEXEC) : -1;
    if (null_fd < 0 || dup2(null_fd, fd) < 0) close(fd);
    if (null_fd >= 0) close(null_fd);
}

static ssize_t convert_result(ssize_t result) {
    if (result >= 0) return result;
    return errno == EINTR ? -EAGAIN : -errno;
}

/* Most file systems lack RWF_NOWAIT for writes, and some for reads. If the error has another cause,
 * the blocking call reports it. */
static ssize_t convert_file_result(ssize_t result) {
    bool is_unsupported =
        result < 0 && (errno == EOPNOTSUPP || errno == EINVAL || errno == ENOSYS || errno == EPERM);
    return is_unsupported ? -EAGAIN : convert_result(result);
}

/* A pseudo-terminal reports the close of its other end as EIO. */
static bool is_hangup(const gyre__descriptor *self, ssize_t result) {
    return result == -EIO && self->is_terminal && gyre__descriptor_poll(self->fd, 0) & POLLHUP;
}

static ssize_t read_cached_file(int fd, void *bytes, size_t size) {
    ssize_t result = preadv2(fd, &(struct iovec){bytes, size}, 1, -1, RWF_NOWAIT);
    /* In Linux 5.9 and 5.10, RWF_NOWAIT can return 0 before the end of the file; see readv(2). */
    return result ? convert_file_result(result) : convert_result(read(fd, bytes, size));
}

ssize_t gyre__descriptor_read(const gyre__descriptor *self, void *bytes, size_t size) {
    if (self->kind == GYRE__DESCRIPTOR_FILE) return read_cached_file(self->fd, bytes, size);
    if (self->kind == GYRE__DESCRIPTOR_SOCKET)
        return convert_result(recv(self->fd, bytes, size, MSG_DONTWAIT));
    if (self->kind == GYRE__DESCRIPTOR_SHARED && !gyre__descriptor_poll(self->fd, POLLIN))
        return -EAGAIN;
    ssize_t result = convert_result(read(self->fd, bytes, size));
    return is_hangup(self, result) ? 0 : result;
}

size_t gyre__gather_iov(uint8_t *destination, size_t capacity, const struct iovec *iov,
                        size_t iov_count) {
    size_t size = 0;
    for (size_t i = 0; i < iov_count && size < capacity; i++) {
        size_t copy_size = GYRE__MIN(iov[i].iov_len, capacity - size);
        memcpy(destination + size, iov[i].iov_base, copy_size);
        size += copy_size;
    }
    return size;
}

/* A terminal raises no SIGPIPE. */
static ssize_t write_terminal(const gyre__descriptor *self, const struct iovec *iov,
                              size_t iov_count) {
    ssize_t result = convert_result(writev(self->fd, iov, (int)iov_count));
    return is_hangup(self, result) ? -EPIPE : result;
}

static ssize_t write_without_sigpipe(const gyre__descriptor *self, const struct iovec *iov,
                                     size_t iov_count) {
    if (self->is_terminal) return write_terminal(self, iov, iov_count);
    gyre__sigpipe_guard guard;
    gyre__sigpipe_block(&guard);
    ssize_t result = convert_result(writev(self->fd, iov, (int)iov_count));
    /* A write that does not wait holds the pipe's lock throughout, so it raises SIGPIPE only if it
     * writes nothing. */
    gyre__sigpipe_restore(&guard, result == -EPIPE);
    return result;
}

static ssize_t write_shared(const gyre__descriptor *self, const struct iovec *iov,
                            size_t iov_count) {
    int events = gyre__descriptor_poll(self->fd, POLLOUT);
    if (!(events & POLLOUT)) return events ? -EPIPE : -EAGAIN;
    uint8_t bytes[PIPE_BUF];
    size_t capacity = sizeof bytes;
    if (self->is_terminal) capacity = MAX_SHARED_TERMINAL_WRITE_SIZE;
    if (self->is_master) capacity = MAX_SHARED_MASTER_WRITE_SIZE;
    struct iovec prefix = {bytes, gyre__gather_iov(bytes, capacity, iov, iov_count)};
    return write_without_sigpipe(self, &prefix, 1);
}

ssize_t gyre__descriptor_write(const gyre__descriptor *self, const struct iovec *iov,
                               size_t iov_count) {
    const struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = iov_count};
    switch (self->kind) {
    case GYRE__DESCRIPTOR_FILE:
        return convert_file_result(pwritev2(self->fd, iov, (int)iov_count, -1, RWF_NOWAIT));
    case GYRE__DESCRIPTOR_SOCKET:
        return convert_result(sendmsg(self->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
    case GYRE__DESCRIPTOR_SHARED:
        return write_shared(self, iov, iov_count);
    default:
        return write_without_sigpipe(self, iov, iov_count);
    }
}
