/* Socket files, and the handover of datagram sockets. The old process has a manual loop. A new
 * process is another handover on the same loop, which a helper thread creates because that blocks.
 */
#include "support/futures.h"
#include "support/servers.h"
#include "support/udp_recorder.h"
#include "transport/socket/socket.h"
#include <gyre/handover.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define SERVER_FILE "server.sock"
#define DATAGRAM_FILE "datagram.sock"
#define HANDOVER_FILE "handover.sock"

typedef struct {
    gyre_handover *_Atomic handover;
    gyre_server *server;
    udp_recorder udp;
} instance;

static loop_fixture *fixture;
static char directory[64];
static instance old_instance, new_instance;

static int set_up_directory(void **state) {
    setup_loop_fixture(state);
    fixture = *state;
    (void)snprintf(directory, sizeof directory, P_tmpdir "/gyre-sockets-XXXXXX");
    umask(022);
    return !mkdtemp(directory) || chdir(directory) ||
           !start_manual_loop(fixture, (gyre_loop_options){});
}

static void stop_instance(instance *self) {
    gyre_handover_free(self->handover);
    gyre_server_free(self->server);
    close_udp_recorder(&self->udp);
    run_until_idle(fixture);
    *self = (instance){};
}

/* rmdir fails if a socket file remains. */
static int tear_down_directory(void **state) {
    stop_instance(&old_instance);
    stop_instance(&new_instance);
    return chdir("/") || rmdir(directory) || teardown_loop_fixture(state);
}

/* Returns -1 if there is no such file. */
static int get_mode(const char *path) {
    struct stat status;
    return lstat(path, &status) ? -1 : (int)(status.st_mode & ALLPERMS);
}

static int count_socket_files() {
    return (get_mode(SERVER_FILE) >= 0) + (get_mode(DATAGRAM_FILE) >= 0) +
           (get_mode(HANDOVER_FILE) >= 0);
}

static void bind_sockets(unsigned file_mode, bool keep_file) {
    old_instance.server = start_server(fixture,
                                       (gyre_server_options){.address = "unix:" SERVER_FILE,
                                                             .file_mode = file_mode,
                                                             .keep_file = keep_file},
                                       (gyre_channel_options){});
    open_udp_recorder(&old_instance.udp, fixture,
                      (gyre_udp_options){.address = "unix:" DATAGRAM_FILE,
                                         .file_mode = file_mode,
                                         .keep_file = keep_file});
}

static void a_file_has_its_mode_whatever_the_umask_and_is_removed_with_its_socket(void **) {
    static const unsigned cases[][3] = {{0, 0600, 0600}, {077, 0666, 0666}, {027, 0, 0750}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        umask(cases[i][0]);
        bind_sockets(cases[i][1], false);
        assert_int_equal(get_mode(SERVER_FILE), cases[i][2]);
        assert_int_equal(get_mode(DATAGRAM_FILE), cases[i][2]);
        assert_ok(chdir("/"));
        stop_instance(&old_instance);
        assert_ok(chdir(directory));
        assert_int_equal(count_socket_files(), 0);
    }
}

static void the_bind_itself_creates_the_file_with_the_mode(void **) {
    gyre_address address;
    assert_ok(gyre_address_parse(&address, "unix:" SERVER_FILE, nullptr));
    umask(0);
    /* The second bind replaces a stale file. */
    for (unsigned mode = 0600; mode <= 0640; mode += 040) {
        close(gyre__socket_bind(&address,
                                (gyre__bind_options){.type = SOCK_STREAM, .file_mode = mode},
                                &(gyre_channel_options){}));
        assert_int_equal(get_mode(SERVER_FILE), mode);
    }
    assert_ok(unlink(SERVER_FILE));
}

