/* Channels on pipes, FIFOs, terminals, sockets, devices and files. */
#include "support/spy.h"
#include "support/test_connection.h"
#include <fcntl.h>
#include <gyre/pipe.h>
#include <pty.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGE_SIZE = 1 << 20 };

typedef struct {
    int read_fd, write_fd;
} fd_pair;

static fd_pair create_pipe() {
    int fds[2];
    assert_int_equal(pipe2(fds, O_CLOEXEC), 0);
    return (fd_pair){fds[0], fds[1]};
}

static fd_pair create_socket_pair() {
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), 0);
    return (fd_pair){fds[0], fds[1]};
}

/* `read_fd` is the master. */
static fd_pair create_raw_terminal() {
    fd_pair pair;
    struct termios settings = {};
    cfmakeraw(&settings);
    assert_int_equal(openpty(&pair.read_fd, &pair.write_fd, nullptr, &settings, nullptr), 0);
    return pair;
}

/* `write_fd` is the master, which cannot be opened again. */
static fd_pair create_reversed_terminal() {
    fd_pair pair = create_raw_terminal();
    return (fd_pair){pair.write_fd, pair.read_fd};
}

static fd_pair create_fifo() {
    char directory[] = "gyre fifo \xc3\xa9\xff XXXXXX", path[64];
    assert_non_null(mkdtemp(directory));
    (void)snprintf(path, sizeof path, "%s/fifo", directory);
    assert_int_equal(mkfifo(path, 0600), 0);
    fd_pair pair = {.read_fd = open(path, O_RDONLY | O_NONBLOCK)};
    pair.write_fd = open(path, O_WRONLY);
    assert_int_equal(fcntl(pair.read_fd, F_SETFL, 0) | unlink(path) | rmdir(directory), 0);
    return pair;
}

static fd_pair (*const pair_factories[])() = {create_pipe, create_fifo, create_socket_pair,
                                              create_raw_terminal, create_reversed_terminal};

static gyre_channel_options get_recorder_options(test_connection *connection) {
    return (gyre_channel_options){.handler = &recording_handler, .arg = connection};
}

static void open_channel(test_connection *connection, int input_fd, int output_fd) {
    gyre_channel_options options = get_recorder_options(connection);
    assert_ok(gyre_pipe_open(connection->fixture->loop, input_fd, output_fd, &options,
                             &connection->channel));
}

static void adopt_channel(test_connection *connection, int input_fd, int output_fd) {
    gyre_channel_options options = get_recorder_options(connection);
    assert_ok(gyre_pipe_adopt(connection->fixture->loop, input_fd, output_fd, &options,
                              &connection->channel));
}

static void check_pattern(test_connection *connection, gyre_buffer *data) {
    if (!matches_pattern(gyre_buffer_data(data), connection->bytes_read, gyre_buffer_size(data)))
        gyre_channel_abort(connection->channel, GYRE_EMALFORMED);
}

static void echo_to_channel(test_connection *connection, gyre_buffer *data) {
    gyre_channel_write_buffer(connection->channel, gyre_buffer_retain(data));
}

