/* The search list as resolv.conf(5) defines it, the copy of /etc/hosts, and the ranking of RFC
 * 6724. None sends a packet. */
#include "dns/address_order.h"
#include "dns/hosts_file.h"
#include "dns/search_list.h"
#include "support/test.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Returns the candidate names of `host`, each followed by a space. */
static const char *list_names(const char *configuration, const char *host) {
    static char names[1024];
    char path[32], name[GYRE_ADDRESS_TEXT_SIZE + 1];
    int fd = memfd_create("resolv.conf", MFD_CLOEXEC);
    assert_true(dprintf(fd, "%s", configuration) >= 0);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    gyre__dns_search_list list;
    assert_ok(gyre__dns_search_list_load(&list, path));
    close(fd);
    gyre__dns_name_iterator iterator = gyre__dns_iterate_names(&list, host);
    for (int length = 0; gyre__dns_get_next_name(&iterator, name);)
        length += snprintf(names + length, sizeof names - (size_t)length, "%s ", name);
    gyre__dns_search_list_free(&list);
    return names;
}

static int clear_environment(void **) {
    return unsetenv("LOCALDOMAIN") || unsetenv("RES_OPTIONS");
}

static void the_file_gives_the_domains_and_their_order(void **) {
    static const char *const cases[][3] = {
        {"search a.test b.test\n", "db", "db.a.test. db.b.test. db. "},
        {"search a.test\n", "db.prod", "db.prod. db.prod.a.test. "},
        {"search a.test\n", "db.", "db. "},
        {"search a.test\n", "db.ONION", "db.ONION. "},
        {"search a.test\noptions timeout:1 ndots:5\n", "db.prod", "db.prod.a.test. db.prod. "},
        {"search a.test\noptions ndots:0", "db", "db. db.a.test. "},
        {"search a.test\ndomain b.test c.test\nsearch\n", "db", "db.b.test. db. "},
        {"search\ta.test. .b.test # c.test\r\n;search d.test\n", "db",
         "db.a.test. db.b.test. db. "},
        {"search . a.test\n", "db", "db. db.a.test. "},
        {"search 1 2 3 4 5 6 7\n", "a", "a.1. a.2. a.3. a.4. a.5. a.6. a.7. a. "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(list_names(cases[i][0], cases[i][1]), cases[i][2]);
}

static void the_environment_overrides_the_file(void **) {
    setenv("LOCALDOMAIN", "b.test c.test", 1);
    setenv("RES_OPTIONS", "ndots:2", 1);
    assert_string_equal(list_names("search a.test\noptions ndots:1\n", "db.prod"),
                        "db.prod.b.test. db.prod.c.test. db.prod. ");
    setenv("LOCALDOMAIN", "", 1);
    assert_string_equal(list_names("search a.test\n", "db"), "db. ");
}

static void a_domain_that_makes_the_name_too_long_is_skipped(void **) {
    char host[252] = {};
    memset(host, 'x', sizeof host - 1);
    assert_int_equal(strlen(list_names("search a bb\n", host)),
                     2 * strlen(host) + strlen(".a. . "));
}

static void the_copy_of_the_hosts_file_never_hides_an_entry(void **) {
    char path[32];
    int fd = memfd_create("hosts", MFD_CLOEXEC);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    assert_true(dprintf(fd, "127.0.0.2 First.test\n") > 0);
    struct stat status;
    assert_ok(fstat(fd, &status));
    time_t change_time = status.st_ctim.tv_sec, later_time = change_time + 3600;
    gyre__dns_hosts_file hosts = {};
    assert_true(gyre__dns_hosts_file_may_contain(&hosts, path, "second.test", change_time + 1));
    assert_false(gyre__dns_hosts_file_may_contain(&hosts, path, "second.test", later_time));
    assert_true(gyre__dns_hosts_file_may_contain(&hosts, path, "fIRST.test", later_time));
    assert_true(dprintf(fd, "127.0.0.3 second.test\n") > 0);
    assert_true(gyre__dns_hosts_file_may_contain(&hosts, path, "second.test", later_time));
    assert_true(dprintf(fd, "%c\n127.0.0.4 third.test\n", 0) > 0);
    assert_true(gyre__dns_hosts_file_may_contain(&hosts, path, "third.test", later_time));
    gyre__dns_hosts_file_free(&hosts);
    close(fd);
}

/* A null `source` means no route. */
static uint32_t rank_address(const char *destination, const char *source) {
    gyre_address remote, local;
    assert_ok(gyre_address_parse(&remote, destination, nullptr));
    if (source) assert_ok(gyre_address_parse(&local, source, nullptr));
    return gyre__dns_rank_address(&remote, source ? &local : nullptr);
}

static void each_rule_prefers_its_destination(void **) {
    /* The preferred destination and its source, followed by the other destination and its source.
     */
    static const char *const cases[][4] = {
        {"192.0.2.1:0", "192.0.2.2:0", "[2001:db8::1]:0", nullptr},                     /* rule 1 */
        {"192.0.2.1:0", "192.0.2.2:0", "[2001:db8::1]:0", "[fe80::1]:0"},               /* rule 2 */
        {"[2001:db8::1]:0", "[2001:db8::2]:0", "192.0.2.1:0", "169.254.0.9:0"},         /* rule 2 */
        {"192.0.2.1:0", "192.0.2.2:0", "[2001:db8::1]:0", "[fd00::2]:0"},               /* rule 5 */
        {"[2001:db8::1]:0", "[2001:db8::2]:0", "192.0.2.1:0", "192.0.2.2:0"},           /* rule 6 */
        {"192.0.2.1:0", "192.0.2.2:0", "[fd00::1]:0", "[fd00::2]:0"},                   /* rule 6 */
        {"[fe80::1]:0", "[fe80::2]:0", "[2001:db8::1]:0", "[2001:db8::2]:0"},           /* rule 8 */
        {"[2001:db8::1]:0", "[2001:db8::2]:0", "[2001:db8:1::1]:0", "[2001:db8::2]:0"}, /* rule 9 */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_true(rank_address(cases[i][0], cases[i][1]) >
                    rank_address(cases[i][2], cases[i][3]));
}

static void round_robin_addresses_rank_equally(void **) {
    assert_int_equal(rank_address("192.0.2.1:0", "192.0.2.2:0"),
                     rank_address("198.51.100.1:0", "192.0.2.2:0"));
    assert_int_equal(rank_address("[2001:db8::3]:0", "[2001:db8::2]:0"),
                     rank_address("[2001:db8::ff00]:0", "[2001:db8::2]:0"));
}

static void a_sort_uses_the_cached_ranks_and_may_exceed_the_cache(void **) {
    gyre__dns_rank_cache cache = {};
    gyre_address addresses[GYRE__DNS_RANK_CACHE_CAPACITY + 1];
    char text[GYRE_ADDRESS_TEXT_SIZE];
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        (void)snprintf(text, sizeof text, "127.0.0.%zu:0", i + 1);
        assert_ok(gyre_address_parse(&addresses[i], text, nullptr));
    }
    assert_ok(gyre__dns_sort_addresses(&cache, addresses, COUNT_OF(addresses)));
    assert_int_equal(cache.count, GYRE__DNS_RANK_CACHE_CAPACITY);
    assert_string_equal(gyre_address_host(&addresses[0], text), "127.0.0.1");
    cache.entries[4].rank++;
    assert_ok(gyre__dns_sort_addresses(&cache, addresses, COUNT_OF(addresses)));
    assert_string_equal(gyre_address_host(&addresses[0], text), "127.0.0.5");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(the_file_gives_the_domains_and_their_order, clear_environment),
        cmocka_unit_test_setup(the_environment_overrides_the_file, clear_environment),
        cmocka_unit_test_setup(a_domain_that_makes_the_name_too_long_is_skipped, clear_environment),
        cmocka_unit_test(the_copy_of_the_hosts_file_never_hides_an_entry),
        cmocka_unit_test(each_rule_prefers_its_destination),
        cmocka_unit_test(round_robin_addresses_rank_equally),
        cmocka_unit_test(a_sort_uses_the_cached_ranks_and_may_exceed_the_cache),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
