/* A manual loop whose resolver asks a name_server, with the search list "first.test second.test".
 */
#pragma once

#include "dns/name_server.h"
#include "support/futures.h"
#include <gyre/dns.h>
#include <stdlib.h>

static struct {
    loop_fixture *fixture;
    name_server server;
    gyre_dns *dns;
} dns_fixture;

/* `servers` defaults to the fixture's name server. */
static inline void replace_resolver(gyre_dns_options options) {
    if (!options.servers) options.servers = dns_fixture.server.udp.text;
    gyre_dns_free(dns_fixture.dns);
    assert_ok(gyre_dns_new(&options, &dns_fixture.dns));
}

static inline void create_resolver(const char *servers, int64_t timeout) {
    replace_resolver((gyre_dns_options){.servers = servers, .timeout = timeout});
}

static inline int set_up_fixture(void **state) {
    setenv("LOCALDOMAIN", "first.test second.test", 1);
    setenv("RES_OPTIONS", "ndots:2", 1);
    setup_loop_fixture(state);
    dns_fixture.fixture = *state;
    dns_fixture.server = open_name_server();
    dns_fixture.dns = nullptr;
    create_resolver(dns_fixture.server.udp.text, 0);
    return !start_manual_loop(dns_fixture.fixture, (gyre_loop_options){});
}

static inline int tear_down_fixture(void **state) {
    gyre_dns_free(dns_fixture.dns);
    close_name_server(&dns_fixture.server);
    return teardown_loop_fixture(state);
}

#define dns_test(function)                                                                         \
    cmocka_unit_test_setup_teardown(function, set_up_fixture, tear_down_fixture)

static inline gyre_future *start_lookup(const char *host, gyre_address_kind family) {
    gyre_future *lookup = nullptr;
    assert_ok(gyre_dns_lookup(dns_fixture.dns, dns_fixture.fixture->loop, host, family, &lookup));
    return lookup;
}

static inline int serve_until_complete(gyre_future *future) {
    run_until(dns_fixture.fixture,
              (serve_queries(&dns_fixture.server), gyre_future_status(future) != GYRE_EPENDING));
    return gyre_future_status(future);
}

/* Returns the addresses separated by spaces, or the name of the error. Releases `lookup`. */
static inline const char *await_addresses(gyre_future *lookup) {
    static char text[512];
    char host[GYRE_ADDRESS_TEXT_SIZE];
    if (serve_until_complete(lookup)) return gyre_errname(get_status_and_release(lookup));
    const gyre_address_list *list = gyre_future_value(lookup);
    int length = 0;
    for (size_t i = 0; i < list->count; i++)
        length += snprintf(text + length, sizeof text - (size_t)length, "%s%s", i ? " " : "",
                           gyre_address_host(&list->items[i], host));
    gyre_future_release(lookup);
    return text;
}
