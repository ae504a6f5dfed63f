/* gyre_fs_read_file. It reads until the end, because st_size is wrong for /proc, /sys, a FIFO and a
 * file that is growing. */
#include "os/file/operation.h"
#include "os/file/syscalls.h"
#include <poll.h>
#include <unistd.h>

enum {
    DEFAULT_MAX_SIZE = 64 << 20,
    MIN_READ_SIZE = 4 << 10,
    /* Cancellation is checked between reads of this size, and between polls of this duration. */
    MAX_READ_SIZE = 16 << 20,
    POLL_INTERVAL_MS = 50,
    INPUT_TIMEOUT_SECONDS = 60
};

static int wait_for_input(const gyre__fs_operation *operation, int fd) {
    for (int64_t deadline = gyre_now() + GYRE_SECONDS(INPUT_TIMEOUT_SECONDS);
         gyre_now() < deadline;) {
        if (gyre__fs_is_abandoned(operation)) return -ECANCELED;
        int result = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, POLL_INTERVAL_MS);
        if (result > 0) return 0;
        if (result < 0 && errno != EINTR) return -errno;
    }
    gyre_loop_log_limited(operation->loop, GYRE_LOG_ERROR,
                          "gyre_fs_read_file: %s delivered no data for %d s", operation->path,
                          INPUT_TIMEOUT_SECONDS);
    return -ETIMEDOUT;
}

/* Returns the number of bytes that it appended, or an error. */
static ssize_t append_input(gyre_buffer *buffer, int fd) {
    size_t old_size = gyre_buffer_size(buffer);
    size_t room = gyre_buffer_room(buffer);
    size_t size = room ? GYRE__MIN(room, (size_t)MAX_READ_SIZE) : MIN_READ_SIZE;
    uint8_t *bytes = nullptr;
    int error = gyre_buffer_extend(buffer, size, &bytes);
    if (error) return error;
    ssize_t result = TEMP_FAILURE_RETRY(read(fd, bytes, size));
    if (result < 0) result = -errno;
    if (result == 0) *bytes = '\0';
    gyre_buffer_narrow(buffer, 0, old_size + (size_t)GYRE__MAX(result, 0));
    return result;
}

static int read_to_end(gyre__fs_operation *operation, int fd) {
    struct stat status;
    if (fstat(fd, &status)) return -errno;
    /* One more byte, for the read that detects the end. */
    size_t capacity = (size_t)GYRE__MIN(status.st_size, operation->size) + 1;
    operation->buffer = gyre_buffer_new(gyre_loop_buffers(operation->loop),
                                        status.st_size ? capacity : MIN_READ_SIZE);
    if (!operation->buffer) return -ENOMEM;
    /* A read would report the end of a FIFO whose writer has not opened it yet. */
    int error = S_ISFIFO(status.st_mode) ? wait_for_input(operation, fd) : 0;
    while (!error) {
        ssize_t result = append_input(operation->buffer, fd);
        if (result == -EAGAIN) {
            error = wait_for_input(operation, fd);
        } else if (result <= 0) {
            return (int)result;
        } else if (gyre_buffer_size(operation->buffer) > (uint64_t)operation->size) {
            gyre_loop_log_limited(operation->loop, GYRE_LOG_ERROR,
                                  "gyre_fs_read_file: %s has more than %" PRId64
                                  " bytes (max_size)",
                                  operation->path, operation->size);
            error = -EFBIG;
        } else if (gyre__fs_is_abandoned(operation)) {
            error = -ECANCELED;
        }
    }
    return error;
}

static int run_read_file(gyre__fs_operation *operation, gyre_value *result) {
    int fd = gyre__fs_open(operation->path, O_RDONLY, 0);
    if (fd < 0) return fd;
    int error = read_to_end(operation, fd);
    close(fd);
    *result = gyre__fs_get_buffer_value(operation->buffer);
    operation->buffer = nullptr;
    return error;
}

int gyre_fs_read_file(gyre_pool *pool, gyre_loop *loop, const char *path, int64_t max_size,
                      gyre_future **future) {
    gyre__validator validator = {.function = __func__};
    gyre__fs_operation operation = {.run = run_read_file,
                                    .cancel_policy = GYRE__FS_CANCEL_ALWAYS,
                                    .pool = pool,
                                    .loop = loop,
                                    .path = path,
                                    .size = gyre__resolve_optional(&validator, "max_size", max_size,
                                                                   DEFAULT_MAX_SIZE, INT64_MAX)};
    return gyre__fs_submit_on_path(&validator, &operation, future);
}
