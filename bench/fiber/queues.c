/* Round trips between two fibers, over two queues of one slot. An item points into `sequence`, and
 * the response to it is the next address. */
#include "fiber_harness.h"
#include "workloads.h"

#include <gyre/fiber_queue.h>

static char sequence[QUEUE_ROUND_TRIP_COUNT + 1];
static gyre_queue *requests, *responses;

DEFINE_CALLBACKS(increments, char *, (char *item), return item + 1);

static int respond_to_requests(void *, gyre_value *) {
    void *item;
    int error;
    while ((error = gyre_queue_receive(requests, &item)) == 0) {
        char *response = SELECT_CALLBACK(increments, (char *)item - sequence)(item);
        exit_on_error(gyre_queue_send(responses, response), "send a response");
    }
    return error == GYRE_ECLOSED ? 0 : error;
}

static double measure_round_trips(gyre_loop *responder_loop, int count) {
    exit_on_error(gyre_queue_new(1, nullptr, &requests), "create a queue");
    exit_on_error(gyre_queue_new(1, nullptr, &responses), "create a queue");
    gyre_future *responder;
    spawn_fiber(responder_loop, respond_to_requests, nullptr, &responder);
    void *item = sequence;
    double start_time = read_wall_ns();
    for (int i = 0; i < count; i++) {
        exit_on_error(gyre_queue_send(requests, item), "send a request");
        exit_on_error(gyre_queue_receive(responses, &item), "receive a response");
    }
    double elapsed_ns = read_wall_ns() - start_time;
    check_count("last response", (char *)item - sequence, count);
    gyre_queue_close(requests);
    exit_on_error(gyre_fiber_await_take(responder, nullptr), "join the responder");
    gyre_queue_release(requests);
    gyre_queue_release(responses);
    return elapsed_ns / count;
}

static double measure_local_round_trips() {
    return measure_round_trips(loop, QUEUE_ROUND_TRIP_COUNT);
}

static double measure_remote_round_trips() {
    static_assert(ROUND_TRIP_COUNT < sizeof sequence);
    return measure_round_trips(other_loop, ROUND_TRIP_COUNT);
}

double measure_fiber_queue() {
    return measure_in_fiber(measure_local_round_trips);
}

double measure_fiber_queue_remote() {
    return measure_in_fiber(measure_remote_round_trips);
}
