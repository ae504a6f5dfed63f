/* The PEM layouts that load, and invalid options. */
#include "tls/pair.h"

#include <openssl/pem.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define BOM "\xef\xbb\xbf"

static void assert_rejected(tls_pair *pair, int error, const char *expected_message) {
    gyre_tls *tls = nullptr;
    assert_status(gyre_tls_server_new(&pair->server_options, &tls), error);
    assert_true(log_contains(&pair->fixture->log, expected_message));
}

/* Returns a file descriptor. In `layout`, L is the leaf, I its issuer and K its key, each without
 * its final newline. */
static int write_layout(const char *layout, const char *line_end, const test_certificate *leaf,
                        const test_certificate *issuer) {
    int fd = memfd_create("pem", MFD_CLOEXEC);
    for (; *layout; layout++) {
        const char *block = *layout == 'L'   ? leaf->certificate
                            : *layout == 'I' ? issuer->certificate
                            : *layout == 'K' ? leaf->key
                                             : nullptr;
        const char *end = block ? block + strlen(block) - 1 : layout + 1;
        for (const char *position = block ? block : layout; position < end; position++)
            assert_true((*position == '\n' ? dprintf(fd, "%s", line_end)
                                           : dprintf(fd, "%c", *position)) > 0);
    }
    return fd;
}

static void a_chain_and_its_key_load_from_any_layout(void **state) {
    tls_pair *pair = *state;
    test_certificate issuer = tls_issue_certificate(pair, "intermediate", nullptr);
    test_certificate leaf = create_certificate(
        (certificate_request){.subject = "leaf", .names = "DNS:localhost", .issuer = &issuer});
    const char *layouts[] = {"L\nI\nK\n",
                             "K\nL\nI\n",
                             "I\nL\nK",
                             "LIK",
                             BOM "L\n" BOM "I\n" BOM "K\n",
                             "bag attributes\n  name: x\nL\n\n# -----\nI  \nK\nthe end"};
    const char *line_ends[] = {"\n", "\r\n", "\r"};
    for (size_t i = 0; i < 3 * COUNT_OF(layouts); i++) {
        char path[32];
        int fd = write_layout(layouts[i / 3], line_ends[i % 3], &leaf, &issuer);
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        pair->server_options.identity = (gyre_tls_identity){.certificate_file = path};
        tls_pair_reset(pair);
        tls_pair_establish(pair);
        assert_string_equal(tls_get_info(&pair->client).peer_subject, "CN=leaf");
        close(fd);
    }
}

static void intermediates_are_sent_in_issuer_order(void **state) {
    tls_pair *pair = *state;
    test_certificate upper = tls_issue_certificate(pair, "upper", nullptr);
    test_certificate lower = tls_issue_certificate_from(&upper, "lower", nullptr);
    test_certificate leaf = tls_issue_certificate_from(&lower, "leaf", "DNS:localhost");
    test_certificate unrelated = create_certificate((certificate_request){.subject = "unrelated"});
    pem_bundle chain = tls_join_pem(unrelated.certificate, pair->ca.certificate, upper.certificate,
                                    lower.certificate, leaf.certificate, leaf.key);
    pair->server_options.identity = (gyre_tls_identity){.certificate_pem = chain.text};
    tls_pair_establish(pair);
    const char *expected[] = {"/CN=leaf", "/CN=lower", "/CN=upper", "/CN=authority",
                              "/CN=unrelated"};
    STACK_OF(X509) *received = SSL_get_peer_cert_chain(gyre_tls_native(pair->client.channel));
    assert_int_equal(sk_X509_num(received), COUNT_OF(expected));
    for (int i = 0; i < sk_X509_num(received); i++) {
        char subject[32];
        X509_NAME_oneline(X509_get_subject_name(sk_X509_value(received, i)), subject,
                          sizeof subject);
        assert_string_equal(subject, expected[i]);
    }
}

static int return_positive_error(SSL_CTX *, void *) {
    return EIO;
}

