/* A client on a caller-run loop, and a server whose sockets the test drives, with or without TLS
 * and in either version of HTTP. */
#pragma once

#include "http/client/server_connection.h"
#include "support/certificates.h"
#include "support/futures.h"
#include "support/plain_socket.h"
#include <gyre/http.h>
#include <gyre/http2_client.h>
#include <gyre/tls.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define STATUS_OK "HTTP/1.1 200 OK\r\n"
#define RESPONSE_OK STATUS_OK "Content-Length: 2\r\n\r\nok"

enum { MAX_CONNECTION_COUNT = 32 };

typedef struct {
    loop_fixture *base;
    gyre_http_client *client;
    gyre_channel *channel; /* the client's newest */
    gyre_tls *client_tls;
    SSL_CTX *server_tls;
    plain_socket listener;
    char url[GYRE_ADDRESS_TEXT_SIZE + 16];
    server_connection connections[MAX_CONNECTION_COUNT];
    size_t connection_count;
    bool offers_http2, serves_http2;
} client_fixture;

static client_fixture fixture;

static inline int set_up_channel(gyre_channel *channel, const gyre_url *url, void *) {
    fixture.channel = channel;
    return fixture.client_tls ? gyre_tls_add(channel, fixture.client_tls, url->host) : 0;
}

/* Replaces the fixture's client. */
static inline void create_client(gyre_http_client_options options) {
    options.loop = fixture.base->loop;
    if (!options.setup) options.setup = set_up_channel;
    gyre_http_client_free(fixture.client);
    const gyre_http2_client_options http2 = {.prior_knowledge = !fixture.client_tls};
    assert_ok(fixture.offers_http2 ? gyre_http2_client_new(&options, &http2, &fixture.client)
                                   : gyre_http_client_new(&options, &fixture.client));
}

static inline int set_up_plaintext(void **state) {
    if (setup_loop_fixture(state)) return -1;
    fixture =
        (client_fixture){.base = *state, .listener = open_plain_socket("127.0.0.1:0", SOCK_STREAM)};
    start_manual_loop(fixture.base, (gyre_loop_options){});
    (void)snprintf(fixture.url, sizeof fixture.url, "http://%s", fixture.listener.text);
    create_client((gyre_http_client_options){});
    return listen(fixture.listener.fd, MAX_CONNECTION_COUNT);
}

/* As most servers do, it prefers HTTP/2 whatever the order of the client's list. */
static inline int select_protocol(SSL *, const unsigned char **selected, unsigned char *size,
                                  const unsigned char *offered, unsigned offered_size, void *) {
    const unsigned char *entry = memmem(offered, offered_size, "\2h2", 3);
    if (!entry || !fixture.serves_http2) return SSL_TLSEXT_ERR_NOACK;
    *selected = entry + 1;
    *size = *entry;
    return SSL_TLSEXT_ERR_OK;
}

static inline int set_up_tls(void **state) {
    if (set_up_plaintext(state)) return -1;
    (void)signal(SIGPIPE, SIG_IGN); /* OpenSSL writes without MSG_NOSIGNAL. */
    (void)snprintf(fixture.url, sizeof fixture.url, "https://%s", fixture.listener.text);
    test_certificate root = create_certificate((certificate_request){.subject = "root"});
    test_certificate leaf = create_certificate(
        (certificate_request){.subject = "server", .names = "IP:127.0.0.1", .issuer = &root});
    X509 *certificate = certificate_parse(&leaf);
    EVP_PKEY *key = certificate_parse_key(&leaf);
    fixture.server_tls = SSL_CTX_new(TLS_server_method());
    assert_true(SSL_CTX_use_cert_and_key(fixture.server_tls, certificate, key, nullptr, 1));
    SSL_CTX_set_alpn_select_cb(fixture.server_tls, select_protocol, nullptr);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return gyre_tls_client_new(&(gyre_tls_options){.ca_pem = root.certificate},
                               &fixture.client_tls);
}

static inline int use_http2() {
    fixture.offers_http2 = fixture.serves_http2 = true;
    create_client((gyre_http_client_options){});
    return 0;
}

static inline int set_up_http2(void **state) {
    return set_up_plaintext(state) ? -1 : use_http2();
}

