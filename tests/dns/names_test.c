/* Canonical names, reverse lookups, and the C library's functions on a pool. The last get only
 * arguments that need no name server. */
#include "dns/fixture.h"
#include "support/process.h"
#include <netdb.h>
#include <sys/resource.h>

static const name_record records[] = {
    {"short.second.test", "127.0.0.2", ""},
    {"alias.test", ">middle.test >end.test 127.0.0.3", ""},
    {"escaped.test", ">line\\010break.test 127.0.0.3", ""},
    {"1.2.0.192.in-addr.arpa", "first.test second.test", ""},
    {"2.2.0.192.in-addr.arpa", ">2.0/25.2.0.192.in-addr.arpa delegated.test", ""},
    {"3.2.0.192.in-addr.arpa", "$(command).test -option.test", ""},
    {"4.2.0.192.in-addr.arpa", "SERVFAIL", ""},
    {"5.2.0.192.in-addr.arpa", "DROP", ""},
    {"f.1.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.8.b.d.0.1.0.0.2.ip6.arpa", "six.test", ""},
    {}};

static void the_canonical_name_follows_the_search_list_and_cname_records(void **) {
    static const char *const cases[][2] = {{"short", "short.second.test"},
                                           {"alias.test.", "end.test"},
                                           {"escaped.test.", "escaped.test"},
                                           {"127.0.0.9", "127.0.0.9"},
                                           {"localhost", "localhost"}};
    dns_fixture.server.records = records;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_future *lookup = start_lookup(cases[i][0], GYRE_ADDRESS_IPV4);
        assert_ok(serve_until_complete(lookup));
        assert_string_equal(gyre_dns_answer_get_canonical_name(gyre_future_value(lookup)),
                            cases[i][1]);
        gyre_future_release(lookup);
    }
}

static gyre_address parse_address(const char *text) {
    gyre_address address;
    assert_ok(gyre_address_parse(&address, text, nullptr));
    return address;
}

static gyre_future *start_reverse_lookup(const char *text) {
    gyre_address address = parse_address(text);
    gyre_future *lookup = nullptr;
    dns_fixture.server.records = records;
    assert_ok(gyre_dns_lookup_name(dns_fixture.dns, dns_fixture.fixture->loop, &address, &lookup));
    return lookup;
}

static void assert_name(const char *address, const char *expected) {
    gyre_future *lookup = start_reverse_lookup(address);
    int error = serve_until_complete(lookup);
    assert_string_equal(error ? gyre_errname(error) : gyre_future_value(lookup), expected);
    gyre_future_release(lookup);
}

static void a_reverse_lookup_gives_a_valid_name_or_an_error(void **) {
    assert_name("127.0.0.1:80", "localhost");
    assert_name("192.0.2.1:80", "first.test");
    assert_name("[::ffff:192.0.2.1]:0", "first.test");
    assert_int_equal(dns_fixture.server.query_count, 1);
    assert_name("192.0.2.2:0", "delegated.test");
    assert_name("192.0.2.3:0", "GYRE_EHOSTNOTFOUND");
    assert_name("192.0.2.4:0", "GYRE_EDNS");
    assert_name("192.0.2.9:0", "GYRE_EHOSTNOTFOUND");
    assert_name("[2001:db8::1f]:0", "six.test");
    gyre_address name = parse_address("host.test:80");
    assert_status(gyre_dns_lookup_name(dns_fixture.dns, dns_fixture.fixture->loop, &name, nullptr),
                  -EINVAL);
}

static void a_reverse_lookup_ends_by_cancellation_timeout_or_shutdown(void **) {
    gyre_future *cancelled = start_reverse_lookup("192.0.2.5:0");
    gyre_future *expired = start_reverse_lookup("192.0.2.5:0");
    run_until_idle(dns_fixture.fixture);
    assert_ok(gyre_future_cancel(cancelled));
    gyre_future_release(cancelled);
    advance_clock(dns_fixture.fixture, GYRE_SECONDS(11));
    assert_status(get_status_and_release(expired), GYRE_EDNS);
    gyre_future *interrupted = start_reverse_lookup("192.0.2.5:0");
    run_until_idle(dns_fixture.fixture);
    gyre_loop_shutdown_now(dns_fixture.fixture->loop);
    assert_ok(gyre_loop_run(dns_fixture.fixture->loop));
    assert_status(get_status_and_release(interrupted), -ECANCELED);
}

/* Returns the first address, or the name of the error. */
static const char *call_getaddrinfo(gyre_pool *pool, const char *host, const char *service,
                                    int flags) {
    static char text[GYRE_ADDRESS_TEXT_SIZE];
    const struct addrinfo hints = {.ai_flags = flags | AI_NUMERICHOST, .ai_family = AF_INET};
    gyre_future *call = nullptr;
    int error =
        gyre_dns_call_getaddrinfo(pool, dns_fixture.fixture->loop, host, service, &hints, &call);
    if (error) return gyre_errname(error);
    if (serve_until_complete(call)) return gyre_errname(get_status_and_release(call));
    const struct addrinfo *first = gyre_future_value(call);
    gyre_address address;
    assert_ok(gyre_address_from_sockaddr(&address, first->ai_addr, first->ai_addrlen));
    gyre_future_release(call);
    return gyre_address_format(&address, text);
}

