/* Channels and servers, used from threads other than their loop's. */
#include "stress/race.h"
#include "support/futures.h"
#include "support/servers.h"
#include "support/spy.h"
#include <semaphore.h>

static struct {
    gyre_loop *loop;
    gyre_channel *channel;
    peer_socket peer;
    int round;
    atomic_long attempt_count, accepted_count, completed_count, released_count,
        duplicate_event_count;
    sem_t writable;
} shared;

static void on_writability(gyre_context *context, bool writable) {
    bool *was_unwritable = gyre_context_state(context);
    shared.duplicate_event_count += *was_unwritable != writable;
    *was_unwritable = !writable;
    if (writable) sem_post(&shared.writable);
}

static int adopt_socket(void *fd, gyre_value *) {
    static const gyre_handler handler = {.state_size = sizeof(bool), .writability = on_writability};

    int error = gyre_channel_adopt(gyre_loop_current(), *(int *)fd,
                                   &(gyre_channel_options){.linger = GYRE_OFF}, &shared.channel);
    return error ? error : gyre_pipeline_add(shared.channel, &handler, nullptr);
}

static void open_channel(loop_fixture *fixture) {
    int local_fd = peer_create_pair(&shared.peer, false);
    shared.loop = start_loop(fixture, (gyre_loop_options){});
    assert_ok(run_on_loop(shared.loop, adopt_socket, &local_fd));
}

static void free_loop_and_channel(loop_fixture *fixture) {
    peer_close(&shared.peer);
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    gyre_channel_release(shared.channel);
}

static void count_release(void *) {
    shared.released_count++;
}

static void count_completion(void *, int) {
    shared.completed_count++;
}

static void write_buffers(void *) {
    static const char bytes[2000];

    for (size_t i = 0; i < 100; i++) {
        gyre_buffer *buffer =
            gyre_buffer_wrap(gyre_loop_buffers(shared.loop), bytes, i * 20, count_release, nullptr);
        shared.attempt_count++;
        shared.accepted_count += !gyre_channel_write_message(
            shared.channel, gyre_message_of(&gyre_buffer_type, buffer), count_completion, nullptr);
        if (i % 10 == 0) gyre_channel_unhold(gyre_channel_hold(shared.channel));
    }
}

static void close_or_shut_down(void *) {
    if (shared.round % 4 == 0) gyre_channel_close(shared.channel);
    if (shared.round % 4 == 1) gyre_channel_abort(shared.channel, 0);
    if (shared.round % 4 == 2) gyre_loop_shutdown(shared.loop, 0, TEST_TIMEOUT, nullptr);
    if (shared.round % 4 == 3) gyre_loop_shutdown_now(shared.loop);
}

static void each_write_is_rejected_or_completes_once(void **state) {
    for (shared.round = 0; race_should_continue(shared.round, 1000); shared.round++) {
        open_channel(*state);
        race_run((race_fn[]){write_buffers, write_buffers, close_or_shut_down}, 3, nullptr);
        free_loop_and_channel(*state);
        assert_int_equal(shared.completed_count, shared.accepted_count);
        assert_int_equal(shared.released_count, shared.attempt_count);
    }
}

enum { TRANSFER_SIZE = TSAN_SCALED(20 << 20) };

static void *run_producer(void *arg) {
    test_connection connection = {.channel = shared.channel};
    uint64_t seed = 5;
    while (connection.bytes_written < TRANSFER_SIZE &&
           !write_pattern(&connection, next_random(&seed) % 20000))
        if (!gyre_channel_is_writable(connection.channel)) sem_wait(&shared.writable);
    gyre_channel_close(connection.channel);
    *(uint64_t *)arg = connection.bytes_written;
    return nullptr;
}

static void writability_events_suffice_for_a_remote_producer(void **state) {
    pthread_t producer;
    uint64_t written_bytes = 0;
    open_channel(*state);
    assert_ok(pthread_create(&producer, nullptr, run_producer, &written_bytes));
    wait_until(peer_read_to_eof(&shared.peer));
    assert_ok(pthread_join(producer, nullptr));
    assert_true(written_bytes >= TRANSFER_SIZE);
    assert_int_equal(shared.peer.received, written_bytes);
    free_loop_and_channel(*state);
    assert_int_equal(shared.duplicate_event_count, 0);
}

/* The clients connect before the listener closes, so that none can reach a port that another
 * process has reused. */
static void closing_a_listener_races_with_connects(void **state) {
    loop_fixture *fixture = *state;
    gyre_group *group = start_group(fixture, 2);
    for (size_t i = 0; i < 2; i++) flush_tasks(gyre_group_loop(group, i));
    int fd_count = count_descriptors();
    for (int round = 0; round < TSAN_SCALED(5000); round++) {
        gyre_server *server = start_server(
            fixture, (gyre_server_options){.group = group, .accept_on_all_loops = round % 2},
            (gyre_channel_options){});
        gyre_future *closed = gyre_future_retain(gyre_server_closed(server));
        peer_socket first = connect_to(server), second = connect_to(server);
        if (round % 3 == 0) gyre_server_drain(server, 0);
        gyre_server_free(server);
        peer_reset(&first);
        peer_reset(&second);
        assert_ok(wait_and_release(closed));
    }
    wait_until(count_descriptors() == fd_count);
    assert_ok(gyre_group_free(group));
}

static void a_group_can_shut_down_while_connections_move_between_loops(void **state) {
    loop_fixture *fixture = *state;
    for (int round = 0; race_should_continue(round, 500); round++) {
        gyre_group *group = start_group(fixture, 3);
        gyre_server *server = start_server(
            fixture, (gyre_server_options){.group = group, .accept_on_all_loops = round % 2},
            (gyre_channel_options){});
        peer_socket clients[4];
        for (size_t i = 0; i < COUNT_OF(clients); i++) clients[i] = connect_to(server);
        gyre_loop_shutdown_now(gyre_group_loop(group, (size_t)round % 3));
        for (size_t i = 0; i < COUNT_OF(clients); i++) peer_reset(&clients[i]);
        assert_ok(gyre_group_free(group));
        assert_true(has_closed(server));
        assert_int_equal(get_server_stats(server).open, 0);
        gyre_server_free(server);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(writability_events_suffice_for_a_remote_producer),
        loop_test(each_write_is_rejected_or_completes_once),
        loop_test(closing_a_listener_races_with_connects),
        loop_test(a_group_can_shut_down_while_connections_move_between_loops),
    };
    sem_init(&shared.writable, 0, 0);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
