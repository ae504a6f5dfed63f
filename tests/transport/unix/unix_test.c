/* Each passed descriptor is an eventfd whose counter identifies it. The fixture's teardown fails if
 * a descriptor has leaked. */
#include "support/spy.h"
#include "support/test_connection.h"
#include "transport/socket/socket.h"
#include <fcntl.h>
#include <gyre/client.h>
#include <gyre/link.h>
#include <gyre/sim.h>
#include <gyre/socket.h>
#include <gyre/unix.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The writing channel on the peer's socket, and the ids of the next descriptor on each side. */
static gyre_channel *sender;
static unsigned next_sent_id, next_taken_id;
static size_t receiver_limit;
static struct rlimit original_limit;

static int set_up_unix(void **state) {
    sender = nullptr;
    next_sent_id = next_taken_id = 1;
    return getrlimit(RLIMIT_NOFILE, &original_limit) || setup_test_connection(state);
}

static int tear_down_unix(void **state) {
    if (sender) gyre_channel_abort(sender, 0);
    gyre_channel_release(sender);
    return seteuid(getuid()) || setrlimit(RLIMIT_NOFILE, &original_limit) ||
           teardown_test_connection(state);
}

static int add_receiver(gyre_channel *channel, void *) {
    return gyre_fd_receiver_add(channel, receiver_limit);
}

static void open_receiver(test_connection *connection, size_t max_count) {
    receiver_limit = max_count;
    open_unix_connection(connection, (gyre_channel_options){.setup = add_receiver});
}

static void adopt_peer(test_connection *connection) {
    assert_ok(gyre_channel_adopt(connection->fixture->loop, connection->peer.fd, nullptr, &sender));
    connection->peer.fd = -1;
}

static void create_fds(int *fds, size_t count) {
    for (size_t i = 0; i < count; i++) fds[i] = eventfd(next_sent_id++, EFD_CLOEXEC);
}

static int write_fds(gyre_channel *channel, const void *bytes, size_t size, size_t fd_count,
                     spy *done) {
    int fds[GYRE_MAX_FDS_PER_WRITE + 1];
    create_fds(fds, fd_count);
    return gyre_channel_write_fds(channel, bytes, size, fds, fd_count, done ? spy_task : nullptr,
                                  done);
}

/* Sends one byte with `fd_count` descriptors from the raw peer. */
static void peer_send_fds(const peer_socket *peer, size_t fd_count) {
    int fds[8];
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)];
    struct msghdr header = {
        .msg_iov = &(struct iovec){(char[]){"x"}, 1}, .msg_iovlen = 1, .msg_control = control};
    create_fds(fds, fd_count);
    gyre__append_cmsg(&header, SOL_SOCKET, SCM_RIGHTS, fds, fd_count * sizeof *fds);
    assert_int_equal(sendmsg(peer->fd, &header, 0), 1);
    for (size_t i = 0; i < fd_count; i++) close(fds[i]);
}

static void take_next_fds(gyre_channel *channel, size_t count) {
    for (size_t i = 0; i < count; i++) {
        eventfd_t id = 0;
        int fd = gyre_channel_take_fd(channel);
        assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
        assert_ok(eventfd_read(fd, &id));
        close(fd);
        assert_int_equal(id, next_taken_id++);
    }
}

/* Each byte is the number of descriptors that were sent with it. */
static void take_announced_fds(test_connection *connection, gyre_buffer *data) {
    for (size_t i = 0; i < gyre_buffer_size(data); i++)
        take_next_fds(connection->channel, gyre_buffer_data(data)[i]);
}

