/* Queues, select, the semaphore, the mutex and the retry loop, on one loop in virtual time. */
#include "fiber/fiber_fixture.h"
#include "support/futures.h"
#include "support/spy.h"
#include <gyre/fiber_queue.h>
#include <gyre/fiber_sync.h>
#include <pthread.h>

static char items[4];

/* The argument and result of a fiber that performs one operation. */
typedef struct {
    void *object, *item;
    gyre_future *future;
    int status;
} operation;

static int send_item(void *arg, gyre_value *) {
    operation *self = arg;
    self->status = gyre_queue_send(self->object, self->item);
    return 0;
}

static int receive_item(void *arg, gyre_value *) {
    operation *self = arg;
    self->status = gyre_queue_receive(self->object, &self->item);
    return 0;
}

static int acquire_permit(void *arg, gyre_value *) {
    operation *self = arg;
    self->status = gyre_semaphore_acquire(self->object);
    return 0;
}

static int lock_and_trace(void *arg, gyre_value *) {
    operation *self = arg;
    assert_status(gyre_mutex_unlock(self->object), -EPERM);
    self->status = gyre_mutex_lock(self->object);
    if (self->status) return 0;
    trace_task(self->item, 0);
    return gyre_mutex_unlock(self->object);
}

/* Virtual time advances only once no fiber is ready. */
static void run_other_fibers() {
    assert_ok(gyre_fiber_sleep(GYRE_MS(1)));
}

/* Returns when `fn` waits or has returned. */
static void start_operation(operation *self, gyre_call_fn fn, void *object, void *item) {
    *self = (operation){.object = object, .item = item, .status = GYRE_EPENDING};
    assert_ok(gyre_fiber_spawn(gyre_loop_current(), fn, self, nullptr, &self->future));
    run_other_fibers();
}

static int finish_operation(operation *self) {
    run_other_fibers();
    gyre_future_release(self->future);
    return self->status;
}

static gyre_queue *new_queue(size_t capacity) {
    gyre_queue *queue = nullptr;
    assert_ok(gyre_queue_new(capacity, nullptr, &queue));
    return queue;
}

static void expect_item(gyre_queue *queue, const void *expected) {
    void *item = &item;
    assert_ok(gyre_queue_try_receive(queue, &item));
    assert_ptr_equal(item, expected);
}

static void waiting_senders_are_served_in_order_at_each_capacity(void **) {
    for (size_t capacity = 0; capacity < COUNT_OF(items); capacity++) {
        gyre_queue *queue = new_queue(capacity);
        operation senders[COUNT_OF(items)];
        for (size_t i = 0; i < COUNT_OF(items); i++) {
            start_operation(&senders[i], send_item, queue, &items[i]);
            assert_status(senders[i].status, i < capacity ? 0 : GYRE_EPENDING);
        }
        assert_int_equal(gyre_queue_get_count(queue), capacity);
        expect_item(queue, &items[0]);
        /* The first waiting sender has already taken the free slot. */
        assert_status(gyre_queue_try_send(queue, nullptr), -EAGAIN);
        for (size_t i = 1; i < COUNT_OF(items); i++) expect_item(queue, &items[i]);
        for (size_t i = 0; i < COUNT_OF(items); i++) assert_ok(finish_operation(&senders[i]));
        gyre_queue_release(queue);
    }
}

static void waiting_receivers_are_served_in_order_unless_cancelled(void **) {
    gyre_queue *queue = new_queue(1);
    operation receivers[3];
    for (size_t i = 0; i < 3; i++) start_operation(&receivers[i], receive_item, queue, nullptr);
    assert_ok(gyre_future_cancel(receivers[1].future));
    assert_status(finish_operation(&receivers[1]), -ECANCELED);
    assert_null(receivers[1].item);
    for (size_t i = 0; i < 3; i += 2) {
        assert_ok(gyre_queue_send(queue, &items[i]));
        assert_status(gyre_queue_try_receive(queue, &(void *){}), -EAGAIN);
        assert_ok(finish_operation(&receivers[i]));
        assert_ptr_equal(receivers[i].item, &items[i]);
    }
    gyre_queue_release(queue);
}

