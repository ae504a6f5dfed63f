/* gyre_web_run, and gyre_server_run below it. The `ready` callback acts as the client. */
#include "support/certificates.h"
#include "support/test.h"
#include <gyre/web.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct {
    gyre_web_run_options options;
    log_capture log;
    gyre_server *server;
    pthread_t client_thread;
    int client_fd;
    char response[4096];
    atomic_int destroy_count, setup_count, socket_count, request_count;
} run_fixture;

static run_fixture fixture;

static int reset_fixture(void **) {
    fixture = (run_fixture){};
    fixture.options = (gyre_web_run_options){.address = "127.0.0.1:0",
                                             .logger = get_logger_interface(&fixture.log)};
    return 0;
}

static void greet_user(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    gyre_http_text name = gyre_web_find_parameter(exchange, request, "name");
    gyre_http_respond_format(exchange, 200, "hello, %.*s", (int)name.size, name.data);
}

static void count_destruction(void *) {
    fixture.destroy_count++;
}

static gyre_web_router *create_router() {
    gyre_web_router *router = nullptr;
    assert_ok(
        gyre_web_router_new(&(gyre_web_router_options){.logger = fixture.options.logger}, &router));
    assert_ok(gyre_web_router_add(
        router, "/{name}", &(gyre_web_route){.request = greet_user, .destroy = count_destruction}));
    return router;
}

static int connect_client(const gyre_server *server) {
    socklen_t size = 0;
    const struct sockaddr *address = gyre_address_sockaddr(gyre_server_address(server), &size);
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(fd, address, size), 0);
    return fd;
}

static void send_text(int fd, const char *text) {
    (void)!send(fd, text, strlen(text), MSG_NOSIGNAL);
}

/* Reads until EOF, and closes `fd`. */
static const char *receive_response(int fd) {
    ssize_t size = recv(fd, fixture.response, sizeof fixture.response - 1, MSG_WAITALL);
    fixture.response[size > 0 ? size : 0] = 0;
    close(fd);
    return fixture.response;
}

static int request_greetings(void *signal_number, gyre_server *server) {
    static const int NAME_SIZES[] = {1, 1016, 1017, 3000};
    for (size_t i = 0; i < COUNT_OF(NAME_SIZES); i++) {
        char text[3100];
        int fd = connect_client(server);
        (void)snprintf(text, sizeof text, "GET /%0*d HTTP/1.0\r\n\r\n", NAME_SIZES[i], 7);
        send_text(fd, text);
        (void)snprintf(text, sizeof text, "\r\n\r\nhello, %0*d", NAME_SIZES[i], 7);
        assert_string_equal(strstr(receive_response(fd), "\r\n\r\n"), text);
    }
    return raise(*(int *)signal_number);
}

static void serves_until_a_signal_and_releases_everything(void **) {
    int descriptor_count = count_descriptors(), signal_numbers[] = {SIGTERM, SIGINT};
    fixture.options.ready = request_greetings;
    for (size_t i = 0; i < COUNT_OF(signal_numbers); i++) {
        assert_true(signal(signal_numbers[i], SIG_DFL) != SIG_ERR);
        fixture.options.arg = &signal_numbers[i];
        assert_ok(gyre_web_run(create_router(), &fixture.options));
        assert_true(signal(signal_numbers[i], SIG_DFL) == SIG_DFL);
    }
    assert_int_equal(fixture.destroy_count, 2);
    assert_int_equal(fixture.log.lines, 0);
    assert_int_equal(count_descriptors(), descriptor_count);
}

static int raise_signal(void *, gyre_group *, gyre_handover *) {
    return raise(SIGTERM);
}

static int drain_server(void *, gyre_server *server) {
    gyre_server_drain(server, GYRE_FOREVER);
    return 0;
}

static void capture_line_and_raise_signal(void *, gyre_log_level level, const char *line) {
    gyre_logger logger = get_logger_interface(&fixture.log);
    logger.write(logger.context, level, line);
    (void)raise(SIGTERM);
}

