/* The handshake, and the parameters that it negotiates. */
#include "tls/pair.h"

#include <openssl/err.h>

static void both_versions_transfer_data_in_both_directions(void **state) {
    tls_pair *pair = *state;
    FOR_EACH_VERSION(pair) {
        tls_pair_establish(pair);
        tls_write_text(&pair->client, "ping");
        tls_write_text(&pair->server, "pong");
        tls_pair_exchange(pair);
        assert_events(pair->server, "read ping\n");
        assert_events(pair->client, "read pong\n");
        gyre_tls_info info = tls_get_info(&pair->server);
        assert_int_equal(info.version, pair->client_options.max_version);
        assert_non_null(strstr(info.cipher, "GCM"));
        assert_string_equal(info.server_name, "localhost");
        assert_null(info.peer_subject);
        assert_string_equal(tls_get_info(&pair->client).peer_subject, "CN=server");
    }
}

static void a_handshake_may_arrive_one_byte_at_a_time(void **state) {
    tls_pair *pair = *state;
    FOR_EACH_VERSION(pair) {
        tls_pair_open(pair);
        assert_true(gyre_channel_is_secure(pair->client.channel));
        tls_write_text(&pair->client, "early");
        tls_pair_exchange_in_chunks(pair, 1);
        assert_events(pair->server, HANDSHAKE_EVENTS "read early\n");
    }
}

/* A handshake is too slow to split at every offset. The previous test already ends a read at each
 * offset. */
enum { STRIDE = 13 };

static size_t transfer_in_two_reads(const tls_endpoint *source, const tls_endpoint *destination,
                                    size_t split_offset) {
    size_t size = 0;
    const char *bytes = gyre_test_channel_output(source->test, &size);
    if (size)
        gyre_test_channel_feed(destination->test, bytes, size < split_offset ? size : split_offset);
    if (size > split_offset)
        gyre_test_channel_feed(destination->test, bytes + split_offset, size - split_offset);
    return size;
}

static void each_flight_may_be_split_in_two(void **state) {
    tls_pair *pair = *state;
    pair->client_options.sessions = GYRE_OFF;
    pair->client_options.verify = GYRE_TLS_VERIFY_NOTHING;
    FOR_EACH_VERSION(pair) {
        for (size_t split_offset = 1, max_flight_size = split_offset + 1;
             split_offset < max_flight_size; split_offset += STRIDE) {
            tls_pair_open(pair);
            tls_write_text(&pair->client, "early");
            for (int flight = 0; flight < 3; flight++) {
                transfer_in_two_reads(&pair->client, &pair->server, split_offset);
                size_t size = transfer_in_two_reads(&pair->server, &pair->client, split_offset);
                if (size > max_flight_size) max_flight_size = size;
            }
            assert_events(pair->server, HANDSHAKE_EVENTS "read early\n");
        }
    }
}

static void the_server_selects_its_preferred_protocol_or_rejects_the_client(void **state) {
    tls_pair *pair = *state;
    pair->server_options.protocols = "h2, http/1.1";
    pair->client_options.protocols = "http/1.1,h2";
    tls_pair_establish(pair);
    assert_string_equal(tls_get_info(&pair->client).protocol, "h2");
    assert_string_equal(tls_get_info(&pair->server).protocol, "h2");

    tls_pair_reset(pair);
    pair->client_options.protocols = nullptr;
    tls_pair_establish(pair);
    assert_null(tls_get_info(&pair->server).protocol);

    tls_pair_reset(pair);
    pair->client_options.protocols = "imap";
    tls_pair_connect(pair);
    assert_events(pair->client, "error GYRE_ETLS\n");
    assert_true(log_contains(&pair->fixture->log, "no application protocol"));
}

static int add_handler_preferring_h2(gyre_channel *channel, void *endpoint) {
    assert_status(gyre_tls_prefer_protocol(channel, "h2", nullptr), -ENOENT);
    assert_ok(tls_add_handler(channel, endpoint));
    assert_status(gyre_tls_prefer_protocol(channel, "", nullptr), -EINVAL);
    return gyre_tls_prefer_protocol(channel, "h2", nullptr);
}

