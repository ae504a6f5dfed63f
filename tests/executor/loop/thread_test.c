/* The creation of a loop's thread, and the functions that identify that thread. */
#include "base/thread.h"
#include "support/spy.h"
#include <sched.h>
#include <signal.h>

typedef struct {
    pthread_t id;
    gyre_loop *current;
    bool in_thread;
    char name[16];
    size_t stack_size;
    cpu_set_t cpus;
    sigset_t blocked;
} thread_attributes;

static int read_thread_attributes(void *arg, gyre_value *) {
    thread_attributes *self = arg;
    self->id = pthread_self();
    self->current = gyre_loop_current();
    self->in_thread = self->current && gyre_loop_in_thread(self->current);
    pthread_getname_np(self->id, self->name, sizeof self->name);
    pthread_attr_t attributes;
    pthread_getattr_np(self->id, &attributes);
    pthread_attr_getstacksize(&attributes, &self->stack_size);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_BLOCK, nullptr, &self->blocked);
    return sched_getaffinity(0, sizeof self->cpus, &self->cpus);
}

static thread_attributes get_thread_attributes(gyre_loop *loop) {
    thread_attributes thread = {};
    assert_ok(run_on_loop(loop, read_thread_attributes, &thread));
    return thread;
}

static struct {
    int calls, error;
} factory;

static int create_thread(void *, pthread_t *thread, const pthread_attr_t *attributes,
                         void *(*run)(void *), void *arg) {
    factory.calls++;
    return factory.error ? factory.error : pthread_create(thread, attributes, run, arg);
}

/* Contract: lazy-start */
static void the_thread_starts_on_first_use_and_a_failed_start_is_retried(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop =
        start_loop(fixture, (gyre_loop_options){.thread_factory = {.create = create_thread}});
    spy rejected = {};
    assert_int_equal(factory.calls, 0);
    factory.error = EAGAIN;
    assert_status(gyre_loop_submit(loop, spy_task, &rejected), -EAGAIN);
    factory.error = -EPERM;
    assert_status(gyre_loop_schedule(loop, 0, spy_call, &rejected, nullptr), -EPERM);
    assert_int_equal(gyre_loop_state(loop), GYRE_NOT_STARTED);
    factory.error = 0;
    flush_tasks(loop);
    flush_tasks(loop);
    assert_int_equal(factory.calls, 3);
    assert_int_equal(rejected.calls, 0);
}

/* Contract: lazy-start */
static void the_thread_has_the_requested_name_stack_and_cpu(void **state) {
    loop_fixture *fixture = *state;
    /* Above the default, because the C library may allocate a larger stack than requested. */
    thread_attributes defaults = get_thread_attributes(start_loop(fixture, (gyre_loop_options){}));
    size_t stack_size = defaults.stack_size + (1 << 20);
    assert_string_equal(defaults.name, "gyre");
    assert_ok(gyre_loop_free(fixture->loop));
    int cpu = gyre__get_allowed_cpu(1);
    thread_attributes thread = get_thread_attributes(
        start_loop(fixture, (gyre_loop_options){.name = "a-name-that-is-too-long",
                                                .stack_size = stack_size,
                                                .cpu = GYRE_CPU(cpu)}));
    assert_string_equal(thread.name, "a-name-that-is-");
    assert_string_equal(gyre_loop_name(fixture->loop), "a-name-that-is-too-long");
    assert_true(thread.stack_size >= stack_size);
    assert_int_equal(CPU_COUNT(&thread.cpus), 1);
    assert_true(CPU_ISSET((size_t)cpu, &thread.cpus));
}

/* Contract: task-order, thread-queries */
static void thread_queries_identify_the_loops_thread(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){});
    assert_false(gyre_loop_in_thread(loop));
    thread_attributes thread = get_thread_attributes(loop);
    assert_ptr_equal(thread.current, loop);
    assert_true(thread.in_thread);
    assert_true(gyre_loop_is_thread(loop, thread.id));
    assert_false(gyre_loop_is_thread(loop, pthread_self()));
    assert_false(gyre_loop_in_thread(loop));
    assert_null(gyre_loop_current());
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    assert_false(gyre_loop_is_thread(loop, thread.id));
}

/* Contract: thread-queries */
static void a_loop_returns_its_group(void **state) {
    loop_fixture *fixture = *state;
    gyre_group *group = nullptr;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 1}, &group));
    assert_ptr_equal(gyre_loop_group(gyre_group_loop(group, 0)), group);
    assert_ok(gyre_group_free(group));
    assert_null(gyre_loop_group(start_loop(fixture, (gyre_loop_options){})));
}

/* Contract: signals */
static void the_thread_has_the_signal_mask_of_its_creator_and_not_of_its_starter(void **state) {
    sigset_t signals, original_mask;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    assert_ok(pthread_sigmask(SIG_SETMASK, &signals, &original_mask));
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR2);
    assert_ok(pthread_sigmask(SIG_SETMASK, &signals, nullptr));
    thread_attributes thread = get_thread_attributes(loop);
    assert_ok(pthread_sigmask(SIG_SETMASK, &original_mask, &signals));
    for (int number = 1; number < NSIG; number++) {
        assert_int_equal(sigismember(&thread.blocked, number) == 1, number == SIGUSR1);
        assert_int_equal(sigismember(&signals, number) == 1, number == SIGUSR2);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_thread_starts_on_first_use_and_a_failed_start_is_retried),
        loop_test(the_thread_has_the_requested_name_stack_and_cpu),
        loop_test(thread_queries_identify_the_loops_thread),
        loop_test(a_loop_returns_its_group),
        loop_test(the_thread_has_the_signal_mask_of_its_creator_and_not_of_its_starter),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
