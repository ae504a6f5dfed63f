/* A channel on a real socket, whose last handler records its events, and the peer of that socket.
 */
#pragma once

#include "support/peer_socket.h"

typedef struct test_connection {
    loop_fixture *fixture;
    gyre_channel *channel;
    gyre_context *context; /* the recorder's */
    peer_socket peer;
    void (*on_read)(struct test_connection *connection, gyre_buffer *data); /* optional */

    char events[256]; /* event names except reads, separated by spaces; truncated if full */
    char input[256];  /* the first reads, each followed by `|` */
    uint64_t bytes_read, bytes_written;
    long reads;
    bool closed;
    gyre_close_cause cause;
    int error;
} test_connection;

/* `*state` is a test_connection that is not open yet, whose fixture has a manual loop. */
#define connection_test(function)                                                                  \
    cmocka_unit_test_setup_teardown(function, setup_test_connection, teardown_test_connection)
int setup_test_connection(void **state);
int teardown_test_connection(void **state);

/* Its argument is a test_connection. */
extern const gyre_handler recording_handler;

/* Both add the recorder after the handlers that `options.setup` adds, and wait for the `active`
 * event. */
void open_unix_connection(test_connection *connection, gyre_channel_options options);
void open_tcp_connection(test_connection *connection, gyre_channel_options options);

/* Aborts the channel if it is open, and releases both ends. `connection` can then be opened again.
 */
void finish_connection(test_connection *connection);

/* Writes the next bytes of the pattern, as a copy or as one buffer. */
int write_pattern(test_connection *connection, size_t size);
int write_pattern_buffer(test_connection *connection, size_t size, gyre_task_fn done, void *arg);

/* For `on_read`. */
void echo_input(test_connection *connection, gyre_buffer *data);

/* A `setup` for a channel that only echoes. */
int set_up_echo(gyre_channel *channel, void *arg);

#define assert_closes(connection, expected_cause, expected_error)                                  \
    do {                                                                                           \
        run_until((connection)->fixture, (connection)->closed);                                    \
        assert_status((connection)->error, expected_error);                                        \
        assert_int_equal((connection)->cause, expected_cause);                                     \
    } while (0)
