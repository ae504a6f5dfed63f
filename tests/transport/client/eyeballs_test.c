/* Happy Eyeballs, with a resolver whose lookups the test completes. */
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/socket_pair.h"
#include <gyre/client.h>
#include <stdio.h>
#include <string.h>

enum { IPV6, IPV4 };

/* Each family has a loopback socket on the same port. It refuses connections until a test makes it
 * listen. */
static struct {
    loop_fixture *fixture;
    struct {
        gyre_address addresses[3]; /* all the same */
        gyre_address_list list;
        gyre_promise *lookup;
        peer_socket backlog_filler;
        int fd;
    } families[2];
    char attempts[16]; /* the family of each socket */
    gyre_future *connected;
} scenario;

static int set_up_scenario(void **state) {
    setup_loop_fixture(state);
    memset(&scenario, 0, sizeof scenario);
    scenario.fixture = *state;
    start_manual_loop(scenario.fixture, (gyre_loop_options){});
    for (scenario.families[IPV6].fd = -1; scenario.families[IPV6].fd < 0;) {
        plain_socket ipv4_socket = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
        scenario.families[IPV4].addresses[0] = ipv4_socket.address;
        scenario.families[IPV4].fd = ipv4_socket.fd;
        gyre_address_parse(scenario.families[IPV6].addresses, "[::1]:0", nullptr);
        gyre_address_set_port(scenario.families[IPV6].addresses,
                              gyre_address_port(&ipv4_socket.address));
        scenario.families[IPV6].fd =
            bind_plain_socket(scenario.families[IPV6].addresses, SOCK_STREAM);
        if (scenario.families[IPV6].fd != -EADDRINUSE) break;
        gyre__os->close(ipv4_socket.fd);
    }
    scenario.families[IPV6].backlog_filler.fd = scenario.families[IPV4].backlog_filler.fd = -1;
    return scenario.families[IPV6].fd < 0;
}

static int tear_down_scenario(void **state) {
    gyre_future_release(scenario.connected);
    for (int family = IPV6; family <= IPV4; family++) {
        gyre_promise_release(scenario.families[family].lookup);
        peer_close(&scenario.families[family].backlog_filler);
        gyre__os->close(scenario.families[family].fd);
    }
    return teardown_loop_fixture(state);
}

static void start_listening(int family) {
    assert_ok(gyre__os->listen(scenario.families[family].fd, 0));
}

/* The kernel drops a SYN if the backlog is full, so a connect stays pending. */
static void fill_backlog(int family) {
    start_listening(family);
    assert_ok(peer_connect(&scenario.families[family].backlog_filler,
                           scenario.families[family].addresses));
    wait_until(is_readable(scenario.families[family].fd));
}

static int start_lookup(void *, gyre_loop *loop, const char *host, gyre_address_kind family,
                        gyre_future **found) {
    assert_string_equal(host, "db.test");
    gyre_promise *lookup = new_promise(loop);
    scenario.families[family == GYRE_ADDRESS_IPV6 ? IPV6 : IPV4].lookup = lookup;
    *found = gyre_future_retain(gyre_promise_future(lookup));
    return 0;
}

static int record_attempt(int fd, void *) {
    int family = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    scenario.attempts[strlen(scenario.attempts)] = family == AF_INET6 ? '6' : '4';
    return 0;
}

static void start_connect_from(const char *host, const char *local_address) {
    char address[32];
    (void)snprintf(address, sizeof address, "%s:%d", host,
                   gyre_address_port(scenario.families[IPV4].addresses));
    gyre_client_options options = {.loop = scenario.fixture->loop,
                                   .address = address,
                                   .resolver.lookup = start_lookup,
                                   .local_address = local_address};
    assert_ok(gyre_client_connect(
        &options, &(gyre_channel_options){.prepare_socket = record_attempt}, &scenario.connected));
    run_until_idle(scenario.fixture);
}

static void start_connect() {
    start_connect_from("db.test", nullptr);
}

static void complete_lookup(int family, size_t count) {
    gyre_address *addresses = scenario.families[family].addresses;
    addresses[1] = addresses[2] = addresses[0];
    scenario.families[family].list = (gyre_address_list){addresses, count};
    assert_ok(gyre_promise_succeed(scenario.families[family].lookup,
                                   &scenario.families[family].list, nullptr));
    run_until_idle(scenario.fixture);
}

static void assert_attempts_after(int64_t duration, const char *expected) {
    advance_clock(scenario.fixture, duration);
    assert_string_equal(scenario.attempts, expected);
}

#define assert_connect_status(expected)                                                            \
    assert_status(run_until_complete(scenario.fixture, scenario.connected), expected)

static void an_ipv6_answer_is_used_at_once_and_the_other_lookup_cancelled(void **) {
    start_listening(IPV6);
    start_connect();
    complete_lookup(IPV6, 1);
    assert_connect_status(0);
    assert_string_equal(scenario.attempts, "6");
    assert_status(gyre_future_status(gyre_promise_future(scenario.families[IPV4].lookup)),
                  -ECANCELED);
}

