/* Channels migrate under every fault. Each line and broadcast arrives once and in order, or the
 * channel closes with an error. */
#include "sim/scenario.h"
#include "transport/migration/workload.h"

enum { LINE_COUNT = 32, SEED_COUNT = 100 };

static void inject_operation(gyre_group *group, gyre_server *server) {
    gyre_loop *loop = gyre_group_next(group);
    uint64_t operation = gyre_sim_random(48);
    if (operation == 0)
        gyre_server_drain(server, (int64_t)sim_draw_size(30));
    else if (operation == 1)
        gyre_loop_shutdown_now(loop);
    else if (operation == 2)
        gyre_loop_shutdown(loop, 0, (int64_t)sim_draw_size(30), nullptr);
    else if (operation < 8)
        gyre_loop_rebuild(loop, nullptr);
}

static int run_scenario(void *has_faults) {
    migration_workload_result result = run_migration_workload(
        &(migration_workload){.address = ADDRESS,
                              .line_count = LINE_COUNT,
                              .inject_operation = has_faults ? inject_operation : nullptr});
    GYRE_SIM_CHECK(result.misordered_count == 0);
    GYRE_SIM_CHECK(has_faults ||
                   (result.complete_count == WORKLOAD_CONNECTION_COUNT && result.move_count));
    return 0;
}

static void nothing_is_lost_under_short_io(void **) {
    gyre_sim_options options = {
        .name = "migration", .seeds = SEED_COUNT / 4, .faults = GYRE_SIM_SHORT_IO};
    assert_int_equal(gyre_sim_run(&options, run_scenario, nullptr, nullptr), 0);
}

static void order_survives_faults_and_shutdowns(void **) {
    gyre_sim_options options = {
        .name = "migration with faults", .seeds = SEED_COUNT, .faults = GYRE_SIM_ALL};
    assert_int_equal(gyre_sim_run(&options, run_scenario, &options, nullptr), 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_lost_under_short_io),
        cmocka_unit_test(order_survives_faults_and_shutdowns),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
