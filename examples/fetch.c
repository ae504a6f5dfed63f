/* Writes the body at a URL to standard output: `fetch https://example.org/`. It uses HTTP/2 if
 * the server offers that, and does not follow redirects. If the HTTP status is 400 or above, it
 * writes the body and exits with 1. */
#include "support/check.h"
#include "support/flags.h"

#include <gyre/dns.h>
#include <gyre/gyre.h>
#include <gyre/http.h>
#include <gyre/http2_client.h>
#include <gyre/tls.h>
#include <stdio.h>
#include <string.h>

typedef struct fetch_state {
    gyre_loop *loop;
    int status, error;
    char first_log_line[512];
} fetch_state;

static void on_head(void *arg, gyre_http_call *, const gyre_http_message *response) {
    fetch_state *self = arg;
    self->status = response->status;
}

/* Blocks while standard output is full. That is acceptable because the loop has no other work, and
 * flow control pauses the server. */
static void on_body(void *, gyre_http_call *, gyre_buffer *data) {
    size_t size = gyre_buffer_size(data);
    if (fwrite(gyre_buffer_data(data), 1, size, stdout) < size || fflush(stdout) != 0)
        exit_on_error(-errno, "write the body");
}

static void on_done(void *arg, int error) {
    fetch_state *self = arg;
    self->error = error;
    exit_on_error(gyre_loop_shutdown(self->loop, 0, GYRE_SECONDS(1), nullptr), "shut down");
}

static int add_tls(gyre_channel *channel, const gyre_url *url, void *tls) {
    return url->secure ? gyre_tls_add(channel, tls, url->host) : 0;
}

/* For these error codes, the log line gives a more specific cause than gyre_strerror. */
static bool has_logged_cause(int error) {
    return error == GYRE_ETLS || error == GYRE_EMALFORMED || error == GYRE_EHTTPCODING ||
           error == GYRE_EADDRESS;
}

static void on_log_line(void *arg, gyre_log_level, const char *line) {
    fetch_state *self = arg;
    if (!self->first_log_line[0])
        (void)snprintf(self->first_log_line, sizeof self->first_log_line, "%s", line);
}

static fetch_state fetch_url(const char *url, gyre_tls *tls,
                             const gyre_http2_client_options *http2) {
    static const gyre_http_receiver receiver = {.head = on_head, .body = on_body, .done = on_done};
    fetch_state self = {};
    gyre_dns *dns;
    gyre_http_client *client;
    const gyre_loop_options loop_options = {.caller_run = true, .logger = {on_log_line, &self}};
    exit_on_error(gyre_loop_new(&loop_options, &self.loop), "create a loop");
    exit_on_error(gyre_dns_new(nullptr, &dns), "create a resolver");
    const gyre_http_client_options options = {
        .loop = self.loop, .resolver = gyre_dns_resolver(dns), .setup = add_tls, .arg = tls};
    exit_on_error(gyre_http2_client_new(&options, http2, &client), "create a client");

    exit_on_error(
        gyre_http_send(client, &(gyre_http_request){.url = url}, &receiver, &self, nullptr),
        "send the request");
    exit_on_error(gyre_loop_run(self.loop), "run the loop");

    gyre_http_client_free(client);
    gyre_dns_free(dns);
    exit_on_error(gyre_loop_free(self.loop), "free the loop");
    return self;
}

int main(int argc, char **argv) {
    const char *url_text = nullptr, *version = "1.1";
    gyre_tls_options tls_options = {.logger = fatal_logger};
    const flag flags[] = {
        {"URL", "http or https", .text = &url_text},
        {"--cacert", "PEM file with the trusted CA certificates (default: the system's)",
         .text = &tls_options.ca_file},
        {"--http", "the version for an http URL: 1.1, or 2 by prior knowledge (default 1.1)",
         .text = &version},
        {},
    };
    parse_flags(argc, argv, "Writes the body at a URL to standard output.", flags, nullptr);

    const gyre_http2_client_options http2 = {.prior_knowledge = strcmp(version, "2") == 0};
    if (!http2.prior_knowledge && strcmp(version, "1.1") != 0)
        exit_with_error(2, "--http is %s; expected 1.1 or 2", version);

    gyre_url url;
    const char *reason;
    if (!url_text) exit_with_error(2, "a URL is required (try --help)");
    if (gyre_url_parse(&url, url_text, &reason) < 0)
        exit_with_error(2, "not a URL: %s%s%s", reason, *url.host ? ": " : "", url.host);

    gyre_tls *tls = nullptr;
    if (url.secure) exit_on_error(gyre_tls_client_new(&tls_options, &tls), "set up TLS");
    fetch_state result = fetch_url(url_text, tls, &http2);
    gyre_tls_release(tls);

    if (has_logged_cause(result.error) && result.first_log_line[0])
        exit_with_error(1, "%s", result.first_log_line);
    if (result.error) exit_with_error(1, "%s: %s", url.authority, gyre_strerror(result.error));
    if (result.status >= 400)
        exit_with_error(1, "%s answered %d %s", url.authority, result.status,
                        gyre_http_reason(result.status));
    return 0;
}
