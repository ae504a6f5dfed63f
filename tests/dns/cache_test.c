/* The cache, and queries that concurrent lookups share. */
#include "dns/fixture.h"
#include "dns/response.h"
#include "support/servers.h"

#define NOT_FOUND "GYRE_EHOSTNOTFOUND"

static const name_record records[] = {
    {"host.test", "127.0.0.1", "::1"},
    {"short.second.test", "127.0.0.2", ""},
    {"alias.test", ">middle.test >end.test 127.0.0.3", ">end.test"},
    {"several.test", "127.0.0.1 127.0.0.2 127.0.0.3", ""},
    {"broken.test", "SERVFAIL", "REFUSED"},
    {"*.many.test", "127.0.0.4", ""},
    {}};
static const name_record dropping_records[] = {{"*", "DROP", "DROP"}, {}};

static name_server *const server = &dns_fixture.server;

static int set_up_with_records(void **state) {
    int error = set_up_fixture(state);
    server->records = records;
    server->ttl = server->cname_ttl = 100;
    server->soa_zone = "test";
    server->soa_ttl = server->soa_minimum = 20;
    return error;
}

/* Returns the number of queries that the lookup sent. */
static int count_queries(const char *host, gyre_address_kind family, const char *expected) {
    int query_count = server->query_count;
    assert_string_equal(await_addresses(start_lookup(host, family)), expected);
    return server->query_count - query_count;
}

/* Starts from an empty cache. A `duration` of 0 means that the answer is not cached. */
static void assert_cached_for(int64_t duration, const char *host, gyre_address_kind family,
                              const char *expected) {
    gyre_dns_clear_cache(dns_fixture.dns);
    assert_int_equal(count_queries(host, family, expected), 1);
    if (duration) {
        advance_clock(dns_fixture.fixture, duration - 1);
        assert_int_equal(count_queries(host, family, expected), 0);
        advance_clock(dns_fixture.fixture, 1);
    }
    assert_int_equal(count_queries(host, family, expected), 1);
}

static void an_answer_is_cached_for_its_ttl_up_to_max_ttl(void **) {
    assert_cached_for(GYRE_SECONDS(100), "host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1");
    assert_cached_for(GYRE_SECONDS(100), "host.test.", GYRE_ADDRESS_IPV6, "::1");
    server->ttl = 0;
    assert_cached_for(0, "host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1");
    server->ttl = 1U << 31;
    assert_cached_for(0, "host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1");
    server->ttl = INT32_MAX;
    assert_cached_for(GYRE_SECONDS(3600), "host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1");
    replace_resolver((gyre_dns_options){.max_ttl = GYRE_SECONDS(70)});
    assert_cached_for(GYRE_SECONDS(70), "host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1");
}

static void the_least_ttl_of_a_cname_chain_applies(void **) {
    server->cname_ttl = 10;
    assert_cached_for(GYRE_SECONDS(10), "alias.test.", GYRE_ADDRESS_IPV4, "127.0.0.3");
    assert_cached_for(GYRE_SECONDS(10), "alias.test.", GYRE_ADDRESS_IPV6, NOT_FOUND);
    server->cname_ttl = 200;
    assert_cached_for(GYRE_SECONDS(100), "alias.test.", GYRE_ADDRESS_IPV4, "127.0.0.3");
}