static void a_server_channel_prefers_a_protocol_to_those_of_its_options(void **state) {
    static const struct {
        const char *server, *client, *expected;
    } cases[] = {{nullptr, "http/1.1,h2", "h2"},
                 {nullptr, "h2c,http/1.1", "none"},
                 {"http/1.1", "http/1.1,h2", "h2"},
                 {"http/1.1", "http/1.1", "http/1.1"}};
    tls_pair *pair = *state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        pair->server_options.protocols = cases[i].server;
        pair->client_options.protocols = cases[i].client;
        assert_ok(tls_endpoint_open(pair, &pair->server, add_handler_preferring_h2));
        assert_ok(tls_endpoint_open(pair, &pair->client, tls_add_handler));
        tls_pair_exchange(pair);
        const char *protocol = tls_get_info(&pair->client).protocol;
        assert_string_equal(protocol ? protocol : "none", cases[i].expected);
        assert_status(gyre_tls_prefer_protocol(pair->server.channel, "h2", nullptr), -EALREADY);
        tls_pair_reset(pair);
    }
}

static void sni_selects_the_certificate(void **state) {
    tls_pair *pair = *state;
    test_certificate wildcard = tls_issue_certificate(pair, "wild", "DNS:*.example.test");
    test_certificate exact = create_certificate((certificate_request){
        .subject = "exact", .names = "DNS:www.example.test", .issuer = &pair->ca, .rsa = true});
    gyre_tls_identity more_identities[] = {tls_get_identity(&wildcard), tls_get_identity(&exact)};
    pair->server_options.more_identities = more_identities;
    pair->server_options.more_identity_count = COUNT_OF(more_identities);
    const char *cases[][2] = {{"WWW.example.test", "CN=exact"},
                              {"api.example.test:443", "CN=wild"},
                              {"localhost.", "CN=server"},
                              {"127.0.0.1", "CN=server"}};
    FOR_EACH_VERSION(pair) {
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            pair->client.host = cases[i][0];
            tls_pair_establish(pair);
            assert_string_equal(tls_get_info(&pair->client).peer_subject, cases[i][1]);
        }
        assert_null(tls_get_info(&pair->server).server_name);
    }
}

static void an_alternative_name_is_preferred_to_a_common_name(void **state) {
    tls_pair *pair = *state;
    test_certificate legacy = tls_issue_certificate(pair, "www.example.test", "IP:127.0.0.2");
    test_certificate wildcard = tls_issue_certificate(pair, "wildcard", "DNS:*.example.test");
    gyre_tls_identity more_identities[] = {tls_get_identity(&legacy), tls_get_identity(&wildcard)};
    pair->server_options.more_identities = more_identities;
    pair->server_options.more_identity_count = COUNT_OF(more_identities);
    pair->client.host = "www.example.test";
    tls_pair_establish(pair);
    assert_string_equal(tls_get_info(&pair->client).peer_subject, "CN=wildcard");
}

static void sessions_are_resumed_with_the_same_server_only(void **state) {
    tls_pair *pair = *state;
    test_certificate alice = tls_issue_certificate(pair, "alice", "DNS:alice.test");
    pair->client_options.identity = tls_get_identity(&alice);
    pair->server_options.ca_pem = pair->ca.certificate;
    pair->client_options.sessions = 2;
    const struct {
        const char *host;
        bool resumed;
    } connections[] = {{"localhost:1", false}, {"localhost:1", true},  {"localhost:1", true},
                       {"localhost:2", false}, {"localhost:3", false}, {"localhost:2", true},
                       {"localhost:1", false}};
    FOR_EACH_VERSION(pair) {
        for (size_t i = 0; i < COUNT_OF(connections); i++) {
            pair->client.host = connections[i].host;
            tls_pair_establish(pair);
            assert_int_equal(tls_get_info(&pair->client).resumed, connections[i].resumed);
            assert_string_equal(tls_get_info(&pair->server).peer_subject, "CN=alice");
        }
    }
}

static void either_side_can_turn_resumption_off(void **state) {
    tls_pair *pair = *state;
    for (int is_server = 0; is_server < 2; is_server++) {
        pair->server_options.sessions = is_server ? GYRE_OFF : 0;
        pair->client_options.sessions = is_server ? 0 : GYRE_OFF;
        FOR_EACH_VERSION(pair) {
            tls_pair_establish(pair);
            tls_pair_establish(pair);
            assert_false(tls_get_info(&pair->client).resumed);
        }
    }
}

static int reload_server(void *arg) {
    tls_pair *pair = arg;
    return gyre_tls_reload(pair->server.tls, &pair->server_options);
}

