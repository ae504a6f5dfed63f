/* Fibers in the watchdog, in traces and in gyre_fiber_dump. */
#include "fiber/fiber_fixture.h"
#include <gyre/trace.h>
#include <gyre/watchdog.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void assert_contains(const char *text, const char *expected) {
    if (!strstr(text, expected)) fail_msg("\"%s\" is not in:\n%s", expected, text);
}

typedef struct {
    latch reported;
    char text[512];
} stall_record;

static int block_loop(void *arg, gyre_value *result) {
    int error = gyre_fiber_yield();
    return error ? error : wait_for_latch(&((stall_record *)arg)->reported, result);
}

/* On a busy machine any callback may exceed the limit. */
static void record_stall(void *arg, const gyre_stall *stall) {
    stall_record *record = arg;
    if (record->reported.open || stall->address != (uintptr_t)block_loop) return;
    (void)snprintf(record->text, sizeof record->text, "%s", stall->text);
    record->reported.open = true;
}

static void the_watchdog_names_a_blocked_fiber(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    stall_record record = {};
    gyre_watchdog *watchdog = nullptr;
    gyre_watchdog_options options = {
        .limit = GYRE_MS(4), .report = record_stall, .context = &record};
    assert_ok(gyre_watchdog_new(&loop, 1, &options, &watchdog));
    gyre_future *future = nullptr;
    assert_ok(gyre_fiber_spawn(loop, block_loop, &record, &(gyre_fiber_options){.name = "indexer"},
                               &future));
    assert_ok(gyre_future_wait(future, TEST_TIMEOUT));
    gyre_future_release(future);
    assert_ok(gyre_watchdog_free(watchdog));
    assert_contains(record.text, "fiber indexer");
    assert_contains(record.text, "block_loop");
}

static int sleep_once(void *, gyre_value *) {
    return gyre_fiber_sleep(1);
}

static void a_trace_has_a_span_for_each_run_of_a_fiber(void **) {
    gyre_loop *loop = gyre_loop_current();
    gyre_trace *trace = nullptr;
    assert_ok(gyre_trace_start(&loop, 1, nullptr, &trace));
    assert_ok(gyre_fiber_yield());
    GYRE_SCOPE(scope, GYRE_FOREVER);
    gyre_scope_spawn(&scope, sleep_once, nullptr, &(gyre_fiber_options){.name = "crawler"},
                     nullptr);
    assert_ok(gyre_scope_end(&scope, 0));
    static char path[32], json[1 << 16];
    int fd = memfd_create("trace", MFD_CLOEXEC);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    assert_ok(gyre_trace_save(trace, path));
    gyre_trace_free(trace);
    assert_true(read(fd, json, sizeof json - 1) > 0);
    close(fd);
    int span_count = 0;
    for (const char *match = json; (match = strstr(match, "fiber crawler")); match++) span_count++;
    assert_int_equal(span_count, 2);
}

static atomic_int started_count;

/* The empty statements prevent tail calls. */
[[gnu::noinline]] static int wait_for_work() {
    started_count++;
    int error = gyre_fiber_sleep(GYRE_FOREVER);
    __asm__ volatile("");
    return error;
}

static int run_worker(void *, gyre_value *) {
    int error = wait_for_work();
    __asm__ volatile("");
    return error;
}

static int yield_forever(void *, gyre_value *) {
    started_count++;
    while (!gyre_fiber_yield()) continue;
    return 0;
}

static void a_dump_lists_each_fiber_with_its_wait_and_backtrace(void **) {
    gyre_group *group = nullptr;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2}, &group));
    static const char *const names[] = {"first", "second", nullptr};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        gyre_fiber_options options = {.name = names[i], .is_background = true};
        assert_ok(gyre_fiber_spawn(gyre_group_loop(group, i / 2),
                                   i < 2 ? run_worker : yield_forever, nullptr, &options, nullptr));
    }
    wait_until(started_count == COUNT_OF(names));
    gyre_future *report = nullptr;
    assert_ok(gyre_group_dump_fibers(group, &report));
    assert_ok(gyre_future_wait(report, TEST_TIMEOUT));
    const char *text = gyre_future_value(report);
    assert_contains(text, ": 2 fibers\n  2 in run_worker (");
    assert_contains(text, "waiting in gyre_fiber_sleep: \"first\", \"second\"\n");
    assert_contains(text, "\n      wait_for_work (");
    assert_contains(strstr(text, "wait_for_work"), "\n      run_worker (");
    assert_contains(text, "ready to continue in gyre_fiber_yield\n");
    assert_contains(text, "\n      yield_forever (");
    gyre_future_release(report);
    assert_ok(gyre_group_free(group));
}

static void a_dump_prints_a_repeated_name_once(void **) {
    static const char *const names[] = {"reader", "writer", nullptr, "reader", "reader"};
    GYRE_SCOPE(scope, GYRE_FOREVER);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        gyre_scope_spawn(&scope, run_worker, nullptr, &(gyre_fiber_options){.name = names[i]},
                         nullptr);
    assert_ok(gyre_fiber_sleep(1));
    gyre_future *report = nullptr;
    assert_ok(gyre_fiber_dump((gyre_loop *[]){gyre_loop_current()}, 1, &report));
    assert_ok(gyre_fiber_await(report));
    assert_contains(gyre_future_value(report), "\n  5 in run_worker (");
    assert_contains(gyre_future_value(report), "gyre_fiber_sleep: \"reader\" (3), \"writer\"\n");
    gyre_future_release(report);
}

static void a_dump_rejects_null_arguments(void **state) {
    gyre_loop *loops[] = {start_manual_loop(*state, (gyre_loop_options){}), nullptr};
    gyre_future *report = nullptr;
    assert_status(gyre_fiber_dump(loops, 2, &report), -EINVAL);
    assert_status(gyre_fiber_dump(loops, 1, nullptr), -EINVAL);
    assert_status(gyre_group_dump_fibers(nullptr, &report), -EINVAL);
    assert_null(report);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_watchdog_names_a_blocked_fiber),
        virtual_time_fiber_test(a_trace_has_a_span_for_each_run_of_a_fiber),
        cmocka_unit_test(a_dump_lists_each_fiber_with_its_wait_and_backtrace),
        virtual_time_fiber_test(a_dump_prints_a_repeated_name_once),
        loop_test(a_dump_rejects_null_arguments),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
