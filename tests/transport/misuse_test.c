/* API misuse returns an error and has no other effect. */
#include "support/test_connection.h"
#include <sys/wait.h>
#include <unistd.h>

static void datagram_channels_cannot_be_linked(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    gyre_future *opened = nullptr;
    assert_ok(gyre_udp_open(
        &(gyre_udp_options){.loop = connection->fixture->loop, .address = "127.0.0.1:0"}, nullptr,
        &opened));
    run_until(connection->fixture, gyre_future_status(opened) != GYRE_EPENDING);
    assert_ok(gyre_future_status(opened));
    gyre_channel *datagrams = gyre_future_value(opened);
    assert_status(gyre_channel_link(connection->channel, datagrams), -EPROTOTYPE);
    assert_status(gyre_channel_link(datagrams, connection->channel), -EPROTOTYPE);
    assert_true(gyre_channel_is_open(connection->channel));
    gyre_channel_abort(datagrams, 0);
    gyre_future_release(opened);
}

static int close_count;

static int count_close(int fd) {
    close_count++;
    return close(fd);
}

/* Another thread may have opened a file with the same descriptor number meanwhile. */
static void adopting_a_closed_descriptor_does_not_close_it_again(void **state) {
    test_connection *connection = *state;
    int fd = dup(STDERR_FILENO);
    assert_ok(close(fd));
    gyre__os_table counting_system = gyre__linux;
    counting_system.close = count_close;
    gyre__os = &counting_system;
    int error = gyre_channel_adopt(connection->fixture->loop, fd, nullptr, nullptr);
    gyre__os = &gyre__linux;
    assert_status(error, -EBADF);
    assert_int_equal(close_count, 0);
}

static int return_errno_from_setup(gyre_channel *, void *) {
    return EIO;
}

static int return_errno_from_added(gyre_context *) {
    return EIO;
}

static int return_errno_from_write(gyre_context *, gyre_message message, gyre_task_fn, void *) {
    gyre_message_destroy(message);
    return EIO;
}

static void a_positive_code_from_a_callback_is_an_error(void **state) {
    static const gyre_handler bad_added = {.added = return_errno_from_added};
    static const gyre_handler bad_write = {.write = return_errno_from_write};
    test_connection *connection = *state;
    peer_socket peer;
    assert_status(gyre_channel_adopt(connection->fixture->loop, peer_create_pair(&peer, false),
                                     &(gyre_channel_options){.setup = return_errno_from_setup},
                                     nullptr),
                  -EINVAL);
    peer_close(&peer);
    assert_true(log_contains(&connection->fixture->log, "setup"));
    open_unix_connection(connection, (gyre_channel_options){});
    assert_status(gyre_pipeline_add(connection->channel, &bad_added, nullptr), -EINVAL);
    assert_ok(gyre_pipeline_add(connection->channel, &bad_write, nullptr));
    assert_status(write_pattern(connection, 1), -EINVAL);
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, -EINVAL);
}

static void a_forked_child_cannot_write_to_its_parents_channel(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    pid_t child = fork();
    if (!child) _exit(gyre_channel_write(connection->channel, "x", 1) != GYRE_EFORKED);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(datagram_channels_cannot_be_linked),
        connection_test(adopting_a_closed_descriptor_does_not_close_it_again),
        connection_test(a_positive_code_from_a_callback_is_an_error),
        connection_test(a_forked_child_cannot_write_to_its_parents_channel),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
