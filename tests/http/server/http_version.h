/* Runs a test of the HTTP server on either version. A test always speaks HTTP/1.1. If
 * GYRE_TEST_HTTP_VERSION is 2, an adapter in front of the server translates that to HTTP/2 and
 * back, one stream at a time. It ends the channel's output if the server resets an incomplete
 * response, as the HTTP/1.1 server would. */
#pragma once

#include <gyre/http.h>

int get_tested_http_version();

static inline bool is_http1_tested() {
    return get_tested_http_version() == 1;
}

/* As gyre_http_serve, for the tested version. */
int serve_tested_version(gyre_channel *channel, void *service);

/* Returns `output` without the Connection fields that HTTP/2 lacks, valid until the next call. */
const char *adapt_expected_output(const char *output);

/* For a test of HTTP/1.1's wire format or connection management. */
#define require_http1()                                                                            \
    if (!is_http1_tested()) skip()