static void logs_the_address_by_default(void **) {
    fixture.options.logger = (gyre_logger){.write = capture_line_and_raise_signal};
    assert_ok(gyre_web_run(create_router(), &fixture.options));
    assert_true(log_contains(&fixture.log, "listening on 127.0.0.1:"));
}

static void record_handover_event(void *last_event, gyre_handover_event event, pid_t) {
    *(atomic_int *)last_event = (int)event;
}

static void a_signal_during_the_start_does_not_replace_the_old_process(void **) {
    char address[64];
    (void)snprintf(address, sizeof address, "unix:@gyre-run-signal-%d", getpid());
    atomic_int last_event = GYRE_HANDOVER_STARTED;
    gyre_loop *old_loop = nullptr;
    gyre_handover *old_handover = nullptr;
    assert_ok(gyre_loop_new(&(gyre_loop_options){.logger = fixture.options.logger}, &old_loop));
    assert_ok(gyre_handover_new(&(gyre_handover_options){.loop = old_loop, .address = address},
                                &old_handover));
    assert_ok(gyre_handover_set_observer(old_handover, record_handover_event, &last_event));
    assert_ok(gyre_handover_ready(old_handover));

    fixture.options.handover = address;
    fixture.options.prepare = raise_signal;
    assert_ok(gyre_web_run(create_router(), &fixture.options));
    wait_until(last_event != GYRE_HANDOVER_STARTED);
    assert_ok(gyre_loop_free(old_loop));
    gyre_handover_free(old_handover);
    assert_int_equal(last_event, GYRE_HANDOVER_ABORTED);
    assert_false(log_contains(&fixture.log, "listening on"));
}

/* The drain. */

static void count_head(void *, gyre_http_exchange *, const gyre_http_message *) {
    fixture.request_count++;
}

static void report_loop_states(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_group *group = fixture.options.group;
    gyre_http_respond_format(exchange, 200, "states %d %d",
                             gyre_loop_state(gyre_group_loop(group, 0)) == GYRE_STARTED,
                             gyre_loop_state(gyre_group_loop(group, 1)) == GYRE_STARTED);
}

static int begin_request_and_raise_signal(void *, gyre_server *server) {
    fixture.server = server;
    fixture.client_fd = connect_client(server);
    send_text(fixture.client_fd, "POST / HTTP/1.0\r\nContent-Length: 1\r\n\r\n");
    wait_until(fixture.request_count == 1);
    return raise(SIGTERM);
}

static bool is_accepting(gyre_server *server) {
    int fd = gyre_server_dup_fd(server);
    if (fd >= 0) close(fd);
    return fd >= 0;
}

static void *finish_request(void *) {
    while (is_accepting(fixture.server)) sched_yield();
    (void)raise(SIGTERM);
    send_text(fixture.client_fd, "x");
    receive_response(fixture.client_fd);
    return nullptr;
}

static int start_slow_client(void *arg, gyre_server *server) {
    int error = begin_request_and_raise_signal(arg, server);
    assert_int_equal(pthread_create(&fixture.client_thread, nullptr, finish_request, nullptr), 0);
    return error;
}

static void run_two_loops() {
    static const gyre_http_service service = {.head = count_head, .request = report_loop_states};
    const gyre_loop_options loop_options = {.logger = fixture.options.logger};
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &loop_options},
                             &fixture.options.group));
    fixture.options.service = &service;
    assert_ok(gyre_web_run(nullptr, &fixture.options));
    assert_int_equal(gyre_group_state(fixture.options.group), GYRE_TERMINATED);
    assert_ok(gyre_group_free(fixture.options.group));
}

static void keeps_every_loop_running_during_the_drain(void **) {
    fixture.options.ready = start_slow_client;
    run_two_loops();
    assert_int_equal(pthread_join(fixture.client_thread, nullptr), 0);
    assert_non_null(strstr(fixture.response, "states 1 1"));
}

static void aborts_a_request_at_the_drain_timeout(void **) {
    fixture.options.ready = begin_request_and_raise_signal;
    fixture.options.drain_timeout = GYRE_MS(1);
    run_two_loops();
    assert_string_equal(receive_response(fixture.client_fd), "");
}

/* TLS and the other options. */

