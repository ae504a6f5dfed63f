/* A TLS client and server, each a recording test channel on its own loop. The test transfers the
 * bytes between them. */
#pragma once

#include "support/certificates.h"
#include "support/spy.h"
#include <gyre/framing.h>
#include <gyre/services.h>
#include <gyre/testing.h>
#include <gyre/tls.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <string.h>

#define HANDSHAKE_EVENTS "event TLS handshake\nactive\n"

typedef struct {
    gyre_tls *tls;
    const char *host;
    bool is_unrecorded; /* omits the recorder, so that errors reach the end of the pipeline */
    gyre_test_channel *test;
    gyre_channel *channel;
} tls_endpoint;

typedef struct {
    loop_fixture *fixture;
    test_certificate ca, leaf; /* the leaf is for localhost, 127.0.0.1 and ::1 */
    /* Loaded by the first tls_endpoint_open. Initially the minimal options that work. */
    gyre_tls_options client_options, server_options;
    tls_endpoint client, server;
} tls_pair;

gyre_tls_identity tls_get_identity(const test_certificate *certificate);

test_certificate tls_issue_certificate_from(const test_certificate *issuer, const char *subject,
                                            const char *names);

test_certificate tls_issue_certificate(const tls_pair *pair, const char *subject,
                                       const char *names);

typedef struct {
    char text[8192];
} pem_bundle;

pem_bundle tls_join_pem_list(const char *const *parts);

#define tls_join_pem(...) tls_join_pem_list((const char *[]){__VA_ARGS__, nullptr})

int tls_pair_setup(void **state);

void tls_endpoint_close(tls_endpoint *self);

/* Closes both endpoints. The next tls_endpoint_open loads the options again. */
void tls_pair_reset(tls_pair *pair);

int tls_pair_teardown(void **state);

/* `*state` is a tls_pair. */
#define tls_pair_test(function)                                                                    \
    cmocka_unit_test_setup_teardown(function, tls_pair_setup, tls_pair_teardown)

/* A `setup` function, whose `arg` is a tls_endpoint. */
int tls_add_handler(gyre_channel *channel, void *arg);

/* The `arg` of `setup` is `self`. */
int tls_endpoint_open(tls_pair *pair, tls_endpoint *self, int (*setup)(gyre_channel *, void *));

void tls_pair_open(tls_pair *pair);

/* Feeds the output of `source` to `destination`, in reads of at most `chunk_size` bytes. Returns
 * the byte count. */
size_t tls_transfer_output(const tls_endpoint *source, const tls_endpoint *destination,
                           size_t chunk_size);

void tls_pair_exchange_in_chunks(const tls_pair *pair, size_t chunk_size);

/* Transfers output in both directions until neither endpoint has any. */
void tls_pair_exchange(const tls_pair *pair);

void tls_pair_connect(tls_pair *pair);

#define assert_events(tls_endpoint, expected)                                                      \
    assert_string_equal(gyre_test_channel_events((tls_endpoint).test), expected)

#define assert_logged(pair, text) assert_true(log_contains(&(pair)->fixture->log, text))

/* Connects, and asserts that the handshake succeeded. */
void tls_pair_establish(tls_pair *pair);

void tls_write_text(const tls_endpoint *self, const char *text);

int tls_write_text_with_completion(const tls_endpoint *self, const char *text, spy *done);

/* The channel then delivers one line for each gyre_channel_resume. */
void tls_add_pausing_line_reader(const tls_endpoint *self);

gyre_tls_info tls_get_info(const tls_endpoint *self);

/* Returns the error of the `closed` callback, or GYRE_EPENDING while the channel is open. */
int tls_get_close_status(const tls_endpoint *self);

#define FOR_EACH_VERSION(pair)                                                                     \
    for ((pair)->client_options.max_version = GYRE_TLS_1_2;                                        \
         (pair)->client_options.max_version <= GYRE_TLS_1_3;                                       \
         tls_pair_reset(pair), (pair)->client_options.max_version++)
