/* Two caller-run loops with one fake clock, and a channel that moves between them. */
#pragma once

#include "support/peer_socket.h"

#include <gyre/http.h>
#include <gyre/migration.h>

typedef struct {
    loop_fixture *fixture; /* its loop is `source` */
    gyre_loop *source, *target;
    gyre_channel *channel;
    gyre_http_exchange *exchange;
    peer_socket peer;
    int close_error, refusal; /* `refusal` is the result of the echo handler's `migrate` */
    bool is_closed;
} migration_fixture;

extern migration_fixture move_test;
extern const gyre_handler movable_echo_handler;

#define two_loop_test(function)                                                                    \
    cmocka_unit_test_setup_teardown(function, set_up_two_loops, tear_down_two_loops)

/* Each round advances the clock by 1 µs, for the retry timer of a move on io_uring. */
#define run_both_until(condition)                                                                  \
    for (int64_t deadline = gyre_now() + TEST_TIMEOUT; !(condition);                               \
         advance_clock(move_test.fixture, GYRE_US(1)), run_both_loops())                           \
        if (gyre_now() > deadline) fail_msg("timed out waiting for: %s", #condition)

void run_both_loops();
int set_up_two_loops(void **state);
int tear_down_two_loops(void **state);
int set_up_line_echo(gyre_channel *channel, void *);
void open_source_channel(int (*setup)(gyre_channel *, void *));
/* The channel has no I/O in the selector, so the source detaches it in one turn. */
void open_paused_channel();
int await_status(gyre_future *future);
gyre_future *start_move(gyre_loop *target);
int move_channel(gyre_loop *target);
void expect_peer_output(const char *expected);
void assert_echoes_on(gyre_loop *loop);
