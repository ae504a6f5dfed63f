/* Many loops under the usual soft limit on descriptors. */
#include "support/servers.h"

static struct rlimit original_limit;

static int set_up_limit(void **state) {
    int error = setup_loop_fixture(state);
    return error || getrlimit(RLIMIT_NOFILE, &original_limit) ||
           setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, original_limit.rlim_max});
}

static int restore_limit(void **state) {
    return setrlimit(RLIMIT_NOFILE, &original_limit) || teardown_loop_fixture(state);
}

static void a_server_on_256_loops_fits_1024_descriptors(void **state) {
    loop_fixture *fixture = *state;
    gyre_group *group = nullptr;
    gyre_loop_options options = get_fixture_options(fixture, (gyre_loop_options){});
    int error = gyre_group_new(&(gyre_group_options){.loops = 256, .loop = &options}, &group);
    if (error == -ENOMEM && log_contains(&fixture->log, "RLIMIT_MEMLOCK")) skip();
    assert_ok(error);
    assert_ok(gyre_group_shutdown_on_signals(group, TEST_TIMEOUT));
    gyre_server *server =
        start_server(fixture, (gyre_server_options){.group = group}, (gyre_channel_options){});
    peer_socket client = connect_to(server);
    wait_until(peer_send_pattern(&client, 1) && peer_receive_pattern(&client, 1));
    peer_close(&client);
    gyre_server_free(server);
    assert_ok(gyre_group_free(group));
}

static void the_log_names_the_limit_that_too_many_loops_reach(void **state) {
    loop_fixture *fixture = *state;
    gyre_group *group = nullptr;
    gyre_loop_options options = get_fixture_options(fixture, (gyre_loop_options){});
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, original_limit.rlim_max}));
    assert_status(gyre_group_new(&(gyre_group_options){.loops = 32, .loop = &options}, &group),
                  -EMFILE);
    assert_true(log_contains(&fixture->log, "RLIMIT_NOFILE, which is 64"));
    assert_int_equal(fixture->log.lines, 1);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_server_on_256_loops_fits_1024_descriptors, set_up_limit,
                                        restore_limit),
        cmocka_unit_test_setup_teardown(the_log_names_the_limit_that_too_many_loops_reach,
                                        set_up_limit, restore_limit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
