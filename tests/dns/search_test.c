/* The search list: which name a lookup stops at, and with which result. */
#include "dns/fixture.h"
#include <gyre/services.h>

#define NOT_FOUND "GYRE_EHOSTNOTFOUND"

static const name_record records[] = {{"ipv4.first.test", "127.0.0.1", ""},
                                      {"ipv6.first.test", "", "::1"},
                                      {"nxdomain.first.test", "127.0.0.1", "NXDOMAIN"},
                                      {"partial.first.test", "127.0.0.1", "SERVFAIL"},
                                      {"nodata.first.test", "", ""},
                                      {"servfail.first.test", "SERVFAIL", "SERVFAIL"},
                                      {"refused.first.test", "REFUSED", "REFUSED"},
                                      {"broken.first.test", "SERVFAIL", "SERVFAIL"},
                                      {"dropped.first.test", "NXDOMAIN", "DROP"},
                                      {"empty.first.test", "", "DROP"},
                                      {"silent.first.test", "127.0.0.1", "DROP"},
                                      {"lost.first.test", "DROP", ""},
                                      {"one.dot.first.test", "127.0.0.1", ""},
                                      {"has.two.dots.first.test", "127.0.0.1", "::1"},
                                      {"fails.as.is.first.test", "127.0.0.1", ""},
                                      {"hidden.onion.first.test", "127.0.0.1", ""},

                                      {"ipv4.second.test", "127.0.0.2", "::2"},
                                      {"ipv6.second.test", "127.0.0.2", "::2"},
                                      {"nxdomain.second.test", "127.0.0.2", "::2"},
                                      {"partial.second.test", "127.0.0.2", "::2"},
                                      {"nodata.second.test", "127.0.0.2", "::2"},
                                      {"servfail.second.test", "127.0.0.2", "::2"},
                                      {"refused.second.test", "127.0.0.2", "::2"},
                                      {"dropped.second.test", "127.0.0.2", "DROP"},
                                      {"empty.second.test", "127.0.0.2", "DROP"},
                                      {"lost.second.test", "127.0.0.2", "::2"},

                                      {"ipv4", "", "::3"},
                                      {"refused", "127.0.0.3", ""},
                                      {"last", "127.0.0.3", "::3"},
                                      {"one.dot", "127.0.0.3", "::3"},
                                      {"has.two.dots", "127.0.0.3", ""},
                                      {"fails.as.is", "SERVFAIL", "SERVFAIL"},
                                      {"mapped.test", "", "::ffff:127.0.0.4 ::1"},
                                      {"sorted.test", "127.0.0.3 127.0.0.2", "::1"},
                                      {}};

typedef struct {
    const char *host, *ipv4_result, *ipv6_result;
} search_case;

/* Looks up each family separately, and then both concurrently, as a connect does. */
static void assert_results(const search_case *cases, size_t count) {
    dns_fixture.server.records = records;
    for (const search_case *item = cases; item < cases + count; item++) {
        assert_string_equal(await_addresses(start_lookup(item->host, GYRE_ADDRESS_IPV4)),
                            item->ipv4_result);
        assert_string_equal(await_addresses(start_lookup(item->host, GYRE_ADDRESS_IPV6)),
                            item->ipv6_result);
        gyre_future *ipv6 = start_lookup(item->host, GYRE_ADDRESS_IPV6);
        gyre_future *ipv4 = start_lookup(item->host, GYRE_ADDRESS_IPV4);
        assert_string_equal(await_addresses(ipv6), item->ipv6_result);
        assert_string_equal(await_addresses(ipv4), item->ipv4_result);
    }
}

static void both_families_stop_at_the_first_name_with_an_address(void **) {
    static const search_case cases[] = {
        {"ipv4", "127.0.0.1", NOT_FOUND},     {"ipv6", NOT_FOUND, "::1"},
        {"nxdomain", "127.0.0.1", NOT_FOUND}, {"partial", "127.0.0.1", "GYRE_EDNS"},
        {"nodata", "127.0.0.2", "::2"},       {"last", "127.0.0.3", "::3"},
    };
    assert_results(cases, COUNT_OF(cases));
}

static void servfail_continues_the_search_and_refused_skips_to_the_plain_name(void **) {
    static const search_case cases[] = {
        {"servfail", "127.0.0.2", "::2"},
        {"fails.as.is", "127.0.0.1", NOT_FOUND},
        {"refused", "127.0.0.3", NOT_FOUND},
        {"broken", "GYRE_EDNS", "GYRE_EDNS"},
    };
    assert_results(cases, COUNT_OF(cases));
}

static void ndots_and_the_form_of_the_host_decide_the_order(void **) {
    static const search_case cases[] = {
        {"one.dot", "127.0.0.1", NOT_FOUND},
        {"has.two.dots", "127.0.0.3", NOT_FOUND},
        {"ipv4.", NOT_FOUND, "::3"},
        {"missing", NOT_FOUND, NOT_FOUND},
        {"hidden.onion", NOT_FOUND, NOT_FOUND},
        {"127.0.0.9", "127.0.0.9", NOT_FOUND},
        {"::9", NOT_FOUND, "::9"},
    };
    assert_results(cases, COUNT_OF(cases));
}

static void a_connect_sends_one_query_for_each_name_and_family(void **) {
    dns_fixture.server.records = records;
    gyre_future *ipv6 = start_lookup("nodata", GYRE_ADDRESS_IPV6);
    assert_string_equal(await_addresses(start_lookup("nodata", GYRE_ADDRESS_IPV4)), "127.0.0.2");
    assert_string_equal(await_addresses(ipv6), "::2");
    assert_int_equal(dns_fixture.server.response_count, 4);
}

