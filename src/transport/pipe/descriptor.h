/* Reading and writing any kind of descriptor without blocking, and without setting O_NONBLOCK,
 * which every process that inherited the open file description would see. Any thread. */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

typedef enum : uint8_t {
    GYRE__DESCRIPTOR_PRIVATE, /* a non-blocking open file description that no one else uses */
    GYRE__DESCRIPTOR_SOCKET,  /* each call has MSG_DONTWAIT */
    GYRE__DESCRIPTOR_SHARED,  /* may block, so each call follows a poll, and writes are small */
    GYRE__DESCRIPTOR_FILE,    /* cannot be polled; each call has RWF_NOWAIT */
} gyre__descriptor_kind;

typedef struct {
    int fd; /* -1 if closed */
    gyre__descriptor_kind kind;
    bool is_terminal;
    bool is_master; /* of a pseudo-terminal */
} gyre__descriptor;

/* Returns 0 if `fd` is -1 or open for `access_mode` (O_RDONLY or O_WRONLY), and else -EBADF. */
[[nodiscard]] int gyre__descriptor_check_access(int fd, int access_mode);

/* Opens a close-on-exec descriptor for the file of `fd`. `is_exclusive` says that the caller gives
 * up `fd`. A device that cannot be polled is reported as GYRE__DESCRIPTOR_SHARED. */
[[nodiscard]] int gyre__descriptor_open(gyre__descriptor *self, int fd, int access_mode,
                                        bool is_exclusive);
void gyre__descriptor_close(gyre__descriptor *self);

/* Closes a descriptor that the caller has given up. A standard stream becomes /dev/null. */
void gyre__descriptor_discard(int fd);

/* Returns the `revents` of a poll that does not wait. */
int gyre__descriptor_poll(int fd, short events);

/* Both return the byte count or an error. For a file, -EAGAIN means that the call must block. */
ssize_t gyre__descriptor_read(const gyre__descriptor *self, void *bytes, size_t size);
ssize_t gyre__descriptor_write(const gyre__descriptor *self, const struct iovec *iov,
                               size_t iov_count);

/* Copies the first `capacity` bytes of `iov` at most, and returns their count. */
size_t gyre__gather_iov(uint8_t *destination, size_t capacity, const struct iovec *iov,
                        size_t iov_count);
