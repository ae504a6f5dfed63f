/* The selector's receive discards control messages, so a channel with this handler calls recvmsg
 * itself. The kernel ends each recvmsg at the first write that has descriptors. */
#include "buffer/buffer.h"
#include "channel/close.h"
#include "channel/pipeline/context.h"
#include "transport/stream/stream_channel.h"
#include "transport/unix/unix_socket.h"
#include <gyre/deadline.h>
#include <gyre/migration.h>
#include <string.h>
#include <unistd.h>

enum { RECEIVE_SIZE = 64 << 10 };
/* A receive starts with at most `max_count` descriptors queued, and adds at most that many. */
enum { QUEUE_CAPACITY = 2 * GYRE_MAX_FDS_PER_WRITE };
/* For control messages that the user's socket options enable, such as SCM_CREDENTIALS. */
enum { EXTRA_CONTROL_SIZE = 512 };
/* SCM_PIDFD of Linux 6.5, which SO_PASSPIDFD enables. */
enum { PIDFD_CMSG_TYPE = 4 };

typedef struct {
    size_t max_count, first_index, count;
    gyre_deadline deadline; /* active while a full queue pauses reading */
    int fds[QUEUE_CAPACITY];
} fd_receiver;

static const gyre_handler receiver_handler;

static int pop_fd(fd_receiver *self) {
    int fd = self->fds[self->first_index];
    self->first_index = (self->first_index + 1) % QUEUE_CAPACITY;
    self->count--;
    return fd;
}