static void cancelling_one_family_leaves_the_other_running(void **) {
    dns_fixture.server.records = records;
    gyre_future *ipv6 = start_lookup("last", GYRE_ADDRESS_IPV6);
    gyre_future *ipv4 = start_lookup("last", GYRE_ADDRESS_IPV4);
    run_until_idle(dns_fixture.fixture);
    assert_ok(gyre_future_cancel(ipv6));
    gyre_future_release(ipv6);
    assert_string_equal(await_addresses(ipv4), "127.0.0.3");
}

/* Starts a lookup, and lets it process the first response. */
static gyre_future *start_answered_lookup(const char *host, gyre_address_kind family) {
    dns_fixture.server.records = records;
    gyre_dns_clear_cache(dns_fixture.dns);
    int response_count = serve_queries(&dns_fixture.server);
    gyre_future *lookup = start_lookup(host, family);
    run_until(dns_fixture.fixture, serve_queries(&dns_fixture.server) > response_count);
    run_until_idle(dns_fixture.fixture);
    return lookup;
}

static void dropped_aaaa_queries_only_delay_the_search(void **) {
    gyre_future *lookup = start_answered_lookup("silent", GYRE_ADDRESS_IPV4);
    assert_string_equal(await_addresses(lookup), "127.0.0.1");
    lookup = start_answered_lookup("dropped", GYRE_ADDRESS_IPV4);
    advance_clock(dns_fixture.fixture, GYRE_MS(51));
    assert_string_equal(await_addresses(lookup), "127.0.0.2");
    lookup = start_answered_lookup("empty", GYRE_ADDRESS_IPV4);
    advance_clock(dns_fixture.fixture, GYRE_SECONDS(3));
    assert_string_equal(await_addresses(lookup), "127.0.0.2");
    lookup = start_answered_lookup("silent", GYRE_ADDRESS_ANY);
    advance_clock(dns_fixture.fixture, GYRE_SECONDS(11));
    assert_string_equal(await_addresses(lookup), "127.0.0.1");
}

static void an_unanswered_a_query_never_leads_to_another_name(void **) {
    gyre_future *lookup = start_answered_lookup("lost", GYRE_ADDRESS_IPV6);
    advance_clock(dns_fixture.fixture, GYRE_SECONDS(11));
    assert_string_equal(await_addresses(lookup), "GYRE_EDNS");
}

static void a_busy_loop_reads_the_configuration_again_after_5_seconds(void **) {
    gyre_future *pending = start_answered_lookup("lost", GYRE_ADDRESS_IPV6);
    setenv("LOCALDOMAIN", "second.test", 1);
    advance_clock(dns_fixture.fixture, GYRE_MS(4999));
    assert_string_equal(await_addresses(start_lookup("ipv4", GYRE_ADDRESS_IPV4)), "127.0.0.1");
    advance_clock(dns_fixture.fixture, GYRE_MS(1));
    assert_string_equal(await_addresses(start_lookup("ipv4", GYRE_ADDRESS_IPV4)), "127.0.0.2");
    assert_status(get_status_and_release(pending), GYRE_EPENDING);
}

static void two_resolvers_on_one_loop_use_their_own_servers(void **) {
    plain_socket unresponsive = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    create_resolver(unresponsive.text, 0);
    gyre_future *pending = start_lookup("ipv4", GYRE_ADDRESS_IPV4);
    run_until(dns_fixture.fixture, is_readable(unresponsive.fd));
    dns_fixture.server.records = records;
    create_resolver(dns_fixture.server.udp.text, 0);
    assert_string_equal(await_addresses(start_lookup("ipv4", GYRE_ADDRESS_IPV4)), "127.0.0.1");
    assert_status(get_status_and_release(pending), GYRE_EPENDING);
    close(unresponsive.fd);
}

static void attach_under_resolver(void *value, int) {
    assert_ok(gyre_loop_add_attachment(dns_fixture.fixture->loop, dns_fixture.dns, value, nullptr));
}

static void the_application_may_use_a_resolver_as_an_attachment_key(void **) {
    static char value;
    dns_fixture.server.records = records;
    gyre_future *lookup = start_lookup("last.", GYRE_ADDRESS_IPV4);
    assert_ok(gyre_loop_submit(dns_fixture.fixture->loop, attach_under_resolver, &value));
    assert_string_equal(await_addresses(lookup), "127.0.0.3");
}

static void addresses_are_sorted_by_rfc_6724(void **) {
    dns_fixture.server.records = records;
    assert_string_equal(await_addresses(start_lookup("mapped.test.", GYRE_ADDRESS_IPV6)),
                        "::1 127.0.0.4");
    assert_string_equal(await_addresses(start_lookup("sorted.test.", GYRE_ADDRESS_ANY)),
                        "::1 127.0.0.3 127.0.0.2");
}

int main() {
    const struct CMUnitTest tests[] = {
        dns_test(both_families_stop_at_the_first_name_with_an_address),
        dns_test(servfail_continues_the_search_and_refused_skips_to_the_plain_name),
        dns_test(ndots_and_the_form_of_the_host_decide_the_order),
        dns_test(a_connect_sends_one_query_for_each_name_and_family),
        dns_test(cancelling_one_family_leaves_the_other_running),
        dns_test(dropped_aaaa_queries_only_delay_the_search),
        dns_test(an_unanswered_a_query_never_leads_to_another_name),
        dns_test(a_busy_loop_reads_the_configuration_again_after_5_seconds),
        dns_test(two_resolvers_on_one_loop_use_their_own_servers),
        dns_test(the_application_may_use_a_resolver_as_an_attachment_key),
        dns_test(addresses_are_sorted_by_rfc_6724),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