static void descriptors_arrive_in_order_with_their_bytes_through_a_slow_reader(void **state) {
    test_connection *connection = *state;
    static uint8_t bytes[400'000];
    open_receiver(connection, 0);
    adopt_peer(connection);
    connection->on_read = take_announced_fds;
    gyre_channel_pause(connection->channel);
    spy done = {};
    size_t total_size = 0;
    for (size_t i = 0; i < 40; i++) {
        /* The large writes exceed the socket's buffer, and so are sent in parts. */
        size_t size = i % 10 ? 1 + i : sizeof bytes, plain_size = i % 3 * 700;
        bytes[0] = (uint8_t)(i == 20 ? GYRE_MAX_FDS_PER_WRITE : 1 + i % 4);
        assert_ok(write_fds(sender, bytes, size, bytes[0], &done));
        assert_ok(gyre_channel_write(sender, bytes + 1, plain_size));
        total_size += size + plain_size;
    }
    run_until_idle(connection->fixture);
    assert_in_range(done.calls, 0, 1);
    gyre_channel_resume(connection->channel);
    run_until(connection->fixture, connection->bytes_read == total_size && done.calls == 40);
    assert_int_equal(next_taken_id, next_sent_id);
    assert_status(gyre_channel_take_fd(connection->channel), -ENOENT);
    gyre_channel_close(sender);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
}

static int write_one_fd(void *channel) {
    return write_fds(channel, "\1", 1, 1, nullptr);
}

static void another_thread_can_write_descriptors(void **state) {
    test_connection *connection = *state;
    open_receiver(connection, 0);
    adopt_peer(connection);
    assert_ok(run_on_new_thread(write_one_fd, sender));
    run_until(connection->fixture, connection->bytes_read);
    take_next_fds(connection->channel, 1);
}

static void a_full_queue_stops_reading_until_a_descriptor_is_taken(void **state) {
    test_connection *connection = *state;
    open_receiver(connection, 3);
    for (int i = 0; i < 6; i++) peer_send_fds(&connection->peer, 2);
    run_until_idle(connection->fixture);
    assert_int_equal(connection->bytes_read, 2);
    assert_sleeps(connection->fixture);
    for (uint64_t expected_size = 3; expected_size <= 5; expected_size++) {
        advance_clock(connection->fixture, GYRE_SECONDS(40));
        take_next_fds(connection->channel, 2);
        run_until_idle(connection->fixture);
        assert_int_equal(connection->bytes_read, expected_size);
    }
    assert_false(connection->closed);
    advance_clock(connection->fixture, GYRE_SECONDS(61));
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, GYRE_EQUEUEFULL);
}

static void the_rest_of_a_frame_with_max_count_descriptors_is_read(void **state) {
    test_connection *connection = *state;
    static const uint8_t bytes[200'000];
    open_receiver(connection, 1);
    adopt_peer(connection);
    for (size_t frame_count = 1; frame_count <= 2; frame_count++) {
        assert_ok(write_fds(sender, bytes, sizeof bytes, 1, nullptr));
        run_until(connection->fixture, connection->bytes_read == frame_count * sizeof bytes);
        take_next_fds(connection->channel, 1);
    }
}

static void a_write_above_max_count_fails_the_channel(void **state) {
    test_connection *connection = *state;
    open_receiver(connection, 3);
    peer_send_fds(&connection->peer, 4);
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, -EMSGSIZE);
    assert_int_equal(connection->bytes_read, 0);
    assert_true(log_contains(&connection->fixture->log, "max_count"));
}

static void limit_descriptors(int free_count) {
    struct rlimit limit = {get_descriptor_limit(free_count), original_limit.rlim_max};
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

static void a_descriptor_that_the_kernel_drops_fails_the_channel(void **state) {
    test_connection *connection = *state;
    open_receiver(connection, 0);
    peer_send_fds(&connection->peer, 3);
    limit_descriptors(2);
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, -EMFILE);
    assert_int_equal(connection->bytes_read, 0);
    assert_true(log_contains(&connection->fixture->log, "MSG_CTRUNC"));
}

static void a_write_waits_while_too_many_descriptors_are_in_transit(void **state) {
    test_connection *connection = *state;
    open_receiver(connection, 0);
    adopt_peer(connection);
    connection->on_read = take_announced_fds;
    gyre_channel_pause(connection->channel);
    run_until_idle(connection->fixture);
    limit_descriptors(16);
    if (getuid() == 0) assert_ok(seteuid(1)); /* The limit does not apply to root. */
    spy done = {};
    long write_count = 0;
    for (; done.calls == write_count && write_count < 100; write_count++) {
        assert_ok(write_fds(sender, "\10", 1, 8, &done));
        run_until_idle(connection->fixture);
    }
    assert_int_equal(done.calls, write_count - 1);
    assert_sleeps(connection->fixture);
    assert_ok(setrlimit(RLIMIT_NOFILE, &original_limit));
    gyre_channel_resume(connection->channel);
    advance_clock(connection->fixture, GYRE_MS(10));
    run_until(connection->fixture, next_taken_id == next_sent_id && done.calls == write_count);
    assert_ok(done.status);
}