static void a_receive_that_takes_effect_during_an_interruption_succeeds(void **) {
    gyre_queue *queue = new_queue(0);
    operation receiver = {.object = queue};
    GYRE_SCOPE(scope, GYRE_FOREVER);
    gyre_scope_spawn(&scope, receive_item, &receiver, nullptr, nullptr);
    run_other_fibers();
    gyre_scope_cancel(&scope);
    assert_status(gyre_queue_send(queue, &items[0]), -ECANCELED);
    assert_ok(gyre_queue_try_send(queue, &items[1]));
    gyre_scope_end(&scope, 0);
    assert_ok(receiver.status);
    assert_ptr_equal(receiver.item, &items[1]);
    gyre_queue_release(queue);
}

static int select_item(void *arg, gyre_value *) {
    operation *self = arg;
    gyre_select_case receive_case = gyre_select_receive(self->object, &self->item);
    self->status = gyre_fiber_select(&receive_case, 1, &(size_t){});
    return 0;
}

static void *send_from_thread(void *arg) {
    operation *self = arg;
    self->status = gyre_queue_try_send(self->object, self->item);
    return nullptr;
}

static void an_interrupted_receiver_gets_the_item_of_an_undelivered_wakeup(void **) {
    const gyre_call_fn functions[] = {receive_item, select_item};
    gyre_queue *queue = new_queue(0);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        operation receiver = {.object = queue}, sender = {.object = queue, .item = items};
        GYRE_SCOPE(scope, GYRE_FOREVER);
        gyre_scope_spawn(&scope, functions[i], &receiver, nullptr, nullptr);
        run_other_fibers();
        /* The join stalls the loop, so the receiver resumes before the loop sees the wake-up. */
        pthread_t thread;
        assert_ok(pthread_create(&thread, nullptr, send_from_thread, &sender));
        assert_ok(pthread_join(thread, nullptr));
        assert_ok(sender.status);
        gyre_scope_cancel(&scope);
        gyre_scope_end(&scope, 0);
        assert_ok(receiver.status);
        assert_ptr_equal(receiver.item, items);
    }
    gyre_queue_release(queue);
}

static void closing_fails_the_waiters_and_keeps_the_queued_items(void **) {
    gyre_queue *full = new_queue(1), *empty = new_queue(1);
    operation waiters[4];
    assert_ok(gyre_queue_send(full, nullptr));
    for (size_t i = 0; i < 4; i++)
        start_operation(&waiters[i], i % 2 ? send_item : receive_item, i % 2 ? full : empty, items);
    gyre_queue_close(full);
    gyre_queue_close(empty);
    gyre_queue_close(empty);
    for (size_t i = 0; i < 4; i++) {
        assert_status(finish_operation(&waiters[i]), GYRE_ECLOSED);
        assert_ptr_equal(waiters[i].item, items);
    }
    expect_item(full, nullptr);
    assert_status(gyre_queue_receive(full, &(void *){}), GYRE_ECLOSED);
    assert_status(gyre_queue_send(full, items), GYRE_ECLOSED);
    gyre_queue_release(full);
    gyre_queue_release(empty);
}

static void warm_operations_allocate_nothing(void **state) {
    loop_fixture *fixture = *state;
    gyre_queue *queue = new_queue(0);
    gyre_promise *promise = new_promise(fixture->loop);
    operation sender;
    start_operation(&sender, send_item, queue, items);
    long allocation_count = fixture->heap.allocations;
    gyre_select_case cases[] = {gyre_select_receive(queue, &(void *){}),
                                gyre_select_await(gyre_promise_future(promise)),
                                gyre_select_sleep_until(gyre_loop_now(fixture->loop) + GYRE_MS(1))};
    for (size_t expected = 0, index = 0; expected <= 2; expected += 2) {
        assert_ok(gyre_fiber_select(cases, COUNT_OF(cases), &index));
        assert_int_equal(index, expected);
    }
    assert_int_equal(fixture->heap.allocations, allocation_count);
    assert_ok(finish_operation(&sender));
    gyre_promise_release(promise);
    gyre_queue_release(queue);
}

static int set_flag(void *flag, gyre_value *) {
    *(bool *)flag = true;
    return 0;
}

typedef enum { USE_QUEUE, USE_SEMAPHORE, USE_MUTEX, USE_SELECT, USE_COUNT } primitive_use;

static void perform_ready_operation(primitive_use use, gyre_queue *queue) {
    gyre_semaphore semaphore = {};
    gyre_mutex mutex = {};
    switch (use) {
    case USE_QUEUE:
        assert_ok(gyre_queue_send(queue, items));
        assert_ok(gyre_queue_receive(queue, &(void *){}));
        break;
    case USE_SEMAPHORE:
        gyre_semaphore_release(&semaphore);
        assert_ok(gyre_semaphore_acquire(&semaphore));
        break;
    case USE_MUTEX:
        assert_ok(gyre_mutex_lock(&mutex));
        assert_ok(gyre_mutex_unlock(&mutex));
        break;
    default:
        gyre_select_case poll_case = gyre_select_sleep_until(0);
        assert_ok(gyre_fiber_select(&poll_case, 1, &(size_t){}));
    }
}

