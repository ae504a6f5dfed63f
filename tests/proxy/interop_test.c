/* Channels, HTTP and WebSocket, with and without TLS, through microsocks and tinyproxy. The client
 * has no resolver, so the proxy must resolve `localhost`. */
#include "support/certificates.h"
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/servers.h"
#include <gyre/http_server.h>
#include <gyre/proxy_client.h>
#include <gyre/tls.h>
#include <gyre/websocket.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { PATTERN_SIZE = 100000 };

typedef struct {
    const char *scheme;
    int refused_error; /* for a target that refuses the connection */
    plain_socket reservation;
    pid_t pid;
    gyre_proxy *proxy;
} proxy_process;

static proxy_process processes[] = {{.scheme = "socks5", .refused_error = -ECONNREFUSED},
                                    {.scheme = "http", .refused_error = -ECONNABORTED}};
static gyre_tls *client_tls, *server_tls;

[[noreturn]] static void exec_proxy(const proxy_process *process) {
    char command[256];
    int port = gyre_address_port(&process->reservation.address);
    int configuration_fd = memfd_create("tinyproxy.conf", 0);
    dprintf(configuration_fd,
            "Listen 127.0.0.1\nPort %d\nMaxClients 100\nTimeout 60\nBasicAuth user secret\n", port);
    if (process == processes)
        (void)snprintf(command, sizeof command,
                       "exec microsocks -i 127.0.0.1 -p %d -u user -P secret 2>/dev/null", port);
    else
        (void)snprintf(command, sizeof command, "exec tinyproxy -d -c /proc/self/fd/%d >/dev/null",
                       configuration_fd);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execl("/bin/sh", "sh", "-c", command, nullptr);
    _exit(1);
}

static gyre_proxy *create_proxy(const proxy_process *process, const char *username,
                                const char *password) {
    char url[300];
    gyre_proxy *proxy = nullptr;
    (void)snprintf(url, sizeof url, "%s://%s", process->scheme, process->reservation.text);
    assert_ok(gyre_proxy_new(&(gyre_proxy_options){url, username, password}, &proxy));
    return proxy;
}

