#include "transport/stream/splice.h"

#include "base/sigpipe.h"
#include "channel/transport_events.h"
#include "transport/socket/socket.h"
#include "transport/stream/stream_channel.h"
#include <fcntl.h>
#include <gyre/services.h>
#include <unistd.h>

/* Limits one socket's share of a turn, and what the sink may have to queue. */
enum { MAX_SPLICE_SIZE = 256 << 10 };

struct gyre__splice_pipe {
    gyre_loop *loop;
    int read_fd, write_fd;
    size_t ref_count;
};

/* Its address is the key of the loop's attachment. */
static char pipe_key;

static bool is_real_socket(const gyre_channel *channel) {
    return channel->config->transport == &gyre__stream_transport && gyre__os == &gyre__linux;
}

bool gyre__splice_is_possible(const gyre_context *from, const gyre_context *to) {
    const gyre_channel *source = from->channel, *sink = to->channel;
    const uint32_t closing_flags = GYRE__CHANNEL_CLOSING | GYRE__CHANNEL_TERMINATED;
    if (!is_real_socket(source) || !is_real_socket(sink) ||
        source->flags & (closing_flags | GYRE__CHANNEL_INPUT_BLOCKED |
                         GYRE__CHANNEL_RESUME_PENDING | GYRE__CHANNEL_EOF_RECEIVED) ||
        sink->flags &
            (closing_flags | GYRE__CHANNEL_END_OUTPUT_REQUESTED | GYRE__CHANNEL_ERROR_PENDING) ||
        gyre__outbound_buffer_has_output(sink->output) || gyre__channel_get_queued_size(sink))
        return false;
    for (const gyre_context *context = gyre__context_get_previous(to); context;
         context = gyre__context_get_previous(context))
        if (context->callbacks & GYRE__CALLBACK(write)) return false;
    return gyre__context_find_next(source, nullptr, GYRE__CALLBACK(read)) == from;
}

static void destroy_pipe(gyre__splice_pipe *pipe) {
    close(pipe->read_fd);
    close(pipe->write_fd);
    gyre_buffer_pool_free(gyre_loop_buffers(pipe->loop), pipe, sizeof *pipe);
}

static gyre__splice_pipe *create_pipe(gyre_loop *loop) {
    int fds[2];
    gyre__splice_pipe *pipe = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *pipe);
    if (!pipe || pipe2(fds, O_CLOEXEC | O_NONBLOCK)) {
        gyre_buffer_pool_free(gyre_loop_buffers(loop), pipe, sizeof *pipe);
        return nullptr;
    }
    *pipe = (gyre__splice_pipe){.loop = loop, .read_fd = fds[0], .write_fd = fds[1]};
    if (!gyre_loop_add_attachment(loop, &pipe_key, pipe, nullptr)) return pipe;
    destroy_pipe(pipe);
    return nullptr;
}

gyre__splice_pipe *gyre__splice_pipe_acquire(gyre_loop *loop) {
    gyre__splice_pipe *pipe = gyre_loop_get_attachment(loop, &pipe_key);
    if (!pipe) pipe = create_pipe(loop);
    if (pipe) pipe->ref_count++;
    return pipe;
}

void gyre__splice_pipe_release(gyre__splice_pipe *pipe) {
    if (--pipe->ref_count) return;
    gyre_loop_remove_attachment(pipe->loop, &pipe_key);
    destroy_pipe(pipe);
}

static ssize_t splice_bytes(int from_fd, int to_fd, size_t size) {
    ssize_t result = splice(from_fd, nullptr, to_fd, nullptr, size, SPLICE_F_NONBLOCK);
    return result < 0 ? -errno : result;
}

/* Returns the number of bytes that the socket accepted. */
static size_t send_from_pipe(gyre_channel *sink, int read_fd, size_t size) {
    gyre__sigpipe_guard guard;
    gyre__sigpipe_block(&guard);
    ssize_t sent = splice_bytes(read_fd, gyre__socket_get_fd(sink), size);
    gyre__sigpipe_restore(&guard, sent != (ssize_t)size && sent != -EAGAIN);
    /* The socket reports these errors only once. Any other error recurs when the remainder is
     * written. */
    if (sent == -ECONNRESET || sent == -ETIMEDOUT) gyre__channel_fail_after_input(sink, (int)sent);
    return sent > 0 ? (size_t)sent : 0;
}

static void deliver_from_pipe(gyre_channel *source, int read_fd, size_t size) {
    gyre__io *io = &gyre__as_socket_channel(source)->registration.io;
    gyre_buffer *remainder = gyre_buffer_new(gyre__channel_get_pool(source), size);
    if (remainder && read(read_fd, remainder->data, size) == (ssize_t)size) {
        remainder->size = size;
        io->callbacks->on_received(io, remainder, 0);
    } else {
        for (char discarded[4096]; read(read_fd, discarded, sizeof discarded) > 0;) continue;
        io->callbacks->on_received(io, nullptr, -ENOMEM);
    }
    gyre_buffer_release(remainder);
}

size_t gyre__splice_transfer(const gyre__splice_pipe *pipe, gyre_channel *source,
                             gyre_channel *sink) {
    ssize_t received_size =
        splice_bytes(gyre__socket_get_fd(source), pipe->write_fd, MAX_SPLICE_SIZE);
    /* After EINVAL, ENOSYS or EPERM (a sandbox), or 0 (possibly urgent data), a receive decides. A
     * connection error is reported only once, and a later receive would see a false EOF. */
    if (received_size < 0 && received_size != -EAGAIN && received_size != -EINVAL &&
        received_size != -ENOSYS && received_size != -EPERM && received_size != -EINTR)
        gyre__channel_on_input_closed(source, (int)received_size);
    if (received_size <= 0) return 0;
    size_t sent = send_from_pipe(sink, pipe->read_fd, (size_t)received_size);
    gyre__channel_count_received(source, sent);
    gyre__channel_count_sent(sink, sent);
    if (sent < (size_t)received_size)
        deliver_from_pipe(source, pipe->read_fd, (size_t)received_size - sent);
    return (size_t)received_size;
}
