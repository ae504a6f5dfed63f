/* A channel on one descriptor for input and another for output. For the loop's thread. */
#pragma once

#include "transport/pipe/descriptor.h"
#include "transport/pipe/file_job.h"
#include "transport/socket/socket_channel.h"

typedef struct {
    gyre__descriptor descriptor; /* closed only while `job` is not in progress */
    gyre__file_job job;
} gyre__pipe_end;

typedef struct {
    /* Its registration waits for `output`, as a socket's does. */
    gyre__socket_channel base;
    /* Waits for `input`. For a file, it has an eventfd that is always readable, so that the file
     * gets the same share of each turn as a socket. */
    gyre__registration input_registration;
    gyre__pipe_end input, output;
    bool is_owner;               /* the descriptors were adopted */
    bool is_reading;             /* the channel accepts input */
    bool is_input_ending;        /* after gyre_pipe_end_input */
    size_t remaining_input_size; /* while `is_input_ending` */
    gyre__completion end_of_input;
} gyre__pipe_channel;

extern const gyre__transport gyre__pipe_transport;

static inline gyre__pipe_channel *gyre__as_pipe_channel(gyre_channel *channel) {
    return GYRE__CONTAINER(channel, gyre__pipe_channel, base.channel);
}

/* Opens the descriptors of a new channel. After a failure, the caller terminates the channel. */
[[nodiscard]] int gyre__pipe_channel_attach(gyre_channel *channel, int input_fd, int output_fd,
                                            bool is_owner);