static void a_file_stays_if_it_is_kept_shared_or_replaced(void **) {
    bind_sockets(0, true);
    stop_instance(&old_instance);
    assert_int_equal(count_socket_files(), 2);

    bind_sockets(0, false);
    int shared_fd = gyre_server_dup_fd(old_instance.server);
    assert_ok(unlink(DATAGRAM_FILE));
    close(open_plain_socket("unix:" DATAGRAM_FILE, SOCK_DGRAM).fd);
    stop_instance(&old_instance);
    assert_int_equal(count_socket_files(), 2);

    old_instance.server = start_server(fixture, (gyre_server_options){.fd = GYRE_FD(shared_fd)},
                                       (gyre_channel_options){});
    stop_instance(&old_instance);
    assert_ok(unlink(SERVER_FILE));
    assert_ok(unlink(DATAGRAM_FILE));
}

static void a_failed_open_leaves_no_file_and_a_mode_needs_a_file(void **) {
    gyre_udp_options udp_options = {
        .loop = fixture->loop, .address = "unix:" DATAGRAM_FILE, .peer = "unix:absent"};
    assert_status(gyre_udp_open(&udp_options, nullptr, nullptr), -ENOENT);
    udp_options.peer = nullptr;
    gyre_server *server = nullptr;
    gyre_server_options options = {.loop = fixture->loop, .address = "unix:" SERVER_FILE};
    for (long fail_in = 1; fail_in <= 2; fail_in++) {
        fixture->heap.fail_in = fail_in;
        assert_status(gyre_udp_open(&udp_options, nullptr, nullptr), -ENOMEM);
    }
    fixture->heap.fail_in = 1;
    assert_status(gyre_server_new(&options, nullptr, &server), -ENOMEM);
    assert_int_equal(count_socket_files(), 0);

    options.file_mode = 01600;
    assert_status(gyre_server_new(&options, nullptr, &server), -EINVAL);
    options.file_mode = 0600;
    options.address = create_unix_address();
    assert_status(gyre_server_new(&options, nullptr, &server), -EINVAL);
    options.address = "127.0.0.1:0";
    assert_status(gyre_server_new(&options, nullptr, &server), -EINVAL);
    assert_true(log_contains(&fixture->log, "file_mode is set, and address is \"127.0.0.1:0\""));
}

static void *create_handover(void *arg) {
    instance *self = arg;
    gyre_handover *handover = nullptr;
    gyre_handover_new(
        &(gyre_handover_options){.loop = fixture->loop, .address = "unix:" HANDOVER_FILE},
        &handover);
    self->handover = handover;
    return nullptr;
}

static void receive_sockets(instance *self) {
    pthread_t thread;
    assert_ok(pthread_create(&thread, nullptr, create_handover, self));
    run_until(fixture, self->handover);
    pthread_join(thread, nullptr);
}

static void create_instance(instance *self, const char *udp_address, unsigned file_mode) {
    receive_sockets(self);
    assert_ok(gyre_handover_server(self->handover,
                                   &(gyre_server_options){.loop = fixture->loop,
                                                          .address = "unix:" SERVER_FILE,
                                                          .file_mode = file_mode},
                                   nullptr, &self->server));
    gyre_future *opened = nullptr;
    self->udp = (udp_recorder){.fixture = fixture};
    assert_ok(gyre_handover_open_udp(
        self->handover,
        &(gyre_udp_options){
            .loop = fixture->loop, .address = udp_address, .bound = &self->udp.bound},
        &(gyre_channel_options){.handler = &udp_recording_handler, .arg = &self->udp}, &opened));
    attach_udp_recorder(&self->udp, opened);
}

static void start_old_instance(const char *udp_address) {
    create_instance(&old_instance, udp_address, 0);
    assert_ok(gyre_handover_ready(old_instance.handover));
}

static void commit_handover() {
    assert_ok(gyre_handover_ready(new_instance.handover));
    assert_ok(run_until_complete(fixture, gyre_handover_replaced(old_instance.handover)));
}

static void after_a_handover_the_new_process_removes_the_files(void **) {
    start_old_instance("unix:" DATAGRAM_FILE);
    create_instance(&new_instance, "unix:" DATAGRAM_FILE, 0660);
    commit_handover();
    assert_int_equal(get_mode(SERVER_FILE), 0660);
    stop_instance(&old_instance);
    assert_int_equal(count_socket_files(), 3);
    stop_instance(&new_instance);
    assert_int_equal(count_socket_files(), 0);
}