static void write_text(int fd, const char *text) {
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

static bool is_blocking(int fd) {
    return !(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

static void assert_file_has_pattern(int fd, size_t size) {
    assert_int_equal(lseek(fd, 0, SEEK_END), size);
    void *bytes = mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
    assert_true(matches_pattern(bytes, 0, size));
    munmap(bytes, size);
}

/* The writer and the reader share the test's thread, so a call that blocks would hang the test. */
static void transfer_pattern(test_connection *reader, fd_pair pair) {
    test_connection writer = {.fixture = reader->fixture, .peer.fd = -1};
    open_channel(&writer, -1, pair.write_fd);
    open_channel(reader, pair.read_fd, -1);
    reader->on_read = check_pattern;
    gyre_channel_pause(reader->channel);
    assert_ok(write_pattern(&writer, LARGE_SIZE));
    run_until_idle(reader->fixture);
    advance_clock(reader->fixture, GYRE_SECONDS(3600)); /* a pager; no stall timeout applies */
    assert_int_equal(reader->bytes_read, 0);
    assert_string_equal(writer.events, "active unwritable");
    assert_true(is_blocking(pair.read_fd) && is_blocking(pair.write_fd));

    gyre_channel_resume(reader->channel);
    gyre_channel_end_output(writer.channel);
    assert_closes(&writer, GYRE_CLOSED_BY_US, 0);
    run_until(reader->fixture, reader->bytes_read == LARGE_SIZE);
    assert_false(reader->closed);
    assert_int_equal(close(pair.write_fd), 0);
    assert_closes(reader, GYRE_CLOSED_BY_EOF, 0);
    assert_true(is_blocking(pair.read_fd));
    assert_int_equal(close(pair.read_fd), 0);
    finish_connection(&writer);
    finish_connection(reader);
}

static void every_kind_transfers_with_back_pressure_and_keeps_its_flags(void **state) {
    for (size_t i = 0; i < COUNT_OF(pair_factories); i++)
        transfer_pattern(*state, pair_factories[i]());
}

/* Without permissions, only root can open the pipe again through /proc. */
static void a_pipe_that_cannot_be_reopened_does_not_block(void **state) {
    fd_pair pair = create_pipe();
    uid_t user = geteuid();
    assert_int_equal(fchmod(pair.read_fd, 0), 0);
    if (user == 0) assert_int_equal(seteuid(65534), 0);
    open_channel(*state, pair.read_fd, -1);
    bool is_shared = is_blocking(gyre_channel_fd(((test_connection *)*state)->channel));
    finish_connection(*state);
    transfer_pattern(*state, pair);
    assert_int_equal(seteuid(user), 0);
    assert_true(is_shared);
}

static void a_fifo_whose_writer_has_left_reports_eof(void **state) {
    test_connection *connection = *state;
    fd_pair pair = create_fifo();
    write_text(pair.write_fd, "early");
    close(pair.write_fd);
    adopt_channel(connection, pair.read_fd, -1);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
    assert_string_equal(connection->input, "early|");
}

static void a_write_without_a_reader_raises_no_sigpipe(void **state) {
    test_connection *connection = *state;
    for (size_t i = 0; i < COUNT_OF(pair_factories); i++) {
        fd_pair pair = pair_factories[i]();
        close(pair.read_fd);
        adopt_channel(connection, -1, pair.write_fd);
        assert_ok(write_pattern(connection, LARGE_SIZE));
        assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
        finish_connection(connection);
    }
}

static void an_adopted_output_ends_while_the_input_continues(void **state) {
    test_connection *connection = *state;
    fd_pair request = create_pipe(), response = create_pipe();
    adopt_channel(connection, response.read_fd, request.write_fd);
    test_connection peer = {.fixture = connection->fixture, .peer.fd = -1};
    adopt_channel(&peer, request.read_fd, response.write_fd);
    peer.on_read = echo_to_channel;
    connection->on_read = check_pattern;
    assert_ok(write_pattern(connection, LARGE_SIZE));
    gyre_channel_end_output(connection->channel);
    assert_closes(&peer, GYRE_CLOSED_BY_EOF, 0);
    assert_closes(connection, GYRE_CLOSED_BY_US, 0);
    assert_int_equal(connection->bytes_read, LARGE_SIZE);
    finish_connection(&peer);
}

static void only_an_adopted_socket_is_shut_down(void **state) {
    test_connection *connection = *state;
    fd_pair pair = create_socket_pair();
    char byte = 0;
    open_channel(connection, pair.write_fd, pair.write_fd);
    gyre_channel_end_output(connection->channel);
    run_until_idle(connection->fixture);
    assert_int_equal(recv(pair.read_fd, &byte, 1, MSG_DONTWAIT), -1);
    finish_connection(connection);
    adopt_channel(connection, pair.write_fd, pair.write_fd);
    gyre_channel_end_output(connection->channel);
    run_until(connection->fixture, recv(pair.read_fd, &byte, 1, MSG_DONTWAIT) == 0);
    close(pair.read_fd);
}

static void an_adopted_standard_stream_becomes_dev_null(void **state) {
    test_connection *connection = *state;
    fd_pair pair = create_pipe();
    int saved_fd = dup(STDIN_FILENO);
    dup2(pair.read_fd, STDIN_FILENO);
    close(pair.read_fd);
    adopt_channel(connection, STDIN_FILENO, -1);
    write_text(pair.write_fd, "text");
    close(pair.write_fd);
    ssize_t result = read(STDIN_FILENO, &(char){}, 1);
    dup2(saved_fd, STDIN_FILENO);
    close(saved_fd);
    assert_int_equal(result, 0);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
    assert_string_equal(connection->input, "text|");
}

/* A memfd has no RWF_NOWAIT, so it uses the worker. A file on a disk is read from the page cache.
 */
static void a_file_is_copied_from_its_offset(void **state) {
    test_connection *connection = *state;
    int source_fd = create_pattern_file(LARGE_SIZE);
    int copy_fds[] = {open(".", O_TMPFILE | O_RDWR, 0600), memfd_create("copy", 0)};
    for (size_t i = 0; i < COUNT_OF(copy_fds); i++) {
        uint8_t prefix[100];
        assert_int_equal(lseek(source_fd, 0, SEEK_SET), 0);
        assert_int_equal(read(source_fd, prefix, sizeof prefix), sizeof prefix);
        assert_int_equal(write(copy_fds[i], prefix, sizeof prefix), sizeof prefix);
        open_channel(connection, source_fd, copy_fds[i]);
        connection->on_read = echo_to_channel;
        assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
        assert_file_has_pattern(copy_fds[i], LARGE_SIZE);
        finish_connection(connection);
        close(source_fd);
        source_fd = copy_fds[i];
    }
    close(source_fd);
}

static void devices_that_cannot_be_polled_work(void **state) {
    test_connection *connection = *state;
    adopt_channel(connection, open("/dev/null", O_RDONLY), open("/dev/null", O_WRONLY));
    assert_ok(write_pattern(connection, LARGE_SIZE));
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
    finish_connection(connection);
    adopt_channel(connection, -1, open("/dev/full", O_WRONLY));
    assert_ok(write_pattern(connection, 1));
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, -ENOSPC);
}

static void an_endless_input_pauses_while_the_output_is_full(void **state) {
    test_connection *connection = *state;
    fd_pair pair = create_pipe();
    int zero_fd = open("/dev/zero", O_RDONLY);
    open_channel(connection, zero_fd, pair.write_fd);
    connection->on_read = echo_to_channel;
    run_until(connection->fixture,
              connection->reads && gyre_channel_is_paused(connection->channel));
    assert_sleeps(connection->fixture);
    assert_in_range(connection->bytes_read, 4 << 20, 5 << 20);
    close(pair.read_fd);
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    close(zero_fd);
    close(pair.write_fd);
}

static int refilled_fd;

static void echo_and_refill(test_connection *connection, gyre_buffer *data) {
    echo_to_channel(connection, data);
    (void)!write(refilled_fd, "y", 1);
}

static void a_filter_ends_with_its_reader_although_input_continues(void **state) {
    test_connection *connection = *state;
    fd_pair input = create_pipe(), output = create_pipe();
    open_channel(connection, input.read_fd, output.write_fd);
    connection->on_read = echo_and_refill;
    refilled_fd = input.write_fd;
    write_text(refilled_fd, "y");
    close(output.read_fd);
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    assert_int_equal(close(input.read_fd) | close(input.write_fd) | close(output.write_fd), 0);
}

static void a_file_region_is_sent_through_a_pipe(void **state) {
    test_connection *reader = *state;
    fd_pair pair = create_pipe();
    gyre_channel *writer = nullptr;
    adopt_channel(reader, pair.read_fd, -1);
    reader->on_read = check_pattern;
    assert_ok(gyre_pipe_adopt(reader->fixture->loop, -1, pair.write_fd, nullptr, &writer));
    run_until_idle(reader->fixture);
    assert_ok(gyre_channel_write_file(writer, create_pattern_file(LARGE_SIZE), 0, LARGE_SIZE,
                                      nullptr, nullptr));
    gyre_channel_close(writer);
    gyre_channel_release(writer);
    assert_closes(reader, GYRE_CLOSED_BY_EOF, 0);
    assert_int_equal(reader->bytes_read, LARGE_SIZE);
}

static int add_line_framing(gyre_channel *channel, void *) {
    return gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE});
}