static void getaddrinfo_gets_its_arguments_and_its_errors_are_converted(void **) {
    gyre_pool *pool = nullptr;
    assert_ok(gyre_pool_new(nullptr, &pool));
    assert_string_equal(call_getaddrinfo(pool, "127.0.0.9", "https", 0), "127.0.0.9:443");
    assert_string_equal(call_getaddrinfo(pool, "127.0.0.9", nullptr, 0), "127.0.0.9:0");
    assert_string_equal(call_getaddrinfo(pool, nullptr, "80", AI_PASSIVE), "0.0.0.0:80");
    assert_string_equal(call_getaddrinfo(pool, "localhost", "80", 0), "GYRE_EHOSTNOTFOUND");
    assert_string_equal(call_getaddrinfo(pool, "127.0.0.9", "unknown", 0), "ENOENT");
    assert_string_equal(call_getaddrinfo(pool, nullptr, "80", AI_CANONNAME), "EINVAL");
    assert_string_equal(call_getaddrinfo(pool, nullptr, nullptr, 0), "EINVAL");
    gyre_pool_shutdown_now(pool);
    assert_string_equal(call_getaddrinfo(pool, nullptr, "80", 0), "GYRE_ESHUTDOWN");
    assert_ok(gyre_pool_free(pool));
}

static void getnameinfo_gives_the_host_and_service_and_can_be_cancelled(void **) {
    gyre_loop *loop = dns_fixture.fixture->loop;
    gyre_pool *pool = nullptr;
    gyre_future *cancelled = nullptr, *call = nullptr;
    latch blocker = {};
    gyre_address address = parse_address("127.0.0.9:443");
    assert_ok(gyre_pool_new(&(gyre_pool_options){.threads = 1}, &pool));
    assert_ok(gyre_pool_submit(pool, loop, wait_for_latch, &blocker, nullptr));
    assert_ok(gyre_dns_call_getnameinfo(pool, loop, &address, NI_NUMERICHOST, &cancelled));
    assert_ok(gyre_dns_call_getnameinfo(pool, loop, &address, NI_NUMERICHOST, &call));
    address = (gyre_address){};
    assert_status(gyre_dns_call_getnameinfo(pool, loop, &address, 0, &call), -EINVAL);
    assert_ok(gyre_future_cancel(cancelled));
    gyre_future_release(cancelled);
    blocker.open = true;
    assert_ok(serve_until_complete(call));
    gyre_dns_name_info *names = gyre_future_take(call);
    gyre_future_release(call);
    assert_string_equal(names->host, "127.0.0.9");
    assert_string_equal(names->service, "https");
    free(names);
    assert_ok(gyre_pool_free(pool));
}

static void localhost_names_send_no_query(void **) {
    static const char *const hosts[] = {"localhost.", "app.localhost", "a.b.LocalHost."};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        assert_string_equal(await_addresses(start_lookup(hosts[i], GYRE_ADDRESS_IPV4)),
                            "127.0.0.1");
        assert_string_equal(await_addresses(start_lookup(hosts[i], GYRE_ADDRESS_IPV6)), "::1");
    }
    assert_int_equal(dns_fixture.server.query_count, 0);
    assert_string_equal(await_addresses(start_lookup("notlocalhost.", GYRE_ADDRESS_IPV4)),
                        "GYRE_EHOSTNOTFOUND");
    assert_string_equal(await_addresses(start_lookup("localhost.test.", GYRE_ADDRESS_IPV4)),
                        "GYRE_EHOSTNOTFOUND");
}

static void a_hosts_file_that_cannot_be_opened_fails_the_lookup(void **) {
    /* An unanswered query keeps the resolver's socket open, so DNS needs no new descriptor. */
    gyre_future *unanswered = start_reverse_lookup("192.0.2.5:0");
    run_until_idle(dns_fixture.fixture);
    struct rlimit original;
    assert_ok(getrlimit(RLIMIT_NOFILE, &original));
    assert_ok(
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){get_descriptor_limit(0), original.rlim_max}));
    /* The text of /etc/hosts contains this name, so its copy cannot rule the name out. */
    gyre_future *lookups[] = {start_lookup("local", GYRE_ADDRESS_ANY),
                              start_lookup("local", GYRE_ADDRESS_IPV4),
                              start_reverse_lookup("192.0.2.1:0")};
    gyre_future *loopback = start_lookup("localhost", GYRE_ADDRESS_IPV4);
    run_until_idle(dns_fixture.fixture);
    assert_ok(setrlimit(RLIMIT_NOFILE, &original));
    for (size_t i = 0; i < COUNT_OF(lookups); i++)
        assert_status(get_status_and_release(lookups[i]), -EMFILE);
    assert_string_equal(await_addresses(loopback), "127.0.0.1");
    assert_ok(gyre_future_cancel(unanswered));
    gyre_future_release(unanswered);
}

int main() {
    const struct CMUnitTest tests[] = {
        dns_test(the_canonical_name_follows_the_search_list_and_cname_records),
        dns_test(a_reverse_lookup_gives_a_valid_name_or_an_error),
        dns_test(a_reverse_lookup_ends_by_cancellation_timeout_or_shutdown),
        dns_test(localhost_names_send_no_query),
        dns_test(a_hosts_file_that_cannot_be_opened_fails_the_lookup),
        dns_test(getaddrinfo_gets_its_arguments_and_its_errors_are_converted),
        dns_test(getnameinfo_gives_the_host_and_service_and_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