static int count_setup(gyre_channel *channel, void *arg) {
    fixture.setup_count += arg == &fixture && !gyre_pipeline_next(channel, nullptr);
    return 0;
}

static int count_socket(int, void *arg) {
    fixture.socket_count += arg == &fixture;
    return 0;
}

static int fetch_over_tls(void *certificate, gyre_server *server) {
    char url[64];
    (void)snprintf(url, sizeof url, "https://127.0.0.1:%d/ada",
                   gyre_address_port(gyre_server_address(server)));
    gyre_loop *loop = nullptr;
    gyre_http_client *client = nullptr;
    gyre_future *future = nullptr;
    assert_ok(gyre_loop_new(nullptr, &loop));
    const gyre_tls_options tls = {.ca_pem = certificate};
    assert_ok(gyre_web_client_new(&(gyre_web_client_options){.loop = loop, .tls = &tls}, &client));
    assert_ok(gyre_http_fetch(client, &(gyre_http_request){.url = url}, &future));
    assert_ok(gyre_future_wait(future, GYRE_FOREVER));
    const gyre_http_message *response = gyre_future_value(future);
    assert_string_equal(response->body.data, "hello, ada");
    assert_int_equal(response->major_version, 2);
    gyre_future_release(future);
    gyre_http_client_free(client);
    assert_ok(gyre_loop_free(loop));
    gyre_server_drain(server, GYRE_FOREVER);
    return 0;
}

static void serves_http2_over_tls_after_the_handlers_of_the_caller(void **) {
    test_certificate certificate =
        create_certificate((certificate_request){.subject = "server", .names = "IP:127.0.0.1"});
    assert_ok(gyre_tls_server_new(
        &(gyre_tls_options){
            .identity = {.certificate_pem = certificate.certificate, .key_pem = certificate.key}},
        &fixture.options.tls));
    const gyre_channel_options channels = {
        .setup = count_setup, .prepare_socket = count_socket, .arg = &fixture};
    fixture.options.channels = &channels;
    fixture.options.ready = fetch_over_tls;
    fixture.options.arg = certificate.certificate;
    assert_ok(gyre_web_run(create_router(), &fixture.options));
    gyre_tls_release(fixture.options.tls);
    assert_int_equal(fixture.setup_count, 1);
    assert_int_equal(fixture.socket_count, 1);
}

static void notifies_systemd(void **) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path, sizeof address.sun_path, "@gyre-run-%d", getpid());
    assert_int_equal(setenv("NOTIFY_SOCKET", address.sun_path, true), 0);
    address.sun_path[0] = 0;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, size), 0);
    fixture.options.ready = drain_server;
    assert_ok(gyre_web_run(create_router(), &fixture.options));
    assert_int_equal(unsetenv("NOTIFY_SOCKET"), 0);
    assert_non_null(strstr(receive_response(fd), "READY=1"));
}

/* Failures. */

static int fail_to_prepare(void *, gyre_group *, gyre_handover *) {
    return -EPERM;
}

static int fail_when_ready(void *, gyre_server *) {
    return -EPERM;
}

static void assert_refused(gyre_web_run_options options, int expected, const char *line) {
    reset_fixture(nullptr);
    const gyre_loop_options loop_options = {.logger = fixture.options.logger};
    assert_ok(
        gyre_group_new(&(gyre_group_options){.loops = 1, .loop = &loop_options}, &options.group));
    if (!options.address && !options.server) options.address = fixture.options.address;
    options.logger = fixture.options.logger;
    assert_status(gyre_web_run(create_router(), &options), expected);
    assert_true(log_contains(&fixture.log, line));
    assert_int_equal(fixture.destroy_count, 1);
    assert_int_equal(gyre_group_state(options.group), GYRE_TERMINATED);
    assert_ok(gyre_group_free(options.group));
}

