/* A session is resumed only under a verification that it passes, and by the same identity. */
#include "tls/pair.h"

static int share_ticket_keys(SSL_CTX *ssl_ctx, void *) {
    unsigned char keys[80] = {1};
    SSL_CTX_set_tlsext_ticket_key_evp_cb(ssl_ctx, nullptr);
    return SSL_CTX_set_tlsext_ticket_keys(ssl_ctx, keys, sizeof keys) ? 0 : GYRE_ETLS;
}

static void reload_server(tls_pair *pair) {
    assert_ok(gyre_tls_reload(pair->server.tls, &pair->server_options));
}

static void assert_resumes(tls_pair *pair) {
    tls_pair_establish(pair);
    assert_true(tls_get_info(&pair->server).resumed);
}

/* A client sends its hello as soon as its channel is open, so native settings belong in `setup`. */
static test_certificate native_root;
static const test_certificate *native_identity;

static int add_tls_with_root(gyre_channel *channel, void *arg) {
    assert_ok(tls_add_handler(channel, arg));
    X509_STORE *store = X509_STORE_new();
    X509 *certificate = certificate_parse(&native_root);
    assert_true(X509_STORE_add_cert(store, certificate));
    assert_true(SSL_set0_verify_cert_store(gyre_tls_native(channel), store));
    X509_free(certificate);
    return 0;
}

static int add_tls_with_identity(gyre_channel *channel, void *arg) {
    assert_ok(tls_add_handler(channel, arg));
    if (!native_identity) return 0;
    X509 *certificate = certificate_parse(native_identity);
    EVP_PKEY *key = certificate_parse_key(native_identity);
    assert_true(SSL_use_cert_and_key(gyre_tls_native(channel), certificate, key, nullptr, 1));
    EVP_PKEY_free(key);
    X509_free(certificate);
    return 0;
}

static void require_certificate(SSL *ssl) {
    SSL_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
}

static void an_anonymous_ticket_fails_where_a_certificate_is_required(void **state) {
    tls_pair *pair = *state;
    pair->server_options.configure = share_ticket_keys;
    FOR_EACH_VERSION(pair) {
        pair->server_options.ca_pem = nullptr;
        tls_pair_establish(pair);
        reload_server(pair);
        assert_resumes(pair);
        pair->server_options.ca_pem = pair->ca.certificate;
        reload_server(pair);
        tls_pair_connect(pair);
        assert_events(pair->server, "error GYRE_ECERT\n");
    }
}

static void an_anonymous_ticket_fails_on_a_channel_that_requires_a_certificate(void **state) {
    tls_pair *pair = *state;
    pair->server_options.ca_pem = pair->ca.certificate;
    pair->server_options.verify = GYRE_TLS_VERIFY_IF_GIVEN;
    FOR_EACH_VERSION(pair) {
        tls_pair_establish(pair);
        assert_resumes(pair);
        tls_pair_open(pair);
        require_certificate(gyre_tls_native(pair->server.channel));
        tls_pair_exchange(pair);
        assert_events(pair->server, "error GYRE_ECERT\n");
    }
}

static int require_certificate_for_name(SSL *ssl, int *, void *) {
    require_certificate(ssl);
    return SSL_TLSEXT_ERR_OK;
}

/* OpenSSL accepts the ticket before it calls the SNI callback. */
static void an_anonymous_ticket_fails_if_the_sni_callback_requires_a_certificate(void **state) {
    tls_pair *pair = *state;
    FOR_EACH_VERSION(pair) {
        tls_pair_establish(pair);
        SSL_CTX *ssl_ctx = SSL_get_SSL_CTX(gyre_tls_native(pair->server.channel));
        SSL_CTX_set_tlsext_servername_callback(ssl_ctx, require_certificate_for_name);
        tls_pair_connect(pair);
        assert_events(pair->server, "error GYRE_ECERT\n");
    }
}

static void a_client_that_was_never_asked_for_its_certificate_is_asked(void **state) {
    tls_pair *pair = *state;
    test_certificate alice = tls_issue_certificate(pair, "alice", "DNS:alice.test");
    pair->client_options.identity = tls_get_identity(&alice);
    pair->server_options.configure = share_ticket_keys;
    tls_pair_establish(pair);
    pair->server_options.ca_pem = pair->ca.certificate;
    pair->server_options.verify = GYRE_TLS_VERIFY_IF_GIVEN;
    reload_server(pair);
    tls_pair_establish(pair);
    assert_non_null(tls_get_info(&pair->server).peer_subject);
}