static void an_ipv4_answer_waits_50_ms(void **) {
    start_listening(IPV4);
    start_connect();
    complete_lookup(IPV4, 1);
    assert_attempts_after(GYRE_MS(49), "");
    assert_attempts_after(GYRE_MS(2), "4");
    assert_connect_status(0);
}

static void an_empty_ipv6_answer_ends_the_resolution_delay(void **) {
    start_listening(IPV4);
    start_connect();
    complete_lookup(IPV4, 1);
    complete_lookup(IPV6, 0);
    assert_connect_status(0);
}

static void attempts_alternate_250_ms_apart(void **) {
    fill_backlog(IPV6);
    fill_backlog(IPV4);
    start_connect();
    complete_lookup(IPV4, 3);
    complete_lookup(IPV6, 2);
    assert_attempts_after(GYRE_MS(249), "6");
    assert_attempts_after(GYRE_MS(2), "64");
    assert_attempts_after(GYRE_MS(251), "646");
    assert_attempts_after(GYRE_MS(251), "6464");
    assert_attempts_after(GYRE_MS(251), "64644");
    assert_attempts_after(GYRE_SECONDS(30), "64644");
    assert_connect_status(-ETIMEDOUT);
}

static void a_late_answer_keeps_the_attempt_delay_and_the_other_attempt_is_closed(void **) {
    fill_backlog(IPV6);
    start_listening(IPV4);
    int fd_count = count_descriptors();
    start_connect();
    complete_lookup(IPV6, 1);
    complete_lookup(IPV4, 1);
    assert_attempts_after(GYRE_MS(249), "6");
    assert_attempts_after(GYRE_MS(2), "64");
    assert_connect_status(0);
    assert_int_equal(count_descriptors(), fd_count + 1);
}

static void a_failure_starts_the_next_attempt_at_once(void **) {
    start_connect();
    complete_lookup(IPV4, 2);
    complete_lookup(IPV6, 2);
    assert_connect_status(-ECONNREFUSED);
    assert_string_equal(scenario.attempts, "6464");
}

static void a_name_without_addresses_is_not_found(void **) {
    start_connect();
    complete_lookup(IPV6, 0);
    complete_lookup(IPV4, 0);
    assert_connect_status(GYRE_EHOSTNOTFOUND);
}

static void a_timeout_during_a_lookup_is_a_dns_error(void **state) {
    start_connect();
    complete_lookup(IPV6, 0);
    advance_clock(*state, GYRE_SECONDS(31));
    assert_connect_status(GYRE_EDNS);
}

static void econnrefused_takes_priority_over_a_failed_lookup(void **) {
    start_connect();
    assert_ok(gyre_promise_fail(scenario.families[IPV6].lookup, GYRE_EDNS));
    complete_lookup(IPV4, 1);
    assert_connect_status(-ECONNREFUSED);
}

static void a_cancel_cancels_the_lookups(void **state) {
    start_connect();
    assert_ok(gyre_future_cancel(scenario.connected));
    run_until_idle(*state);
    for (int family = IPV6; family <= IPV4; family++)
        assert_status(gyre_future_status(gyre_promise_future(scenario.families[family].lookup)),
                      -ECANCELED);
}

static void a_local_address_excludes_the_other_family(void **) {
    start_listening(IPV4);
    start_connect_from("db.test", "127.0.0.1:0");
    assert_null(scenario.families[IPV6].lookup);
    complete_lookup(IPV4, 1);
    assert_connect_status(0);
}

static void an_address_without_a_host_tries_both_loopback_addresses(void **) {
    start_listening(IPV6);
    start_connect_from("", nullptr);
    assert_connect_status(0);
    assert_string_equal(scenario.attempts, "46");
}

#define eyeballs_test(function)                                                                    \
    cmocka_unit_test_setup_teardown(function, set_up_scenario, tear_down_scenario)

int main() {
    const struct CMUnitTest tests[] = {
        eyeballs_test(an_ipv6_answer_is_used_at_once_and_the_other_lookup_cancelled),
        eyeballs_test(an_ipv4_answer_waits_50_ms),
        eyeballs_test(an_empty_ipv6_answer_ends_the_resolution_delay),
        eyeballs_test(attempts_alternate_250_ms_apart),
        eyeballs_test(a_late_answer_keeps_the_attempt_delay_and_the_other_attempt_is_closed),
        eyeballs_test(a_failure_starts_the_next_attempt_at_once),
        eyeballs_test(a_name_without_addresses_is_not_found),
        eyeballs_test(a_timeout_during_a_lookup_is_a_dns_error),
        eyeballs_test(econnrefused_takes_priority_over_a_failed_lookup),
        eyeballs_test(a_cancel_cancels_the_lookups),
        eyeballs_test(a_local_address_excludes_the_other_family),
        eyeballs_test(an_address_without_a_host_tries_both_loopback_addresses),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
