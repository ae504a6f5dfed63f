/* Peers that are rejected, and the error code for each cause. */
#include "tls/pair.h"

#include <openssl/err.h>

static void a_certificate_outside_its_validity_period_is_rejected(void **state) {
    tls_pair *pair = *state;
    for (int days = -3; days <= 3; days += 6) {
        pair->leaf = create_certificate((certificate_request){.subject = "server",
                                                              .names = "DNS:localhost",
                                                              .issuer = &pair->ca,
                                                              .days_from_now = days});
        tls_pair_reset(pair);
        tls_pair_connect(pair);
        assert_events(pair->client, "error GYRE_ECERTEXPIRED\n");
    }
    assert_logged(pair, "TLS with localhost failed: certificate has expired");
    assert_logged(pair, "not yet valid");
    assert_int_equal(ERR_peek_error(), 0);
}

static void a_certificate_for_another_host_is_rejected(void **state) {
    tls_pair *pair = *state;
    pair->leaf =
        tls_issue_certificate(pair, "server", "DNS:*.example.test,DNS:w*.other.test,IP:::1");
    const char *mismatching_hosts[] = {"localhost",      "example.test",  "a.b.example.test",
                                       "www.other.test", "127.0.0.1:443", "[::2]"};
    for (size_t i = 0; i < COUNT_OF(mismatching_hosts); i++) {
        pair->client.host = mismatching_hosts[i];
        tls_pair_connect(pair);
        assert_events(pair->client, "error GYRE_ECERTNAME\n");
    }
    const char *matching_hosts[] = {"a.example.test", "::1", "[::1]", "[::1]:443", "::1%lo"};
    for (size_t i = 0; i < COUNT_OF(matching_hosts); i++) {
        pair->client.host = matching_hosts[i];
        tls_pair_establish(pair);
    }
}

static void a_common_name_without_an_alternative_name_is_rejected(void **state) {
    tls_pair *pair = *state;
    const char *alternative_names[] = {nullptr, "IP:127.0.0.1"};
    for (size_t i = 0; i < COUNT_OF(alternative_names); i++) {
        pair->leaf = tls_issue_certificate(pair, "localhost", alternative_names[i]);
        tls_pair_reset(pair);
        tls_pair_connect(pair);
        assert_events(pair->client, "error GYRE_ECERTNAME\n");
    }
    assert_logged(pair, "has no subjectAltName");
}

static void a_host_that_would_disable_the_name_check_is_invalid(void **state) {
    tls_pair *pair = *state;
    const char *invalid_hosts[] = {nullptr,        "", ".", "[]", ".example.test", ":443",
                                   "unix:/run/app"};
    for (size_t i = 0; i < COUNT_OF(invalid_hosts); i++) {
        pair->client.host = invalid_hosts[i];
        assert_status(tls_endpoint_open(pair, &pair->client, tls_add_handler), -EINVAL);
    }
}

static void an_untrusted_issuer_is_rejected(void **state) {
    tls_pair *pair = *state;
    spy done = {};
    pair->client_options.ca_pem = nullptr;
    tls_pair_open(pair);
    assert_ok(tls_write_text_with_completion(&pair->client, "secret", &done));
    tls_pair_exchange(pair);
    assert_events(pair->client, "error GYRE_ECERTISSUER\n");
    assert_events(pair->server, "error GYRE_ECERTISSUER\n");
    gyre_test_channel_end_input(pair->client.test);
    assert_status(tls_get_close_status(&pair->client), GYRE_ECERTISSUER);
    assert_status(done.status, GYRE_ECERTISSUER);

    tls_pair_reset(pair);
    pair->client_options.verify = GYRE_TLS_VERIFY_NOTHING;
    pair->client.host = nullptr;
    tls_pair_establish(pair);
    assert_null(tls_get_info(&pair->client).peer_subject);
}

static void a_client_without_a_valid_certificate_is_rejected(void **state) {
    tls_pair *pair = *state;
    pair->server_options.ca_pem = pair->ca.certificate;
    FOR_EACH_VERSION(pair) {
        tls_pair_connect(pair);
        assert_events(pair->server, "error GYRE_ECERT\n");
    }
    pair->client_options.max_version = 0;
    pair->server_options.verify = GYRE_TLS_VERIFY_IF_GIVEN;
    tls_pair_establish(pair);

    tls_pair_reset(pair);
    test_certificate self_signed =
        create_certificate((certificate_request){.subject = "self-signed", .names = "DNS:a.test"});
    pair->client_options.identity = tls_get_identity(&self_signed);
    tls_pair_connect(pair);
    assert_events(pair->server, "error GYRE_ECERTISSUER\n");
    assert_events(pair->client, HANDSHAKE_EVENTS "error GYRE_ECERTISSUER\n");
}

static void a_version_below_the_minimum_is_rejected(void **state) {
    tls_pair *pair = *state;
    pair->server_options.min_version = GYRE_TLS_1_3;
    pair->client_options.max_version = GYRE_TLS_1_2;
    tls_pair_connect(pair);
    assert_events(pair->server, "error GYRE_ETLS\n");
    assert_logged(pair, "unsupported protocol");
}

static void plaintext_http_is_rejected(void **state) {
    tls_pair *pair = *state;
    assert_ok(tls_endpoint_open(pair, &pair->server, tls_add_handler));
    gyre_test_channel_feed_text(pair->server.test, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    assert_events(pair->server, "error GYRE_EPLAINHTTP\n");
    assert_true(gyre_test_channel_output_ended(pair->server.test));
}

static void a_modified_record_is_rejected(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    tls_write_text(&pair->client, "good");
    gyre_test_channel_run(pair->client.test);
    tls_write_text(&pair->client, "bad");
    gyre_test_channel_run(pair->client.test);
    char bytes[256];
    size_t size = 0;
    const char *sent = gyre_test_channel_output(pair->client.test, &size);
    memcpy(bytes, sent, size);
    bytes[size - 1] ^= 1;
    gyre_test_channel_feed(pair->server.test, bytes, size);
    assert_events(pair->server, "read good\nerror GYRE_ETLS\n");
    assert_logged(pair, "bad record mac");
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_certificate_outside_its_validity_period_is_rejected),
        tls_pair_test(a_certificate_for_another_host_is_rejected),
        tls_pair_test(a_common_name_without_an_alternative_name_is_rejected),
        tls_pair_test(a_host_that_would_disable_the_name_check_is_invalid),
        tls_pair_test(an_untrusted_issuer_is_rejected),
        tls_pair_test(a_client_without_a_valid_certificate_is_rejected),
        tls_pair_test(a_version_below_the_minimum_is_rejected),
        tls_pair_test(plaintext_http_is_rejected),
        tls_pair_test(a_modified_record_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
