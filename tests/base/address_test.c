#include "support/test.h"
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

static void parsed_addresses_are_formatted_in_canonical_form(void **state) {
    static const struct {
        const char *input, *expected_text;
        gyre_address_kind kind;
        uint16_t port;
    } cases[] = {
        {" 127.0.0.1:80\n", "127.0.0.1:80", GYRE_ADDRESS_IPV4, 80},
        {"[0:0::1]:65535", "[::1]:65535", GYRE_ADDRESS_IPV6, 65535},
        {"[fe80::1%lo]:1", "[fe80::1%lo]:1", GYRE_ADDRESS_IPV6, 1},
        {"[fe80::1%999999]:1", "[fe80::1%999999]:1", GYRE_ADDRESS_IPV6, 1},
        {"[::ffff:10.0.0.1]:2", "10.0.0.1:2", GYRE_ADDRESS_IPV4, 2},
        {"my_host-1.example.:443", "my_host-1.example.:443", GYRE_ADDRESS_NAME, 443},
        {"*:0", ":0", GYRE_ADDRESS_ANY, 0},
        {"unix:8080", "unix:8080", GYRE_ADDRESS_NAME, 8080},
        {"unix:./8080", "unix:./8080", GYRE_ADDRESS_UNIX, 0},
        {"unix:/run/a:b", "unix:/run/a:b", GYRE_ADDRESS_UNIX, 0},
        {"unix:@a\nb", "unix:@a?b", GYRE_ADDRESS_UNIX, 0},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_address address, copy;
        char text[GYRE_ADDRESS_TEXT_SIZE];
        socklen_t size = 0;
        assert_ok(gyre_address_parse(&address, cases[i].input, nullptr));
        assert_string_equal(gyre_address_format(&address, text), cases[i].expected_text);
        assert_int_equal(gyre_address_get_kind(&address), cases[i].kind);
        assert_int_equal(gyre_address_port(&address), cases[i].port);
        const struct sockaddr *socket_address = gyre_address_sockaddr(&address, &size);
        assert_int_equal(socket_address != nullptr, cases[i].kind <= GYRE_ADDRESS_UNIX);
        if (!socket_address) continue;
        assert_ok(gyre_address_from_sockaddr(&copy, socket_address, size));
        assert_string_equal(gyre_address_format(&copy, text), cases[i].expected_text);
    }
}

static void assert_parse_fails(const char *text, const char *expected_reason) {
    gyre_address address = {};
    const char *reason = nullptr;
    assert_status(gyre_address_parse(&address, text, &reason), GYRE_EADDRESS);
    if (!strstr(reason, expected_reason))
        fail_msg("\"%s\": reason \"%s\" does not contain \"%s\"", text ? text : "", reason,
                 expected_reason);
    assert_int_equal(gyre_address_get_kind(&address), GYRE_ADDRESS_NONE);
}

static void an_invalid_address_reports_the_reason(void **state) {
    static const char *const cases[][2] = {
        {nullptr, "empty"},        {"8080", ":80"},           {"host", "missing"},
        {"host:", "missing"},      {"[::1]", "missing"},      {"::1:80", "brackets"},
        {"[::1:80", "[::1]:80"},   {"[]:80", "no IPv6"},      {"[::1%no-such]:80", "interface"},
        {"host:65536", "65535"},   {"host:-1", "65535"},      {"host:http", "65535"},
        {"010.0.0.1:80", "zeros"}, {"127.1:80", "four"},      {"a..b:80", "1 to 63"},
        {"a b:80", "ASCII"},       {"http://host:80", "URL"}, {"/run/app", "unix:"},
        {"unix:", "no path"},      {"unix:@", "no path"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) assert_parse_fails(cases[i][0], cases[i][1]);
}

static void the_longest_name_and_path_fit(void **state) {
    char name[300], input[320], text[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address address;
    (void)state;
    for (size_t i = 0; i < sizeof name; i++) name[i] = i % 60 == 59 ? '.' : 'a';
    (void)snprintf(input, sizeof input, "%.253s.:65535", name);
    assert_ok(gyre_address_parse(&address, input, nullptr));
    assert_string_equal(gyre_address_format(&address, text), input);
    (void)snprintf(input, sizeof input, "unix:%.107s", name);
    assert_ok(gyre_address_parse(&address, input, nullptr));
    assert_string_equal(gyre_address_format(&address, text), input);
    (void)snprintf(input, sizeof input, "%.254s:1", name);
    assert_parse_fails(input, "253");
    (void)snprintf(input, sizeof input, "unix:%.108s", name);
    assert_parse_fails(input, "107");
    (void)snprintf(input, sizeof input, "%.290s:1", name);
    assert_parse_fails(input, "too long");
}

static void unusual_socket_addresses_are_handled(void **state) {
    struct sockaddr_un unix_address = {.sun_family = AF_UNIX};
    const struct sockaddr *generic_address = (const struct sockaddr *)&unix_address;
    gyre_address address;
    char text[GYRE_ADDRESS_TEXT_SIZE];
    (void)state;
    assert_ok(
        gyre_address_from_sockaddr(&address, generic_address, sizeof unix_address.sun_family));
    assert_string_equal(gyre_address_format(&address, text), "unix:");
    memset(unix_address.sun_path, 'a', sizeof unix_address.sun_path);
    assert_ok(gyre_address_from_sockaddr(&address, generic_address, sizeof unix_address));
    assert_int_equal(strlen(gyre_address_host(&address, text)), sizeof unix_address.sun_path);
    unix_address.sun_family = AF_INET6;
    assert_status(gyre_address_from_sockaddr(&address, generic_address, 16), -EINVAL);
    unix_address.sun_family = AF_NETLINK;
    assert_status(gyre_address_from_sockaddr(&address, generic_address, 16), -EAFNOSUPPORT);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parsed_addresses_are_formatted_in_canonical_form),
        cmocka_unit_test(an_invalid_address_reports_the_reason),
        cmocka_unit_test(the_longest_name_and_path_fit),
        cmocka_unit_test(unusual_socket_addresses_are_handled),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
