#include "support/certificates.h"

#include "support/test.h"
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

static void add_extension(X509 *certificate, int nid, const char *value) {
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(nullptr, nullptr, nid, value);
    assert_true(extension && X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

X509 *certificate_parse(const test_certificate *certificate) {
    BIO *text = BIO_new_mem_buf(certificate->certificate, -1);
    X509 *parsed = PEM_read_bio_X509(text, nullptr, nullptr, nullptr);
    BIO_free(text);
    ERR_clear_error();
    return parsed;
}

EVP_PKEY *certificate_parse_key(const test_certificate *certificate) {
    BIO *text = BIO_new_mem_buf(certificate->key, -1);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, nullptr, nullptr, nullptr);
    BIO_free(text);
    ERR_clear_error();
    return key;
}

static void sign_certificate(X509 *certificate, const test_certificate *issuer) {
    X509 *signer = certificate_parse(issuer);
    EVP_PKEY *key = certificate_parse_key(issuer);
    X509_set_issuer_name(certificate, X509_get_subject_name(signer ? signer : certificate));
    assert_true(X509_sign(certificate, key, EVP_sha256()));
    EVP_PKEY_free(key);
    X509_free(signer);
}

test_certificate create_certificate(certificate_request request) {
    static long serial;
    test_certificate result = {};
    BIO *text = BIO_new(BIO_s_mem());
    EVP_PKEY *key = request.rsa ? EVP_RSA_gen(2048) : EVP_EC_gen("P-256");
    assert_true(PEM_write_bio_PrivateKey(text, key, nullptr, nullptr, 0, nullptr, nullptr));
    BIO_read(text, result.key, sizeof result.key - 1);

    X509 *certificate = X509_new();
    X509_set_version(certificate, X509_VERSION_3);
    ASN1_INTEGER_set(X509_get_serialNumber(certificate), ++serial);
    X509_time_adj_ex(X509_getm_notBefore(certificate), request.days_from_now - 1, 0, nullptr);
    X509_time_adj_ex(X509_getm_notAfter(certificate), request.days_from_now + 1, 0, nullptr);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                               (const unsigned char *)request.subject, -1, -1, 0);
    X509_set_pubkey(certificate, key);
    if (request.names)
        add_extension(certificate, NID_subject_alt_name, request.names);
    else
        add_extension(certificate, NID_basic_constraints, "critical,CA:TRUE");
    sign_certificate(certificate, request.issuer ? request.issuer : &result);
    assert_true(PEM_write_bio_X509(text, certificate));
    BIO_read(text, result.certificate, sizeof result.certificate - 1);

    X509_free(certificate);
    EVP_PKEY_free(key);
    BIO_free(text);
    return result;
}

static void add_revocation(X509_CRL *crl, const test_certificate *revoked, ASN1_TIME *date) {
    X509 *certificate = certificate_parse(revoked);
    X509_REVOKED *entry = X509_REVOKED_new();
    assert_true(X509_REVOKED_set_serialNumber(entry, X509_get_serialNumber(certificate)) &&
                X509_REVOKED_set_revocationDate(entry, date) && X509_CRL_add0_revoked(crl, entry));
    X509_free(certificate);
}

test_crl create_crl(const test_certificate *issuer, const test_certificate *revoked,
                    int days_from_now) {
    X509 *signer = certificate_parse(issuer);
    EVP_PKEY *key = certificate_parse_key(issuer);
    ASN1_TIME *last_update = X509_time_adj_ex(nullptr, days_from_now - 1, 0, nullptr);
    ASN1_TIME *next_update = X509_time_adj_ex(nullptr, days_from_now + 1, 0, nullptr);
    X509_CRL *crl = X509_CRL_new();
    X509_CRL_set_version(crl, X509_CRL_VERSION_2);
    X509_CRL_set_issuer_name(crl, X509_get_subject_name(signer));
    X509_CRL_set1_lastUpdate(crl, last_update);
    X509_CRL_set1_nextUpdate(crl, next_update);
    if (revoked) add_revocation(crl, revoked, last_update);

    test_crl result = {};
    BIO *text = BIO_new(BIO_s_mem());
    assert_true(X509_CRL_sign(crl, key, EVP_sha256()) && PEM_write_bio_X509_CRL(text, crl));
    BIO_read(text, result.pem, sizeof result.pem - 1);

    BIO_free(text);
    X509_CRL_free(crl);
    ASN1_TIME_free(next_update);
    ASN1_TIME_free(last_update);
    EVP_PKEY_free(key);
    X509_free(signer);
    return result;
}
