/* This file finds the PEM blocks, and OpenSSL decodes them. OpenSSL's own search silently skips a
 * block that does not start a line, as in concatenated files. */
#include "tls/context/pem.h"

#include "tls/errors.h"
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

static constexpr size_t MAX_FILE_SIZE = 16 << 20;
static constexpr int MAX_LABEL_LENGTH = 40;

static const char begin_marker[] = "-----BEGIN ", dashes[] = "-----";

typedef struct {
    const char *name; /* for log lines */
    const char *next, *end;
    const char *block_start, *block_end; /* of the last block found */
    BUF_MEM *contents;
} pem_reader;

static int read_file(const char *path, BUF_MEM *contents) {
    FILE *file = fopen(path, "rbe");
    if (!file) return -errno;
    int error = 0;
    while (!error && !feof(file)) {
        size_t previous_size = contents->length;
        if (previous_size > MAX_FILE_SIZE) {
            error = -EFBIG;
        } else if (!BUF_MEM_grow_clean(contents, previous_size + BUFSIZ)) {
            error = -ENOMEM;
        } else {
            contents->length =
                previous_size + fread(contents->data + previous_size, 1, BUFSIZ, file);
            if (ferror(file)) error = -errno;
        }
    }
    (void)fclose(file);
    return error;
}

static int copy_text(const char *text, BUF_MEM *contents) {
    size_t size = strlen(text) + 1;
    if (!BUF_MEM_grow_clean(contents, size)) return -ENOMEM;
    memcpy(contents->data, text, size);
    contents->length--;
    return 0;
}

/* OpenSSL accepts LF and CRLF, but not a bare CR. */
static void normalize_newlines(BUF_MEM *contents) {
    for (size_t i = 0; i + 1 < contents->length; i++)
        if (contents->data[i] == '\r' && contents->data[i + 1] != '\n' &&
            contents->data[i + 1] != '\r')
            contents->data[i] = '\n';
}

/* The caller frees `self->contents`, also on failure. BUF_MEM_free erases the data. */
static int open_reader(pem_reader *self, const char *file, const char *text,
                       const gyre_logger *logger) {
    *self = (pem_reader){.name = file ? file : "the PEM text"};
    self->contents = BUF_MEM_new();
    if (!self->contents) return -ENOMEM;
    if (file && text) {
        gyre__tls_log_load_error(
            logger, -EINVAL, "both a PEM text and the file %s are set; expected only one", file);
        return -EINVAL;
    }
    int error = file ? read_file(file, self->contents) : copy_text(text, self->contents);
    if (error) {
        gyre__tls_log_load_error(logger, error, "%s: %s", self->name, gyre_strerror(error));
        return error;
    }
    normalize_newlines(self->contents);
    self->next = self->contents->data;
    self->end = self->next + self->contents->length;
    return 0;
}

/* Returns the position after the first `marker`, or null. `start` may be null. */
static const char *skip_past(const char *start, const char *end, const char *marker) {
    const char *found =
        start ? memmem(start, (size_t)(end - start), marker, strlen(marker)) : nullptr;
    return found ? found + strlen(marker) : nullptr;
}

/* Finds the next block whose label ends in `label_suffix`. `*block` is null if memory ran out. A
 * truncated block is returned too, so that OpenSSL rejects it. */
static bool find_next_block(pem_reader *self, const char *label_suffix, BIO **block) {
    for (const char *label = nullptr; (label = skip_past(self->next, self->end, begin_marker));) {
        const char *body = self->next = skip_past(label, self->end, dashes);
        if (!body) return false;
        size_t label_size = (size_t)(body - label) - strlen(dashes),
               suffix_size = strlen(label_suffix);
        if (label_size < suffix_size ||
            memcmp(label + label_size - suffix_size, label_suffix, suffix_size) != 0)
            continue;
        self->next = skip_past(skip_past(body, self->end, "-----END "), self->end, dashes);
        self->block_start = label - strlen(begin_marker);
        self->block_end = self->next ? self->next : self->end;
        *block = BIO_new_mem_buf(self->block_start, (int)(self->block_end - self->block_start));
        return true;
    }
    return false;
}

static bool block_contains(const pem_reader *self, const char *text) {
    return skip_past(self->block_start, self->block_end, text);
}

/* Returns why the last block could not be decoded, if its layout shows the cause; otherwise null.
 */