static void logs_each_failure_and_releases_everything(void **) {
    typedef gyre_web_run_options options;
    int descriptor_count = count_descriptors();
    assert_refused((options){.address = "8080 x"}, GYRE_EADDRESS, "cannot listen on 8080 x");
    assert_refused((options){.handover = "x"}, GYRE_EADDRESS, "cannot start the handover on x");
    assert_refused((options){.key_file = "key"}, -EINVAL, "certificate_file is NULL");
    assert_refused((options){.certificate_file = "absent.pem"}, -ENOENT, "absent.pem");
    assert_refused((options){.drain_timeout = -5}, -EINVAL, "drain_timeout is -5");
    assert_refused((options){.http2 = &(gyre_http2_options){.max_streams = -1}}, -EINVAL,
                   "max_streams is -1");
    assert_refused((options){.service = &(gyre_http_service){.idle_timeout = -5}}, -EINVAL,
                   "gyre_web_run: idle_timeout is -5");
    assert_refused((options){.ready = fail_when_ready}, -EPERM, "callback ready");
    gyre_server_options server = {.fd = GYRE_FD(socket(AF_UNIX, SOCK_STREAM, 0))};
    assert_refused((options){.server = &server, .prepare = fail_to_prepare}, -EPERM,
                   "callback prepare");
    server.fd = GYRE_FD(socket(AF_UNIX, SOCK_STREAM, 0));
    assert_refused((options){.server = &server, .key_file = "key"}, -EINVAL, "key_file");
    assert_status(gyre_web_run(nullptr, &fixture.options), -EINVAL);
    assert_true(log_contains(&fixture.log, "router is NULL"));
    assert_int_equal(count_descriptors(), descriptor_count);
}

static int run_inside_a_loop(void *, gyre_value *) {
    return gyre_server_run(&(gyre_server_options){.address = "127.0.0.1:0"}, nullptr,
                           &(gyre_run_options){.logger = fixture.options.logger});
}

static void refuses_to_run_in_or_on_a_loop(void **) {
    gyre_loop *loop = nullptr;
    gyre_future *future = nullptr;
    assert_ok(gyre_loop_new(nullptr, &loop));
    assert_ok(gyre_loop_call(loop, run_inside_a_loop, nullptr, &future));
    assert_status(gyre_future_wait(future, GYRE_FOREVER), -EDEADLK);
    assert_refused((gyre_web_run_options){.server = &(gyre_server_options){.loop = loop}}, -EINVAL,
                   "loop is set");
    gyre_future_release(future);
    assert_ok(gyre_loop_free(loop));
}

static void returns_an_error_when_an_allocation_fails(void **) {
    char handover[64];
    (void)snprintf(handover, sizeof handover, "unix:@gyre-run-handover-%d", getpid());
    int descriptor_count = count_descriptors();
    for (long index = 1, failure_count = 1; failure_count; index++) {
        counting_allocator heap = {};
        gyre_group *group = nullptr;
        const gyre_loop_options loop_options = {.allocator = get_allocator_interface(&heap),
                                                .logger = fixture.options.logger};
        assert_ok(gyre_group_new(&(gyre_group_options){.loops = 1, .loop = &loop_options}, &group));
        heap.fail_in = index;
        int error = gyre_server_run(
            &(gyre_server_options){.group = group, .address = "127.0.0.1:0"}, nullptr,
            &(gyre_run_options){
                .handover = handover, .ready = drain_server, .logger = fixture.options.logger});
        gyre_group_free(group);
        assert_int_equal(heap.live_bytes, 0);
        failure_count = heap.failures;
        if (error || index == 1) assert_status(error, -ENOMEM);
    }
    assert_int_equal(count_descriptors(), descriptor_count);
}

#define run_test_case(function) cmocka_unit_test_setup(function, reset_fixture)

int main() {
    const struct CMUnitTest tests[] = {
        run_test_case(serves_until_a_signal_and_releases_everything),
        run_test_case(logs_the_address_by_default),
        run_test_case(a_signal_during_the_start_does_not_replace_the_old_process),
        run_test_case(keeps_every_loop_running_during_the_drain),
        run_test_case(aborts_a_request_at_the_drain_timeout),
        run_test_case(serves_http2_over_tls_after_the_handlers_of_the_caller),
        run_test_case(notifies_systemd),
        run_test_case(logs_each_failure_and_releases_everything),
        run_test_case(refuses_to_run_in_or_on_a_loop),
        run_test_case(returns_an_error_when_an_allocation_fails),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
