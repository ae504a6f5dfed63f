/* The log line for a file that is not well-formed PEM names the cause. */
#include "tls/pair.h"

#include <sys/mman.h>
#include <unistd.h>

/* Loads `size` bytes as the file that `*option` names. */
static void assert_diagnosis(tls_pair *pair, const char **option, const void *bytes, size_t size,
                             const char *expected) {
    static char path[32];
    int fd = memfd_create("pem", MFD_CLOEXEC);
    assert_int_equal(write(fd, bytes, size), size);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    gyre_tls_identity *identity = &pair->server_options.identity;
    *identity = tls_get_identity(&pair->leaf);
    if (option == &identity->key_file) identity->key_pem = nullptr;
    if (option == &identity->certificate_file) identity->certificate_pem = nullptr;
    *option = path;
    pair->fixture->log.text[0] = 0;
    int error = gyre_tls_server_new(&pair->server_options, &pair->server.tls);
    close(fd);
    assert_status(error, GYRE_ECERT);
    assert_logged(pair, path);
    if (!log_contains(&pair->fixture->log, expected))
        fail_msg("expected \"%s\" in %s", expected, pair->fixture->log.text);
}

static void assert_key_diagnosis(tls_pair *pair, const char *text, const char *expected) {
    assert_diagnosis(pair, &pair->server_options.identity.key_file, text, strlen(text), expected);
}

/* Replaces the line ends of the key, of the certificate and of a root in turn. */
static void assert_line_end_diagnosis(tls_pair *pair, const char *line_end, const char *expected) {
    gyre_tls_options *options = &pair->server_options;
    const char **files[] = {&options->identity.key_file, &options->identity.certificate_file,
                            &options->ca_file};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char text[4096], *end = text;
        for (const char *position = i ? pair->leaf.certificate : pair->leaf.key; *position;
             position++)
            end = *position == '\n' ? stpcpy(end, line_end) : mempcpy(end, position, 1);
        assert_diagnosis(pair, files[i], text, (size_t)(end - text), expected);
    }
}

static void an_indented_block_is_diagnosed(void **state) {
    assert_line_end_diagnosis(*state, "\n    ", "is indented");
    assert_line_end_diagnosis(*state, "\r\n\t", "is indented");
}

static void a_block_on_one_line_is_diagnosed(void **state) {
    const char *separators[] = {"", " ", "\\n"};
    for (size_t i = 0; i < COUNT_OF(separators); i++)
        assert_line_end_diagnosis(*state, separators[i], "is on one line");
}

static void a_block_with_empty_lines_is_diagnosed(void **state) {
    assert_line_end_diagnosis(*state, "\n\n", "contains an empty line");
}

static void a_block_without_an_end_line_is_diagnosed(void **state) {
    tls_pair *pair = *state;
    pair->leaf.key[100] = 0;
    assert_key_diagnosis(pair, pair->leaf.key, "has no END line");
}

static void a_utf_16_file_is_diagnosed(void **state) {
    tls_pair *pair = *state;
    for (size_t is_big_endian = 0; is_big_endian < 2; is_big_endian++) {
        char text[2 * sizeof pair->leaf.key] = {};
        size_t length = strlen(pair->leaf.key);
        for (size_t i = 0; i < length; i++) text[2 * i + is_big_endian] = pair->leaf.key[i];
        assert_diagnosis(pair, &pair->server_options.identity.key_file, text, 2 * length, "UTF-16");
    }
}

static void a_der_file_is_diagnosed(void **state) {
    tls_pair *pair = *state;
    X509 *certificate = certificate_parse(&pair->leaf);
    unsigned char der[1024], *end = der;
    int size = i2d_X509(certificate, &end);
    X509_free(certificate);
    assert_diagnosis(pair, &pair->server_options.identity.certificate_file, der, (size_t)size,
                     "DER");
}

/* The data may be a CRL, and skipping it could accept a revoked peer. */
static void binary_data_after_the_roots_is_rejected(void **state) {
    tls_pair *pair = *state;
    static const char der_fragment[] = {0x30, 0x03, 0x03, 0x01, 0x00, 0x01};
    char text[4096];
    char *end = mempcpy(stpcpy(text, pair->ca.certificate), der_fragment, sizeof der_fragment);
    assert_diagnosis(pair, &pair->server_options.ca_file, text, (size_t)(end - text), "DER");
}

static void a_block_of_another_type_is_diagnosed(void **state) {
    static const char openssh[] = "-----BEGIN OPENSSH PRIVATE "
                                  "KEY-----\nAAAA\n-----END OPENSSH PRIVATE KEY-----\n";
    assert_key_diagnosis(*state, openssh, "OpenSSH's format");
    assert_key_diagnosis(*state, "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n",
                         "its first block is \"PUBLIC KEY\"");
    assert_key_diagnosis(*state, "", "it is empty");
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(an_indented_block_is_diagnosed),
        tls_pair_test(a_block_on_one_line_is_diagnosed),
        tls_pair_test(a_block_with_empty_lines_is_diagnosed),
        tls_pair_test(a_block_without_an_end_line_is_diagnosed),
        tls_pair_test(a_utf_16_file_is_diagnosed),
        tls_pair_test(a_der_file_is_diagnosed),
        tls_pair_test(binary_data_after_the_roots_is_rejected),
        tls_pair_test(a_block_of_another_type_is_diagnosed),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
