/* Peers that use simulated sockets directly, without a channel. Each peer is blocking code on its
 * own simulated thread. Stalls and stops never delay a peer, so a scenario knows whether the peer
 * met a timeout. */
#pragma once

#include "sim/scenario.h"
#include "testing/sim/net/fd_table.h"
#include "testing/sim/net/syscalls.h"
#include "testing/sim/scheduler.h"
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

/* The faults that break no connection, so that any failure is a bug in gyre. */
enum { LOSSLESS_FAULTS = GYRE_SIM_TIMING | GYRE_SIM_DELAYS | GYRE_SIM_SHORT_IO };
enum { MAX_PEERS = 4, PAYLOAD_SIZE = 1 << 20, MAX_HEAD_SIZE = 512 };

/* Longer than any sum of injected delays, so only a hang reaches it. */
static constexpr int64_t PEER_TIMEOUT = GYRE_HOURS(2);

/* Returns PAYLOAD_SIZE bytes of the test pattern. */
const uint8_t *sim_get_payload();

gyre_group *sim_create_group(const char *name);

gyre_server *sim_create_server(gyre_group *group, gyre_channel_options channels);

pthread_t sim_peer_start(void *(*run)(void *), void *arg);

void sim_peer_join(pthread_t thread);

/* Runs 1 to MAX_PEERS peers concurrently, and `while_running` (unless null) on the calling
 * thread. */
void sim_run_peers(void *(*run)(void *), void (*while_running)(size_t peer_count));

void sim_peer_wait_for_events(int fd, unsigned events);

/* Blocks until all bytes sent on `fd` are acknowledged. */
void sim_peer_wait_for_ack(int fd);

/* Connects to ADDRESS. If the connection is refused, the first send reports the error. */
int sim_peer_connect();

int sim_peer_listen();

/* The kernel doubles `size`. */
void sim_peer_set_receive_buffer(int fd, int size);

int sim_peer_accept(int listener);

/* Returns 0 or an error. */
int sim_peer_send(int fd, const void *bytes, size_t size);

int sim_peer_send_text(int fd, const char *text);

/* Sends `bytes` in up to three fragments. The pauses between them total less than `duration`. */
int sim_peer_send_fragments(int fd, const void *bytes, size_t size, int64_t duration);

/* Returns the number of bytes received, or an error; GYRE_ETRUNCATED at EOF. */
ssize_t sim_peer_receive(int fd, void *bytes, size_t max_size, int flags);

/* Receives an HTTP head and nothing after it, as a string. Returns 0 or an error. */
int sim_peer_receive_head(int fd, char head[MAX_HEAD_SIZE]);

/* Returns the status of the next response, or an error. */
int sim_peer_receive_status(int fd, char head[MAX_HEAD_SIZE]);

/* Fails the run unless the next response has the `expected` status. */
void sim_peer_expect_status(int fd, int expected, const char *request);

void sim_peer_expect_eof(int fd);

/* Fails the run unless the first `size` bytes of the payload arrive. Reads them in up to 32 steps,
 * up to `max_interval` apart. After each step, sends the next byte of `extra_output`, if any
 * remains. */
void sim_peer_expect_payload_slowly(int fd, size_t size, int64_t max_interval,
                                    const char *extra_output);
