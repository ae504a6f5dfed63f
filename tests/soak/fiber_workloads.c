/* Workloads with the synchronization of fibers, and with combined futures. */
#include "soak/workload.h"
#include <gyre/fiber_queue.h>
#include <gyre/fiber_sync.h>
#include <gyre/wall_timer.h>

enum { ITEM_COUNT = 24, CONSUMER_COUNT = 3, ATTEMPT_COUNT = 3 };

SOAK_DEFINE_CLEANUP(gyre_queue, gyre_queue_release)

/* Runs on another loop, and may outlive the workload. Each item is allocated, so that a lost item
 * is a leak. */
static int produce_items(void *operation_id, gyre_value *) {
    SOAK_OWNED(gyre_queue) queue = soak_get_operation_data(operation_id);
    int error = 0;
    for (int i = 0; i < ITEM_COUNT && !error; i++) {
        gyre_buffer *item = gyre_buffer_format(gyre_loop_buffers(gyre_loop_current()), "%c", i);
        error = gyre_queue_send(queue, item);
        if (error) gyre_buffer_release(item);
    }
    gyre_queue_close(queue);
    soak_complete_operation(operation_id);
    return 0;
}

static void release_item(void *item) {
    gyre_buffer_release(item);
}

typedef struct {
    gyre_queue *queue;
    gyre_mutex mutex; /* held from a receive until `received_count` has been updated */
    int received_count;
} consumer_state;

static int get_first_byte(void *item, gyre_value *result) {
    result->pointer = (void *)(intptr_t)*gyre_buffer_data(item);
    return 0;
}

static int consume_item(consumer_state *state) {
    void *received = nullptr, *sequence = nullptr;
    size_t index = 0;
    const gyre_select_case cases[] = {gyre_select_receive(state->queue, &received),
                                      gyre_select_sleep_until(gyre_now() + GYRE_MS(1))};
    int error = gyre_fiber_select(cases, COUNT_OF(cases), &index);
    SOAK_OWNED(gyre_buffer) item = received;
    if (error || index == 1) return error;
    error = gyre_fiber_call_blocking(nullptr, get_first_byte, item, &sequence);
    SOAK_ASSERT(error || (intptr_t)sequence == state->received_count);
    state->received_count++;
    return error;
}

static int consume_items(void *arg, gyre_value *) {
    consumer_state *state = arg;
    int error = 0;
    while (!error && !(error = gyre_mutex_lock(&state->mutex))) {
        error = consume_item(state);
        SOAK_CHECK(gyre_mutex_unlock(&state->mutex));
    }
    return error == GYRE_ECLOSED ? 0 : error;
}

int soak_pass_items(workload *self) {
    SOAK_OWNED(gyre_queue) queue = nullptr;
    SOAK_CHECK(gyre_queue_new(soak_draw_number(self, 4), release_item, &queue));
    void *operation_id = soak_begin_operation("a producer", gyre_queue_retain(queue));
    int error =
        gyre_fiber_spawn(soak_get_other_loop(self), produce_items, operation_id, nullptr, nullptr);
    if (error) gyre_queue_release(soak_complete_operation(operation_id));
    SOAK_TRY(error);
    consumer_state state = {.queue = queue};
    GYRE_SCOPE(scope, GYRE_FOREVER);
    for (int i = 0; i < CONSUMER_COUNT; i++)
        gyre_scope_spawn(&scope, consume_items, &state, nullptr, nullptr);
    error = gyre_scope_end(&scope, 0);
    gyre_queue_close(queue);
    SOAK_TRY(error);
    SOAK_TRY(state.received_count == ITEM_COUNT ? 0 : GYRE_ETRUNCATED);
    return 0;
}

static int start_attempt(void *arg, gyre_future **attempt) {
    int *attempt_count = arg;
    if (++*attempt_count < ATTEMPT_COUNT) return -EAGAIN;
    return gyre_future_new_delayed(gyre_loop_current(), GYRE_US(200), attempt);
}

/* A wall timer wins against a long delay, which is cancelled. */
static int select_wall_timer(workload *self) {
    SOAK_OWNED(gyre_future) delay = nullptr;
    SOAK_OWNED(gyre_future) wall_timer = nullptr;
    gyre_loop *other_loop = soak_get_other_loop(self);
    SOAK_TRY(gyre_future_new_delayed(other_loop, GYRE_HOURS(1), &delay));
    SOAK_TRY(
        gyre_future_new_at_wall_time(self->loop, gyre_get_wall_time() + GYRE_MS(1), &wall_timer));
    gyre_future *inputs[] = {delay, wall_timer};
    SOAK_TRY(GYRE_AWAIT(gyre_future_select_success, self->loop, inputs, COUNT_OF(inputs), nullptr));
    SOAK_ASSERT(gyre_future_status(wall_timer) == 0);
    return 0;
}

int soak_combine_futures(workload *self) {
    SOAK_TRY(select_wall_timer(self));
    int attempt_count = 0;
    SOAK_TRY(GYRE_AWAIT(gyre_future_retry, self->loop, start_attempt, &attempt_count, nullptr,
                        GYRE_FOREVER, &(gyre_retry_options){.initial_delay = GYRE_US(200)}));
    SOAK_ASSERT(attempt_count == ATTEMPT_COUNT);
    return 0;
}
