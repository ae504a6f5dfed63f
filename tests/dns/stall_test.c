/* Lookups and connects whose answer arrives in time, while the loop is stalled. They use the real
 * clock, as c-ares does. The name server runs on the loop's thread, so preemption stalls both. */
#include "dns/fixture.h"

static constexpr int64_t TIMEOUT = GYRE_MS(300);

static const name_record records[] = {{"near.first.test", "127.0.0.1", ""},
                                      {"far", "127.0.0.1", ""},
                                      {"*.many", "127.0.0.1", ""},
                                      {}};

static int set_up_with_real_clock(void **state) {
    set_up_fixture(state);
    assert_ok(gyre_loop_free(dns_fixture.fixture->loop));
    start_loop(dns_fixture.fixture, (gyre_loop_options){.caller_run = true});
    create_resolver(dns_fixture.server.udp.text, TIMEOUT);
    dns_fixture.server.records = records;
    return 0;
}

/* Lets the server send `response_count` responses, and stalls the loop before it reads the last. */
static void stall_after_responses(int response_count) {
    run_until(dns_fixture.fixture, serve_queries(&dns_fixture.server) >= response_count);
    sleep_for(TIMEOUT + GYRE_MS(1));
}

static void a_search_continues_after_a_stall(void **) {
    gyre_future *lookup = start_lookup("far", GYRE_ADDRESS_IPV4);
    stall_after_responses(1);
    assert_string_equal(await_addresses(lookup), "127.0.0.1");
}

static void a_stall_does_not_expire_a_tcp_query(void **) {
    dns_fixture.server.truncates_udp = true;
    gyre_future *lookup = start_lookup("near", GYRE_ADDRESS_IPV4);
    stall_after_responses(2);
    assert_string_equal(await_addresses(lookup), "127.0.0.1");
}

static void a_connect_to_a_name_continues_after_a_stall(void **) {
    char address[32];
    (void)snprintf(address, sizeof address, "far:%d",
                   gyre_address_port(&dns_fixture.server.udp.address));
    gyre_future *connected = nullptr;
    gyre_client_options options = {.loop = dns_fixture.fixture->loop,
                                   .address = address,
                                   .resolver = gyre_dns_resolver(dns_fixture.dns),
                                   .timeout = TIMEOUT};
    assert_ok(gyre_client_connect(&options, nullptr, &connected));
    stall_after_responses(2);
    serve_until_complete(connected);
    assert_ok(get_status_and_release(connected));
}

/* The server sends no further response, so only the queued responses can complete the lookups. */
static void all_waiting_answers_are_read_before_any_timeout(void **) {
    gyre_future *lookup[32];
    dns_fixture.server.records = records;
    for (size_t i = 0; i < COUNT_OF(lookup); i++) {
        char host[32];
        (void)snprintf(host, sizeof host, "%zu.many.", i);
        lookup[i] = start_lookup(host, GYRE_ADDRESS_IPV4);
    }
    run_until(dns_fixture.fixture, serve_queries(&dns_fixture.server) >= (int)COUNT_OF(lookup));
    dns_fixture.fixture->clock.now += GYRE_SECONDS(60);
    for (size_t i = 0; i < COUNT_OF(lookup); i++) {
        run_until_complete(dns_fixture.fixture, lookup[i]);
        assert_ok(get_status_and_release(lookup[i]));
    }
}

#define stall_test(function)                                                                       \
    cmocka_unit_test_setup_teardown(function, set_up_with_real_clock, tear_down_fixture)

int main() {
    const struct CMUnitTest tests[] = {
        stall_test(a_search_continues_after_a_stall),
        stall_test(a_stall_does_not_expire_a_tcp_query),
        stall_test(a_connect_to_a_name_continues_after_a_stall),
        dns_test(all_waiting_answers_are_read_before_any_timeout),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
