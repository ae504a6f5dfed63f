/* A datagram channel that records the datagrams and errors that it receives. */
#pragma once

#include "support/plain_socket.h"
#include <gyre/udp.h>

enum { MAX_RECORDED_COUNT = 512 };

typedef struct {
    loop_fixture *fixture;
    gyre_channel *channel;
    gyre_address bound;
    char text[GYRE_ADDRESS_TEXT_SIZE]; /* of `bound` */
    size_t count, pause_after_count;
    size_t sizes[MAX_RECORDED_COUNT];
    bool has_corrupt_datagram; /* one is not the pattern at the position of its index */
    gyre_address last_peer, error_peer;
    int error, error_count;
    int64_t handler_duration; /* on the fixture's fake clock */
    bool is_closed;
    int close_error;
} udp_recorder;

/* Its argument is a udp_recorder. */
extern const gyre_handler udp_recording_handler;

/* Opens the channel on the fixture's manual loop. The default address is 127.0.0.1:0. */
void open_udp_recorder(udp_recorder *recorder, loop_fixture *fixture, gyre_udp_options options);

/* Runs the loop until `opened` has succeeded, takes its channel, and releases it. */
void attach_udp_recorder(udp_recorder *recorder, gyre_future *opened);

/* Closes the channel if it is open, releases it, and zeroes `recorder`. */
void close_udp_recorder(udp_recorder *recorder);

/* Writes `size` bytes of the pattern from position `index`, as plain bytes if `peer` is null. */
int write_indexed_datagram(gyre_channel *channel, const gyre_address *peer, size_t index,
                           size_t size, gyre_task_fn done, void *arg);
