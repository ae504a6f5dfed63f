/* gyre_channel_submit: a task that follows its channel from loop to loop. */
#include "channel/channel.h"

#include "buffer/buffer_pool.h"

#include <gyre/migration.h>

typedef struct {
    gyre_channel *channel; /* retained */
    gyre_buffer_pool *pool;
    gyre_task task;
} channel_task;

static void free_task(channel_task *self) {
    gyre_channel *channel = self->channel;
    gyre__block_release(self->pool, self, sizeof *self);
    gyre_channel_release(channel);
}

static void run_or_forward_task(void *arg, int status) {
    channel_task *self = arg;
    /* One thread may run both loops. */
    if (gyre__current_loop != gyre_channel_loop(self->channel) ||
        !gyre__channel_is_local(self->channel)) {
        /* The task may run, and release the channel and so its loop, before the submit returns. */
        gyre_loop *loop = gyre_loop_retain_weak(gyre_channel_loop(self->channel));
        status = gyre_loop_try_submit(loop, run_or_forward_task, self);
        gyre_loop_release_weak(loop);
        if (!status) return;
    }
    self->task.fn(self->task.arg, status);
    free_task(self);
}

int gyre_channel_submit(gyre_channel *channel, gyre_task_fn fn, void *arg) {
    if (!fn) return -EINVAL;
    gyre_loop *loop = gyre_channel_loop(channel);
    channel_task *self = gyre__block_acquire(loop->buffers, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (channel_task){gyre_channel_retain(channel), loop->buffers, {fn, arg}};
    int error = gyre_loop_try_submit(loop, run_or_forward_task, self);
    if (error) free_task(self);
    return error;
}
