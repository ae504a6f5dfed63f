/* What a proxy library needs from the client: a connector, and the parser of a response's head. */
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/spy.h"
#include <gyre/http_client.h>
#include <string.h>

typedef struct {
    loop_fixture *fixture;
    plain_socket server;
    int result;
    bool exhausts_memory;
    spy listener;
} test_connector;

static int connect_to_server(void *arg, const gyre_client_options *options,
                             const gyre_channel_options *channel, gyre_future **connected) {
    test_connector *self = arg;
    assert_string_equal(options->address, "host.test:80");
    if (self->result) return self->result;
    gyre_client_options redirected = *options;
    redirected.address = self->server.text;
    assert_ok(gyre_client_connect(&redirected, channel, connected));
    assert_ok(gyre_future_listen(*connected, spy_listener, &self->listener));
    self->fixture->heap.fail_all = self->exhausts_memory;
    return 0;
}

static int fetch_with_connector(test_connector *connector) {
    loop_fixture *fixture = connector->fixture;
    gyre_http_client *client = nullptr;
    gyre_future *response = nullptr;
    const gyre_http_client_options options = {.loop = fixture->loop,
                                              .connector = {connect_to_server, connector}};
    assert_ok(gyre_http_client_new(&options, &client));
    assert_ok(gyre_http_fetch(client, &(gyre_http_request){.url = "host.test"}, &response));
    run_until_complete(fixture, response);
    fixture->heap.fail_all = false;
    gyre_http_client_free(client);
    run_until_idle(fixture);
    return get_status_and_release(response);
}

static void each_failure_of_a_connector_fails_the_call(void **state) {
    start_manual_loop(*state, (gyre_loop_options){});
    test_connector connector = {.fixture = *state,
                                .server = open_plain_socket("127.0.0.1:0", SOCK_STREAM),
                                .exhausts_memory = true};
    assert_status(fetch_with_connector(&connector), -ENOMEM);
    assert_called_once(connector.listener, -ECANCELED);
    connector.exhausts_memory = false;
    assert_status(fetch_with_connector(&connector), -ECONNREFUSED);
    connector.result = -EDOM;
    assert_status(fetch_with_connector(&connector), -EDOM);
    connector.result = 1;
    assert_status(fetch_with_connector(&connector), -EINVAL);
    close(connector.server.fd);
}

static void a_head_is_parsed_once_it_is_complete(void **) {
    static const char text[] = "\r\nHTTP/1.1 200 OK\r\nA: b\n c\r\nContent-Length: 4\r\n\r\nrest";
    const size_t head_size = strlen(text) - strlen("rest");
    gyre_http_message *head = nullptr;
    const char *why = "";
    for (size_t size = 0; size < head_size; size++)
        assert_ok(gyre_http_parse_response_head(text, size, nullptr, &head, nullptr));
    assert_int_equal(gyre_http_parse_response_head(text, strlen(text), nullptr, &head, &why),
                     head_size);
    assert_null(why);
    assert_true(gyre_http_is(gyre_http_find(head->fields, "A"), "b  c"));
    gyre_http_message_free(head);
    gyre_http_limits limits = {.field_count = 1};
    assert_status(gyre_http_parse_response_head(text, head_size, &limits, &head, &why),
                  GYRE_EHEADERSTOOLARGE);
    assert_non_null(strstr(why, "field_count"));
    limits.field_count = 5000;
    assert_status(gyre_http_parse_response_head(text, head_size, &limits, &head, &why), -EINVAL);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(each_failure_of_a_connector_fails_the_call),
        cmocka_unit_test(a_head_is_parsed_once_it_is_complete),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
