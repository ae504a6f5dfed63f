/* The soak test's failure reporting, counters and operation tracking. Any thread may call these
 * functions.
 *
 * The `arg` of each asynchronous operation is an operation id that is never reused. The completion
 * callback retires the id. So a second completion is detected without touching memory that the
 * first has freed. */
#pragma once

#include "support/test.h"
#include <stdio.h>
#include <stdlib.h>

/* Exits the process, because cmocka can fail only on the test's own thread. */
[[noreturn, gnu::format(printf, 1, 2)]] void soak_fail(const char *format, ...);

#define SOAK_CHECK(call) soak_check_ok(call, #call)

void soak_check_ok(int error, const char *call);

void *soak_allocate_zeroed(size_t size);

typedef struct {
    atomic_long operation_count, message_count, byte_count, client_reset_count, server_reset_count,
        interrupted_count, cancelled_call_count, aborted_call_count;
    atomic_long rebuild_count, handover_count, abrupt_handover_count, client_restart_count,
        log_line_count, interrupted_workload_count, file_event_count, server_run_count;
} soak_counters;

extern soak_counters soak_totals;

/* Returns the new value. The tracker uses relaxed ordering wherever it can, so that it hides no
 * race from ThreadSanitizer. */
long soak_add_to_counter(atomic_long *counter, long amount);

void *soak_begin_operation(const char *description, void *data);

/* For a callback that precedes the operation's completion. */
void *soak_get_operation_data(void *operation_id);

/* Retires `operation_id` and returns its data. Call it on completion, or if the submission
 * failed. */
void *soak_complete_operation(void *operation_id);

long soak_count_pending_operations();

void soak_print_pending_operations();

/* Takes ownership of `message`. */
void soak_write_tracked(gyre_channel *channel, gyre_message message);
