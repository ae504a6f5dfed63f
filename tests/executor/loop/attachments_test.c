/* Per-loop attachments. */
#include "support/futures.h"
#include "support/spy.h"
#include <gyre/services.h>

static const char keys[3];

static void attachments_are_found_by_key_until_removed(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy values[COUNT_OF(keys)] = {};
    assert_status(gyre_loop_add_attachment(loop, nullptr, values, nullptr), -EINVAL);
    assert_status(gyre_loop_add_attachment(loop, keys, nullptr, nullptr), -EINVAL);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_ok(gyre_loop_add_attachment(loop, &keys[i], &values[i], spy_destructor));
    assert_status(gyre_loop_add_attachment(loop, &keys[1], values, spy_destructor), -EEXIST);
    assert_ok(gyre_loop_remove_attachment(loop, &keys[1]));
    assert_status(gyre_loop_remove_attachment(loop, &keys[1]), -ENOENT);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_ptr_equal(gyre_loop_get_attachment(loop, &keys[i]), i == 1 ? nullptr : &values[i]);
    gyre_loop_shutdown_now(loop);
    assert_status(gyre_loop_add_attachment(loop, &keys[1], values, nullptr), GYRE_ESHUTDOWN);
    assert_ok(gyre_loop_run(loop));
    for (size_t i = 0; i < COUNT_OF(keys); i++) assert_int_equal(values[i].calls, i != 1);
    assert_null(gyre_loop_get_attachment(loop, &keys[0]));
    assert_status(gyre_loop_remove_attachment(loop, &keys[0]), -ENOENT);
}

static int attach_two_spies(void *arg, gyre_value *) {
    spy *spies = arg;
    int error = 0;
    for (size_t i = 0; i < 2 && !error; i++)
        error = gyre_loop_add_attachment(gyre_loop_current(), &keys[i], &spies[i], spy_destructor);
    return error;
}

static void destructors_run_on_the_loop_after_hooks_and_newest_first(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    spy values[2] = {}, hook = {};
    assert_ok(run_on_loop(loop, attach_two_spies, values));
    assert_ok(gyre_loop_add_shutdown_hook(loop, spy_task, &hook));
    assert_status(gyre_loop_add_attachment(loop, &keys[2], values, nullptr), GYRE_EWRONGTHREAD);
    assert_null(gyre_loop_get_attachment(loop, &keys[0]));
    assert_status(gyre_loop_remove_attachment(loop, &keys[0]), GYRE_EWRONGTHREAD);
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    assert_true(hook.order < values[1].order && values[1].order < values[0].order);
    assert_ptr_equal(values[0].loop, loop);
}

static void release_promise(void *promise) {
    gyre_promise_release(promise);
}

static void a_listener_that_a_destructor_triggers_runs_on_the_loop(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop);
    spy listener = {};
    assert_ok(gyre_future_listen(gyre_promise_future(promise), spy_listener, &listener));
    assert_ok(gyre_loop_add_attachment(loop, keys, promise, release_promise));
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_loop_run(loop));
    assert_called_once(listener, GYRE_EBROKENPROMISE);
    assert_ptr_equal(listener.loop, loop);
}

static void a_failed_allocation_leaves_the_loop_usable(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    static spy value;
    fixture->heap.fail_in = 1;
    assert_status(gyre_loop_add_attachment(loop, keys, &value, spy_destructor), -ENOMEM);
    assert_not_called(value);
    assert_null(gyre_loop_get_attachment(loop, keys));
    assert_ok(gyre_loop_add_attachment(loop, keys, &value, nullptr));
    assert_ptr_equal(gyre_loop_get_attachment(loop, keys), &value);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(attachments_are_found_by_key_until_removed),
        loop_test(destructors_run_on_the_loop_after_hooks_and_newest_first),
        loop_test(a_listener_that_a_destructor_triggers_runs_on_the_loop),
        loop_test(a_failed_allocation_leaves_the_loop_usable),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