static void end_input_delivers_the_buffered_bytes_and_no_later_ones(void **state) {
    test_connection *connection = *state;
    const char *texts[] = {"one\ntwo", ""}, *expected[] = {"one|two|", ""};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        fd_pair pair = create_pipe();
        gyre_channel_options options = get_recorder_options(connection);
        options.setup = add_line_framing;
        assert_ok(gyre_pipe_adopt(connection->fixture->loop, pair.read_fd, -1, &options,
                                  &connection->channel));
        write_text(pair.write_fd, texts[i]);
        assert_ok(gyre_pipe_end_input(connection->channel));
        if (i == 0) write_text(pair.write_fd, "late");
        assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
        assert_string_equal(connection->input, expected[i]);
        assert_status(gyre_pipe_end_input(connection->channel), GYRE_ECLOSED);
        close(pair.write_fd);
        finish_connection(connection);
    }
    open_unix_connection(connection, (gyre_channel_options){});
    assert_status(gyre_pipe_end_input(connection->channel), -EINVAL);
}

static void bad_arguments_are_refused_and_adopted_descriptors_closed(void **state) {
    test_connection *connection = *state;
    gyre_loop *loop = connection->fixture->loop;
    fd_pair pair = create_pipe();
    assert_status(gyre_pipe_open(loop, -1, -1, nullptr, nullptr), -EBADF);
    assert_status(gyre_pipe_open(loop, pair.write_fd, -1, nullptr, nullptr), -EBADF);
    assert_status(gyre_pipe_open(loop, pair.read_fd, 9999, nullptr, nullptr), -EBADF);
    assert_status(gyre_pipe_adopt(loop, open(".", O_RDONLY), -1, nullptr, nullptr), -EISDIR);
    assert_status(gyre_pipe_adopt(loop, -1, socket(AF_UNIX, SOCK_DGRAM, 0), nullptr, nullptr),
                  -EPROTOTYPE);
    open_channel(connection, pair.read_fd, -1);
    assert_ok(write_pattern(connection, 1));
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, -EBADF);
    assert_status(gyre_pipe_adopt(loop, pair.read_fd, pair.write_fd,
                                  &(gyre_channel_options){.high_water = -5}, nullptr),
                  -EINVAL);
    assert_true(log_contains(&connection->fixture->log, "gyre_pipe_adopt: high_water is -5"));
}

