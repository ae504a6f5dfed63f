/* Servers whose loops are blocked, and listeners that several servers share. */
#include "executor/loop/time_slice.h"
#include "support/servers.h"

enum { LOOP_COUNT = 4 };

typedef struct {
    gyre_group *group;
    atomic_bool must_block[LOOP_COUNT], is_blocked[LOOP_COUNT];
    atomic_int channel_counts[LOOP_COUNT];
    atomic_bool blocks_in_setup;
    _Atomic(gyre_channel *) last_channel;
} shared_state;

static shared_state shared;

static size_t get_loop_index() {
    size_t index = 0;
    while (gyre_group_loop(shared.group, index) != gyre_loop_current()) index++;
    return index;
}

static void block_until_released(void *, int) {
    size_t index = get_loop_index();
    shared.is_blocked[index] = true;
    while (shared.must_block[index]) sleep_for(GYRE_US(500));
    shared.is_blocked[index] = false;
}

static void block_loop(size_t index) {
    shared.must_block[index] = true;
    assert_ok(
        gyre_loop_submit(gyre_group_loop(shared.group, index), block_until_released, nullptr));
    wait_until(shared.is_blocked[index]);
}

static void release_loop(size_t index) {
    shared.must_block[index] = false;
    wait_until(!shared.is_blocked[index]);
}

static int count_channel(gyre_channel *channel, void *) {
    shared.last_channel = channel;
    shared.channel_counts[get_loop_index()]++;
    if (shared.blocks_in_setup) block_until_released(nullptr, 0);
    return set_up_echo(channel, nullptr);
}

static int get_channel_count() {
    int count = 0;
    for (size_t i = 0; i < LOOP_COUNT; i++) count += shared.channel_counts[i];
    return count;
}

static void wait_for_idle_loops() {
    for (size_t i = 0; i < LOOP_COUNT; i++) {
        if (shared.must_block[i]) continue;
        flush_tasks(gyre_group_loop(shared.group, i));
        wait_for_sleep(gyre_group_loop(shared.group, i));
    }
}

static void create_group(loop_fixture *fixture, gyre_clock clock) {
    gyre_loop_options options = get_fixture_options(fixture, (gyre_loop_options){.clock = clock});
    shared = (shared_state){};
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = LOOP_COUNT, .loop = &options},
                             &shared.group));
}

static gyre_server *create_server(gyre_server_options options) {
    gyre_server *server = nullptr;
    if (!options.loop) options.group = shared.group;
    if (!options.fd) options.address = "127.0.0.1:0";
    assert_ok(gyre_server_new(&options, &(gyre_channel_options){.setup = count_channel}, &server));
    wait_for_idle_loops();
    return server;
}

static void free_group_and_server(gyre_server *server) {
    for (size_t i = 0; i < LOOP_COUNT; i++) shared.must_block[i] = false;
    assert_ok(gyre_group_free(shared.group));
    assert_true(has_closed(server));
    assert_int_equal(get_server_stats(server).open, 0);
    gyre_server_free(server);
}

static void assert_serves(peer_socket *client) {
    uint64_t total = client->sent + 1;
    wait_until(peer_send_pattern(client, total) && peer_receive_pattern(client, total));
}

static void serve_clients(const gyre_server *server, int client_count) {
    for (int i = 0; i < client_count; i++) {
        peer_socket client = connect_to(server);
        assert_serves(&client);
        peer_close(&client);
    }
}

static void any_one_loop_serves_while_the_others_are_blocked(void **state) {
    for (size_t max_connections = 0; max_connections <= 1; max_connections++) {
        create_group(*state, (gyre_clock){});
        gyre_server *server =
            create_server((gyre_server_options){.max_connections = max_connections});
        for (size_t healthy_index = LOOP_COUNT; healthy_index--;) {
            serve_clients(server, 2 * LOOP_COUNT); /* On io_uring, loops go on standby. */
            wait_until(get_server_stats(server).open == 0);
            wait_for_idle_loops();
            for (size_t i = 0; i < LOOP_COUNT; i++)
                if (i != healthy_index) block_loop(i);
            serve_clients(server, 2 * LOOP_COUNT);
            for (size_t i = 0; i < LOOP_COUNT; i++) release_loop(i);
        }
        free_group_and_server(server);
    }
}

