/* Lookups against a local dnsmasq that serves only its own records, and against an unresponsive
 * socket. */
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/socket_pair.h"
#include <fcntl.h>
#include <gyre/dns.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { LARGE_RECORD_COUNT = 60 }; /* more than a datagram of 512 bytes holds */

static pid_t dnsmasq;
static plain_socket dnsmasq_socket;

[[noreturn]] static void exec_dnsmasq() {
    char command[1024];
    (void)snprintf(command, sizeof command,
                   "PATH=$PATH:/usr/sbin:/sbin; exec dnsmasq --no-daemon --conf-file=/dev/null "
                   "--no-resolv --no-hosts --bind-interfaces --listen-address=127.0.0.1 --port=%d "
                   "--local=/test/ --host-record=both.test,127.0.0.1,::1 "
                   "--host-record=four.test,127.0.0.1 --cname=alias.test,four.test "
                   "$(seq -f --host-record=many.test,127.0.1.%%g %d) 2>/dev/null",
                   gyre_address_port(&dnsmasq_socket.address), LARGE_RECORD_COUNT);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execl("/bin/sh", "sh", "-c", command, nullptr);
    _exit(1);
}

/* Another process may take the port before dnsmasq does, which then exits. */
static int start_dnsmasq(void **) {
    setenv("LOCALDOMAIN", "test", 1); /* instead of this machine's search list */
    for (int attempt = 0; attempt < 10; attempt++) {
        dnsmasq_socket = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
        close(dnsmasq_socket.fd);
        if ((dnsmasq = fork()) == 0) exec_dnsmasq();
        peer_socket probe = {.fd = -1};
        wait_until(waitpid(dnsmasq, nullptr, WNOHANG) ||
                   peer_connect(&probe, &dnsmasq_socket.address) == 0);
        if (probe.fd < 0) continue;
        peer_close(&probe);
        return 0;
    }
    return -1;
}

static int stop_dnsmasq(void **) {
    return kill(dnsmasq, SIGKILL) || waitpid(dnsmasq, nullptr, 0) < 0;
}

static gyre_dns *create_dns(const char *servers) {
    gyre_dns *dns = nullptr;
    assert_ok(gyre_dns_new(&(gyre_dns_options){.servers = servers}, &dns));
    return dns;
}

/* Starts a lookup, and frees its gyre_dns while the lookup is in progress. */
static gyre_future *start_detached_lookup(loop_fixture *fixture, const char *servers,
                                          const char *host, gyre_address_kind family) {
    if (!fixture->loop) start_manual_loop(fixture, (gyre_loop_options){});
    gyre_dns *dns = create_dns(servers);
    gyre_future *lookup = nullptr;
    assert_ok(gyre_dns_lookup(dns, fixture->loop, host, family, &lookup));
    gyre_dns_free(dns);
    return lookup;
}

/* Returns the lookup's single address, or the name of its error. */
static const char *format_result(loop_fixture *fixture, gyre_future *lookup) {
    static char text[GYRE_ADDRESS_TEXT_SIZE];
    if (run_until_complete(fixture, lookup)) return gyre_errname(get_status_and_release(lookup));
    gyre_address_list *list = gyre_future_take(lookup);
    gyre_future_release(lookup);
    assert_int_equal(list->count, 1);
    gyre_address_host(list->items, text);
    gyre_dns_answer_free(list);
    return text;
}

