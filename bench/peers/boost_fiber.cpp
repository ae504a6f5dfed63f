// The fiber workloads on Boost.Fiber, with its default scheduler and its pool of stacks.
#include "peer.h"

#include <boost/fiber/all.hpp>
#include <thread>
#include <vector>

using boost::fibers::channel_op_status;
using boost::fibers::fiber;

static constexpr long YIELD_COUNT = long{YIELDING_FIBER_COUNT} * YIELDS_PER_FIBER;

static long counter;

// With Boost's default allocator, each spawn would call malloc for a whole stack.
static boost::fibers::pooled_fixedsize_stack stack_pool;

CALLBACK_BODY void yield_in_turn() {
    for (int i = 0; i < YIELDS_PER_FIBER; i++) {
        counter++;
        boost::this_fiber::yield();
    }
    require_true(counter > YIELD_COUNT / 2, "the fibers did not alternate");
}

DEFINE_CALLBACKS(counting_functions, void, (), counter++);
DEFINE_CALLBACKS(yielding_functions, void, (), yield_in_turn());
DEFINE_CALLBACKS(increments, int, (int value), return value + 1);

static void run_batch(void (*const *functions)(), int size) {
    static std::vector<fiber> fibers;
    for (int i = 0; i < size; i++)
        fibers.emplace_back(std::allocator_arg, stack_pool, SELECT_CALLBACK(functions, i));
    for (fiber &spawned : fibers) spawned.join();
    fibers.clear();
}

// The first batch is a warm-up.
static double measure_spawns() {
    run_batch(counting_functions, SPAWN_BATCH_SIZE);
    double start_time = read_wall_ns();
    for (int i = 0; i < SPAWN_BATCH_COUNT; i++) run_batch(counting_functions, SPAWN_BATCH_SIZE);
    check_count("fiber count", counter, (SPAWN_BATCH_COUNT + 1L) * SPAWN_BATCH_SIZE);
    return (read_wall_ns() - start_time) / SPAWN_BATCH_COUNT / SPAWN_BATCH_SIZE;
}

static double measure_yields() {
    double start_time = read_wall_ns();
    run_batch(yielding_functions, YIELDING_FIBER_COUNT);
    check_count("yield count", counter, YIELD_COUNT);
    return (read_wall_ns() - start_time) / YIELD_COUNT;
}

// `Responder` is a fiber or a thread.
template <typename Responder, int round_trip_count> static double measure_round_trips() {
    // A channel of capacity 2 holds one value.
    boost::fibers::buffered_channel<int> requests{2}, responses{2};
    Responder responder([&] {
        for (int value; requests.pop(value) == channel_op_status::success;)
            responses.push(SELECT_CALLBACK(increments, value)(value));
    });
    int value = 0;
    double start_time = read_wall_ns();
    for (int i = 0; i < round_trip_count; i++) {
        requests.push(value);
        value = responses.value_pop();
    }
    double elapsed_ns = read_wall_ns() - start_time;
    requests.close();
    responder.join();
    check_count("last response", value, round_trip_count);
    return elapsed_ns / round_trip_count;
}

// The promise that the other fiber waits for.
static boost::fibers::promise<void> *pending_promise;

static void exchange_promises() {
    while (counter < AWAIT_COUNT) {
        counter++;
        boost::fibers::promise<void> own_promise;
        if (auto *other = std::exchange(pending_promise, &own_promise)) other->set_value();
        own_promise.get_future().get();
    }
    if (auto *other = std::exchange(pending_promise, nullptr)) other->set_value();
}

static double measure_awaits() {
    double start_time = read_wall_ns();
    fiber other_fiber(exchange_promises);
    exchange_promises();
    other_fiber.join();
    check_count("await count", counter, AWAIT_COUNT);
    return (read_wall_ns() - start_time) / AWAIT_COUNT;
}

int main(int argc, char **argv) {
    static const workload workloads[] = {
        {"fiber_spawn", measure_spawns},
        {"fiber_scope", measure_spawns},
        {"fiber_yield", measure_yields},
        {"fiber_await", measure_awaits},
        {"fiber_queue", measure_round_trips<fiber, QUEUE_ROUND_TRIP_COUNT>},
        {"fiber_queue_remote", measure_round_trips<std::thread, ROUND_TRIP_COUNT>},
        {},
    };
    run_workload(argc, argv, workloads);
}