static void healthy_loops_get_equal_shares_and_a_recovered_loop_rejoins(void **state) {
    loop_fixture *fixture = *state;
    create_group(fixture, get_clock_interface(&fixture->clock));
    gyre_server *server = create_server((gyre_server_options){});
    block_loop(0);
    fixture->clock.now += GYRE_SECONDS(1);
    wait_for_idle_loops();
    for (size_t i = 1; i < LOOP_COUNT; i++)
        wait_until(!gyre__loop_is_stalled(gyre_group_loop(shared.group, i), fixture->clock.now));
    serve_clients(server, 3 * (LOOP_COUNT - 1));
    for (size_t i = 0; i < LOOP_COUNT; i++) assert_int_equal(shared.channel_counts[i], i ? 3 : 0);
    release_loop(0);
    wait_until(!gyre__loop_is_stalled(gyre_group_loop(shared.group, 0), fixture->clock.now));
    serve_clients(server, LOOP_COUNT);
    for (size_t i = 0; i < LOOP_COUNT; i++) assert_int_equal(shared.channel_counts[i], i ? 4 : 1);
    free_group_and_server(server);
}

/* The fake clock does not advance, so the blocked loop does not yet count as stalled when it is
 * assigned a connection. */
static gyre_server *post_connection_to_blocked_loop(loop_fixture *fixture, peer_socket *clients) {
    create_group(fixture, get_clock_interface(&fixture->clock));
    gyre_server *server = create_server((gyre_server_options){});
    block_loop(LOOP_COUNT - 1);
    for (size_t i = 0; i < LOOP_COUNT; i++) {
        clients[i] = connect_to(server);
        wait_until(get_server_stats(server).accepted > i);
        wait_for_idle_loops();
    }
    wait_until(get_channel_count() == LOOP_COUNT - 1);
    return server;
}

static void a_connection_is_reclaimed_from_a_stalled_loop(void **state) {
    loop_fixture *fixture = *state;
    peer_socket clients[LOOP_COUNT];
    gyre_server *server = post_connection_to_blocked_loop(fixture, clients);
    fixture->clock.now += GYRE_SECONDS(1);
    for (size_t i = 0; i < LOOP_COUNT; i++) {
        assert_serves(&clients[i]);
        peer_close(&clients[i]);
    }
    free_group_and_server(server);
    assert_int_equal(get_channel_count(), LOOP_COUNT);
}

static void another_loop_reclaims_the_connection_if_its_sender_blocks(void **state) {
    loop_fixture *fixture = *state;
    for (size_t healthy_index = 0; healthy_index < LOOP_COUNT - 1; healthy_index++) {
        peer_socket clients[LOOP_COUNT];
        gyre_server *server = post_connection_to_blocked_loop(fixture, clients);
        for (size_t i = 0; i < LOOP_COUNT - 1; i++)
            if (i != healthy_index) block_loop(i);
        /* A turn in progress during the clock's jump would start timers that never expire. */
        wait_for_idle_loops();
        fixture->clock.now += GYRE_SECONDS(1);
        serve_clients(server, 1);
        wait_for_idle_loops();
        fixture->clock.now += GYRE_SECONDS(1);
        wait_until(get_channel_count() == LOOP_COUNT + 1);
        for (size_t i = 0; i < LOOP_COUNT; i++) peer_close(&clients[i]);
        free_group_and_server(server);
    }
}

static bool is_refused(const gyre_server *server) {
    peer_socket client;
    int error = peer_connect(&client, gyre_server_address(server));
    if (!error) peer_close(&client);
    return error == -ECONNREFUSED;
}

static void a_server_stops_listening_although_a_loop_is_blocked(void **state) {
    loop_fixture *fixture = *state;
    peer_socket clients[LOOP_COUNT];
    gyre_server *server = post_connection_to_blocked_loop(fixture, clients);
    gyre_server_drain(server, GYRE_FOREVER);
    wait_for_idle_loops();
    assert_true(is_refused(server));
    assert_status(gyre_server_dup_fd(server), GYRE_ECLOSED);
    fixture->clock.now += GYRE_MS(100);
    wait_until(get_channel_count() == LOOP_COUNT);
    for (size_t i = 0; i < LOOP_COUNT; i++) peer_close(&clients[i]);
    free_group_and_server(server);
    assert_int_equal(fixture->log.lines, 0);
}

