/* The defaults stay within the policy of OpenSSL's configuration. */
#include "tls/pair.h"

#include <openssl/conf.h>

/* Replaces this process's `system_default` section, for the contexts that are created next. */
static void set_policy(const char *directives) {
    BIO *text = BIO_new(BIO_s_mem());
    BIO_printf(text,
               "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = policy\n"
               "[policy]\n%s\n",
               directives);
    CONF *configuration = NCONF_new(nullptr);
    assert_true(OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, nullptr));
    assert_int_equal(NCONF_load_bio(configuration, text, nullptr), 1);
    assert_int_equal(CONF_modules_load(configuration, nullptr, 0), 1);
    NCONF_free(configuration);
    BIO_free(text);
}

/* The peer of `restricted` has no policy. */
static void connect_with_policy(tls_pair *pair, const tls_endpoint *restricted,
                                const char *directives) {
    static const char unrestricted[] = "MinProtocol = None";
    tls_pair_reset(pair);
    set_policy(restricted == &pair->client ? directives : unrestricted);
    assert_ok(gyre_tls_client_new(&pair->client_options, &pair->client.tls));
    set_policy(restricted == &pair->server ? directives : unrestricted);
    assert_ok(gyre_tls_server_new(&pair->server_options, &pair->server.tls));
    tls_pair_connect(pair);
}

static void the_minimum_version_is_not_lowered(void **state) {
    tls_pair *pair = *state;
    pair->client_options.max_version = GYRE_TLS_1_2;
    connect_with_policy(pair, &pair->server, "MinProtocol = TLSv1.3");
    assert_events(pair->server, "error GYRE_ETLS\n");

    pair->client_options.max_version = 0;
    pair->server_options.max_version = GYRE_TLS_1_2;
    connect_with_policy(pair, &pair->client, "MinProtocol = TLSv1.3");
    assert_events(pair->client, "error GYRE_ETLS\n");
}

static void an_explicit_minimum_version_overrides_the_policy(void **state) {
    tls_pair *pair = *state;
    pair->client_options.max_version = pair->server_options.min_version = GYRE_TLS_1_2;
    connect_with_policy(pair, &pair->server, "MinProtocol = TLSv1.3");
    assert_events(pair->server, HANDSHAKE_EVENTS);
}

static void the_maximum_version_is_not_raised(void **state) {
    tls_pair *pair = *state;
    connect_with_policy(pair, &pair->server, "MaxProtocol = TLSv1.2");
    assert_int_equal(tls_get_info(&pair->server).version, GYRE_TLS_1_2);
}

static void excluded_ciphers_stay_excluded(void **state) {
    tls_pair *pair = *state;
    FOR_EACH_VERSION(pair) {
        connect_with_policy(pair, &pair->server,
                            "CipherString = DEFAULT:!AES128\n"
                            "Ciphersuites = TLS_AES_256_GCM_SHA384");
        assert_int_equal(SSL_get_cipher_bits(gyre_tls_native(pair->server.channel), nullptr), 256);
    }
}

static void a_version_without_a_permitted_cipher_is_disabled(void **state) {
    tls_pair *pair = *state;
    connect_with_policy(pair, &pair->server, "Ciphersuites = TLS_AES_128_CCM_SHA256");
    assert_int_equal(tls_get_info(&pair->server).version, GYRE_TLS_1_2);
    pair->client_options.max_version = GYRE_TLS_1_2;
    connect_with_policy(pair, &pair->server, "CipherString = AES128-SHA");
    assert_events(pair->server, "error GYRE_ETLS\n");
}

static void options_that_exclude_every_version_are_rejected(void **state) {
    tls_pair *pair = *state;
    set_policy("MinProtocol = TLSv1.3");
    pair->client_options.max_version = GYRE_TLS_1_2;
    assert_status(gyre_tls_client_new(&pair->client_options, &pair->client.tls), GYRE_ETLS);
    assert_logged(pair, "OpenSSL's configuration");
}

static void disabled_tickets_stay_disabled(void **state) {
    tls_pair *pair = *state;
    connect_with_policy(pair, &pair->server, "NumTickets = 0");
    tls_pair_establish(pair);
    assert_false(tls_get_info(&pair->server).resumed);
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(the_minimum_version_is_not_lowered),
        tls_pair_test(an_explicit_minimum_version_overrides_the_policy),
        tls_pair_test(the_maximum_version_is_not_raised),
        tls_pair_test(excluded_ciphers_stay_excluded),
        tls_pair_test(a_version_without_a_permitted_cipher_is_disabled),
        tls_pair_test(options_that_exclude_every_version_are_rejected),
        tls_pair_test(disabled_tickets_stay_disabled),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