static inline int set_up_http2_tls(void **state) {
    return set_up_tls(state) ? -1 : use_http2();
}

static inline int tear_down_fixture(void **state) {
    gyre_http_client_free(fixture.client);
    for (size_t i = 0; i < fixture.connection_count; i++) close_connection(&fixture.connections[i]);
    close(fixture.listener.fd);
    SSL_CTX_free(fixture.server_tls);
    gyre_tls_release(fixture.client_tls);
    return teardown_loop_fixture(state);
}

#define plaintext_test(function)                                                                   \
    cmocka_unit_test_setup_teardown(function, set_up_plaintext, tear_down_fixture)
#define tls_test(function) {#function " (TLS)", function, set_up_tls, tear_down_fixture, nullptr}
#define plaintext_and_tls_tests(function) plaintext_test(function), tls_test(function)
#define http2_test(function)                                                                       \
    {#function " (HTTP/2)", function, set_up_http2, tear_down_fixture, nullptr}
#define http2_tls_test(function)                                                                   \
    {#function " (HTTP/2, TLS)", function, set_up_http2_tls, tear_down_fixture, nullptr}
#define both_versions_tests(function) plaintext_test(function), http2_test(function)
#define all_transports_tests(function)                                                             \
    both_versions_tests(function), tls_test(function), http2_tls_test(function)

/* Blocks without running the loop, so a callback may call it. */
static inline bool wait_for_events(int fd, short events, int64_t timeout) {
    return poll(&(struct pollfd){fd, events, 0}, 1, (int)(timeout / GYRE_MS(1))) == 1;
}

/* Completes any TLS handshake, and sends nothing else. */
static inline server_connection *accept_socket() {
    int fd = -1;
    run_until(fixture.base, (fd = accept4(fixture.listener.fd, nullptr, nullptr,
                                          SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0);
    assert_true(fixture.connection_count < MAX_CONNECTION_COUNT);
    server_connection *connection = &fixture.connections[fixture.connection_count++];
    *connection = (server_connection){.fd = fd};
    assert_ok(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    unsigned protocol_size = 0;
    if (fixture.server_tls) {
        connection->ssl = SSL_new(fixture.server_tls);
        SSL_set_fd(connection->ssl, fd);
        run_until(fixture.base, SSL_accept(connection->ssl) == 1);
        SSL_get0_alpn_selected(connection->ssl, &(const unsigned char *){nullptr}, &protocol_size);
    }
    if (fixture.server_tls ? protocol_size : fixture.serves_http2) start_http2(connection);
    return connection;
}

/* Allows `stream_limit` streams at once, and bodies of any size. */
static inline void send_preface(server_connection *connection, uint32_t stream_limit) {
    send_setting(connection, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, stream_limit);
    send_setting(connection, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 1 << 30);
    send_integer(connection, NGHTTP2_WINDOW_UPDATE, 0, 1 << 30);
    send_frame(connection, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, nullptr, 0);
}

/* Runs the loop until a frame has arrived, and returns it until the next call. */
static inline const http2_frame *receive_frame(server_connection *connection, uint8_t type) {
    const http2_frame *frame = nullptr;
    run_until(fixture.base, (frame = poll_frame(connection)));
    assert_int_equal(frame->type, type);
    return frame;
}

/* In HTTP/2 the connection allows one stream, so that the pool behaves as in HTTP/1.1. */
static inline server_connection *accept_connection() {
    server_connection *connection = accept_socket();
    if (!connection->inflater) return connection;
    /* The client has sent SETTINGS, so it expects their acknowledgement. */
    run_until(fixture.base, wait_for_events(connection->fd, POLLIN, 0));
    send_preface(connection, 1);
    return connection;
}

/* Runs the loop until a request's head has arrived, and returns it until the next call. It begins
 * with the method in both versions. */
static inline const char *receive_head(server_connection *connection) {
    if (connection->inflater)
        return receive_frame(connection, NGHTTP2_HEADERS)->payload + strlen(":method: ");
    static char head[512];
    memset(head, 0, sizeof head);
    for (size_t size = 0; !strstr(head, "\r\n\r\n"); size++)
        run_until(fixture.base, receive_bytes(connection, head + size, 1));
    return head;
}

/* Accepts a connection, and receives the head of its first request. */
static inline server_connection *accept_request() {
    server_connection *connection = accept_connection();
    receive_head(connection);
    return connection;
}

static inline gyre_future *start_fetch(gyre_http_request request) {
    gyre_future *future = nullptr;
    if (!request.url) request.url = fixture.url;
    assert_ok(gyre_http_fetch(fixture.client, &request, &future));
    return future;
}

static inline gyre_future *start_get() {
    return start_fetch((gyre_http_request){});
}

/* Both run the loop until the fetch is complete, and release its future. */
static inline void assert_fetch_fails(gyre_future *future, int expected_error) {
    run_until_complete(fixture.base, future);
    assert_status(get_status_and_release(future), expected_error);
}

static inline void assert_fetch_returns(gyre_future *future, const char *expected_body) {
    assert_ok(run_until_complete(fixture.base, future));
    assert_string_equal(((gyre_http_message *)gyre_future_value(future))->body.data, expected_body);
    gyre_future_release(future);
}

/* What the callbacks of start_call have seen. */
typedef struct {
    gyre_http_call *call;
    char events[256]; /* such as "103 200 body[trailer]" */
    size_t body_size, part_count;
    int error;
    bool is_writable, is_done, was_sent;
} call_record;

[[gnu::format(printf, 2, 3)]] static inline void add_event(call_record *record, const char *format,
                                                           ...) {
    size_t size = strlen(record->events);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(record->events + size, sizeof record->events - size, format, arguments);
    va_end(arguments);
}

static inline void record_head(void *record, gyre_http_call *, const gyre_http_message *response) {
    add_event(record, "%d ", response->status);
}

static inline void record_part(void *record, gyre_http_call *, gyre_buffer *data) {
    ((call_record *)record)->part_count++;
    ((call_record *)record)->body_size += gyre_buffer_size(data);
    add_event(record, "%.*s", (int)gyre_buffer_size(data), gyre_buffer_data(data));
}

static inline void record_end(void *record, gyre_http_call *, gyre_http_fields trailers) {
    gyre_http_text value = trailers.count ? trailers.items->value : (gyre_http_text){"", 0};
    add_event(record, "[%.*s]", (int)value.size, value.data);
}

static inline void record_writability(void *arg, gyre_http_call *, bool writable) {
    call_record *record = arg;
    assert_true(writable != record->is_writable);
    record->is_writable = writable;
}

static inline int record_upgrade(void *record, gyre_channel *, const gyre_http_message *response) {
    record_head(record, nullptr, response);
    return 0;
}

static inline void record_done(void *arg, int error) {
    call_record *record = arg;
    assert_false(record->is_done);
    record->is_done = true;
    record->error = error;
    record->was_sent = gyre_http_call_was_sent(record->call);
}

/* Returns a record that stays valid through the teardown. */
static inline call_record *start_call(gyre_http_request request) {
    static const gyre_http_receiver receiver = {.interim = record_head,
                                                .head = record_head,
                                                .body = record_part,
                                                .end = record_end,
                                                .writability = record_writability,
                                                .upgrade = record_upgrade,
                                                .done = record_done};
    static call_record records[8];
    static size_t record_count;
    call_record *record = &records[record_count++ % COUNT_OF(records)];
    *record = (call_record){};
    if (!request.url && !request.origin) request.url = fixture.url;
    run_until_idle(fixture.base); /* This makes the test the thread of the loop. */
    assert_ok(gyre_http_send(fixture.client, &request, &receiver, record, &record->call));
    return record;
}

/* Runs the loop until the call is done. */
static inline void assert_call_ends(const call_record *record, int expected_error,
                                    const char *expected_events) {
    run_until(fixture.base, record->is_done);
    assert_status(record->error, expected_error);
    assert_string_equal(record->events, expected_events);
}

/* Leaves one connection in the pool. */
static inline server_connection *open_pooled_connection() {
    gyre_future *future = start_get();
    server_connection *connection = accept_request();
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(future, "ok");
    run_until_idle(fixture.base);
    return connection;
}
