#include "codec/framing_fixture.h"

#include <gyre/proxy_protocol.h>
#include <stdio.h>

#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define OWN_ADDRESSES "192.0.2.2:2 192.0.2.1:1"

/* Emits the channel's addresses at `active` as the first input. */
static void emit_addresses(gyre_context *context) {
    gyre_address peer, local;
    char text[2][GYRE_ADDRESS_TEXT_SIZE], line[sizeof text + 2];
    gyre_channel_peer_address(gyre_context_channel(context), &peer);
    gyre_channel_local_address(gyre_context_channel(context), &local);
    snprintf(line, sizeof line, "%s %s|", gyre_address_format(&peer, text[0]),
             gyre_address_format(&local, text[1]));
    gyre_context_pass_active(context);
    gyre_context_emit(
        context, gyre_message_of(&gyre_buffer_type, gyre_buffer_copy(nullptr, line, strlen(line))));
}

static int set_up(gyre_channel *channel, void *options) {
    static const gyre_handler address_reporter = {.active = emit_addresses};
    int error = gyre_pipeline_add(channel, &address_reporter, nullptr);
    return error ? error : gyre_proxy_protocol_add(channel, options);
}

static void assert_header_events(int version, const char *input, size_t size, const char *events) {
    gyre_proxy_protocol_options options = {.version = version};
    assert_every_split((gyre_test_options){.setup = set_up, .arg = &options, .join_reads = true},
                       input, size, events);
}

#define assert_accepted(header, addresses)                                                         \
    assert_header_events(0, BYTES(header "rest"), "active\nread " addresses "|rest\n" ENDED)
#define assert_malformed(header) assert_header_events(0, BYTES(header), FAILED(EMALFORMED))

static void version_1_sets_the_addresses(void **) {
    assert_accepted("PROXY TCP4 10.0.0.1 10.0.0.2 65535 0\r\n", "10.0.0.1:65535 10.0.0.2:0");
    assert_accepted("PROXY TCP6 2001:DB8::1 ::1 5 6\r\n", "[2001:db8::1]:5 [::1]:6");
    assert_accepted("PROXY UNKNOWN\r\n", OWN_ADDRESSES);
    assert_accepted("PROXY UNKNOWN any thing\r\n", OWN_ADDRESSES);
}

static void version_1_is_strict(void **) {
    assert_malformed("G");
    assert_malformed("POST");
    assert_malformed("PROXY \r\n");
    assert_malformed("PROXY TCP4 10.0.0.1 10.0.0.2 1 2\n");
    assert_malformed("PROXY TCP4 10.0.0.1 10.0.0.2 1 2 \r\n");
    assert_malformed("PROXY TCP4 10.0.0.1 10.0.0.2 1 2\0\r\n");
    assert_malformed("PROXY TCP4 10.0.0.1 10.0.0.2 1 02\r\n");
    assert_malformed("PROXY TCP4 10.0.0.1 10.0.0.2 1 +2\r\n");
    assert_malformed("PROXY TCP4 10.0.0.1 10.0.0.2 1 65536\r\n");
    assert_malformed("PROXY TCP4 10.0.0.01 10.0.0.2 1 2\r\n");
    assert_malformed("PROXY TCP6 10.0.0.1 10.0.0.2 1 2\r\n");
    assert_malformed("PROXY UDP6 ::1 ::1 1 2\r\n");
}

static void a_line_has_107_bytes_at_most(void **) {
    char line[128];
    snprintf(line, sizeof line, "%-105s\r\n", "PROXY UNKNOWN");
    assert_header_events(0, line, 107, "active\nread " OWN_ADDRESSES "|\n" ENDED);
    snprintf(line, sizeof line, "%-106s\r\n", "PROXY UNKNOWN");
    assert_header_events(0, line, 107, FAILED(EMALFORMED));
}

static void version_2_sets_the_addresses_and_skips_tlvs(void **) {
    assert_accepted(V2 "\x21\x11\0\x10\1\2\3\4\5\6\7\x08\1\0\0\x50\4\0\1x",
                    "1.2.3.4:256 5.6.7.8:80");
    assert_accepted(V2 "\x21\x21\0\x24"
                       "\x20\1\0\0\0\0\0\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\0\5\0\6",
                    "[2001::1]:5 [::1]:6");
    assert_accepted(V2 "\x20\xff\0\2xx", OWN_ADDRESSES);
    assert_accepted(V2 "\x21\0\0\0", OWN_ADDRESSES);
    char unix_header[16 + 216] = V2 "\x21\x31\0\xd8/a";
    unix_header[16 + 108 + 1] = 'b';
    assert_header_events(0, unix_header, sizeof unix_header,
                         "active\nread unix:/a unix:@b|\n" ENDED);
}

static void version_2_is_strict(void **) {
    assert_malformed("\r\n\r\nx");
    assert_malformed(V2 "\x11\0\0\0");
    assert_malformed(V2 "\x22\0\0\0");
    assert_malformed(V2 "\x21\x41\0\0");
    assert_malformed(V2 "\x21\x03\0\0");
    assert_malformed(V2 "\x21\x11\0\x0bxxxxxxxxxxxx");
    assert_header_events(0, BYTES(V2 "\x21\x11\xff\xffx"), FAILED(ETRUNCATED));
}

static void one_version_can_be_required(void **) {
    assert_header_events(2, BYTES("PROXY UNKNOWN\r\n"), FAILED(EMALFORMED));
    assert_header_events(1, BYTES(V2 "\x20\0\0\0"), FAILED(EMALFORMED));
}

static void a_connection_without_input_closes_without_events(void **) {
    assert_header_events(0, BYTES(""), "");
}

static void the_deadline_runs_from_the_start_to_the_end_of_the_header(void **) {
    const char *inputs[] = {"", "PROXY UNK", "PROXY UNKNOWN\r\n"};
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        log_capture log = {};
        gyre_test_channel *test = nullptr;
        gyre_test_options options = {
            .setup = set_up, .record = true, .logger = get_logger_interface(&log)};
        assert_ok(gyre_test_channel_new(&options, &test));
        gyre_test_channel_advance(test, GYRE_SECONDS(10) - 1);
        assert_events(test, "");
        gyre_test_channel_feed_text(test, inputs[i]);
        gyre_test_channel_advance(test, 1);
        assert_events(test, i < 2 ? FAILED(EFRAMETIMEOUT) : "active\nread " OWN_ADDRESSES "|\n");
        gyre_test_channel_free(test);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_sets_the_addresses),
        cmocka_unit_test(version_1_is_strict),
        cmocka_unit_test(a_line_has_107_bytes_at_most),
        cmocka_unit_test(version_2_sets_the_addresses_and_skips_tlvs),
        cmocka_unit_test(version_2_is_strict),
        cmocka_unit_test(one_version_can_be_required),
        cmocka_unit_test(a_connection_without_input_closes_without_events),
        cmocka_unit_test(the_deadline_runs_from_the_start_to_the_end_of_the_header),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