static void a_ticket_fails_once_its_root_is_removed_or_its_issuer_revoked(void **state) {
    tls_pair *pair = *state;
    test_certificate other_root = create_certificate((certificate_request){.subject = "other"});
    test_certificate issuer = tls_issue_certificate(pair, "intermediate", nullptr);
    test_certificate alice = tls_issue_certificate_from(&issuer, "alice", "DNS:alice.test");
    pem_bundle chain = tls_join_pem(alice.certificate, issuer.certificate, alice.key);
    test_crl crl = create_crl(&pair->ca, &issuer, 0);
    pem_bundle with_crl = tls_join_pem(pair->ca.certificate, crl.pem);
    pair->client_options.identity.certificate_pem = chain.text;
    pair->server_options.configure = share_ticket_keys;
    const char *cases[][2] = {{other_root.certificate, "error GYRE_ECERTISSUER\n"},
                              {with_crl.text, "error GYRE_ECERTREVOKED\n"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        FOR_EACH_VERSION(pair) {
            pair->server_options.ca_pem = pair->ca.certificate;
            tls_pair_establish(pair);
            assert_resumes(pair);
            assert_resumes(pair);
            pair->server_options.ca_pem = cases[i][0];
            reload_server(pair);
            tls_pair_connect(pair);
            assert_events(pair->server, cases[i][1]);
        }
    }
}

static void a_session_fails_on_a_channel_with_other_roots(void **state) {
    tls_pair *pair = *state;
    native_root = create_certificate((certificate_request){.subject = "other"});
    test_certificate alice = tls_issue_certificate(pair, "alice", "DNS:alice.test");
    pair->client_options.identity = tls_get_identity(&alice);
    pair->server_options.ca_pem = pair->ca.certificate;
    tls_endpoint *endpoints[] = {&pair->server, &pair->client};
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        FOR_EACH_VERSION(pair) {
            tls_pair_establish(pair);
            assert_ok(tls_endpoint_open(pair, endpoints[i], add_tls_with_root));
            assert_ok(tls_endpoint_open(pair, endpoints[1 - i], tls_add_handler));
            tls_pair_exchange(pair);
            assert_events(*endpoints[i], "error GYRE_ECERTISSUER\n");
        }
    }
}

static void a_session_is_reused_only_with_the_same_client_certificate(void **state) {
    tls_pair *pair = *state;
    test_certificate alice = tls_issue_certificate(pair, "alice", "DNS:alice.test");
    test_certificate bob = tls_issue_certificate(pair, "bob", "DNS:bob.test");
    pair->server_options.ca_pem = pair->ca.certificate;
    pair->server_options.verify = GYRE_TLS_VERIFY_IF_GIVEN;
    const struct {
        const test_certificate *identity;
        const char *expected_subject;
        bool is_resumed;
    } connections[] = {{&alice, "CN=alice", false},
                       {&bob, "CN=bob", false},
                       {nullptr, "none", false},
                       {&alice, "CN=alice", true},
                       {&bob, "CN=bob", true}};
    FOR_EACH_VERSION(pair) {
        for (size_t i = 0; i < COUNT_OF(connections); i++) {
            native_identity = connections[i].identity;
            assert_ok(tls_endpoint_open(pair, &pair->server, tls_add_handler));
            assert_ok(tls_endpoint_open(pair, &pair->client, add_tls_with_identity));
            tls_pair_exchange(pair);
            gyre_tls_info info = tls_get_info(&pair->server);
            assert_string_equal(info.peer_subject ? info.peer_subject : "none",
                                connections[i].expected_subject);
            assert_int_equal(info.resumed, connections[i].is_resumed);
        }
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(an_anonymous_ticket_fails_where_a_certificate_is_required),
        tls_pair_test(an_anonymous_ticket_fails_on_a_channel_that_requires_a_certificate),
        tls_pair_test(an_anonymous_ticket_fails_if_the_sni_callback_requires_a_certificate),
        tls_pair_test(a_client_that_was_never_asked_for_its_certificate_is_asked),
        tls_pair_test(a_ticket_fails_once_its_root_is_removed_or_its_issuer_revoked),
        tls_pair_test(a_session_fails_on_a_channel_with_other_roots),
        tls_pair_test(a_session_is_reused_only_with_the_same_client_certificate),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