static void a_reload_changes_new_channels_only(void **state) {
    tls_pair *pair = *state;
    test_certificate renewed = tls_issue_certificate(pair, "renewed", "DNS:localhost");
    tls_pair_open(pair);
    pair->server_options.identity = tls_get_identity(&renewed);
    assert_ok(run_on_new_thread(reload_server, pair));
    tls_write_text(&pair->client, "still here");
    tls_pair_exchange(pair);
    assert_events(pair->server, HANDSHAKE_EVENTS "read still here\n");
    assert_string_equal(tls_get_info(&pair->client).peer_subject, "CN=server");

    pair->server_options.identity.key_pem = pair->leaf.key;
    assert_status(reload_server(pair), GYRE_EKEYMISMATCH);
    tls_pair_establish(pair);
    assert_string_equal(tls_get_info(&pair->client).peer_subject, "CN=renewed");
}

static int set_cipher_suites(SSL_CTX *ssl_ctx, void *arg) {
    return SSL_CTX_set_ciphersuites(ssl_ctx, arg) ? 0 : -EDOM;
}

static void settings_on_the_openssl_objects_take_effect(void **state) {
    tls_pair *pair = *state;
    pair->server_options.configure = set_cipher_suites;
    pair->server_options.arg = "TLS_CHACHA20_POLY1305_SHA256";
    tls_pair_open(pair);
    assert_status(gyre_tls_get_info(pair->server.channel, &(gyre_tls_info){}), GYRE_EPENDING);
    assert_true(SSL_set1_groups_list(gyre_tls_native(pair->server.channel), "P-384"));
    tls_pair_exchange(pair);
    assert_string_equal(tls_get_info(&pair->client).cipher, pair->server_options.arg);
    assert_int_equal(SSL_get_negotiated_group(gyre_tls_native(pair->client.channel)),
                     NID_secp384r1);
    pair->server_options.arg = "nonsense";
    assert_status(reload_server(pair), -EDOM);
}

static void native_modes_lose_no_data(void **state) {
    tls_pair *pair = *state;
    static const char large[40000];
    tls_pair_open(pair);
    SSL_clear_mode(gyre_tls_native(pair->client.channel), SSL_MODE_AUTO_RETRY);
    SSL_set_mode(gyre_tls_native(pair->client.channel), SSL_MODE_ENABLE_PARTIAL_WRITE);
    tls_write_text(&pair->server, "behind the ticket");
    tls_pair_exchange(pair);
    assert_events(pair->client, HANDSHAKE_EVENTS "read behind the ticket\n");
    assert_ok(gyre_channel_write(pair->client.channel, large, sizeof large));
    assert_true(tls_transfer_output(&pair->client, &pair->server, SIZE_MAX) > sizeof large);
}

static void renegotiation_is_rejected(void **state) {
    tls_pair *pair = *state;
    pair->client_options.max_version = GYRE_TLS_1_2;
    tls_pair_establish(pair);
    SSL *server = gyre_tls_native(pair->server.channel);
    SSL_clear_options(server, SSL_OP_NO_RENEGOTIATION);
    assert_true(SSL_renegotiate(server) && SSL_do_handshake(server));
    tls_pair_exchange(pair);
    assert_true(log_contains(&pair->fixture->log, "no renegotiation"));
}

static void unrelated_entries_in_the_error_queue_are_ignored(void **state) {
    tls_pair *pair = *state;
    tls_pair_open(pair);
    tls_write_text(&pair->client, "hello");
    for (int flight = 0; flight < 2; flight++) {
        ERR_raise(ERR_LIB_USER, 1);
        tls_transfer_output(&pair->client, &pair->server, 7);
        tls_transfer_output(&pair->server, &pair->client, 7);
    }
    tls_write_text(&pair->client, " again");
    gyre_test_channel_run(pair->client.test);
    ERR_raise(ERR_LIB_USER, 1);
    tls_transfer_output(&pair->client, &pair->server, 7);
    assert_events(pair->server, HANDSHAKE_EVENTS "read hello again\n");
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(both_versions_transfer_data_in_both_directions),
        tls_pair_test(a_handshake_may_arrive_one_byte_at_a_time),
        tls_pair_test(each_flight_may_be_split_in_two),
        tls_pair_test(the_server_selects_its_preferred_protocol_or_rejects_the_client),
        tls_pair_test(a_server_channel_prefers_a_protocol_to_those_of_its_options),
        tls_pair_test(sni_selects_the_certificate),
        tls_pair_test(an_alternative_name_is_preferred_to_a_common_name),
        tls_pair_test(sessions_are_resumed_with_the_same_server_only),
        tls_pair_test(either_side_can_turn_resumption_off),
        tls_pair_test(a_reload_changes_new_channels_only),
        tls_pair_test(settings_on_the_openssl_objects_take_effect),
        tls_pair_test(native_modes_lose_no_data),
        tls_pair_test(renegotiation_is_rejected),
        tls_pair_test(unrelated_entries_in_the_error_queue_are_ignored),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
