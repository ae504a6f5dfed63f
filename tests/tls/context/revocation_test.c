/* CRLs in `ca_file` or `ca_pem`. */
#include "tls/pair.h"

static void assert_client_events(tls_pair *pair, pem_bundle roots, const char *expected) {
    pair->client_options.ca_pem = roots.text;
    tls_pair_reset(pair);
    tls_pair_connect(pair);
    assert_events(pair->client, expected);
}

static void a_revoked_server_is_rejected(void **state) {
    tls_pair *pair = *state;
    test_crl crl = create_crl(&pair->ca, &pair->leaf, 0);
    assert_client_events(pair, tls_join_pem(crl.pem, pair->ca.certificate),
                         "error GYRE_ECERTREVOKED\n");
    assert_events(pair->server, "error GYRE_ECERTREVOKED\n");
    assert_logged(pair, "certificate revoked");
}

static void a_revoked_client_is_rejected(void **state) {
    tls_pair *pair = *state;
    test_certificate alice = tls_issue_certificate(pair, "alice", "DNS:alice.test");
    test_certificate bob = tls_issue_certificate(pair, "bob", "DNS:bob.test");
    test_crl crl = create_crl(&pair->ca, &bob, 0);
    pem_bundle roots = tls_join_pem(pair->ca.certificate, crl.pem);
    pair->server_options.ca_pem = roots.text;
    FOR_EACH_VERSION(pair) {
        pair->client_options.identity = tls_get_identity(&alice);
        tls_pair_establish(pair);
        assert_string_equal(tls_get_info(&pair->server).peer_subject, "CN=alice");
        tls_pair_reset(pair);
        pair->client_options.identity = tls_get_identity(&bob);
        tls_pair_connect(pair);
        assert_events(pair->server, "error GYRE_ECERTREVOKED\n");
    }
}

static void a_revoked_intermediate_is_rejected_even_if_it_is_trusted(void **state) {
    tls_pair *pair = *state;
    test_certificate upper = tls_issue_certificate(pair, "upper", nullptr);
    test_certificate lower = tls_issue_certificate_from(&upper, "lower", nullptr);
    test_certificate leaf = tls_issue_certificate_from(&lower, "leaf", "DNS:localhost");
    static pem_bundle chain;
    chain = tls_join_pem(leaf.certificate, lower.certificate, upper.certificate, leaf.key);
    pair->server_options.identity = (gyre_tls_identity){.certificate_pem = chain.text};
    const char *root = pair->ca.certificate;
    for (int is_revoked = 1; is_revoked >= 0; is_revoked--) {
        test_crl crl = create_crl(&pair->ca, is_revoked ? &upper : nullptr, 0);
        const char *expected = is_revoked ? "error GYRE_ECERTREVOKED\n" : HANDSHAKE_EVENTS;
        assert_client_events(pair, tls_join_pem(root, crl.pem), expected);
        assert_client_events(pair, tls_join_pem(upper.certificate, crl.pem), expected);
        assert_client_events(
            pair, tls_join_pem(root, upper.certificate, lower.certificate, crl.pem), expected);
    }
}

/* OpenSSL selects one CRL for each issuer, and so skips a delta CRL or a second partition. */
static void every_crl_of_an_issuer_is_checked(void **state) {
    tls_pair *pair = *state;
    test_crl revoking_crl = create_crl(&pair->ca, &pair->leaf, 0);
    test_crl empty_crl = create_crl(&pair->ca, nullptr, 0);
    const char *root = pair->ca.certificate, *expected = "error GYRE_ECERTREVOKED\n";
    assert_client_events(pair, tls_join_pem(root, revoking_crl.pem, empty_crl.pem), expected);
    assert_client_events(pair, tls_join_pem(root, empty_crl.pem, revoking_crl.pem), expected);
}

static void an_issuer_without_a_crl_is_accepted(void **state) {
    tls_pair *pair = *state;
    test_certificate other = create_certificate((certificate_request){.subject = "other"});
    test_crl same_serial = create_crl(&other, &pair->leaf, 0);
    assert_client_events(pair,
                         tls_join_pem(pair->ca.certificate, other.certificate, same_serial.pem),
                         HANDSHAKE_EVENTS);
    assert_string_equal(tls_get_info(&pair->client).peer_subject, "CN=server");
}

static void an_expired_crl_rejects_its_issuers_certificates(void **state) {
    tls_pair *pair = *state;
    test_crl crl = create_crl(&pair->ca, nullptr, -3);
    assert_client_events(pair, tls_join_pem(pair->ca.certificate, crl.pem), "error GYRE_ECERT\n");
    assert_logged(pair, "CRL has expired");
}

static void a_crl_with_an_invalid_signature_rejects_its_issuers_certificates(void **state) {
    tls_pair *pair = *state;
    test_certificate same_name = create_certificate((certificate_request){.subject = "authority"});
    test_crl crl = create_crl(&same_name, nullptr, 0);
    assert_client_events(pair, tls_join_pem(pair->ca.certificate, crl.pem), "error GYRE_ECERT\n");
    assert_logged(pair, "CRL signature failure");
}

static void a_corrupt_crl_fails_to_load(void **state) {
    tls_pair *pair = *state;
    test_crl crl = create_crl(&pair->ca, nullptr, 0);
    memset(strchr(crl.pem, '\n') + 1, 'A', 32);
    pem_bundle roots = tls_join_pem(pair->ca.certificate, crl.pem);
    pair->client_options.ca_pem = roots.text;
    assert_status(gyre_tls_client_new(&pair->client_options, &pair->client.tls), GYRE_ECERT);
    assert_logged(pair, "CRL 1 in the PEM text is damaged");
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_revoked_server_is_rejected),
        tls_pair_test(a_revoked_client_is_rejected),
        tls_pair_test(a_revoked_intermediate_is_rejected_even_if_it_is_trusted),
        tls_pair_test(every_crl_of_an_issuer_is_checked),
        tls_pair_test(an_issuer_without_a_crl_is_accepted),
        tls_pair_test(an_expired_crl_rejects_its_issuers_certificates),
        tls_pair_test(a_crl_with_an_invalid_signature_rejects_its_issuers_certificates),
        tls_pair_test(a_corrupt_crl_fails_to_load),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