static void a_shutdown_closes_the_queued_descriptors_of_both_sides(void **state) {
    test_connection *connection = *state;
    static const uint8_t bytes[1 << 20];
    open_receiver(connection, 2);
    adopt_peer(connection);
    spy sent = {}, unsent = {};
    assert_ok(write_fds(sender, bytes, 1, 2, &sent));
    assert_ok(write_fds(sender, bytes, sizeof bytes, 2, &unsent));
    assert_ok(write_fds(sender, bytes, 1, 2, &unsent));
    run_until(connection->fixture, connection->bytes_read);
    gyre_loop_shutdown_now(connection->fixture->loop);
    run_until(connection->fixture, connection->closed && unsent.calls == 2);
    assert_called_once(sent, 0);
    assert_status(unsent.status, -ECANCELED);
}

static void a_closing_channel_discards_descriptors_and_closes_cleanly(void **state) {
    test_connection *connection = *state;
    open_receiver(connection, 1);
    for (int i = 0; i < 3; i++) peer_send_fds(&connection->peer, 1);
    run_until_idle(connection->fixture);
    gyre_channel_close(connection->channel);
    for (int i = 0; i < 3; i++) peer_send_fds(&connection->peer, 2);
    peer_shutdown_output(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_US, 0);
}

static void without_a_receiver_only_the_bytes_arrive(void **state) {
    test_connection *connection = *state;
    open_receiver(connection, 0);
    peer_send_fds(&connection->peer, 1);
    run_until(connection->fixture, connection->bytes_read == 1);
    gyre_context_remove(gyre_pipeline_next(connection->channel, nullptr));
    peer_send_fds(&connection->peer, 1);
    run_until(connection->fixture, connection->bytes_read == 2);
    assert_status(gyre_channel_take_fd(connection->channel), -ENOENT);
    assert_status(gyre_fd_receiver_add(connection->channel, 0), -EINVAL);
    assert_true(log_contains(&connection->fixture->log, "started to read"));
}

static void a_refused_write_closes_its_descriptors_and_fails_the_channel(void **state) {
    test_connection *connection = *state;
    static const struct {
        size_t size, fd_count;
        bool is_tcp, lacks_memory;
        int error;
    } cases[] = {{0, 1, false, false, -EINVAL},
                 {1, 0, false, false, -EINVAL},
                 {1, GYRE_MAX_FDS_PER_WRITE + 1, false, false, -EINVAL},
                 {1, 1, true, false, -EAFNOSUPPORT},
                 {1, 60, false, true, -ENOMEM},
                 {1, 65, false, false, GYRE_EWRITELIMIT}};
    spy done = {};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        (cases[i].is_tcp ? open_tcp_connection : open_unix_connection)(
            connection, (gyre_channel_options){.write_limit = 1 << 20});
        connection->fixture->heap.fail_all = cases[i].lacks_memory;
        assert_status(write_fds(connection->channel, "x", cases[i].size, cases[i].fd_count, &done),
                      cases[i].error);
        connection->fixture->heap.fail_all = false;
        assert_closes(connection, GYRE_CLOSED_BY_ERROR, cases[i].error);
        assert_status(write_fds(connection->channel, "x", 1, 1, &done), GYRE_ECLOSED);
        finish_connection(connection);
    }
    open_unix_connection(connection, (gyre_channel_options){});
    int fds[] = {eventfd(0, EFD_CLOEXEC), -1};
    assert_status(gyre_channel_write_fds(connection->channel, "x", 1, fds, 2, spy_task, &done),
                  -EBADF);
    assert_not_called(done);
}

static void only_a_unix_socket_has_credentials_and_a_receiver(void **state) {
    test_connection *connection = *state;
    gyre_peer_credentials credentials = {};
    /* The ids are those at the time of the socketpair. */
    uid_t expected_uid = getuid() ? getuid() : 1;
    assert_ok(seteuid(expected_uid));
    open_receiver(connection, 0);
    assert_ok(seteuid(getuid()));
    assert_ok(gyre_channel_get_peer_credentials(connection->channel, &credentials));
    assert_int_equal(credentials.pid, getpid());
    assert_int_equal(credentials.uid, expected_uid);
    assert_int_equal(credentials.gid, getegid());
    assert_status(gyre_fd_receiver_add(connection->channel, 0), -EEXIST);
    finish_connection(connection);
    open_tcp_connection(connection, (gyre_channel_options){});
    assert_status(gyre_channel_get_peer_credentials(connection->channel, &credentials),
                  -EAFNOSUPPORT);
    assert_status(gyre_fd_receiver_add(connection->channel, 0), -EAFNOSUPPORT);
}

