/* The part of a datagram socket that a handover uses from another thread, and the socket's file. It
 * is reference-counted, and exists from before the channel is created until after it has closed. */
#pragma once

#include "executor/loop/completion_queue.h"
#include "transport/socket/socket_file.h"
#include "util/refcount.h"
#include <gyre/channel.h>
#include <gyre/timer.h>
#include <pthread.h>

typedef struct gyre__datagram_handle {
    gyre__refcount refcount;
    gyre_loop *loop; /* a weak reference */
    gyre__socket_file file;
    pthread_mutex_t lock;
    int fd;                /* under `lock`; -1 once closed */
    int64_t drain_timeout; /* published by posting `drain_completion` */
    gyre__completion drain_completion;

    /* The remaining fields are for the loop's thread. */
    gyre_channel *channel; /* null before it is created, and after it has closed */
    bool is_handed_over;
    gyre_timer drain_timer;
} gyre__datagram_handle;

/* Returns a handle with one reference, which owns `fd` and a copy of `file`, or null. */
gyre__datagram_handle *gyre__datagram_handle_new(gyre_loop *loop, int fd,
                                                 const gyre__socket_file *file);

/* For the loop's thread. */
void gyre__datagram_handle_set_channel(gyre__datagram_handle *handle, gyre_channel *channel);

/* Closes the socket and releases one reference. For the loop's thread once there is a channel. */
void gyre__datagram_handle_close(gyre__datagram_handle *handle);

/* The remaining functions are for any thread. */

void gyre__datagram_handle_release(gyre__datagram_handle *handle);

/* Returns a close-on-exec duplicate of the socket, GYRE_ECLOSED or another error. */
int gyre__datagram_handle_dup_fd(gyre__datagram_handle *handle);

/* Stops the channel's reading and drains it, and aborts it after `timeout`. Call it only once. */
void gyre__datagram_handle_drain(gyre__datagram_handle *handle, int64_t timeout);