static const char *find_layout_error(const pem_reader *self) {
    if (block_contains(self, "BEGIN OPENSSH"))
        return "is in OpenSSH's format; convert a copy with `ssh-keygen -p -m PKCS8 -f FILE`";
    if (!block_contains(self, "-----END ")) return "has no END line";
    if (!block_contains(self, "\n")) return "is on one line; PEM needs its line breaks";
    if (block_contains(self, "\n ") || block_contains(self, "\n\t"))
        return "is indented; remove the whitespace at the start of its lines";
    bool has_empty_line = block_contains(self, "\n\n") || block_contains(self, "\n\r\n");
    /* An encrypted key in the traditional format has an empty line after its headers. */
    return has_empty_line && !block_contains(self, "Proc-Type:") ? "contains an empty line"
                                                                 : nullptr;
}

/* `number` counts the blocks of one type, from 1. */
static int log_invalid_block(const pem_reader *self, const char *type_name, int number,
                             const gyre_logger *logger) {
    const char *layout_error = find_layout_error(self);
    if (layout_error) ERR_clear_error();
    return gyre__tls_log_load_error(logger, GYRE_ECERT, "%s %d in %s %s", type_name, number,
                                    self->name, layout_error ? layout_error : "is damaged");
}

static const char binary_data_cause[] =
    "it contains NUL bytes, as UTF-16, DER and PKCS #12 do; expected PEM in ASCII or UTF-8";

/* Ignores the last byte, since a string may have been saved with its NUL terminator. */
static bool contains_binary_data(const pem_reader *self) {
    size_t size = self->contents->length;
    return size && memchr(self->contents->data, 0, size - 1);
}

/* `expected` describes the block that is missing. */
static int log_missing_block(const pem_reader *self, const char *expected,
                             const gyre_logger *logger) {
    const char *start = self->contents->data, *label = skip_past(start, self->end, begin_marker);
    const char *body = skip_past(label, self->end, dashes);
    if (body && body - label < MAX_LABEL_LENGTH)
        return gyre__tls_log_load_error(
            logger, GYRE_ECERT, "%s has no %s: its first block is \"%.*s\"", self->name, expected,
            (int)((size_t)(body - label) - strlen(dashes)), label);
    const char *cause = "expected PEM, with a BEGIN line between five ASCII hyphens on each side";
    if (start == self->end) cause = "it is empty";
    if (contains_binary_data(self)) cause = binary_data_cause;
    return gyre__tls_log_load_error(logger, GYRE_ECERT, "%s has no %s: %s", self->name, expected,
                                    cause);
}

typedef struct {
    const char *text;
    bool was_requested;
} password_state;

/* Without a password callback, OpenSSL would prompt on the terminal. */
static int supply_password(char *buffer, int size, int, void *arg) {
    password_state *self = arg;
    self->was_requested = true;
    if (!self->text || strlen(self->text) > (size_t)size) return -1;
    memcpy(buffer, self->text, strlen(self->text));
    return (int)strlen(self->text);
}

/* The caller frees `*certificates`, also on failure. */
static int read_certificates(pem_reader reader, STACK_OF(X509) * *certificates,
                             const gyre_logger *logger) {
    STACK_OF(X509) *stack = *certificates = sk_X509_new_null();
    if (!stack) return -ENOMEM;
    for (BIO *block = nullptr; find_next_block(&reader, "CERTIFICATE", &block);) {
        if (!block) return -ENOMEM;
        X509 *certificate =
            PEM_read_bio_X509_AUX(block, nullptr, supply_password, &(password_state){});
        BIO_free(block);
        if (!certificate)
            return log_invalid_block(&reader, "certificate", sk_X509_num(stack) + 1, logger);
        if (!sk_X509_push(stack, certificate)) {
            X509_free(certificate);
            return -ENOMEM;
        }
    }
    return sk_X509_num(stack) ? 0 : log_missing_block(&reader, "BEGIN CERTIFICATE line", logger);
}

/* The caller frees `*crls`, also on failure. */
static int read_crls(pem_reader reader, STACK_OF(X509_CRL) * *crls, const gyre_logger *logger) {
    if (!(*crls = sk_X509_CRL_new_null())) return -ENOMEM;
    for (BIO *block = nullptr; find_next_block(&reader, "CRL", &block);) {
        if (!block) return -ENOMEM;
        X509_CRL *crl = PEM_read_bio_X509_CRL(block, nullptr, supply_password, &(password_state){});
        BIO_free(block);
        if (!crl) return log_invalid_block(&reader, "CRL", sk_X509_CRL_num(*crls) + 1, logger);
        if (!sk_X509_CRL_push(*crls, crl)) {
            X509_CRL_free(crl);
            return -ENOMEM;
        }
    }
    return 0;
}