static void a_loop_that_resumes_after_a_handover_takes_no_connection(void **state) {
    create_group(*state, (gyre_clock){});
    gyre_server *server = create_server((gyre_server_options){});
    int listener = gyre_server_dup_fd(server);
    block_loop(0);
    gyre_server_drain(server, 0);
    wait_for_idle_loops();
    peer_socket client = connect_to(server);
    release_loop(0);
    wait_until(has_closed(server));
    gyre_server *new_server = create_server((gyre_server_options){.fd = GYRE_FD(listener)});
    assert_serves(&client);
    peer_close(&client);
    gyre_server_free(server);
    free_group_and_server(new_server);
}

/* Models processes that inherit one listener. Each connection blocks the loop that accepts it. */
static void servers_that_share_a_listener_accept_while_one_is_blocked(void **state) {
    gyre_server *servers[LOOP_COUNT];
    peer_socket clients[LOOP_COUNT];
    create_group(*state, (gyre_clock){});
    for (size_t i = 0; i < LOOP_COUNT; i++)
        servers[i] = create_server(
            (gyre_server_options){.loop = gyre_group_loop(shared.group, i),
                                  .fd = i ? GYRE_FD(gyre_server_dup_fd(servers[0])) : 0});
    shared.blocks_in_setup = true;
    for (size_t i = 0; i < LOOP_COUNT; i++) shared.must_block[i] = true;
    for (int i = 0; i < LOOP_COUNT; i++) {
        clients[i] = connect_to(servers[0]);
        wait_until(get_channel_count() == i + 1);
    }
    for (size_t i = 0; i < LOOP_COUNT; i++) peer_close(&clients[i]);
    for (size_t i = 1; i < LOOP_COUNT; i++) gyre_server_free(servers[i]);
    free_group_and_server(servers[0]);
}

/* A loop of a full server must not consume the only wake-up for a connection. */
static void a_full_server_leaves_connections_to_another_that_shares_its_listener(void **state) {
    create_group(*state, (gyre_clock){});
    gyre_server *full_server = create_server((gyre_server_options){.max_connections = 1});
    peer_socket first_client = connect_to(full_server);
    assert_serves(&first_client);
    gyre_server *other_server =
        create_server((gyre_server_options){.fd = GYRE_FD(gyre_server_dup_fd(full_server))});
    serve_clients(other_server, LOOP_COUNT);
    peer_close(&first_client);
    gyre_server_free(full_server);
    free_group_and_server(other_server);
}

static void abort_channel_and_shut_down(void *channel, int) {
    gyre_channel_abort(channel, -ECANCELED);
    gyre_loop_shutdown_now(gyre_loop_current());
}

static void a_slot_released_during_an_immediate_shutdown_logs_no_accept_error(void **state) {
    loop_fixture *fixture = *state;
    create_group(fixture, (gyre_clock){});
    gyre_server *server = create_server(
        (gyre_server_options){.loop = gyre_group_loop(shared.group, 0), .max_connections = 1});
    peer_socket client = connect_to(server);
    assert_serves(&client);
    assert_ok(gyre_loop_submit(gyre_group_loop(shared.group, 0), abort_channel_and_shut_down,
                               shared.last_channel));
    wait_until(has_closed(server));
    peer_close(&client);
    free_group_and_server(server);
    assert_int_equal(fixture->log.lines, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(any_one_loop_serves_while_the_others_are_blocked),
        loop_test(healthy_loops_get_equal_shares_and_a_recovered_loop_rejoins),
        loop_test(a_connection_is_reclaimed_from_a_stalled_loop),
        loop_test(another_loop_reclaims_the_connection_if_its_sender_blocks),
        loop_test(a_server_stops_listening_although_a_loop_is_blocked),
        loop_test(a_loop_that_resumes_after_a_handover_takes_no_connection),
        loop_test(servers_that_share_a_listener_accept_while_one_is_blocked),
        loop_test(a_full_server_leaves_connections_to_another_that_shares_its_listener),
        loop_test(a_slot_released_during_an_immediate_shutdown_logs_no_accept_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
