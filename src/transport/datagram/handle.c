#include "transport/datagram/handle.h"

#include "base/allocator.h"
#include "base/os.h"
#include "channel/registry.h"
#include "transport/datagram/datagram_channel.h"
#include "transport/socket/endpoint.h"

static void on_drain_timeout(void *arg, int status) {
    gyre__datagram_handle *self = arg;
    if (!status)
        gyre__channel_registry_abort(self->loop, self->channel->config, GYRE_EDRAINTIMEOUT);
}

static void start_drain_if_requested(gyre__datagram_handle *self) {
    if (!self->is_handed_over || !self->channel) return;
    gyre__datagram_channel_hand_over(self->channel);
    gyre_timer_start(&self->drain_timer, self->drain_timeout);
}

static void on_drain_request(gyre__completion *completion) {
    gyre__datagram_handle *self =
        GYRE__CONTAINER(completion, gyre__datagram_handle, drain_completion);
    /* This runs on another thread only if the loop has terminated, and so has no channel. */
    self->is_handed_over = true;
    start_drain_if_requested(self);
    gyre__datagram_handle_release(self);
}

gyre__datagram_handle *gyre__datagram_handle_new(gyre_loop *loop, int fd,
                                                 const gyre__socket_file *file) {
    gyre__datagram_handle *self = gyre__allocate_zeroed(&loop->options.allocator, sizeof *self);
    if (!self) return nullptr;
    gyre__refcount_init(&self->refcount, 1);
    self->loop = gyre_loop_retain_weak(loop);
    self->file = *file;
    pthread_mutex_init(&self->lock, nullptr);
    self->fd = fd;
    self->drain_completion.run = on_drain_request;
    gyre_timer_init(&self->drain_timer, loop, on_drain_timeout, self);
    return self;
}

void gyre__datagram_handle_set_channel(gyre__datagram_handle *handle, gyre_channel *channel) {
    handle->channel = channel;
    start_drain_if_requested(handle);
}

void gyre__datagram_handle_close(gyre__datagram_handle *handle) {
    if (handle->channel) gyre_timer_stop(&handle->drain_timer);
    handle->channel = nullptr;
    pthread_mutex_lock(&handle->lock);
    gyre__endpoint_close(handle->fd, &handle->file);
    handle->fd = -1;
    pthread_mutex_unlock(&handle->lock);
    gyre__datagram_handle_release(handle);
}

void gyre__datagram_handle_release(gyre__datagram_handle *handle) {
    if (!gyre__refcount_decrement(&handle->refcount)) return;
    gyre_loop *loop = handle->loop;
    pthread_mutex_destroy(&handle->lock);
    gyre__free(&loop->options.allocator, handle, sizeof *handle);
    gyre_loop_release_weak(loop);
}

int gyre__datagram_handle_dup_fd(gyre__datagram_handle *handle) {
    pthread_mutex_lock(&handle->lock);
    int fd = handle->fd < 0 ? GYRE_ECLOSED : gyre__os->duplicate_fd(handle->fd);
    if (fd == -1) fd = -errno;
    pthread_mutex_unlock(&handle->lock);
    return fd;
}

void gyre__datagram_handle_drain(gyre__datagram_handle *handle, int64_t timeout) {
    handle->drain_timeout = timeout;
    gyre__refcount_increment(&handle->refcount);
    gyre__completion_post(handle->loop, &handle->drain_completion);
}