static void each_name_gets_its_address_or_a_named_error(void **state) {
    struct {
        const char *host;
        gyre_address_kind family;
        const char *result;
    } cases[] = {
        {"both.test", GYRE_ADDRESS_IPV4, "127.0.0.1"},
        {"both.test", GYRE_ADDRESS_IPV6, "::1"},
        {"four.test", GYRE_ADDRESS_ANY, "127.0.0.1"},
        {"alias.test", GYRE_ADDRESS_IPV4, "127.0.0.1"},
        {"four", GYRE_ADDRESS_IPV4, "127.0.0.1"},
        {"four.test", GYRE_ADDRESS_IPV6, "GYRE_EHOSTNOTFOUND"},
        {"nobody.test", GYRE_ADDRESS_ANY, "GYRE_EHOSTNOTFOUND"},
        {"refused.invalid.", GYRE_ADDRESS_IPV4, "GYRE_EDNS"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_future *lookup =
            start_detached_lookup(*state, dnsmasq_socket.text, cases[i].host, cases[i].family);
        assert_string_equal(format_result(*state, lookup), cases[i].result);
    }
}

static void a_large_answer_is_fetched_over_tcp(void **state) {
    gyre_future *lookup =
        start_detached_lookup(*state, dnsmasq_socket.text, "many.test", GYRE_ADDRESS_IPV4);
    assert_ok(run_until_complete(*state, lookup));
    assert_int_equal(((gyre_address_list *)gyre_future_value(lookup))->count, LARGE_RECORD_COUNT);
    gyre_future_release(lookup);
}

static void an_answer_comes_from_the_loops_allocator_and_may_outlast_it(void **state) {
    loop_fixture *fixture = *state;
    gyre_future *lookup =
        start_detached_lookup(fixture, dnsmasq_socket.text, "four.test", GYRE_ADDRESS_IPV4);
    assert_ok(run_until_complete(fixture, lookup));
    gyre_address_list *list = gyre_future_take(lookup);
    gyre_future_release(lookup);
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    assert_int_not_equal(fixture->heap.live_bytes, 0);
    assert_int_equal(list->count, 1);
    gyre_dns_answer_free(list);
}

static void names_in_the_hosts_file_send_no_query_for_either_family(void **state) {
    plain_socket unresponsive = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    gyre_future *lookup =
        start_detached_lookup(*state, unresponsive.text, "localhost", GYRE_ADDRESS_IPV4);
    assert_string_equal(format_result(*state, lookup), "127.0.0.1");
    for (const struct hostent *entry = nullptr; (entry = gethostent());) {
        lookup = start_detached_lookup(*state, unresponsive.text, entry->h_name, GYRE_ADDRESS_IPV6);
        run_until_idle(*state);
        assert_int_not_equal(get_status_and_release(lookup), GYRE_EPENDING);
    }
    endhostent();
    assert_false(is_readable(unresponsive.fd));
    close(unresponsive.fd);
}

static void an_unresponsive_server_times_out_after_10_seconds(void **state) {
    plain_socket unresponsive = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    gyre_future *lookup =
        start_detached_lookup(*state, unresponsive.text, "four.test", GYRE_ADDRESS_ANY);
    run_until((loop_fixture *)*state, is_readable(unresponsive.fd));
    advance_clock(*state, GYRE_MS(9999));
    assert_status(gyre_future_status(lookup), GYRE_EPENDING);
    advance_clock(*state, GYRE_MS(2));
    assert_status(get_status_and_release(lookup), GYRE_EDNS);
    close(unresponsive.fd);
}

static void the_next_server_is_queried_if_the_first_is_unresponsive(void **state) {
    start_loop(*state, (gyre_loop_options){});
    plain_socket unresponsive = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    char servers[2 * GYRE_ADDRESS_TEXT_SIZE];
    (void)snprintf(servers, sizeof servers, "%s,%s", unresponsive.text, dnsmasq_socket.text);
    assert_ok(
        wait_and_release(start_detached_lookup(*state, servers, "four.test", GYRE_ADDRESS_IPV4)));
    close(unresponsive.fd);
}

static void the_socket_is_close_on_exec_and_a_cancel_closes_it(void **state) {
    loop_fixture *fixture = *state;
    plain_socket unresponsive = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    gyre_loop_run_once(start_manual_loop(fixture, (gyre_loop_options){}), 0);
    gyre_future *lookup =
        start_detached_lookup(fixture, unresponsive.text, "four.test", GYRE_ADDRESS_IPV4);
    int fd = dup(unresponsive.fd);
    close(fd);
    run_until(fixture, is_readable(unresponsive.fd));
    /* Some builds of c-ares first open /dev/urandom. */
    struct stat status;
    while (fstat(fd, &status) == 0 && !S_ISSOCK(status.st_mode)) fd++;
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_ok(gyre_future_cancel(lookup));
    run_until(fixture, fcntl(fd, F_GETFD) < 0);
    gyre_future_release(lookup);
    close(unresponsive.fd);
}

static void a_lookup_holds_the_drain_and_ends_with_the_loop(void **state) {
    loop_fixture *fixture = *state;
    plain_socket unresponsive = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    gyre_future *lookup =
        start_detached_lookup(fixture, unresponsive.text, "four.test", GYRE_ADDRESS_ANY);
    assert_ok(gyre_loop_shutdown(fixture->loop, 0, GYRE_SECONDS(2), nullptr));
    advance_clock(fixture, GYRE_SECONDS(1));
    assert_status(gyre_future_status(lookup), GYRE_EPENDING);
    advance_clock(fixture, GYRE_SECONDS(2));
    assert_status(get_status_and_release(lookup), -ECANCELED);
    close(unresponsive.fd);
}

static bool is_found(loop_fixture *fixture, gyre_dns *dns, const char *host) {
    gyre_future *lookup = nullptr;
    assert_ok(gyre_dns_lookup(dns, fixture->loop, host, GYRE_ADDRESS_IPV4, &lookup));
    run_until_complete(fixture, lookup);
    return get_status_and_release(lookup) == 0;
}

/* The search list is part of the configuration, so its effect shows when the configuration is
 * reloaded. */
static void the_configuration_is_read_again_after_100_ms(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    gyre_dns *dns = create_dns(dnsmasq_socket.text);
    assert_true(is_found(fixture, dns, "four"));
    setenv("LOCALDOMAIN", "other.test", 1);
    advance_clock(fixture, GYRE_MS(99));
    bool is_found_before_reload = is_found(fixture, dns, "four");
    advance_clock(fixture, GYRE_MS(1));
    int64_t next_deadline = gyre_loop_next_deadline(loop);
    bool is_found_after_reload = is_found(fixture, dns, "four");
    setenv("LOCALDOMAIN", "test", 1);
    gyre_dns_free(dns);
    assert_true(is_found_before_reload && !is_found_after_reload && next_deadline == GYRE_FOREVER);

    /* An idle driver does not delay the shutdown. */
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_SECONDS(1), nullptr));
    assert_status(gyre_loop_run_once(loop, 0), GYRE_ESHUTDOWN);
}