/* Queues or closes each descriptor of `header`. Returns the number that the peer sent. */
static size_t collect_fds(fd_receiver *self, struct msghdr *header, bool should_queue) {
    size_t received_count = 0;
    for (struct cmsghdr *cmsg = CMSG_FIRSTHDR(header); cmsg; cmsg = CMSG_NXTHDR(header, cmsg)) {
        bool is_rights = cmsg->cmsg_type == SCM_RIGHTS;
        if (cmsg->cmsg_level != SOL_SOCKET || (!is_rights && cmsg->cmsg_type != PIDFD_CMSG_TYPE))
            continue;
        for (size_t i = 0; i < (cmsg->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd = -1;
            memcpy(&fd, CMSG_DATA(cmsg) + i * sizeof fd, sizeof fd);
            if (is_rights && ++received_count <= self->max_count && should_queue)
                self->fds[(self->first_index + self->count++) % QUEUE_CAPACITY] = fd;
            else
                close(fd);
        }
    }
    return received_count;
}

/* Later bytes would be matched with the wrong descriptors, so the stream cannot continue. */
static void fail_channel(gyre_channel *channel, int error, const char *reason) {
    gyre__channel_log(channel, "failed", reason);
    gyre__channel_terminate(channel, error, true);
}

static void receive_input(gyre_context *context, gyre__io *io, gyre_buffer *data) {
    fd_receiver *self = gyre_context_state(context);
    alignas(struct cmsghdr) char
        control[CMSG_SPACE(GYRE_MAX_FDS_PER_WRITE * sizeof(int)) + EXTRA_CONTROL_SIZE];
    struct msghdr header = {.msg_iov = &(struct iovec){data->data, RECEIVE_SIZE},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    ssize_t size = recvmsg(io->fd, &header, MSG_CMSG_CLOEXEC);
    if (size <= 0) {
        int error = size ? -errno : 0;
        if (error != -EAGAIN && error != -EINTR) gyre__stream_on_received(io, nullptr, error);
        return;
    }
    /* A closing channel discards its input, and must still send its output. */
    bool is_discarding = context->flags & GYRE__CONTEXT_INBOUND_DISABLED;
    size_t received_count = collect_fds(self, &header, !is_discarding);
    data->size = (size_t)size;
    if (!is_discarding && header.msg_flags & MSG_CTRUNC)
        fail_channel(context->channel, -EMFILE,
                     "the kernel dropped a received descriptor (MSG_CTRUNC); check RLIMIT_NOFILE");
    else if (!is_discarding && received_count > self->max_count)
        fail_channel(context->channel, -EMSGSIZE,
                     "one write has more descriptors than max_count of gyre_fd_receiver_add");
    else
        gyre__stream_on_received(io, data, 0);
}

static void on_readable(gyre__io *io) {
    gyre_channel *channel = gyre__io_get_channel(io);
    gyre_context *context = gyre_pipeline_find(channel, &receiver_handler);
    /* Input may be blocked because the queue is full. The channel is about to stop reading. */
    if (!context || channel->flags & (GYRE__CHANNEL_INPUT_BLOCKED | GYRE__CHANNEL_TERMINATED))
        return;
    fd_receiver *self = gyre_context_state(context);
    /* With exactly `max_count`, a decoder may still need the rest of their frame. */
    if (self->count > self->max_count && !(context->flags & GYRE__CONTEXT_INBOUND_DISABLED)) {
        gyre_context_pause(context);
        gyre_deadline_start(&self->deadline, gyre_channel_get_stall_timeout(channel));
        return;
    }
    gyre_buffer *data = gyre_buffer_new(gyre__channel_get_pool(channel), RECEIVE_SIZE);
    if (!data) {
        gyre__stream_on_received(io, nullptr, -ENOMEM);
        return;
    }
    receive_input(context, io, data);
    gyre_buffer_release(data);
}

/* Having this callback keeps a link from splicing, which would bypass on_readable. */
static void on_read(gyre_context *context, gyre_buffer *data) {
    gyre_context_pass_read(context, data);
}

/* The pause also suspends read timeouts, so a peer could otherwise keep the channel forever. */
static void on_full_queue_timeout(void *arg, int status) {
    gyre_context *context = arg;
    if (!status && !(context->flags & GYRE__CONTEXT_INBOUND_DISABLED))
        fail_channel(context->channel, GYRE_EQUEUEFULL,
                     "more than max_count received descriptors were queued for stall_timeout");
}

static void set_callbacks(gyre_channel *channel, const gyre__io_callbacks *callbacks) {
    gyre__registration_set_callbacks(gyre__channel_get_loop(channel),
                                     &gyre__as_socket_channel(channel)->registration, callbacks);
}

static void on_removed(gyre_context *context) {
    fd_receiver *self = gyre_context_state(context);
    gyre_deadline_stop(&self->deadline);
    while (self->count) close(pop_fd(self));
    set_callbacks(context->channel, &gyre__stream_callbacks);
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    fd_receiver *self = gyre_context_state(context);
    gyre_migration_add_deadline(migration, &self->deadline);
    return 0;
}

static const gyre_handler receiver_handler = {.name = "descriptor receiver",
                                              .state_size = sizeof(fd_receiver),
                                              .read = on_read,
                                              .removed = on_removed,
                                              .migrate = on_migrate};

static int check_channel(gyre_channel *channel, size_t max_count) {
    int fd = gyre__unix_get_fd(channel);
    if (fd < 0) return fd;
    if (channel->config->transport != &gyre__stream_transport) return -EAFNOSUPPORT;
    if (gyre_pipeline_find(channel, &receiver_handler)) return -EEXIST;
    gyre__validator validator = {.function = "gyre_fd_receiver_add"};
    gyre__resolve_option(&validator, "max_count", (int64_t)max_count, 0, 1, GYRE_MAX_FDS_PER_WRITE);
    /* On io_uring a receive may already be in the kernel, and would drop descriptors. */
    if (gyre__list_is_linked(&gyre__as_socket_channel(channel)->registration.link))
        gyre__validator_fail(&validator, "channel has started to read; expected a call in setup");
    return gyre__validator_report(&validator, gyre__channel_get_loop(channel));
}

int gyre_fd_receiver_add(gyre_channel *channel, size_t max_count) {
    static const gyre__io_callbacks callbacks = GYRE__STREAM_CALLBACKS(on_readable);
    gyre_context *context = nullptr;
    int error = check_channel(channel, max_count);
    if (!error)
        error = gyre_pipeline_insert(channel, GYRE_PLACE_FIRST, nullptr, &receiver_handler, nullptr,
                                     &context);
    if (error) return error;
    fd_receiver *self = gyre_context_state(context);
    self->max_count = max_count ? max_count : GYRE_MAX_FDS_PER_WRITE;
    gyre_deadline_init_on_loop(&self->deadline, gyre__channel_get_loop(channel),
                               on_full_queue_timeout, context);
    set_callbacks(channel, &callbacks);
    return 0;
}

int gyre_channel_take_fd(gyre_channel *channel) {
    int error = gyre__channel_check_thread(channel, __func__);
    if (error) return error;
    gyre_context *context = gyre_pipeline_find(channel, &receiver_handler);
    fd_receiver *self = context ? gyre_context_state(context) : nullptr;
    if (!self || !self->count) return -ENOENT;
    if (self->count == self->max_count + 1) {
        gyre_deadline_stop(&self->deadline);
        gyre_context_resume(context);
    }
    return pop_fd(self);
}
