// The loop workloads on standalone Asio, with one thread per io_context. The callbacks in rotation
// are handler types, since a function pointer would cost Asio a second indirect call.
#include "peer.h"

#include <asio.hpp>
#include <future>
#include <thread>
#include <utility>
#include <vector>

// With a concurrency hint of 1, a handler queues more work without taking a lock.
static asio::io_context loop{1}, other_loop{1}, main_loop{1};
static std::promise<void> finished;
static padded_counter counter;

// Calls `action.operator()<Index>()`, where Index is `index` modulo CALLBACK_COUNT.
static inline void select_callback(size_t index, auto action) {
    [&]<size_t... Index>(std::index_sequence<Index...>) {
        (void)((index % CALLBACK_COUNT == Index && (action.template operator()<Index>(), true)) ||
               ...);
    }(std::make_index_sequence<CALLBACK_COUNT>{});
}

static void start_loop(asio::io_context &context) {
    std::thread([&context] {
        auto work_guard = asio::make_work_guard(context);
        context.run();
    }).detach();
    asio::post(context, asio::use_future).get();
}

static void post_countdown_task(size_t index) {
    select_callback(index, []<size_t Index> {
        asio::post(loop, [] {
            PREVENT_MERGING(Index);
            if (--counter.value == 0) finished.set_value();
        });
    });
}

static double measure_remote_tasks(size_t thread_count) {
    counter.value = SUBMIT_TASK_COUNT;
    double start_time = read_wall_ns();
    for (size_t thread = 0; thread < thread_count; thread++)
        std::thread([=] {
            for (size_t i = SUBMIT_TASK_COUNT / thread_count; i > 0; i--) post_countdown_task(i);
        }).detach();
    finished.get_future().wait();
    return (read_wall_ns() - start_time) / SUBMIT_TASK_COUNT;
}

static double measure_sparse() {
    counter.value = SPARSE_TASK_COUNT;
    double start_time = read_cpu_ns();
    for (size_t i = 0; i < SPARSE_TASK_COUNT; i++) {
        sleep_sparse_interval();
        post_countdown_task(i);
    }
    finished.get_future().wait();
    return (read_cpu_ns() - start_time) / SPARSE_TASK_COUNT;
}

static double measure_wall_time(auto first_task) {
    double start_time = read_wall_ns();
    asio::post(loop, first_task);
    finished.get_future().wait();
    return read_wall_ns() - start_time;
}

template <size_t Index> struct chain_task {
    void operator()() const {
        PREVENT_MERGING(Index);
        if (++counter.value <= CHAIN_TASK_COUNT - CHAIN_COUNT) [[likely]]
            asio::defer(loop, chain_task<(Index + 1) % CALLBACK_COUNT>{});
        else if (counter.value == CHAIN_TASK_COUNT)
            finished.set_value();
    }
};

static void start_chains() {
    for (size_t i = 0; i < CHAIN_COUNT; i++)
        select_callback(i, []<size_t Index> { asio::defer(loop, chain_task<Index>{}); });
}

template <size_t Index> struct ping_task {
    void operator()() const {
        PREVENT_MERGING(Index);
        if (counter.value++ < ROUND_TRIP_COUNT)
            asio::post(other_loop,
                       [] { asio::post(loop, ping_task<(Index + 1) % CALLBACK_COUNT>{}); });
        else
            finished.set_value();
    }
};

static double measure_call_wait() {
    double start_time = read_wall_ns();
    for (size_t i = 0; i < WAITED_CALL_COUNT; i++)
        select_callback(i, []<size_t Index> {
            asio::post(loop, asio::use_future([] { PREVENT_MERGING(Index); })).get();
        });
    return (read_wall_ns() - start_time) / WAITED_CALL_COUNT;
}

using timer_vector = std::vector<asio::steady_timer>;

// `now` is read once per workload, like the cached time of the other loops.
static void start_timer(timer_vector &timers, size_t index, asio::steady_timer::time_point now,
                        uint32_t delay_ms) {
    timers[index].expires_at(now + std::chrono::milliseconds(delay_ms));
    select_callback(index, [&]<size_t Index> {
        timers[index].async_wait([](asio::error_code error) {
            PREVENT_MERGING(Index);
            counter.value += !error;
        });
    });
}