static void a_link_does_not_splice_past_the_receiver(void **state) {
    test_connection *connection = *state;
    peer_socket sink_peer;
    gyre_channel *source = nullptr;
    receiver_limit = 0;
    assert_ok(gyre_channel_adopt(connection->fixture->loop,
                                 peer_create_pair(&connection->peer, false),
                                 &(gyre_channel_options){.setup = add_receiver}, &source));
    assert_ok(gyre_channel_adopt(connection->fixture->loop, peer_create_pair(&sink_peer, false),
                                 nullptr, &sender));
    assert_ok(gyre_channel_link(source, sender));
    const uint64_t total_size = 1 << 20;
    run_until(connection->fixture, (int)peer_send_pattern(&connection->peer, total_size) &
                                       (int)peer_receive_pattern(&sink_peer, total_size));
    peer_send_fds(&connection->peer, 1);
    peer_expect_text(connection->fixture, &sink_peer, "x");
    take_next_fds(source, 1);
    gyre_channel_abort(source, 0);
    gyre_channel_release(source);
    peer_close(&sink_peer);
    peer_close(&connection->peer);
}

static int expect_enotsup(gyre_channel *channel, void *) {
    GYRE_SIM_CHECK(gyre_channel_get_peer_credentials(channel, &(gyre_peer_credentials){}) ==
                   -ENOTSUP);
    GYRE_SIM_CHECK(gyre_fd_receiver_add(channel, 0) == -ENOTSUP);
    return write_one_fd(channel);
}

static int connect_to_simulated_server(void *) {
    static const char address[] = "unix:/nonexistent/simulated.sock";
    gyre_loop *loop = nullptr;
    gyre_server *server = nullptr;
    gyre_future *connected = nullptr;
    GYRE_SIM_CHECK(gyre_loop_new(nullptr, &loop) == 0);
    gyre_server_options options = {.loop = loop, .address = address, .file_mode = 0600};
    GYRE_SIM_CHECK(gyre_server_new(&options, nullptr, &server) == 0);
    GYRE_SIM_CHECK(gyre_client_connect(&(gyre_client_options){.loop = loop, .address = address},
                                       &(gyre_channel_options){.setup = expect_enotsup},
                                       &connected) == 0);
    GYRE_SIM_CHECK(gyre_future_wait(connected, GYRE_FOREVER) == -ENOTSUP);
    gyre_future_release(connected);
    gyre_server_free(server);
    return gyre_loop_free(loop);
}

static void a_simulation_has_no_descriptors_credentials_or_files(void **) {
    assert_ok(gyre_sim_run(&(gyre_sim_options){.faults = GYRE_OFF}, connect_to_simulated_server,
                           nullptr, nullptr));
}

#define unix_test(function) cmocka_unit_test_setup_teardown(function, set_up_unix, tear_down_unix)

int main() {
    const struct CMUnitTest tests[] = {
        unix_test(descriptors_arrive_in_order_with_their_bytes_through_a_slow_reader),
        unix_test(another_thread_can_write_descriptors),
        unix_test(a_full_queue_stops_reading_until_a_descriptor_is_taken),
        unix_test(the_rest_of_a_frame_with_max_count_descriptors_is_read),
        unix_test(a_write_above_max_count_fails_the_channel),
        unix_test(a_descriptor_that_the_kernel_drops_fails_the_channel),
        unix_test(a_write_waits_while_too_many_descriptors_are_in_transit),
        unix_test(a_shutdown_closes_the_queued_descriptors_of_both_sides),
        unix_test(a_closing_channel_discards_descriptors_and_closes_cleanly),
        unix_test(without_a_receiver_only_the_bytes_arrive),
        unix_test(a_refused_write_closes_its_descriptors_and_fails_the_channel),
        unix_test(only_a_unix_socket_has_credentials_and_a_receiver),
        unix_test(a_link_does_not_splice_past_the_receiver),
        unix_test(a_simulation_has_no_descriptors_credentials_or_files),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
