/* Random trees of fibers and scopes on two loops. Deadlines, failures, cancellations and a shutdown
 * arrive at random times, so over the seeds each kind of wait is interrupted at each point. */
#include "sim/peer.h"
#include <gyre/fiber.h>

enum { MAX_DEPTH = 3, MAX_STEP_COUNT = 5, MAX_ROOT_COUNT = 4 };

typedef enum {
    YIELD,
    SLEEP,
    TIMER,
    OTHER_LOOP,
    POOL_JOB,
    BLOCKING_CALL,
    SCOPE,
    STEP_KIND_COUNT
} step_kind;

static gyre_group *group;
static gyre_pool *pool;
static long spawned_count, returned_count, live_value_count;
/* Over all seeds. No run reads it, so runs stay independent. */
static long interrupted_counts[STEP_KIND_COUNT];

typedef struct {
    int depth;
    long live_child_count;
} scope_state;

static int64_t draw_duration() {
    return (int64_t)sim_draw_size(30);
}

static void destroy_value(void *) {
    live_value_count--;
}

static int create_value(void *, gyre_value *result) {
    live_value_count++;
    *result = (gyre_value){&live_value_count, destroy_value};
    return 0;
}

static int run_slow_job(void *has_finished, gyre_value *result) {
    gyre_sim_sleep(draw_duration());
    if (has_finished) *(bool *)has_finished = true;
    return create_value(nullptr, result);
}

static int run_steps(int depth);

static int run_child(void *arg, gyre_value *result) {
    scope_state *parent = arg;
    int status = run_steps(parent->depth + 1);
    parent->live_child_count--;
    returned_count++;
    create_value(nullptr, result);
    return status || !sim_one_in(8) ? status : -EIO;
}

static int run_root(void *depth, gyre_value *result) {
    int status = run_steps((int)(intptr_t)depth);
    returned_count++;
    create_value(nullptr, result);
    return status;
}

static int spawn_root(int depth, gyre_future **future) {
    gyre_fiber_options options = {.is_background = sim_one_in(4)};
    int error = gyre_fiber_spawn(gyre_group_loop(group, gyre_sim_random(2)), run_root,
                                 (void *)(intptr_t)depth, &options, future);
    spawned_count += !error;
    return error;
}

// NOLINTNEXTLINE(misc-no-recursion): up to MAX_DEPTH
static int run_scope_body(gyre_scope *scope, scope_state *state) {
    for (uint64_t count = gyre_sim_random(4); count; count--) {
        if (gyre_scope_spawn(scope, run_child, state, nullptr, nullptr)) continue;
        spawned_count++;
        state->live_child_count++;
    }
    int status = run_steps(state->depth + 1);
    if (sim_one_in(8)) GYRE_SIM_CHECK(gyre_scope_cancel(scope) == 0);
    return sim_one_in(4) ? status : gyre_scope_end(scope, status);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static int run_scope(int depth) {
    scope_state state = {.depth = depth};
    int64_t timeout = sim_one_in(3) ? GYRE_FOREVER : draw_duration();
    int status = 0;
    if (sim_one_in(4)) {
        GYRE_SHIELD(scope, timeout);
        status = run_scope_body(&scope, &state);
    } else {
        GYRE_SCOPE(scope, timeout);
        status = run_scope_body(&scope, &state);
    }
    GYRE_SIM_CHECK(state.live_child_count == 0);
    return status;
}

static int run_sleep() {
    int64_t deadline = gyre_loop_now(gyre_loop_current()) + draw_duration();
    int status = gyre_fiber_sleep_until(deadline);
    GYRE_SIM_CHECK(status || gyre_loop_now(gyre_loop_current()) >= deadline);
    return status;
}

static int run_blocking_call() {
    bool has_finished = false;
    int status = gyre_fiber_call_blocking(pool, run_slow_job, &has_finished, nullptr);
    GYRE_SIM_CHECK(has_finished == !status);
    return status;
}

static int start_operation(step_kind kind, int depth, gyre_future **future) {
    if (kind == OTHER_LOOP) return spawn_root(depth + 1, future);
    gyre_loop *loop = gyre_group_loop(group, gyre_sim_random(2));
    if (kind == TIMER)
        return gyre_loop_schedule(loop, draw_duration(), create_value, nullptr, future);
    return gyre_pool_submit(pool, loop, run_slow_job, nullptr, future);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static int run_step(step_kind kind, int depth) {
    if (kind == YIELD) return gyre_fiber_yield();
    if (kind == SLEEP) return run_sleep();
    if (kind == BLOCKING_CALL) return run_blocking_call();
    if (kind == SCOPE) return run_scope(depth);
    gyre_future *future = nullptr;
    int error = start_operation(kind, depth, &future);
    if (error) return error;
    void *value = nullptr;
    error = gyre_fiber_await_take(future, &value);
    GYRE_SIM_CHECK(!error == !!value);
    if (value) destroy_value(value);
    return error;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static int run_steps(int depth) {
    gyre_loop *loop = gyre_loop_current();
    int first_error = 0;
    for (uint64_t count = depth > MAX_DEPTH ? 0 : gyre_sim_random(MAX_STEP_COUNT); count; count--) {
        step_kind kind = (step_kind)gyre_sim_random(STEP_KIND_COUNT);
        int status = run_step(kind, depth);
        GYRE_SIM_CHECK(gyre_loop_current() == loop && gyre_fiber_is_current());
        GYRE_SIM_CHECK(status != -EPERM && status != GYRE_EPENDING && status != -EINVAL);
        interrupted_counts[kind] += status == -ECANCELED || status == -ETIMEDOUT;
        if (!first_error) first_error = status;
    }
    return first_error;
}

static int run_scenario(void *) {
    spawned_count = returned_count = live_value_count = 0;
    gyre_sim_allow(0);
    GYRE_SIM_CHECK(gyre_group_new(&(gyre_group_options){.loops = 2}, &group) == 0);
    GYRE_SIM_CHECK(gyre_pool_new(&(gyre_pool_options){.threads = 2}, &pool) == 0);
    gyre_sim_allow(GYRE_SIM_ALL);
    gyre_future *futures[MAX_ROOT_COUNT] = {};
    for (size_t i = 0; i < MAX_ROOT_COUNT; i++) (void)spawn_root(0, &futures[i]);
    for (size_t i = 0; i < MAX_ROOT_COUNT; i++) {
        gyre_sim_sleep(draw_duration());
        if (futures[i] && sim_one_in(3)) (void)gyre_future_cancel(futures[i]);
        gyre_future_release(futures[i]);
    }
    if (sim_one_in(3)) gyre_group_shutdown_now(group);
    if (sim_one_in(2)) (void)gyre_group_shutdown(group, 0, draw_duration(), nullptr);
    /* The group's loops stay valid for the fibers until all have terminated. */
    GYRE_SIM_CHECK(gyre_group_free(group) == 0);
    GYRE_SIM_CHECK(gyre_pool_free(pool) == 0);
    GYRE_SIM_CHECK(returned_count == spawned_count);
    GYRE_SIM_CHECK(live_value_count == 0);
    return 0;
}

static void every_fiber_returns_and_no_value_leaks(void **) {
    sim_assert_seeds_pass("fiber scopes", GYRE_SIM_ALL, run_scenario, nullptr);
    if (getenv("GYRE_SEED")) return; // NOLINT(concurrency-mt-unsafe)
    for (size_t kind = 0; kind < STEP_KIND_COUNT; kind++) assert_true(interrupted_counts[kind] > 0);
}

int main() {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_fiber_returns_and_no_value_leaks)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