static void shut_down_loop(void *loop, int) {
    gyre_loop_shutdown_now(loop);
}

/* With this `io_ratio`, the lookup's listener runs after the timers have been cancelled. */
static void nothing_leaks_if_the_loop_terminates_just_after_an_answer(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){.io_ratio = 100});
    gyre_future *lookup =
        start_detached_lookup(*state, dnsmasq_socket.text, "localhost", GYRE_ADDRESS_IPV4);
    assert_ok(gyre_loop_submit(loop, shut_down_loop, loop));
    assert_ok(gyre_loop_run(loop));
    assert_ok(get_status_and_release(lookup));
}

static void a_loop_has_16384_lookups_at_most_and_recovers(void **state) {
    static gyre_future *lookup[16384 + 1];
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    plain_socket unresponsive = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    gyre_dns *dns = create_dns(unresponsive.text);
    for (size_t i = 0; i < COUNT_OF(lookup); i++)
        assert_ok(gyre_dns_lookup(dns, loop, "four.test", GYRE_ADDRESS_ANY, &lookup[i]));
    assert_status(run_until_complete(fixture, lookup[COUNT_OF(lookup) - 1]), GYRE_EQUEUEFULL);
    gyre_future_release(lookup[COUNT_OF(lookup) - 1]);
    for (size_t i = 0; i < COUNT_OF(lookup) - 1; i++) {
        assert_ok(gyre_future_cancel(lookup[i]));
        gyre_future_release(lookup[i]);
    }
    run_until_idle(fixture);
    assert_ok(gyre_dns_lookup(dns, loop, "localhost", GYRE_ADDRESS_IPV4, lookup));
    assert_string_equal(format_result(fixture, *lookup), "127.0.0.1");
    gyre_dns_free(dns);
    close(unresponsive.fd);
}