static void a_failed_handover_leaves_the_file_mode_unchanged(void **) {
    start_old_instance("127.0.0.1:0");
    create_instance(&new_instance, "127.0.0.1:0", 0600);
    stop_instance(&new_instance);
    assert_int_equal(get_mode(SERVER_FILE), 0755);
}

static void whichever_process_exits_during_a_handover_leaves_the_files(void **) {
    for (int is_old_first = 0; is_old_first < 2; is_old_first++) {
        start_old_instance("unix:" DATAGRAM_FILE);
        create_instance(&new_instance, "unix:" DATAGRAM_FILE, 0);
        stop_instance(is_old_first ? &old_instance : &new_instance);
        assert_int_equal(count_socket_files(), 3);
        if (is_old_first) assert_ok(gyre_handover_ready(new_instance.handover));
        stop_instance(is_old_first ? &new_instance : &old_instance);
        assert_int_equal(count_socket_files(), 0);
    }
}

static void a_file_that_was_replaced_before_the_handover_is_left_unchanged(void **) {
    start_old_instance("127.0.0.1:0");
    assert_ok(unlink(SERVER_FILE));
    close(open_plain_socket("unix:" SERVER_FILE, SOCK_STREAM).fd);
    create_instance(&new_instance, "127.0.0.1:0", 0600);
    commit_handover();
    stop_instance(&new_instance);
    assert_int_equal(get_mode(SERVER_FILE), 0755);
    assert_ok(unlink(SERVER_FILE));
}

/* The datagrams reach the socket merged, and the loop does not run. */
static void send_datagrams(udp_recorder *sender, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_ok(write_indexed_datagram(sender->channel, nullptr, 0, 100, nullptr, nullptr));
    gyre_channel_flush(sender->channel);
}

static void each_datagram_reaches_one_process_at_every_step_of_a_handover(void **) {
    udp_recorder sender;
    start_old_instance("127.0.0.1:0");
    open_udp_recorder(&sender, fixture, (gyre_udp_options){.peer = old_instance.udp.text});
    send_datagrams(&sender, 10);
    create_instance(&new_instance, "127.0.0.1:0", 0);
    send_datagrams(&sender, 10);
    run_until(fixture, old_instance.udp.count + new_instance.udp.count == 20);

    /* The first new process fails, and its closing channel must not consume datagrams. */
    size_t failed_instance_count = new_instance.udp.count;
    gyre_channel_pause(old_instance.udp.channel);
    run_until_idle(fixture);
    gyre_channel_close(new_instance.udp.channel);
    send_datagrams(&sender, 10);
    stop_instance(&new_instance);
    gyre_channel_resume(old_instance.udp.channel);
    advance_clock(fixture, GYRE_SECONDS(1)); /* The old process backs off after a failure. */
    run_until_idle(fixture);
    assert_int_equal(old_instance.udp.count + failed_instance_count, 30);

    create_instance(&new_instance, "127.0.0.1:0", 0);
    send_datagrams(&sender, 10);
    commit_handover();
    send_datagrams(&sender, 10);
    run_until(fixture, old_instance.udp.is_closed);
    send_datagrams(&sender, 10);
    run_until_idle(fixture);
    assert_int_equal(old_instance.udp.count + failed_instance_count + new_instance.udp.count, 60);
    assert_ok(old_instance.udp.close_error);
    assert_int_equal(sender.error_count, 0);
    close_udp_recorder(&sender);
}

static void the_old_channel_stops_reading_and_delivers_what_it_has_read(void **) {
    udp_recorder sender;
    start_old_instance("127.0.0.1:0");
    open_udp_recorder(&sender, fixture, (gyre_udp_options){.peer = old_instance.udp.text});
    old_instance.udp.pause_after_count = 2;
    send_datagrams(&sender, 10);
    create_instance(&new_instance, "127.0.0.1:0", 0);
    gyre_channel_pause(new_instance.udp.channel);
    commit_handover();
    send_datagrams(&sender, 5);
    run_until_idle(fixture);
    assert_true(gyre_channel_is_draining(old_instance.udp.channel));
    assert_int_equal(old_instance.udp.count, 2);

    gyre_channel_hold(old_instance.udp.channel);
    gyre_channel_resume(old_instance.udp.channel);
    run_until_idle(fixture);
    assert_sleeps(fixture);
    assert_int_equal(old_instance.udp.count, 10);
    assert_ok(
        write_indexed_datagram(old_instance.udp.channel, &sender.bound, 0, 1, nullptr, nullptr));
    gyre_channel_unhold(old_instance.udp.channel);
    gyre_channel_resume(new_instance.udp.channel);
    run_until(fixture, old_instance.udp.is_closed && new_instance.udp.count == 5 && sender.count);
    close_udp_recorder(&sender);
}