static void operations_that_never_wait_do_not_stall_the_loop(void **) {
    gyre_queue *queue = new_queue(1);
    for (primitive_use use = USE_QUEUE; use < USE_COUNT; use++) {
        bool has_run = false;
        assert_ok(gyre_loop_schedule(gyre_loop_current(), GYRE_MS(1), set_flag, &has_run, nullptr));
        for (int64_t deadline = gyre_now() + TEST_TIMEOUT; !has_run && gyre_now() < deadline;)
            perform_ready_operation(use, queue);
        assert_true(has_run);
    }
    gyre_queue_release(queue);
}

static void select_performs_only_the_first_ready_case(void **) {
    gyre_queue *empty = new_queue(1), *full = new_queue(1);
    assert_ok(gyre_queue_send(full, &items[0]));
    void *item = nullptr;
    size_t index = 0;
    gyre_select_case cases[] = {{},
                                gyre_select_send(full, &items[1]),
                                gyre_select_receive(full, &item),
                                gyre_select_sleep_until(0),
                                gyre_select_send(empty, &items[2])};
    assert_ok(gyre_fiber_select(cases, COUNT_OF(cases), &index));
    assert_int_equal(index, 2);
    assert_ptr_equal(item, &items[0]);
    assert_ok(gyre_fiber_select(cases + 2, 3, &index));
    assert_int_equal(index, 1);
    assert_int_equal(gyre_queue_get_count(empty) + gyre_queue_get_count(full), 0);
    gyre_queue_close(full);
    assert_status(gyre_fiber_select(cases, COUNT_OF(cases), &index), GYRE_ECLOSED);
    assert_int_equal(index, 1);
    gyre_queue_release(empty);
    gyre_queue_release(full);
}

/* Makes every case of the test below ready, before its fiber can run. */
static int make_cases_ready(void *arg, gyre_value *) {
    const gyre_select_case *cases = arg;
    assert_ok(gyre_future_cancel(cases[0].object));
    expect_item(cases[2].object, &items[0]);
    assert_status(gyre_queue_try_send(cases[1].object, &items[1]), -EAGAIN);
    return 0;
}

static void a_waiting_select_takes_effect_once_and_never_meets_itself(void **state) {
    loop_fixture *fixture = *state;
    gyre_queue *queue = new_queue(0);
    gyre_promise *promise = new_promise(fixture->loop);
    void *item = nullptr;
    size_t index = 0;
    gyre_select_case cases[] = {gyre_select_await(gyre_promise_future(promise)),
                                gyre_select_receive(queue, &item),
                                gyre_select_send(queue, &items[0])};
    assert_ok(gyre_loop_schedule(fixture->loop, GYRE_MS(1), make_cases_ready, cases, nullptr));
    assert_ok(gyre_fiber_select(cases, COUNT_OF(cases), &index));
    assert_int_equal(index, 2);
    assert_null(item);
    gyre_promise_release(promise);
    gyre_queue_release(queue);
}

static void select_waits_for_the_earliest_future_or_deadline(void **state) {
    gyre_loop *loop = ((loop_fixture *)*state)->loop;
    int64_t start_time = gyre_loop_now(loop);
    gyre_future *delay = nullptr;
    assert_ok(gyre_future_new_delayed(loop, GYRE_SECONDS(2), &delay));
    gyre_select_case cases[] = {gyre_select_sleep_until(start_time + GYRE_SECONDS(3)),
                                gyre_select_await(delay),
                                gyre_select_sleep_until(start_time + GYRE_SECONDS(1))};
    for (size_t count = COUNT_OF(cases), index = 0; count; count--) {
        assert_ok(gyre_fiber_select(cases, count, &index));
        assert_int_equal(index, count - 1);
        assert_int_equal((gyre_loop_now(loop) - start_time) / GYRE_SECONDS(1), 4 - count);
    }
    gyre_future_release(delay);
}

