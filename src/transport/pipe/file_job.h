/* A blocking read or write of a file, on a worker thread. For the loop's thread.
 *
 * Each loop gets a pool for these on first use. The loop's termination waits for the running jobs,
 * so no write is still in progress when the program exits. */
#pragma once

#include "channel/channel.h"

typedef struct gyre__file_job gyre__file_job;

struct gyre__file_job {
    gyre_channel *channel; /* a reference; null unless the job is in progress */
    gyre_buffer *buffer;   /* receives `buffer->size` bytes at most, or has the bytes to write */
    int fd;
    bool is_write;
    ssize_t result; /* the byte count or an error */
    /* Called on the loop, also after the channel has closed. `buffer` is borrowed. */
    void (*on_done)(gyre_channel *channel, gyre_buffer *buffer, ssize_t result);
};

/* `job` is stored in `job->channel`, and its other fields are set. Takes a reference to the
 * channel, and ownership of the buffer, which may be null for -ENOMEM. */
[[nodiscard]] int gyre__file_job_start(gyre__file_job *job);