static void a_channel_that_stays_paused_is_aborted_at_the_drain_timeout(void **) {
    start_old_instance("127.0.0.1:0");
    gyre_channel_pause(old_instance.udp.channel);
    create_instance(&new_instance, "127.0.0.1:0", 0);
    commit_handover();
    advance_clock(fixture, 0);
    advance_clock(fixture, GYRE_SECONDS(14));
    assert_false(old_instance.udp.is_closed);
    advance_clock(fixture, GYRE_SECONDS(2));
    assert_status(old_instance.udp.close_error, GYRE_EDRAINTIMEOUT);
}

/* The new process sets IP_RECVERR on the socket that it shares with the old process. */
static void icmp_errors_that_a_failed_process_enabled_do_not_harm_the_old_process(void **) {
    for (int should_send_again = 0; should_send_again < 2; should_send_again++) {
        udp_recorder peer, *old_udp = &old_instance.udp;
        start_old_instance("127.0.0.1:0");
        receive_sockets(&new_instance);
        open_udp_recorder(&peer, fixture, (gyre_udp_options){});
        gyre_address closed_address = peer.bound;
        gyre_future *opened = nullptr;
        gyre_udp_options options = {
            .loop = fixture->loop, .address = "127.0.0.1:0", .report_icmp_errors = true};
        assert_ok(gyre_handover_open_udp(new_instance.handover, &options, nullptr, &opened));
        assert_ok(gyre_future_cancel(opened));
        gyre_future_release(opened);
        close_udp_recorder(&peer);
        stop_instance(&new_instance);

        assert_ok(
            write_indexed_datagram(old_udp->channel, &closed_address, 0, 1, nullptr, nullptr));
        gyre_channel_flush(old_udp->channel);
        if (should_send_again) {
            assert_ok(
                write_indexed_datagram(old_udp->channel, &old_udp->bound, 0, 1, nullptr, nullptr));
            gyre_channel_flush(old_udp->channel);
        }
        run_until(fixture, old_udp->error_count && old_udp->count == (size_t)should_send_again);
        assert_sleeps(fixture);
        stop_instance(&old_instance);
    }
}

static void a_closed_datagram_socket_is_not_handed_over(void **) {
    start_old_instance("127.0.0.1:0");
    assert_ok(setsockopt(gyre_channel_fd(old_instance.udp.channel), SOL_SOCKET, SO_BROADCAST,
                         &(int){1}, sizeof(int)));
    close_udp_recorder(&old_instance.udp);
    create_instance(&new_instance, "127.0.0.1:0", 0);
    commit_handover();
    assert_int_equal(gyre__socket_get_option(gyre_channel_fd(new_instance.udp.channel), SOL_SOCKET,
                                             SO_BROADCAST),
                     0);
    gyre_udp_options options = {.loop = fixture->loop, .address = "127.0.0.1:0"};
    assert_status(gyre_handover_open_udp(new_instance.handover, &options, nullptr, nullptr),
                  -EINVAL);
}

static atomic_long received_count;

static void count_datagram(gyre_context *, gyre_message *) {
    received_count++;
}

