/* Files and options from which no TLS context can be loaded. */
#include "tls/pair.h"

static void an_endless_file_fails_at_the_size_limit(void **state) {
    tls_pair *pair = *state;
    pair->server_options.identity = (gyre_tls_identity){.certificate_file = "/dev/zero"};
    assert_status(gyre_tls_server_new(&pair->server_options, &pair->server.tls), -EFBIG);
    assert_true(log_contains(&pair->fixture->log, "/dev/zero"));
}

static void a_corrupt_key_is_not_reported_as_encrypted(void **state) {
    tls_pair *pair = *state;
    memset(strchr(pair->leaf.key, '\n') + 1, 'A', 32);
    assert_status(gyre_tls_server_new(&pair->server_options, &pair->server.tls), GYRE_ECERT);
    assert_true(log_contains(&pair->fixture->log, "is damaged"));
}

static void an_option_from_newer_headers_is_rejected(void **state) {
    tls_pair *pair = *state;
    struct {
        gyre_tls_options options;
        int64_t new_field;
    } newer = {pair->server_options, 1};
    assert_status(gyre_tls_new_sized(true, &newer.options, sizeof newer, &pair->server.tls),
                  -EINVAL);
    newer.new_field = 0;
    assert_ok(gyre_tls_new_sized(true, &newer.options, sizeof newer, &pair->server.tls));
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(an_endless_file_fails_at_the_size_limit),
        tls_pair_test(a_corrupt_key_is_not_reported_as_encrypted),
        tls_pair_test(an_option_from_newer_headers_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
