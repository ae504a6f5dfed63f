/* URLs with host names, which a mock resolver maps to loopback. */
#include "http/server/server_fixture.h"
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/servers.h"

static loop_fixture *fixture;
static gyre_server *server;
static gyre_http_client *client;
static int lookup_count;

/* Resolves `one.test` and `two.test`, and fails synchronously for `refused.test`. */
static int resolve_host(void *context, gyre_loop *loop, const char *host, gyre_address_kind family,
                        gyre_future **found) {
    static gyre_address_list list;
    list = (gyre_address_list){gyre_server_address(server), 1};
    if (!strcmp(host, "refused.test")) return -EMFILE;
    bool known = !strcmp(host, "one.test") || !strcmp(host, "two.test");
    if (!known || family != GYRE_ADDRESS_IPV4)
        return gyre_future_new_failed(loop, GYRE_EHOSTNOTFOUND, found);
    ++*(int *)context;
    return gyre_future_new_succeeded(loop, &list, nullptr, found);
}

static void answer_with_host(void *, gyre_http_exchange *exchange,
                             const gyre_http_message *request) {
    gyre_http_respond(
        exchange, &(gyre_http_response){.body = request->host.data, .size = request->host.size});
}

static int set_up(void **state) {
    static gyre_http_service service = {.request = answer_with_host};
    setup_loop_fixture(state);
    fixture = *state;
    lookup_count = 0;
    gyre_http_client_options options = {start_manual_loop(fixture, (gyre_loop_options){}),
                                        .resolver = {resolve_host, &lookup_count}};
    server = start_server(fixture, (gyre_server_options){},
                          (gyre_channel_options){.setup = gyre_http_serve, .arg = &service});
    return gyre_http_client_new(&options, &client);
}

static int tear_down(void **state) {
    gyre_http_client_free(client);
    gyre_server_free(server);
    return teardown_loop_fixture(state);
}

/* On success, also checks that the server received `host` in the Host field. */
static int fetch_from_host(const char *host) {
    char url[64];
    snprintf(url, sizeof url, "%s:%u", host, gyre_address_port(gyre_server_address(server)));
    gyre_future *fetched = nullptr;
    assert_ok(gyre_http_fetch(client, &(gyre_http_request){.url = url}, &fetched));
    if (!run_until_complete(fixture, fetched))
        assert_string_equal(((gyre_http_message *)gyre_future_value(fetched))->body.data, url);
    return get_status_and_release(fetched);
}

static void each_name_is_looked_up_for_a_connection_of_its_own(void **) {
    assert_ok(fetch_from_host("one.test"));
    assert_ok(fetch_from_host("two.test"));
    assert_ok(fetch_from_host("one.test"));
    assert_int_equal(lookup_count, 2);
    assert_int_equal(get_server_stats(server).accepted, 2);
}

static void an_address_needs_no_lookup(void **) {
    assert_ok(fetch_from_host("127.0.0.1"));
    assert_int_equal(lookup_count, 0);
}

static void the_resolvers_error_fails_only_that_call(void **) {
    assert_status(fetch_from_host("unknown.test"), GYRE_EHOSTNOTFOUND);
    assert_status(fetch_from_host("refused.test"), -EMFILE);
    assert_ok(fetch_from_host("one.test"));
}

static void a_name_needs_a_resolver(void **) {
    gyre_http_client_free(client);
    assert_ok(gyre_http_client_new(&(gyre_http_client_options){.loop = fixture->loop}, &client));
    assert_status(fetch_from_host("one.test"), GYRE_ENORESOLVER);
}

#define client_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main() {
    const struct CMUnitTest tests[] = {
        client_test(each_name_is_looked_up_for_a_connection_of_its_own),
        client_test(an_address_needs_no_lookup),
        client_test(the_resolvers_error_fails_only_that_call),
        client_test(a_name_needs_a_resolver),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
