/* The expiry of ticket keys and of sessions. */
#include "tls/pair.h"

#include <time.h>

/* Returns whether a connection at `time` resumes its session. The clock of each new test channel
 * restarts. */
static bool connect_and_check_resumption(tls_pair *pair, int64_t time) {
    tls_pair_open(pair);
    gyre_test_channel_advance(pair->server.test, time);
    tls_pair_exchange(pair);
    return tls_get_info(&pair->server).resumed;
}

static void a_ticket_key_is_rotated_and_later_erased(void **state) {
    tls_pair *pair = *state;
    pair->server_options.handshake_timeout = GYRE_FOREVER;
    FOR_EACH_VERSION(pair) {
        assert_false(connect_and_check_resumption(pair, 0));
        assert_true(connect_and_check_resumption(pair, GYRE_HOURS(1)));
        assert_true(connect_and_check_resumption(pair, GYRE_HOURS(3)));
        assert_false(connect_and_check_resumption(pair, GYRE_HOURS(7)));
        assert_true(connect_and_check_resumption(pair, GYRE_HOURS(7)));
    }
}

static void a_session_does_not_outlive_the_certificate(void **state) {
    tls_pair *pair = *state;
    test_certificate alice = tls_issue_certificate(pair, "alice", "DNS:alice.test");
    pair->client_options.identity = tls_get_identity(&alice);
    pair->server_options.ca_pem = pair->ca.certificate;
    for (int is_server = 0; is_server < 2; is_server++) {
        const tls_endpoint *verifier = is_server ? &pair->server : &pair->client;
        FOR_EACH_VERSION(pair) {
            tls_pair_establish(pair);
            SSL_CTX *ssl_ctx = SSL_get_SSL_CTX(gyre_tls_native(verifier->channel));
            time_t in_a_century = time(nullptr) + 100L * 365 * 24 * 3600;
            X509_VERIFY_PARAM_set_time(SSL_CTX_get0_param(ssl_ctx), in_a_century);
            tls_pair_connect(pair);
            assert_events(*verifier, "error GYRE_ECERTEXPIRED\n");
        }
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_ticket_key_is_rotated_and_later_erased),
        tls_pair_test(a_session_does_not_outlive_the_certificate),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