/* In a program that starts with stdin closed, a descriptor of the loop gets that number. */
static void an_eventfd_in_place_of_a_standard_stream_is_refused(void **state) {
    test_connection *connection = *state;
    int saved_fd = dup(STDIN_FILENO), event_fd = eventfd(0, EFD_CLOEXEC);
    assert_int_equal(dup3(event_fd, STDIN_FILENO, O_CLOEXEC), STDIN_FILENO);
    int error = gyre_pipe_open(connection->fixture->loop, STDIN_FILENO, -1, nullptr, nullptr);
    dup2(saved_fd, STDIN_FILENO);
    close(saved_fd);
    close(event_fd);
    assert_status(error, -EBADF);
}

static void a_drain_writes_all_output_to_a_file(void **state) {
    test_connection *connection = *state;
    int fd = memfd_create("output", 0);
    open_channel(connection, -1, fd);
    assert_ok(write_pattern(connection, LARGE_SIZE));
    assert_ok(gyre_loop_shutdown(connection->fixture->loop, 0, TEST_TIMEOUT, nullptr));
    assert_ok(gyre_loop_run(connection->fixture->loop));
    assert_ok(connection->error);
    assert_file_has_pattern(fd, LARGE_SIZE);
    close(fd);
}

static void an_immediate_shutdown_ends_file_jobs_in_progress(void **state) {
    test_connection *connection = *state;
    spy done = {};
    int source_fd = create_pattern_file(LARGE_SIZE);
    lseek(source_fd, 0, SEEK_SET);
    adopt_channel(connection, source_fd, memfd_create("output", 0));
    assert_ok(write_pattern_buffer(connection, 16 * LARGE_SIZE, spy_task, &done));
    run_turns(connection->fixture->loop, 2, 0);
    gyre_loop_shutdown_now(connection->fixture->loop);
    assert_ok(gyre_loop_run(connection->fixture->loop));
    assert_called_once(done, -ECANCELED);
    assert_true(connection->closed);
}

static void every_allocation_failure_is_reported(void **state) {
    test_connection *connection = *state;
    counting_allocator *heap = &connection->fixture->heap;
    run_until_idle(connection->fixture);
    for (long index = 1, failures = -1; failures != heap->failures; index++) {
        int source_fd = create_pattern_file(100);
        lseek(source_fd, 0, SEEK_SET);
        gyre_channel_options options = get_recorder_options(connection);
        connection->on_read = echo_to_channel;
        failures = heap->failures;
        heap->fail_in = index;
        int error = gyre_pipe_adopt(connection->fixture->loop, source_fd, memfd_create("output", 0),
                                    &options, &connection->channel);
        run_until(connection->fixture, error || connection->closed);
        heap->fail_in = 0;
        if (error || connection->error)
            assert_status(error ? error : connection->error, -ENOMEM);
        else
            assert_int_equal(connection->bytes_read, 100);
        finish_connection(connection);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(every_kind_transfers_with_back_pressure_and_keeps_its_flags),
        connection_test(a_pipe_that_cannot_be_reopened_does_not_block),
        connection_test(a_fifo_whose_writer_has_left_reports_eof),
        connection_test(a_write_without_a_reader_raises_no_sigpipe),
        connection_test(an_adopted_output_ends_while_the_input_continues),
        connection_test(only_an_adopted_socket_is_shut_down),
        connection_test(an_adopted_standard_stream_becomes_dev_null),
        connection_test(a_file_is_copied_from_its_offset),
        connection_test(devices_that_cannot_be_polled_work),
        connection_test(an_endless_input_pauses_while_the_output_is_full),
        connection_test(a_filter_ends_with_its_reader_although_input_continues),
        connection_test(a_file_region_is_sent_through_a_pipe),
        connection_test(end_input_delivers_the_buffered_bytes_and_no_later_ones),
        connection_test(bad_arguments_are_refused_and_adopted_descriptors_closed),
        connection_test(an_eventfd_in_place_of_a_standard_stream_is_refused),
        connection_test(a_drain_writes_all_output_to_a_file),
        connection_test(an_immediate_shutdown_ends_file_jobs_in_progress),
        connection_test(every_allocation_failure_is_reported),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