static void an_interrupted_select_cancels_the_futures_that_are_not_shared(void **state) {
    gyre_loop *loop = ((loop_fixture *)*state)->loop;
    gyre_promise *shared = new_promise(loop);
    gyre_select_case cases[] = {gyre_select_await_shared(gyre_promise_future(shared)), {}};
    size_t index = 0;
    GYRE_SCOPE(scope, GYRE_SECONDS(1));
    for (int i = 0; i < 2; i++) { /* The second select begins in an interrupted fiber. */
        gyre_promise *owned = new_promise(loop);
        cases[1] = gyre_select_await(gyre_promise_future(owned));
        assert_status(gyre_fiber_select(cases, COUNT_OF(cases), &index), -ETIMEDOUT);
        assert_int_equal(index, COUNT_OF(cases));
        assert_status(gyre_future_status(gyre_promise_future(owned)), -ECANCELED);
        gyre_promise_release(owned);
    }
    cases[1] = gyre_select_sleep_until(0);
    assert_status(gyre_fiber_select(cases, COUNT_OF(cases), &index), -ETIMEDOUT);
    assert_ok(gyre_promise_fail(shared, -EIO));
    assert_status(gyre_fiber_select(cases, COUNT_OF(cases), &index), -EIO);
    assert_int_equal(index, 0);
    gyre_promise_release(shared);
}

static void misuse_in_a_fiber_is_an_error_that_names_its_cause(void **state) {
    log_capture *log = &((loop_fixture *)*state)->log;
    gyre_queue *queue = nullptr;
    assert_status(gyre_queue_new(1 << 25, nullptr, &queue), -EINVAL);
    assert_true(log_contains(log, "capacity is 33554432"));
    gyre_select_case cases[GYRE_SELECT_MAX_CASES + 1] = {[1] = gyre_select_await(nullptr)};
    assert_status(gyre_fiber_select(cases, 2, &(size_t){}), -EINVAL);
    assert_true(log_contains(log, "cases[1]"));
    assert_status(gyre_fiber_select(cases, COUNT_OF(cases), &(size_t){}), -EINVAL);
    assert_true(log_contains(log, "count is 65"));
    assert_status(gyre_semaphore_acquire_blocking(&(gyre_semaphore){}, 0), -EDEADLK);
    assert_true(log_contains(log, "gyre_semaphore_acquire_blocking: "));
}

static void a_semaphore_serves_its_waiters_in_order(void **) {
    gyre_semaphore semaphore;
    gyre_semaphore_init(&semaphore, 1);
    operation waiters[4];
    for (size_t i = 0; i < 4; i++)
        start_operation(&waiters[i], acquire_permit, &semaphore, nullptr);
    assert_ok(finish_operation(&waiters[0]));
    assert_ok(gyre_future_cancel(waiters[1].future));
    assert_status(finish_operation(&waiters[1]), -ECANCELED);
    for (size_t i = 2; i < 4; i++) {
        assert_status(waiters[i].status, GYRE_EPENDING);
        gyre_semaphore_release(&semaphore);
        assert_status(gyre_semaphore_try_acquire(&semaphore), -EAGAIN);
        assert_ok(finish_operation(&waiters[i]));
    }
}

static void a_mutex_has_one_owner_and_serves_its_waiters_in_order(void **) {
    gyre_mutex mutex = {};
    operation first, second;
    assert_ok(gyre_mutex_try_lock(&mutex));
    assert_status(gyre_mutex_lock(&mutex), -EDEADLK);
    start_operation(&first, lock_and_trace, &mutex, "a");
    start_operation(&second, lock_and_trace, &mutex, "b");
    assert_trace("");
    assert_ok(gyre_mutex_unlock(&mutex));
    assert_status(gyre_mutex_try_lock(&mutex), -EAGAIN);
    assert_ok(gyre_mutex_lock(&mutex));
    assert_trace("ab");
    assert_ok(gyre_mutex_unlock(&mutex));
    assert_ok(finish_operation(&first));
    assert_ok(finish_operation(&second));
}

/* Returns the result of a retry loop whose first `failure_count` attempts fail. */
static int retry_operation(int64_t failure_count, int64_t timeout, int64_t *attempt_count) {
    GYRE_SCOPE(scope, timeout);
    int error = 0;
    *attempt_count = 0;
    do error = *attempt_count < failure_count ? -EIO : 0;
    while (
        gyre_fiber_retry(&error, attempt_count, &(gyre_retry_options){.jitter_percent = GYRE_OFF}));
    return error;
}