static timer_vector create_timers(int count, uint32_t (*draw_delay_ms)()) {
    auto now = std::chrono::steady_clock::now();
    timer_vector timers;
    timers.reserve(size_t(count));
    for (size_t i = 0; i < size_t(count); i++) {
        timers.emplace_back(main_loop);
        start_timer(timers, i, now, draw_delay_ms());
    }
    return timers;
}

static double measure_timer_reset() {
    int count = get_size(PENDING_TIMER_COUNT);
    auto timers = create_timers(count, draw_pending_delay_ms);
    auto now = std::chrono::steady_clock::now();
    double start_time = read_wall_ns();
    for (int i = 0; i < TIMER_RESET_COUNT; i++) {
        size_t index = draw_index(count);
        start_timer(timers, index, now, draw_pending_delay_ms());
        if (i % 1000 == 999) main_loop.poll(); // Runs the handlers of the cancelled waits.
    }
    return (read_wall_ns() - start_time) / TIMER_RESET_COUNT;
}

static double measure_timer_fire() {
    int count = get_size(FIRED_TIMER_COUNT);
    double start_time = read_cpu_ns();
    auto timers = create_timers(count, draw_firing_delay_ms);
    main_loop.run();
    require_true(counter.value == count, "a timer did not fire");
    return (read_cpu_ns() - start_time) / count;
}

static double samples[LATENESS_SAMPLE_COUNT];

// Each sample starts in the previous sample's handler, so that the loop keeps running.
static void start_sample(asio::steady_timer &timer, size_t index) {
    double deadline = read_wall_ns() + LATENESS_DELAY_NS;
    timer.expires_after(std::chrono::nanoseconds(LATENESS_DELAY_NS));
    select_callback(index, [&]<size_t Index> {
        timer.async_wait([&timer, index, deadline](asio::error_code error) {
            PREVENT_MERGING(Index);
            samples[index] = read_wall_ns() - deadline;
            require_true(!error, "async_wait failed");
            if (index + 1 < LATENESS_SAMPLE_COUNT) start_sample(timer, index + 1);
        });
    });
}

static void collect_samples() {
    asio::steady_timer timer(main_loop);
    start_sample(timer, 0);
    main_loop.run();
}

static double measure_timer_late() {
    collect_samples();
    return compute_percentile(samples, LATENESS_SAMPLE_COUNT, 50);
}

static double measure_timer_late_cpu() {
    double start_time = read_cpu_ns();
    collect_samples();
    return (read_cpu_ns() - start_time) / LATENESS_SAMPLE_COUNT;
}

// The result of each job is posted to `main_loop`, where it submits the next job.
static void submit_job(asio::thread_pool &pool, int job_count) {
    static int submitted_count;
    if (submitted_count++ >= job_count) return;
    select_callback(size_t(submitted_count), [&]<size_t Index> {
        asio::post(pool, [&pool, job_count] {
            asio::post(main_loop, [&pool, job_count] {
                PREVENT_MERGING(Index);
                if (++counter.value == job_count) main_loop.stop();
                submit_job(pool, job_count);
            });
        });
    });
}

static double measure_jobs(int job_count, int in_flight_count) {
    asio::thread_pool pool;
    auto work_guard = asio::make_work_guard(main_loop);
    double start_time = read_wall_ns();
    for (int i = 0; i < in_flight_count; i++) submit_job(pool, job_count);
    main_loop.run();
    return (read_wall_ns() - start_time) / job_count;
}

int main(int argc, char **argv) {
    static const workload workloads[] = {
        {"submit", [] { return measure_remote_tasks(1); }},
        {"submit4", [] { return measure_remote_tasks(4); }},
        {"chain", [] { return measure_wall_time(start_chains) / CHAIN_TASK_COUNT; }},
        {"pingpong", [] { return measure_wall_time(ping_task<0>{}) / ROUND_TRIP_COUNT; }},
        {"sparse", measure_sparse},
        {"call_wait", measure_call_wait},
        {"timer_reset", measure_timer_reset},
        {"timer_fire", measure_timer_fire},
        {"timer_late", measure_timer_late},
        {"timer_late_cpu", measure_timer_late_cpu},
        {"pool", [] { return measure_jobs(POOL_JOB_COUNT, get_size(IN_FLIGHT_COUNT)); }},
        {"pool_round_trip", [] { return measure_jobs(POOL_ROUND_TRIP_COUNT, 1); }},
        {},
    };
    start_loop(loop);
    start_loop(other_loop);
    run_workload(argc, argv, workloads);
}