static int read_key(pem_reader reader, password_state key_password, EVP_PKEY **key,
                    const gyre_logger *logger) {
    BIO *block = nullptr;
    if (!find_next_block(&reader, "PRIVATE KEY", &block))
        return log_missing_block(&reader, "private key", logger);
    if (!block) return -ENOMEM;
    *key = PEM_read_bio_PrivateKey(block, nullptr, supply_password, &key_password);
    BIO_free(block);
    if (*key) return 0;
    if (!key_password.was_requested) return log_invalid_block(&reader, "key", 1, logger);
    ERR_clear_error();
    return gyre__tls_log_load_error(
        logger, GYRE_ECERT, "the key in %s is encrypted, and %s", reader.name,
        key_password.text ? "the password is wrong" : "no password is given");
}

int gyre__tls_roots_load(gyre__tls_roots *roots, const char *file, const char *text,
                         const gyre_logger *logger) {
    pem_reader reader;
    int error = open_reader(&reader, file, text, logger);
    if (!error) error = read_certificates(reader, &roots->certificates, logger);
    /* The binary data may be an appended CRL, and skipping it would accept revoked peers. */
    if (!error && contains_binary_data(&reader))
        error = gyre__tls_log_load_error(logger, GYRE_ECERT, "%s is only partly PEM: %s",
                                         reader.name, binary_data_cause);
    if (!error) error = read_crls(reader, &roots->crls, logger);
    BUF_MEM_free(reader.contents);
    return error;
}

void gyre__tls_roots_clear(gyre__tls_roots *roots) {
    sk_X509_pop_free(roots->certificates, X509_free);
    sk_X509_CRL_pop_free(roots->crls, X509_CRL_free);
}

/* The leaf is the certificate that matches the key, at any position in the file. */
static bool extract_leaf_certificate(gyre__tls_identity *identity) {
    for (int i = 0; !identity->certificate && i < sk_X509_num(identity->chain); i++)
        if (X509_check_private_key(sk_X509_value(identity->chain, i), identity->key))
            identity->certificate = sk_X509_delete(identity->chain, i);
    ERR_clear_error();
    return identity->certificate;
}

/* TLS 1.2 requires issuer order. Certificates outside the path, such as a cross-signed alternative,
 * follow it in the file's order. */
static void sort_chain(gyre__tls_identity *identity) {
    STACK_OF(X509) *chain = identity->chain;
    X509 *subject = identity->certificate;
    for (int sorted_count = 0, i = 0; i < sk_X509_num(chain); i++) {
        if (X509_check_issued(sk_X509_value(chain, i), subject) != X509_V_OK) continue;
        subject = sk_X509_value(chain, i);
        for (; i > sorted_count; i--) (void)sk_X509_set(chain, i, sk_X509_value(chain, i - 1));
        (void)sk_X509_set(chain, sorted_count++, subject);
    }
}

int gyre__tls_identity_load(gyre__tls_identity *identity, const gyre_tls_identity *options,
                            const gyre_logger *logger) {
    if (!options->certificate_file && !options->certificate_pem)
        return gyre__tls_log_load_error(
            logger, -EINVAL,
            "an identity has no certificate: certificate_file and certificate_pem are NULL");
    pem_reader reader;
    int error = open_reader(&reader, options->certificate_file, options->certificate_pem, logger);
    if (!error) error = read_certificates(reader, &identity->chain, logger);
    if (!error && (options->key_file || options->key_pem)) {
        BUF_MEM_free(reader.contents);
        error = open_reader(&reader, options->key_file, options->key_pem, logger);
    }
    if (!error)
        error =
            read_key(reader, (password_state){.text = options->password}, &identity->key, logger);
    BUF_MEM_free(reader.contents);
    if (error) return error;
    if (!extract_leaf_certificate(identity))
        return gyre__tls_log_load_error(
            logger, GYRE_EKEYMISMATCH, "the key in %s does not match the certificate", reader.name);
    sort_chain(identity);
    return 0;
}

void gyre__tls_identity_clear(gyre__tls_identity *identity) {
    X509_free(identity->certificate);
    sk_X509_pop_free(identity->chain, X509_free);
    EVP_PKEY_free(identity->key);
}
