#include "transport/unix/fd_message.h"

#include "channel/transport_events.h"
#include "transport/socket/socket.h"
#include "transport/socket/socket_channel.h"
#include "transport/unix/unix_socket.h"
#include <fcntl.h>
#include <gyre/timer.h>
#include <unistd.h>

/* What one descriptor counts towards the queued output, so that the water marks and `write_limit`
 * also bound the number of queued descriptors. */
enum { QUEUED_BYTES_PER_FD = 16 << 10 };
static constexpr int64_t RETRY_DELAY = GYRE_MS(5);

typedef struct {
    gyre_buffer_pool *pool;
    gyre_buffer *bytes;
    gyre_channel *retry_channel; /* set while `retry_timer` is active */
    gyre_timer retry_timer;
    size_t fd_count;
    bool are_fds_sent; /* and closed */
    int fds[];
} fd_message;

static size_t get_struct_size(size_t fd_count) {
    return sizeof(fd_message) + fd_count * sizeof(int);
}

static void close_fds(const int *fds, size_t fd_count) {
    for (size_t i = 0; i < fd_count; i++) close(fds[i]);
}

static void destroy_message(void *data) {
    fd_message *self = data;
    if (self->retry_channel) gyre_timer_stop(&self->retry_timer);
    if (!self->are_fds_sent) close_fds(self->fds, self->fd_count);
    gyre_buffer_release(self->bytes);
    gyre_buffer_pool_free(self->pool, self, get_struct_size(self->fd_count));
}

static size_t get_queued_size(const void *data) {
    const fd_message *self = data;
    return gyre_buffer_size(self->bytes) + self->fd_count * QUEUED_BYTES_PER_FD;
}

const gyre_message_type gyre__fd_message_type = {
    .name = "bytes with descriptors", .destroy = destroy_message, .size = get_queued_size};

int gyre__fd_message_measure(gyre_channel *channel, gyre__segment *segment) {
    const fd_message *self = segment->message.data;
    /* TCP would silently drop the descriptors. */
    int fd = gyre__unix_get_fd(channel);
    if (fd < 0) return fd;
    segment->length = gyre_buffer_size(self->bytes);
    segment->queued_bytes = get_queued_size(self);
    return 0;
}

static void on_retry_timer(void *arg, int status) {
    fd_message *self = arg;
    gyre_channel *channel = self->retry_channel;
    self->retry_channel = nullptr;
    /* After a cancellation, the loop's shutdown is about to abort the channel. */
    if (!status) gyre__channel_on_sent(channel, 0);
}

/* The kernel limits a user's descriptors in transit to RLIMIT_NOFILE, and no event reports that the
 * peer has received some. */
static ssize_t schedule_retry(gyre_channel *channel, fd_message *self) {
    gyre_timer_init(&self->retry_timer, gyre__channel_get_loop(channel), on_retry_timer, self);
    int error = gyre_timer_start(&self->retry_timer, RETRY_DELAY);
    if (error) return error;
    self->retry_channel = channel;
    gyre__channel_start_timeout(channel, GYRE__TIMEOUT_STALL,
                                channel->config->options.stall_timeout);
    return -EINPROGRESS;
}

ssize_t gyre__fd_message_send(gyre_channel *channel, const gyre__segment *segment) {
    fd_message *self = segment->message.data;
    alignas(struct cmsghdr) char control[CMSG_SPACE(GYRE_MAX_FDS_PER_WRITE * sizeof(int))];
    struct iovec iov = {self->bytes->data + segment->sent_length,
                        segment->length - segment->sent_length};
    struct msghdr header = {.msg_iov = &iov, .msg_iovlen = 1, .msg_control = control};
    if (!self->are_fds_sent)
        gyre__append_cmsg(&header, SOL_SOCKET, SCM_RIGHTS, self->fds, self->fd_count * sizeof(int));
    ssize_t size = sendmsg(gyre__socket_get_fd(channel), &header, MSG_NOSIGNAL);
    if (size < 0)
        return errno == ETOOMANYREFS ? schedule_retry(channel, self)
                                     : gyre__socket_handle_send_result(channel, -errno);
    if (!self->are_fds_sent) close_fds(self->fds, self->fd_count);
    self->are_fds_sent = true;
    return size;
}

static int validate_write(gyre_loop *loop, size_t size, size_t fd_count) {
    gyre__validator validator = {.function = "gyre_channel_write_fds"};
    gyre__validate_range(&validator, "size", (int64_t)size, 1, INT64_MAX, "");
    gyre__validate_range(&validator, "fd_count", (int64_t)fd_count, 1, GYRE_MAX_FDS_PER_WRITE, "");
    return gyre__validator_report(&validator, loop);
}

static bool is_open_fd(int fd) {
    return fcntl(fd, F_GETFD) >= 0;
}

static fd_message *create_message(gyre_buffer_pool *pool, const void *bytes, size_t size,
                                  const int *fds, size_t fd_count) {
    gyre_buffer *copy = gyre_buffer_copy(pool, bytes, size);
    fd_message *self = copy ? gyre_buffer_pool_allocate(pool, get_struct_size(fd_count)) : nullptr;
    if (!self) {
        gyre_buffer_release(copy);
        return nullptr;
    }
    *self = (fd_message){.pool = pool, .bytes = copy, .fd_count = fd_count};
    memcpy(self->fds, fds, fd_count * sizeof *fds);
    return self;
}

int gyre_channel_write_fds(gyre_channel *channel, const void *bytes, size_t size, const int *fds,
                           size_t fd_count, gyre_task_fn done, void *arg) {
    int error = validate_write(gyre_channel_loop(channel), size, fd_count);
    /* By the time of the send, a closed descriptor's number could belong to another file. */
    for (size_t i = 0; i < fd_count && !error; i++)
        if (!is_open_fd(fds[i])) error = -EBADF;
    fd_message *self =
        error ? nullptr
              : create_message(gyre__channel_get_pool(channel), bytes, size, fds, fd_count);
    if (self)
        return gyre_channel_write_message(channel, gyre_message_of(&gyre__fd_message_type, self),
                                          done, arg);
    for (size_t i = 0; i < fd_count; i++)
        if (is_open_fd(fds[i])) close(fds[i]);
    if (!error) error = -ENOMEM;
    gyre_channel_abort(channel, error);
    return error;
}