static void a_retry_loop_ends_at_a_success_the_limit_or_an_interruption(void **) {
    int64_t attempt_count = 0;
    assert_ok(retry_operation(2, GYRE_FOREVER, &attempt_count));
    assert_int_equal(attempt_count, 3);
    assert_status(retry_operation(9, GYRE_FOREVER, &attempt_count), -EIO);
    assert_int_equal(attempt_count, 5);
    assert_status(retry_operation(9, GYRE_MS(100 + 200 + 390), &attempt_count), -ETIMEDOUT);
    assert_int_equal(attempt_count, 3);
}

static int retry_in_callback(void *error, gyre_value *) {
    assert_false(gyre_fiber_retry(error, &(int64_t){}, nullptr));
    return 0;
}

static void a_retry_loop_outside_a_fiber_logs_its_own_name(void **state) {
    loop_fixture *fixture = *state;
    int error = -EIO;
    assert_ok(gyre_loop_call(fixture->loop, retry_in_callback, &error, nullptr));
    run_other_fibers();
    assert_status(error, -EPERM);
    assert_true(log_contains(&fixture->log, "gyre_fiber_retry"));
}

static void a_plain_thread_can_block_but_cannot_use_a_fibers_waits(void **) {
    gyre_queue *queue = new_queue(1);
    void *item = nullptr;
    assert_status(gyre_queue_receive_blocking(queue, &item, GYRE_MS(1)), -ETIMEDOUT);
    assert_ok(gyre_queue_send_blocking(queue, &items[0], 0));
    assert_status(gyre_queue_send_blocking(queue, &items[1], 0), -ETIMEDOUT);
    assert_status(gyre_queue_receive(queue, &item), -EPERM);
    assert_status(gyre_fiber_select(nullptr, 0, &(size_t){}), -EPERM);
    assert_status(gyre_mutex_unlock(&(gyre_mutex){}), -EPERM);
    assert_ok(gyre_queue_receive_blocking(queue, &item, 0));
    assert_ptr_equal(item, &items[0]);
    assert_int_equal(gyre_queue_get_count(queue), 0);
    gyre_queue_release(queue);
}

static void the_last_release_destroys_the_items_that_were_not_received(void **) {
    gyre_queue *queue = nullptr;
    spy received = {}, remaining = {};
    assert_ok(gyre_queue_new(3, spy_destructor, &queue));
    assert_ok(gyre_queue_try_send(queue, &received));
    assert_ok(gyre_queue_try_send(queue, nullptr));
    assert_ok(gyre_queue_try_send(queue, &remaining));
    expect_item(queue, &received);
    gyre_queue_release(gyre_queue_retain(queue));
    assert_not_called(remaining);
    gyre_queue_release(queue);
    assert_int_equal(remaining.calls, 1);
    assert_not_called(received);
}

int main() {
    const struct CMUnitTest tests[] = {
        virtual_time_fiber_test(waiting_senders_are_served_in_order_at_each_capacity),
        virtual_time_fiber_test(waiting_receivers_are_served_in_order_unless_cancelled),
        virtual_time_fiber_test(a_receive_that_takes_effect_during_an_interruption_succeeds),
        virtual_time_fiber_test(an_interrupted_receiver_gets_the_item_of_an_undelivered_wakeup),
        virtual_time_fiber_test(closing_fails_the_waiters_and_keeps_the_queued_items),
        virtual_time_fiber_test(warm_operations_allocate_nothing),
        fiber_test(operations_that_never_wait_do_not_stall_the_loop),
        virtual_time_fiber_test(select_performs_only_the_first_ready_case),
        virtual_time_fiber_test(a_waiting_select_takes_effect_once_and_never_meets_itself),
        virtual_time_fiber_test(select_waits_for_the_earliest_future_or_deadline),
        virtual_time_fiber_test(an_interrupted_select_cancels_the_futures_that_are_not_shared),
        virtual_time_fiber_test(misuse_in_a_fiber_is_an_error_that_names_its_cause),
        virtual_time_fiber_test(a_semaphore_serves_its_waiters_in_order),
        virtual_time_fiber_test(a_mutex_has_one_owner_and_serves_its_waiters_in_order),
        virtual_time_fiber_test(a_retry_loop_ends_at_a_success_the_limit_or_an_interruption),
        virtual_time_fiber_test(a_retry_loop_outside_a_fiber_logs_its_own_name),
        cmocka_unit_test(a_plain_thread_can_block_but_cannot_use_a_fibers_waits),
        cmocka_unit_test(the_last_release_destroys_the_items_that_were_not_received),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