static void a_positive_result_of_configure_is_not_success(void **state) {
    tls_pair *pair = *state;
    pair->server_options.configure = return_positive_error;
    assert_rejected(pair, -EINVAL, "configure returned 5");
}

static void an_encrypted_key_needs_its_password(void **state) {
    tls_pair *pair = *state;
    BIO *text = BIO_new(BIO_s_mem());
    BIO_puts(text, pair->leaf.key);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, nullptr, nullptr, nullptr);
    PEM_write_bio_PrivateKey(text, key, EVP_aes_128_cbc(), nullptr, 0, nullptr, "sesame");
    pair->leaf.key[BIO_read(text, pair->leaf.key, sizeof pair->leaf.key - 1)] = 0;
    EVP_PKEY_free(key);
    BIO_free(text);

    assert_rejected(pair, GYRE_ECERT, "is encrypted, and no password is given");
    pair->server_options.identity.password = "barley";
    assert_rejected(pair, GYRE_ECERT, "the password is wrong");
    pair->server_options.identity.password = "sesame";
    tls_pair_establish(pair);
}

static void invalid_pem_is_rejected_with_its_cause(void **state) {
    tls_pair *pair = *state;
    gyre_tls_identity *identity = &pair->server_options.identity;
    identity->key_pem = pair->ca.key;
    assert_rejected(pair, GYRE_EKEYMISMATCH, "does not match the certificate");
    identity->key_pem = nullptr;
    assert_rejected(pair, GYRE_ECERT, "has no private key");
    pair->leaf.certificate[200] = 0;
    assert_rejected(pair, GYRE_ECERT, "certificate 1 in the PEM text has no END line");
    *identity = (gyre_tls_identity){.certificate_file = "/dev/null"};
    assert_rejected(pair, GYRE_ECERT, "/dev/null has no BEGIN CERTIFICATE line");
    identity->certificate_file = "/no/such\nfile";
    assert_rejected(pair, -ENOENT, "/no/such?file: No such file");
    identity->certificate_file = "/";
    assert_rejected(pair, -EISDIR, "Is a directory");
    identity->certificate_file = nullptr;
    assert_rejected(pair, -EINVAL, "has no certificate");
}

static void invalid_options_are_logged_with_name_and_value(void **state) {
    tls_pair *pair = *state;
    const struct {
        gyre_tls_options options;
        const char *expected_message;
    } cases[] = {
        {{.min_version = 0x0301},
         "gyre_tls_server_new: min_version is 0x0301; expected GYRE_TLS_1_2"},
        {{.min_version = GYRE_TLS_1_3, .max_version = GYRE_TLS_1_2},
         "min_version is 0x0304; expected at most max_version"},
        {{.handshake_timeout = -2}, "handshake_timeout is -2"},
        {{.handshake_timeout = GYRE_OFF}, "handshake_timeout is -1"},
        {{.record_timeout = -2}, "record_timeout is -2"},
        {{.record_timeout = GYRE_OFF}, "record_timeout is -1"},
        {{.sessions = -2}, "sessions is -2"},
        {{.verify = GYRE_TLS_VERIFY_IF_GIVEN}, "with ca_file"},
        {{.more_identity_count = 1}, "more_identity_count"},
        {{.protocols = "h2,"}, "protocols"},
        {{.protocols = "h2 http/1.1"}, "protocols"},
        {{.ca_file = "roots.pem", .ca_pem = ""}, "both"},
    };
    gyre_logger logger = pair->server_options.logger;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        pair->server_options = cases[i].options;
        pair->server_options.identity = tls_get_identity(&pair->leaf);
        pair->server_options.logger = logger;
        assert_rejected(pair, -EINVAL, cases[i].expected_message);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_chain_and_its_key_load_from_any_layout),
        tls_pair_test(intermediates_are_sent_in_issuer_order),
        tls_pair_test(a_positive_result_of_configure_is_not_success),
        tls_pair_test(an_encrypted_key_needs_its_password),
        tls_pair_test(invalid_pem_is_rejected_with_its_cause),
        tls_pair_test(invalid_options_are_logged_with_name_and_value),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
