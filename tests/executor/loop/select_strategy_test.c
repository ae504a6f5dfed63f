/* The steps of a turn, and the strategy that chooses how it selects. */
#include "support/faulty_selector.h"
#include "support/socket_pair.h"

static faulty_selector selector;

static void trace_io(void *pair, int status, unsigned events) {
    pair_read(pair, status, events);
    trace_task("io,", status);
}

static gyre_select decision;
static bool had_work;

static gyre_select return_fixed_decision(void *context, gyre_loop *loop, bool has_work) {
    assert_ptr_equal(context, loop == gyre_loop_current() ? &decision : nullptr);
    had_work = has_work;
    return decision;
}

/* Contract: turn, select-strategy */
static void a_turn_runs_io_then_timers_and_tasks_unless_it_is_restarted(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_virtual_loop(
        fixture, &selector, (gyre_loop_options){.strategy = {return_fixed_decision, &decision}});
    socket_pair pair;
    gyre_timer timer;
    pair_watch(&pair, loop, GYRE_READABLE, trace_io);
    gyre_timer_init(&timer, loop, trace_task, "work,");
    assert_ok(gyre_timer_start(&timer, 0));
    assert_ok(gyre_loop_submit(loop, trace_task, "work,"));
    pair_send(&pair);
    decision = GYRE_SELECT_AGAIN;
    run_turns(loop, 3, GYRE_SECONDS(1));
    assert_trace("");
    assert_int_equal(selector.polls + selector.blocks, 0);
    decision = GYRE_SELECT_POLL;
    run_turns(loop, 1, GYRE_SECONDS(1));
    assert_trace("io,work,work,");
    pair_close(&pair);
}

/* Contract: select-strategy */
static void the_strategy_receives_whether_work_is_pending(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_virtual_loop(
        fixture, &selector, (gyre_loop_options){.strategy = {return_fixed_decision, &decision}});
    spy callback = {};
    decision = GYRE_SELECT_POLL;
    assert_ok(gyre_loop_schedule(loop, 10, spy_call, &callback, nullptr));
    run_turns(loop, 1, 0);
    assert_true(had_work);
    run_turns(loop, 1, 0);
    assert_false(had_work);
    fixture->clock.now += 10;
    run_turns(loop, 1, 0);
    assert_true(had_work);
    advance_clock(fixture, 0);
    assert_ok(gyre_loop_submit(loop, spy_task, &callback));
    run_turns(loop, 1, 0);
    assert_true(had_work);
}

/* Contract: select-strategy */
static void the_default_polls_for_work_and_otherwise_blocks_until_the_next_timer(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_virtual_loop(fixture, &selector, (gyre_loop_options){});
    spy callback = {.clock = &fixture->clock};
    int64_t deadline = fixture->clock.now + 123456789;
    assert_ok(gyre_loop_schedule_at(loop, deadline, spy_call, &callback, nullptr));
    run_turns(loop, 1, GYRE_FOREVER);
    assert_int_equal(selector.blocks, 0);
    run_turns(loop, 1, GYRE_HOURS(1));
    assert_int_equal(selector.blocks, 1);
    assert_int_equal(callback.call_time, deadline);
}

/* Contract: select-strategy, selector-health */
static void the_busy_strategy_never_blocks_and_causes_no_rebuild(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_virtual_loop(
        fixture, &selector, (gyre_loop_options){.strategy = {.decide = gyre_select_busy}});
    run_turns(loop, 2000, GYRE_HOURS(1));
    assert_int_equal(selector.blocks, 0);
    assert_int_equal(selector.polls, 2000);
    assert_int_equal(get_loop_stats(loop).rebuilds, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_turn_runs_io_then_timers_and_tasks_unless_it_is_restarted),
        loop_test(the_strategy_receives_whether_work_is_pending),
        loop_test(the_default_polls_for_work_and_otherwise_blocks_until_the_next_timer),
        loop_test(the_busy_strategy_never_blocks_and_causes_no_rebuild),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