static void a_negative_answer_is_cached_for_the_ttl_of_its_soa_record(void **) {
    static const struct {
        const char *zone;
        uint32_t ttl, minimum;
        int64_t expected_seconds;
    } cases[] = {{"test", 20, 25, 20}, {"TEST", 25, 15, 15}, {"", 900, 900, 30},
                 {"test", 0, 25, 0},   {nullptr, 20, 20, 0}, {"est", 20, 20, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        server->soa_zone = cases[i].zone;
        server->soa_ttl = cases[i].ttl;
        server->soa_minimum = cases[i].minimum;
        int64_t duration = GYRE_SECONDS(cases[i].expected_seconds);
        assert_cached_for(duration, "missing.test.", GYRE_ADDRESS_IPV4, NOT_FOUND);
        assert_cached_for(duration, "several.test.", GYRE_ADDRESS_IPV6, NOT_FOUND);
    }
}

static void failures_are_not_cached_and_the_options_disable_caching(void **) {
    for (int i = 0; i < 2; i++) {
        assert_true(count_queries("broken.test.", GYRE_ADDRESS_IPV4, "GYRE_EDNS") > 0);
        assert_true(count_queries("broken.test.", GYRE_ADDRESS_IPV6, "GYRE_EDNS") > 0);
    }
    replace_resolver((gyre_dns_options){.max_negative_ttl = GYRE_OFF});
    assert_cached_for(0, "missing.test.", GYRE_ADDRESS_IPV4, NOT_FOUND);
    assert_cached_for(GYRE_SECONDS(100), "host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1");
    replace_resolver((gyre_dns_options){.cache_size = GYRE_OFF});
    assert_cached_for(0, "host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1");
    const gyre_dns_options invalid[] = {
        {.cache_size = -2}, {.max_ttl = -2}, {.max_negative_ttl = -2}};
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        assert_status(gyre_dns_new(&invalid[i], &(gyre_dns *){}), -EINVAL);
}

static void each_step_of_a_search_is_cached_whatever_the_case(void **) {
    assert_int_equal(count_queries("short", GYRE_ADDRESS_ANY, "127.0.0.2"), 4);
    assert_int_equal(count_queries("SHORT", GYRE_ADDRESS_ANY, "127.0.0.2"), 0);
    assert_int_equal(count_queries("short.second.test.", GYRE_ADDRESS_IPV6, NOT_FOUND), 0);
}

static void cached_addresses_rotate(void **) {
    static const char *const orders[] = {
        "127.0.0.1 127.0.0.2 127.0.0.3", "127.0.0.2 127.0.0.3 127.0.0.1",
        "127.0.0.3 127.0.0.1 127.0.0.2", "127.0.0.1 127.0.0.2 127.0.0.3"};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        assert_int_equal(count_queries("several.test.", GYRE_ADDRESS_IPV4, orders[i]), !i);
}

static const char *format_host(size_t index) {
    static char host[32];
    (void)snprintf(host, sizeof host, "%zu.many.test.", index);
    return host;
}

static void a_full_cache_evicts_the_least_recently_used_answer(void **) {
    replace_resolver((gyre_dns_options){.cache_size = 1024});
    for (size_t i = 0; i < 20; i++) {
        assert_int_equal(count_queries("host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1"), !i);
        assert_int_equal(count_queries(format_host(i), GYRE_ADDRESS_IPV4, "127.0.0.4"), 1);
    }
    assert_int_equal(count_queries(format_host(18), GYRE_ADDRESS_IPV4, "127.0.0.4"), 0);
    assert_int_equal(count_queries(format_host(10), GYRE_ADDRESS_IPV4, "127.0.0.4"), 1);
}

/* The loop's clock stands still, as it does while the machine is suspended. */
static void an_answer_also_expires_by_the_boot_clock(void **) {
    replace_resolver((gyre_dns_options){.max_ttl = GYRE_MS(20)});
    assert_int_equal(count_queries("host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1"), 1);
    wait_until(count_queries("host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1"));
}

static void the_ttl_counts_from_the_query_if_the_loop_stalls(void **) {
    server->ttl = 5;
    gyre_future *lookup = start_lookup("host.test.", GYRE_ADDRESS_IPV4);
    run_until(dns_fixture.fixture, serve_queries(server));
    dns_fixture.fixture->clock.now += GYRE_SECONDS(5);
    assert_string_equal(await_addresses(lookup), "127.0.0.1");
    assert_int_equal(count_queries("host.test.", GYRE_ADDRESS_IPV4, "127.0.0.1"), 1);
}

static void concurrent_lookups_share_a_query_even_if_the_first_is_cancelled(void **) {
    gyre_future *lookups[1000];
    server->ttl = 0;
    for (size_t i = 0; i < COUNT_OF(lookups); i++)
        lookups[i] = start_lookup(i % 3 ? "host.test." : "HOST.test.", GYRE_ADDRESS_ANY);
    run_until_idle(dns_fixture.fixture);
    for (size_t i = 0; i < COUNT_OF(lookups); i += 2) assert_ok(gyre_future_cancel(lookups[i]));
    run_until_idle(dns_fixture.fixture);
    for (size_t i = 0; i < COUNT_OF(lookups); i++)
        assert_string_equal(await_addresses(lookups[i]), i % 2 ? "::1 127.0.0.1" : "ECANCELED");
    assert_int_equal(server->query_count, 2);
}

static void each_lookup_of_a_shared_query_has_its_own_timeout(void **) {
    gyre_future *first = start_lookup("host.test.", GYRE_ADDRESS_IPV4);
    run_until_idle(dns_fixture.fixture);
    advance_clock(dns_fixture.fixture, GYRE_MS(500));
    gyre_future *second = start_lookup("host.test.", GYRE_ADDRESS_IPV4);
    run_until_idle(dns_fixture.fixture);
    advance_clock(dns_fixture.fixture, GYRE_MS(9600));
    assert_status(get_status_and_release(first), GYRE_EDNS);
    assert_string_equal(await_addresses(second), "127.0.0.1");
}

static void a_query_that_is_unanswered_after_its_first_round_is_not_shared(void **) {
    server->records = dropping_records;
    gyre_future *first = start_lookup("host.test.", GYRE_ADDRESS_IPV4);
    run_until(dns_fixture.fixture, (serve_queries(server), server->query_count));
    advance_clock(dns_fixture.fixture, GYRE_SECONDS(1));
    gyre_future *second = start_lookup("host.test.", GYRE_ADDRESS_IPV4);
    run_until_idle(dns_fixture.fixture);
    serve_queries(server);
    assert_true(server->query_count >= 2);
    gyre_loop_shutdown_now(dns_fixture.fixture->loop);
    assert_ok(gyre_loop_run(dns_fixture.fixture->loop));
    assert_status(get_status_and_release(first), -ECANCELED);
    assert_status(get_status_and_release(second), -ECANCELED);
}

static void the_loops_of_a_group_share_the_cache(void **state) {
    gyre_group *group = start_group(*state, 2);
    gyre_future *lookups[200];
    for (int round = 0; round < 2; round++) {
        server->query_count = 0;
        if (round) gyre_group_next(group); /* Each name now goes to the other loop. */
        for (size_t i = 0; i < COUNT_OF(lookups); i++)
            assert_ok(gyre_dns_lookup(dns_fixture.dns, gyre_group_next(group), format_host(i % 20),
                                      GYRE_ADDRESS_IPV4, &lookups[i]));
        for (size_t i = 0; i < COUNT_OF(lookups); i++)
            assert_string_equal(await_addresses(lookups[i]), "127.0.0.4");
    }
    assert_ok(gyre_group_free(group));
    assert_int_equal(server->query_count, 0);
}

static void a_truncated_response_is_malformed_or_is_not_cached(void **) {
    uint8_t packet[NS_PACKETSZ] = {[5] = 1};
    uint8_t *end = append_name(packet + NS_HFIXEDSZ, "alias.test");
    append_uint(append_uint(end, ns_t_aaaa, 2), ns_c_in, 2);
    size_t full_size = build_response(server, packet, false);
    for (size_t size = 0; size <= full_size; size++) {
        gyre__dns_record_set *result = nullptr;
        int error = gyre__dns_parse_response(packet, size, ns_t_aaaa, &result);
        assert_status(error, result || size == full_size ? 0 : GYRE_EMALFORMED);
        if (result) assert_int_equal(result->ttl, size == full_size ? GYRE_SECONDS(20) : 0);
        gyre__dns_record_set_release(result);
    }
}

static void records_of_other_names_are_ignored(void **) {
    uint8_t packet[NS_PACKETSZ] = {[5] = 1, [7] = 2};
    uint8_t *end = append_name(packet + NS_HFIXEDSZ, "host.test") + NS_QFIXEDSZ;
    end = append_record(append_name(end, "other.test"), ns_t_a, 1, "127.0.0.9");
    end = append_record(append_name(end, "HOST.test"), ns_t_a, 7, "127.0.0.1");
    gyre__dns_record_set *result = nullptr;
    assert_ok(gyre__dns_parse_response(packet, (size_t)(end - packet), ns_t_a, &result));
    assert_int_equal(result->record_count, 1);
    assert_int_equal(result->addresses[3], 1);
    assert_int_equal(result->ttl, GYRE_SECONDS(7));
    gyre__dns_record_set_release(result);
}

#define cache_test(function)                                                                       \
    cmocka_unit_test_setup_teardown(function, set_up_with_records, tear_down_fixture)

int main() {
    const struct CMUnitTest tests[] = {
        cache_test(an_answer_is_cached_for_its_ttl_up_to_max_ttl),
        cache_test(the_least_ttl_of_a_cname_chain_applies),
        cache_test(a_negative_answer_is_cached_for_the_ttl_of_its_soa_record),
        cache_test(failures_are_not_cached_and_the_options_disable_caching),
        cache_test(each_step_of_a_search_is_cached_whatever_the_case),
        cache_test(cached_addresses_rotate),
        cache_test(a_full_cache_evicts_the_least_recently_used_answer),
        cache_test(an_answer_also_expires_by_the_boot_clock),
        cache_test(the_ttl_counts_from_the_query_if_the_loop_stalls),
        cache_test(concurrent_lookups_share_a_query_even_if_the_first_is_cancelled),
        cache_test(each_lookup_of_a_shared_query_has_its_own_timeout),
        cache_test(a_query_that_is_unanswered_after_its_first_round_is_not_shared),
        cache_test(the_loops_of_a_group_share_the_cache),
        cache_test(a_truncated_response_is_malformed_or_is_not_cached),
        cache_test(records_of_other_names_are_ignored),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