static void one_resolver_serves_clients_on_several_loops(void **) {
    gyre_group *group = nullptr;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2}, &group));
    gyre_dns *dns = create_dns(dnsmasq_socket.text);
    plain_socket server = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    gyre_future *connected[32];
    assert_ok(listen(server.fd, COUNT_OF(connected)));
    char address[32];
    (void)snprintf(address, sizeof address, "four.test:%d", gyre_address_port(&server.address));
    for (size_t i = 0; i < COUNT_OF(connected); i++) {
        gyre_client_options options = {
            .loop = gyre_group_next(group), .address = address, .resolver = gyre_dns_resolver(dns)};
        assert_ok(gyre_client_connect(&options, nullptr, &connected[i]));
    }
    for (size_t i = 0; i < COUNT_OF(connected); i++) assert_ok(wait_and_release(connected[i]));
    close(server.fd);
    assert_ok(gyre_group_free(group));
    gyre_dns_free(dns);
}

static void invalid_arguments_are_rejected(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_dns *dns = nullptr;
    gyre_future *lookup = nullptr;
    const char *bad_servers[] = {"", "ns.test", "127.0.0.1,,x"};
    for (size_t i = 0; i < COUNT_OF(bad_servers); i++)
        assert_status(gyre_dns_new(&(gyre_dns_options){.servers = bad_servers[i]}, &dns),
                      GYRE_EADDRESS);
    assert_status(gyre_dns_new(&(gyre_dns_options){.timeout = -5}, &dns), -EINVAL);
    dns = create_dns(dnsmasq_socket.text);
    assert_status(gyre_dns_lookup(dns, loop, "", GYRE_ADDRESS_ANY, &lookup), GYRE_EADDRESS);
    assert_status(gyre_dns_lookup(dns, loop, "four.test", GYRE_ADDRESS_UNIX, &lookup), -EINVAL);
    gyre_dns_free(dns);
}

static void each_allocation_can_fail(void **state) {
    loop_fixture *fixture = *state;
    gyre_dns *dns = create_dns(dnsmasq_socket.text);
    for (long allocation_index = 1, failures = -1; failures != fixture->heap.failures;
         allocation_index++) {
        failures = fixture->heap.failures;
        gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
        gyre_future *lookup = nullptr;
        fixture->heap.fail_in = allocation_index;
        int error = gyre_dns_lookup(dns, loop, "four.test", GYRE_ADDRESS_IPV4, &lookup);
        if (!error) error = run_until_complete(fixture, lookup);
        fixture->heap.fail_in = 0;
        assert_status(error, failures == fixture->heap.failures ? 0 : -ENOMEM);
        gyre_future_release(lookup);
        assert_ok(gyre_loop_free(loop));
        fixture->loop = nullptr;
    }
    gyre_dns_free(dns);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(each_name_gets_its_address_or_a_named_error),
        loop_test(a_large_answer_is_fetched_over_tcp),
        loop_test(an_answer_comes_from_the_loops_allocator_and_may_outlast_it),
        loop_test(names_in_the_hosts_file_send_no_query_for_either_family),
        loop_test(an_unresponsive_server_times_out_after_10_seconds),
        loop_test(the_next_server_is_queried_if_the_first_is_unresponsive),
        loop_test(the_socket_is_close_on_exec_and_a_cancel_closes_it),
        loop_test(a_lookup_holds_the_drain_and_ends_with_the_loop),
        loop_test(the_configuration_is_read_again_after_100_ms),
        loop_test(nothing_leaks_if_the_loop_terminates_just_after_an_answer),
        loop_test(a_loop_has_16384_lookups_at_most_and_recovers),
        loop_test(one_resolver_serves_clients_on_several_loops),
        loop_test(invalid_arguments_are_rejected),
        loop_test(each_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, start_dnsmasq, stop_dnsmasq);
}