/* The handover and the channel are on different loops of `group`. Stores the bound address. */
static gyre_handover *create_threaded_instance(gyre_group *group, gyre_address *bound,
                                               gyre_future **closed) {
    static const gyre_handler handler = {.message = count_datagram};
    gyre_handover *handover = nullptr;
    gyre_future *opened = nullptr;
    gyre_udp_options options = {
        .loop = gyre_group_loop(group, 1), .address = "127.0.0.1:0", .bound = bound};
    assert_ok(gyre_handover_new(&(gyre_handover_options){.loop = gyre_group_loop(group, 0),
                                                         .address = "unix:" HANDOVER_FILE},
                                &handover));
    assert_ok(gyre_handover_open_udp(handover, &options,
                                     &(gyre_channel_options){.handler = &handler}, &opened));
    assert_ok(gyre_future_wait(opened, TEST_TIMEOUT));
    assert_ok(gyre_channel_closed(gyre_future_value(opened), closed));
    gyre_future_release(opened);
    assert_ok(gyre_handover_ready(handover));
    return handover;
}

/* Sends until `is_stopping`, with few enough datagrams outstanding to fit the socket's buffer. */
typedef struct {
    int fd;
    long sent_count;
    atomic_bool is_stopping;
} load_generator;

static void *generate_load(void *arg) {
    load_generator *self = arg;
    while (!self->is_stopping) {
        if (self->sent_count - received_count < 32)
            self->sent_count += send(self->fd, "x", 1, 0) == 1;
        else
            sched_yield();
    }
    return nullptr;
}

static void repeated_handovers_under_load_lose_no_datagram(void **) {
    gyre_group *group = start_group(fixture, 2);
    gyre_address address;
    gyre_future *closed = nullptr;
    gyre_handover *handover = create_threaded_instance(group, &address, &closed);
    load_generator load = {.fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(&address, &size);
    assert_ok(connect(load.fd, name, size));
    pthread_t thread;
    assert_ok(pthread_create(&thread, nullptr, generate_load, &load));
    for (int i = 0; i < 10; i++) {
        long previous_count = received_count;
        gyre_future *old_closed = closed;
        gyre_handover *old_handover = handover;
        wait_until(received_count > previous_count);
        gyre_group *old_group = group;
        group = start_group(fixture, 2);
        handover = create_threaded_instance(group, &address, &closed);
        assert_ok(wait_and_release(old_closed));
        gyre_handover_free(old_handover);
        assert_ok(gyre_group_free(old_group));
    }
    load.is_stopping = true;
    pthread_join(thread, nullptr);
    wait_until(received_count == load.sent_count);
    close(load.fd);
    gyre_future_release(closed);
    gyre_handover_free(handover);
    assert_ok(gyre_group_free(group));
}

static void an_inherited_socket_cannot_become_ipv6_only(void **) {
    start_old_instance(":0");
    receive_sockets(&new_instance);
    gyre_udp_options options = {.loop = fixture->loop, .address = ":0", .ipv6_only = true};
    assert_status(gyre_handover_open_udp(new_instance.handover, &options, nullptr, nullptr),
                  -EINVAL);
    assert_true(log_contains(&fixture->log, "accepts IPv4"));
    stop_instance(&new_instance);
}

#define directory_test(function)                                                                   \
    cmocka_unit_test_setup_teardown(function, set_up_directory, tear_down_directory)

int main() {
    const struct CMUnitTest tests[] = {
        directory_test(a_file_has_its_mode_whatever_the_umask_and_is_removed_with_its_socket),
        directory_test(the_bind_itself_creates_the_file_with_the_mode),
        directory_test(a_file_stays_if_it_is_kept_shared_or_replaced),
        directory_test(a_failed_open_leaves_no_file_and_a_mode_needs_a_file),
        directory_test(after_a_handover_the_new_process_removes_the_files),
        directory_test(a_failed_handover_leaves_the_file_mode_unchanged),
        directory_test(whichever_process_exits_during_a_handover_leaves_the_files),
        directory_test(a_file_that_was_replaced_before_the_handover_is_left_unchanged),
        directory_test(each_datagram_reaches_one_process_at_every_step_of_a_handover),
        directory_test(the_old_channel_stops_reading_and_delivers_what_it_has_read),
        directory_test(a_channel_that_stays_paused_is_aborted_at_the_drain_timeout),
        directory_test(icmp_errors_that_a_failed_process_enabled_do_not_harm_the_old_process),
        directory_test(a_closed_datagram_socket_is_not_handed_over),
        directory_test(repeated_handovers_under_load_lose_no_datagram),
        directory_test(an_inherited_socket_cannot_become_ipv6_only),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
