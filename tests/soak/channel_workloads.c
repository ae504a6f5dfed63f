/* Workloads that pass a descriptor, move a channel between loops, and connect through a proxy. */
#include "soak/workload.h"
#include <fcntl.h>
#include <gyre/migration.h>
#include <gyre/pipe.h>
#include <gyre/proxy_client.h>
#include <gyre/unix.h>
#include <sys/socket.h>
#include <unistd.h>

SOAK_DEFINE_CLEANUP(gyre_proxy, gyre_proxy_free)

/* Connects `*stream` to the new channel `*peer`, which closes at the stream's EOF. */
static int open_socket_pair(workload *self, const gyre_channel_options *peer_options,
                            gyre_channel **peer, gyre_stream **stream) {
    int fds[2];
    SOAK_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
    int peer_error = gyre_channel_adopt(self->loop, fds[0], peer_options, peer);
    SOAK_OWNED(gyre_channel) channel = nullptr;
    SOAK_TRY(gyre_channel_adopt(self->loop, fds[1], &(gyre_channel_options){}, &channel));
    SOAK_TRY(gyre_stream_new(channel, stream));
    SOAK_TRY(gyre_fd_receiver_add(channel, 0));
    SOAK_TRY(peer_error);
    return 0;
}

static int take_pipe_end(workload *self, gyre_stream *receiver, bool is_input,
                         gyre_stream **stream) {
    SOAK_OWNED(gyre_channel) channel = nullptr;
    int fd = gyre_channel_take_fd(gyre_stream_get_channel(receiver));
    SOAK_TRY(fd < 0 ? fd : 0);
    SOAK_TRY(
        gyre_pipe_adopt(self->loop, is_input ? fd : -1, is_input ? -1 : fd, nullptr, &channel));
    SOAK_TRY(gyre_stream_new(channel, stream));
    return 0;
}

/* Sends both ends of a pipe, and a third descriptor that stays in the receiver's queue. */
int soak_pass_descriptor(workload *self) {
    SOAK_OWNED(gyre_channel) sender = nullptr;
    SOAK_OWNED(gyre_stream) receiver = nullptr;
    SOAK_OWNED(gyre_stream) input = nullptr;
    SOAK_OWNED(gyre_stream) output = nullptr;
    SOAK_TRY(open_socket_pair(self, &(gyre_channel_options){}, &sender, &receiver));
    int fds[3];
    SOAK_CHECK(pipe2(fds, O_CLOEXEC));
    fds[2] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    char byte = 0;
    SOAK_TRY(gyre_channel_write_fds(sender, &byte, 1, fds, COUNT_OF(fds), nullptr, nullptr));
    SOAK_TRY(gyre_stream_read_exactly(receiver, &byte, 1));
    SOAK_TRY(take_pipe_end(self, receiver, true, &input));
    SOAK_TRY(take_pipe_end(self, receiver, false, &output));
    return soak_echo_bytes(self, output, input);
}

static int migrate_and_return(void *channel, gyre_value *) {
    gyre_loop *loop = gyre_loop_current();
    const workload *owner = gyre_channel_data(channel);
    int error = GYRE_AWAIT(gyre_channel_migrate, channel, soak_get_other_loop(owner));
    if (!error) error = GYRE_AWAIT(gyre_channel_migrate, channel, loop);
    SOAK_ASSERT(error || gyre_channel_loop(channel) == loop);
    return error;
}

/* The channel moves while it echoes. */
int soak_migrate_channel(workload *self) {
    SOAK_OWNED(gyre_channel) peer = nullptr;
    SOAK_OWNED(gyre_stream) stream = nullptr;
    SOAK_TRY(open_socket_pair(self, &(gyre_channel_options){.handler = &soak_byte_echo_handler},
                              &peer, &stream));
    gyre_channel_set_data(peer, self);
    GYRE_SCOPE(scope, GYRE_FOREVER);
    gyre_scope_spawn(&scope, migrate_and_return, peer, nullptr, nullptr);
    SOAK_TRY(gyre_scope_end(&scope, soak_echo_bytes(self, stream, stream)));
    return soak_echo_bytes(self, stream, stream);
}

/* LISTENER_HTTP accepts CONNECT for any target, and then echoes bytes itself. */
int soak_connect_through_tunnel(workload *self) {
    const char (*addresses)[GYRE_ADDRESS_TEXT_SIZE] = self->endpoints->addresses;
    SOAK_OWNED(gyre_proxy) proxy = nullptr;
    SOAK_OWNED(gyre_future) connected = nullptr;
    SOAK_OWNED(gyre_stream) stream = nullptr;
    SOAK_CHECK(gyre_proxy_new(&(gyre_proxy_options){.url = addresses[LISTENER_HTTP]}, &proxy));
    SOAK_TRY(gyre_proxy_connect(
        proxy, &(gyre_client_options){self->loop, .address = addresses[LISTENER_TCP]},
        &(gyre_channel_options){.handler = &gyre_stream_placeholder}, &connected));
    SOAK_TRY(gyre_fiber_await(connected));
    SOAK_TRY(gyre_stream_new(gyre_future_value(connected), &stream));
    return soak_echo_bytes(self, stream, stream);
}
