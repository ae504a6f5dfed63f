/* The workloads of workload.h on real threads, above all for TSan. */
#include "fiber/sync/workload.h"
#include "support/test.h"

enum { ROUND_COUNT = 20 };

static void interruptions_lose_no_item_or_permit(void **) {
    workload config = {.operation_count = 300};
    for (int i = 0; i < ROUND_COUNT; i++) assert_int_equal(run_interrupted_workload(&config), 0);
    for (int kind = 0; kind < WAIT_KIND_COUNT; kind++)
        assert_true(config.outcomes[kind].successes > 0);
}

static void no_wakeup_is_lost(void **) {
    workload config = {.operation_count = TSAN_SCALED(500)};
    for (int i = 0; i < ROUND_COUNT; i++) assert_int_equal(run_uninterrupted_workload(&config), 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(interruptions_lose_no_item_or_permit),
        cmocka_unit_test(no_wakeup_is_lost),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