static void start_proxy(proxy_process *process) {
    /* With SO_REUSEADDR the proxy can bind the port, and the kernel assigns it to nobody else. */
    process->reservation = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    assert_ok(
        setsockopt(process->reservation.fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    process->pid = fork();
    assert_true(process->pid >= 0);
    if (!process->pid) exec_proxy(process);
    peer_socket probe = {.fd = -1};
    wait_until(waitpid(process->pid, nullptr, WNOHANG) ||
               peer_connect(&probe, &process->reservation.address) == 0);
    assert_true(probe.fd >= 0);
    peer_close(&probe);
    process->proxy = create_proxy(process, "user", "secret");
}

static int start_proxies(void **) {
    for (proxy_process *process = processes; process < processes + COUNT_OF(processes); process++)
        start_proxy(process);
    test_certificate authority = create_certificate((certificate_request){.subject = "Authority"});
    test_certificate server = create_certificate(
        (certificate_request){.subject = "Server", .names = "DNS:localhost", .issuer = &authority});
    const gyre_tls_options options = {
        .identity = {.certificate_pem = server.certificate, .key_pem = server.key}};
    assert_ok(gyre_tls_server_new(&options, &server_tls));
    return gyre_tls_client_new(&(gyre_tls_options){.ca_pem = authority.certificate}, &client_tls);
}

static int stop_proxies(void **) {
    gyre_tls_release(client_tls);
    gyre_tls_release(server_tls);
    for (proxy_process *process = processes; process < processes + COUNT_OF(processes); process++) {
        gyre_proxy_free(process->proxy);
        close(process->reservation.fd);
        if (process->pid > 0 && !kill(process->pid, SIGKILL)) waitpid(process->pid, nullptr, 0);
    }
    return 0;
}

/* A proxy may resolve `localhost` to either family. `servers[1]` is null without IPv6. */
typedef struct {
    gyre_server *servers[2];
    char address[32];
} target_server;

static target_server start_target(loop_fixture *fixture, gyre_channel_options channel_options) {
    for (;;) {
        target_server target = {
            .servers = {start_server(fixture, (gyre_server_options){}, channel_options)}};
        int port = gyre_address_port(gyre_server_address(target.servers[0]));
        (void)snprintf(target.address, sizeof target.address, "[::1]:%d", port);
        const gyre_server_options options = {.loop = fixture->loop, .address = target.address};
        int error = gyre_server_new(&options, &channel_options, &target.servers[1]);
        (void)snprintf(target.address, sizeof target.address, "localhost:%d", port);
        if (error != -EADDRINUSE) return target;
        gyre_server_free(target.servers[0]);
    }
}

static void stop_target(const target_server *target) {
    gyre_server_free(target->servers[0]);
    gyre_server_free(target->servers[1]);
}

static void send_pattern(gyre_context *context) {
    static uint8_t bytes[PATTERN_SIZE];
    fill_pattern(bytes, 0, sizeof bytes);
    gyre_context_write(context, bytes, sizeof bytes);
}

static void count_pattern(gyre_context *context, gyre_buffer *data) {
    atomic_size_t *received_bytes = gyre_context_arg(context);
    if (matches_pattern(gyre_buffer_data(data), *received_bytes, gyre_buffer_size(data)))
        *received_bytes += gyre_buffer_size(data);
}

static const gyre_handler sender = {.active = send_pattern}, receiver = {.read = count_pattern};

static int add_nothing(gyre_channel *, void *) {
    return 0;
}

static int add_client_tls(gyre_channel *channel, void *) {
    return gyre_tls_add(channel, client_tls, "localhost");
}

static int add_server_tls(gyre_channel *channel, void *) {
    return gyre_tls_add(channel, server_tls, nullptr);
}

/* The connects start on another thread than the loop's, and the server sends first. */
static void receive_concurrently(loop_fixture *fixture, gyre_proxy *proxy, bool has_tls) {
    target_server target = start_target(
        fixture, (gyre_channel_options){.setup = has_tls ? add_server_tls : add_nothing,
                                        .handler = &sender});
    gyre_future *connected[16];
    atomic_size_t received_bytes[COUNT_OF(connected)] = {};
    const gyre_client_options options = {.loop = fixture->loop, .address = target.address};
    for (size_t i = 0; i < COUNT_OF(connected); i++) {
        const gyre_channel_options channel_options = {.setup = has_tls ? add_client_tls : nullptr,
                                                      .handler = &receiver,
                                                      .arg = &received_bytes[i]};
        assert_ok(gyre_proxy_connect(proxy, &options, &channel_options, &connected[i]));
    }
    for (size_t i = 0; i < COUNT_OF(connected); i++) {
        assert_ok(wait_and_release(connected[i]));
        wait_until(received_bytes[i] == PATTERN_SIZE);
    }
    stop_target(&target);
    flush_tasks(fixture->loop);
}

static void channels_receive_every_byte_with_and_without_tls(void **state) {
    start_loop(*state, (gyre_loop_options){});
    for (proxy_process *process = processes; process < processes + COUNT_OF(processes); process++) {
        receive_concurrently(*state, process->proxy, false);
        receive_concurrently(*state, process->proxy, true);
    }
}

static int send_greeting(gyre_context *context) {
    return gyre_websocket_send(gyre_context_channel(context), GYRE_WEBSOCKET_TEXT, "hello", 5);
}

static void send_response(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    static const gyre_handler greeter = {.added = send_greeting};
    if (request->upgrade.size)
        gyre_websocket_accept(exchange, request, &(gyre_websocket_options){.handler = &greeter});
    else if (gyre_http_find(request->fields, "Proxy-Authorization").data)
        gyre_http_respond_text(exchange, 400, "the credentials reached the target");
    else
        gyre_http_respond_text(exchange, 200, "hello");
}

static int add_http_server(gyre_channel *channel, void *tls) {
    static gyre_http_service service = {.request = send_response};
    int error = tls ? gyre_tls_add(channel, tls, nullptr) : 0;
    return error ? error : gyre_http_serve(channel, &service);
}

static int add_tls_if_secure(gyre_channel *channel, const gyre_url *url, void *) {
    return url->secure ? gyre_tls_add(channel, client_tls, url->host) : 0;
}

static gyre_http_client *create_client(gyre_loop *loop, gyre_proxy *proxy) {
    gyre_http_client *client = nullptr;
    const gyre_http_client_options options = {
        .loop = loop, .setup = add_tls_if_secure, .connector = gyre_proxy_get_connector(proxy)};
    assert_ok(gyre_http_client_new(&options, &client));
    return client;
}

static void count_message(gyre_context *context, gyre_message *) {
    ++*(atomic_int *)gyre_context_arg(context);
}

static void fetch_and_upgrade(loop_fixture *fixture, gyre_proxy *proxy, gyre_tls *tls) {
    static const gyre_handler counter = {.message = count_message};
    static atomic_int message_count;
    target_server target =
        start_target(fixture, (gyre_channel_options){.setup = add_http_server, .arg = tls});
    gyre_http_client *client = create_client(fixture->loop, proxy);
    gyre_future *future = nullptr;
    char url[64];
    (void)snprintf(url, sizeof url, "%s://%s/", tls ? "https" : "http", target.address);
    for (int i = 0; i < 2; i++) {
        assert_ok(gyre_http_fetch(client, &(gyre_http_request){.url = url}, &future));
        assert_ok(gyre_future_wait(future, TEST_TIMEOUT));
        assert_string_equal(((gyre_http_message *)gyre_future_value(future))->body.data, "hello");
        gyre_future_release(future);
    }
    message_count = 0;
    const gyre_websocket_options options = {.handler = &counter, .arg = &message_count};
    assert_ok(gyre_websocket_connect(client, url, &options, &future));
    assert_ok(wait_and_release(future));
    wait_until(message_count == 1);
    gyre_http_client_free(client);
    stop_target(&target);
}

static void the_http_and_websocket_clients_use_the_tunnel(void **state) {
    start_loop(*state, (gyre_loop_options){});
    for (proxy_process *process = processes; process < processes + COUNT_OF(processes); process++) {
        fetch_and_upgrade(*state, process->proxy, nullptr);
        fetch_and_upgrade(*state, process->proxy, server_tls);
    }
}

static int fetch_through(gyre_loop *loop, gyre_proxy *proxy, const char *url) {
    gyre_http_client *client = create_client(loop, proxy);
    gyre_future *response = nullptr;
    assert_ok(gyre_http_fetch(client, &(gyre_http_request){.url = url}, &response));
    int error = wait_and_release(response);
    gyre_http_client_free(client);
    return error;
}

static void wrong_credentials_and_a_refused_target_fail_a_call(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    plain_socket refusing = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    for (proxy_process *process = processes; process < processes + COUNT_OF(processes); process++) {
        gyre_proxy *anonymous = create_proxy(process, nullptr, nullptr);
        gyre_proxy *mistyped = create_proxy(process, "user", "wrong");
        assert_status(fetch_through(loop, anonymous, refusing.text), -EACCES);
        assert_status(fetch_through(loop, mistyped, refusing.text), -EACCES);
        assert_status(fetch_through(loop, process->proxy, refusing.text), process->refused_error);
        gyre_proxy_free(anonymous);
        gyre_proxy_free(mistyped);
    }
    close(refusing.fd);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(channels_receive_every_byte_with_and_without_tls),
        loop_test(the_http_and_websocket_clients_use_the_tunnel),
        loop_test(wrong_credentials_and_a_refused_target_fail_a_call),
    };
    return cmocka_run_group_tests(tests, start_proxies, stop_proxies);
}
