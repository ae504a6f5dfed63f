/* The peer of a connection: a raw non-blocking socket that the test's thread reads and writes.
 * Its calls go through gyre__os, so that the same test runs on the simulator. */
#pragma once

#include "base/os.h"
#include "support/test.h"

/* Runs the fixture's caller-run loop, and fails the test unless `condition` becomes true.
 */
#define run_until(fixture, condition)                                                              \
    for (int64_t run_deadline = gyre_now() + TEST_TIMEOUT; !(condition);                           \
         gyre_loop_run_once((fixture)->loop, 0))                                                   \
        if (gyre_now() > run_deadline) fail_msg("timed out waiting for: %s", #condition)

/* Runs the loop until several consecutive turns have no work. Fails the test if that never happens.
 */
void run_until_idle(loop_fixture *fixture);

/* Fails the test if the idle loop wakes repeatedly. */
void assert_sleeps(loop_fixture *fixture);

/* The pattern is a stream whose every byte depends on its position. */
void fill_pattern(uint8_t *bytes, uint64_t position, size_t size);
bool matches_pattern(const uint8_t *bytes, uint64_t position, size_t size);

/* Returns a memfd that contains the first `size` bytes of the pattern. */
int create_pattern_file(size_t size);

enum { PEER_EOF = 1 };

typedef struct {
    int fd;                  /* -1 once closed */
    uint64_t sent, received; /* bytes of the pattern */
    int end;                 /* 0, PEER_EOF or the error that a read returned */
} peer_socket;

/* Connects to a listener that the test created, which need not have accepted yet. Returns 0 or an
 * error. */
int peer_connect(peer_socket *peer, const gyre_address *address);

/* Returns a unique abstract Unix address, valid until the next call. */
const char *create_unix_address();

/* Creates a loopback TCP or Unix connection, and returns the descriptor of the local end. */
int peer_create_pair(peer_socket *peer, bool tcp);

/* Each transfers the pattern up to position `total` without blocking, and returns whether it
 * reached `total`. An unexpected byte fails the test. */
bool peer_send_pattern(peer_socket *peer, uint64_t total);
bool peer_receive_pattern(peer_socket *peer, uint64_t total);

/* Receives the pattern, and returns `end`. */
int peer_read_to_eof(peer_socket *peer);

/* Returns whether a read would return data, EOF or an error. */
bool peer_is_readable(const peer_socket *peer);

/* Returns the result of sendmsg. */
ssize_t peer_send_bytes(const peer_socket *peer, const void *bytes, size_t size);

void peer_send_text(const peer_socket *peer, const char *text);

/* Runs the loop until the peer has received exactly `text`. */
void peer_expect_text(loop_fixture *fixture, const peer_socket *peer, const char *text);

void peer_shutdown_output(const peer_socket *peer);
void peer_close(peer_socket *peer);
void peer_reset(peer_socket *peer);
