#include "sim/chaos.h"

chaos_run_state chaos_state;

chaos_operation *chaos_begin_operation(const char *name) {
    GYRE_SIM_CHECK(chaos_state.operation_count < MAX_OPERATIONS);
    chaos_operation *operation = &chaos_state.operations[chaos_state.operation_count++];
    *operation = (chaos_operation){.name = name, .is_accepted = true};
    return operation;
}

int chaos_record_submission(chaos_operation *operation, int error) {
    if (operation->completion_count)
        gyre_sim_fail("%s completed synchronously, inside the call that submitted it",
                      operation->name);
    operation->is_accepted = !error;
    return error;
}

void chaos_complete_operation(chaos_operation *operation) {
    if (!operation->is_accepted)
        gyre_sim_fail("%s completed although its submission failed", operation->name);
    if (operation->completion_count++) gyre_sim_fail("%s completed twice", operation->name);
}

static const chaos_operation *find_pending_operation() {
    for (const chaos_operation *operation = chaos_state.operations;
         operation < chaos_state.operations + chaos_state.operation_count; operation++)
        if (operation->is_accepted && !operation->completion_count) return operation;
    return nullptr;
}

static void wait_for_operations() {
    for (int64_t delay = GYRE_US(100); find_pending_operation(); delay *= 2) {
        if (delay > GYRE_HOURS(2))
            gyre_sim_fail("%s did not complete within 2 hours", find_pending_operation()->name);
        gyre_sim_sleep(delay);
    }
}

bool chaos_should_retry(int error) {
    if (error && error != -ENOMEM && error != -EMFILE)
        gyre_sim_fail("a call returned %s; expected 0, ENOMEM or EMFILE", gyre_errname(error));
    return error;
}

static gyre_group *create_random_group(const char *name) {
    gyre_group *group = nullptr;
    gyre_group_options options = {.loops = 1 + gyre_sim_random(2),
                                  .loop = &(gyre_loop_options){.name = name}};
    while (chaos_should_retry(gyre_group_new(&options, &group))) continue;
    return group;
}

gyre_channel_options chaos_draw_channel_options(int (*setup)(gyre_channel *, void *), void *arg) {
    gyre_channel_options options = {.setup = setup, .arg = arg};
    if (sim_one_in(3)) options.high_water = 2 + (int64_t)sim_draw_size(14);
    return options;
}

gyre_server *chaos_create_server(const char *address, int (*setup)(gyre_channel *, void *),
                                 void *arg) {
    gyre_server *server = nullptr;
    gyre_server_options options = {.group = chaos_state.server_group, .address = address};
    options.accept_on_all_loops = sim_one_in(2);
    /* With max_connections, only keepalive frees the slot of a connection that a partition left
     * half open. */
    options.max_connections = sim_one_in(4) ? 2 : 0;
    gyre_channel_options channels = chaos_draw_channel_options(setup, arg);
    channels.keepalive = GYRE_MINUTES(1);
    /* A stalled loop can keep the previous listener open for minutes. */
    int64_t backoff = GYRE_US(500);
    for (int error = 0; (error = gyre_server_new(&options, &channels, &server));)
        if (error == -EADDRINUSE)
            gyre_sim_sleep(backoff *= 2);
        else
            chaos_should_retry(error);
    return server;
}

void chaos_on_future_complete(void *operation, gyre_future *) {
    chaos_complete_operation(operation);
}

static void rebuild_random_selector() {
    gyre_future *rebuilt = nullptr;
    if (gyre_loop_rebuild(
            gyre_group_next(sim_one_in(2) ? chaos_state.server_group : chaos_state.client_group),
            &rebuilt))
        return;
    chaos_operation *rebuild = chaos_begin_operation("a rebuild");
    chaos_record_submission(rebuild,
                            gyre_future_listen(rebuilt, chaos_on_future_complete, rebuild));
    gyre_future_release(rebuilt);
}

static void restart_server(const chaos_scenario *scenario) {
    chaos_operation *drain = chaos_begin_operation("a drain");
    gyre_sim_note("the server restarts");
    chaos_state.has_drained = true;
    chaos_record_submission(drain, gyre_future_listen(gyre_server_closed(chaos_state.server),
                                                      chaos_on_future_complete, drain));
    gyre_server_drain(chaos_state.server, (int64_t)sim_draw_size(36));
    gyre_server_free(chaos_state.server);
    chaos_state.server =
        chaos_create_server(ADDRESS, scenario->set_up_server_channel, scenario->arg);
}

/* Returns the number of clients started. */
static size_t run_random_steps(const chaos_scenario *scenario) {
    size_t client_count = 0;
    for (uint64_t step_count = 1 + gyre_sim_random(10); step_count; step_count--) {
        uint64_t step = gyre_sim_random(10);
        if (client_count < MAX_CLIENTS - 1 && (!client_count || step < 3))
            scenario->start_client(client_count++);
        else if (step < 7)
            scenario->inject_random_operation(gyre_sim_random(client_count));
        else if (step < 9)
            rebuild_random_selector();
        else
            restart_server(scenario);
        gyre_sim_sleep((int64_t)sim_draw_size(sim_one_in(8) ? 34 : 22));
    }
    return client_count;
}

static void shut_down_group(gyre_group *group) {
    if (sim_one_in(2))
        gyre_group_shutdown_now(group);
    else
        gyre_group_shutdown(group, (int64_t)sim_draw_size(28),
                            (int64_t)(1 << 28) + (int64_t)sim_draw_size(34), nullptr);
}

static int run_chaos_scenario(void *arg) {
    const chaos_scenario *scenario = arg;
    memset(&chaos_state, 0, sizeof chaos_state);
    chaos_state.server_group = create_random_group("server");
    chaos_state.client_group =
        sim_one_in(4) ? chaos_state.server_group : create_random_group("client");
    if (scenario->set_up) scenario->set_up();
    chaos_state.server =
        chaos_create_server(ADDRESS, scenario->set_up_server_channel, scenario->arg);
    size_t client_count = run_random_steps(scenario);

    if (sim_one_in(3)) {
        gyre_sim_note("a group shuts down under load");
        chaos_state.has_drained = true;
        shut_down_group(sim_one_in(2) ? chaos_state.server_group : chaos_state.client_group);
        gyre_sim_sleep((int64_t)sim_draw_size(30));
    } else {
        wait_for_operations();
        gyre_sim_allow(0);
        gyre_sim_sleep(GYRE_HOURS(1));
        gyre_sim_note("faults are disabled");
        chaos_state.is_recovery_phase = true;
        scenario->start_client(client_count++);
        wait_for_operations();
    }

    chaos_state.has_drained = true;
    if (chaos_state.client_group != chaos_state.server_group)
        GYRE_SIM_CHECK(gyre_group_free(chaos_state.client_group) == 0);
    GYRE_SIM_CHECK(gyre_group_free(chaos_state.server_group) == 0);
    gyre_server_free(chaos_state.server);
    if (scenario->tear_down) scenario->tear_down();
    if (find_pending_operation())
        gyre_sim_fail("%s was still pending after its loop terminated",
                      find_pending_operation()->name);
    for (size_t i = 0; i < client_count; i++)
        if (!scenario->finish_client(i) && chaos_state.is_recovery_phase && i == client_count - 1)
            gyre_sim_fail("the last client failed although faults were disabled");
    return 0;
}

void chaos_assert_seeds_pass(const char *name, chaos_scenario scenario) {
    sim_assert_seeds_pass(name, GYRE_SIM_ALL, run_chaos_scenario, &scenario);
}
