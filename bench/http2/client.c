/* gyre-bench-http2-client: prints the CPU nanoseconds per request to the HTTP/2 server on the
 * loopback port SERVER_PORT. peers/netty/Http2Client.java sends the same requests. */
#include "harness.h"
#include "support/flags.h"

#include <gyre/http2_client.h>
#include <stdio.h>

static constexpr int STREAM_COUNT = 100;
static constexpr int REQUEST_COUNT = 200'000;
static constexpr long BODY_SIZE = sizeof "Hello, World!" - 1;

static const gyre_http_field fields[] = {
    GYRE_HTTP_FIELD("user-agent", "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 "
                                  "(KHTML, like Gecko) Chrome/120.0 Safari/537.36"),
    GYRE_HTTP_FIELD("accept", "text/plain,text/html;q=0.9,application/xml;q=0.9,*/*;q=0.7"),
    GYRE_HTTP_FIELD("accept-language", "en-US,en;q=0.5"),
};

static char url[64];
static gyre_http_client *client;
static int sent_count, done_count;
static long body_byte_count;

static void send_request();

static void check_status(void *, gyre_http_call *, const gyre_http_message *response) {
    check_count("status", response->status, 200);
}

static void count_body(void *, gyre_http_call *, gyre_buffer *data) {
    body_byte_count += (long)gyre_buffer_size(data);
}

static void on_done(void *, int error) {
    exit_on_error(error, "complete a request");
    if (sent_count < REQUEST_COUNT) send_request();
    if (++done_count == REQUEST_COUNT) signal_finished();
}

static void send_request() {
    static const gyre_http_receiver receiver = {
        .head = check_status, .body = count_body, .done = on_done};
    const gyre_http_request request = {.url = url, .fields = GYRE_HTTP_FIELDS(fields)};
    sent_count++;
    exit_on_error(gyre_http_send(client, &request, &receiver, nullptr, nullptr), "send a request");
}

static void start_requests(void *, int) {
    sent_count = done_count = 0;
    body_byte_count = 0;
    for (int i = 0; i < STREAM_COUNT; i++) send_request();
}

static double measure_requests() {
    exit_on_error(gyre_http2_client_new(&(gyre_http_client_options){.loop = loop},
                                        &(gyre_http2_client_options){.prior_knowledge = true},
                                        &client),
                  "create the client");
    measure_cpu_time(start_requests); /* The warm-up. */
    double cpu_ns = measure_cpu_time(start_requests);
    check_count("size of all bodies", body_byte_count, REQUEST_COUNT * BODY_SIZE);
    gyre_http_client_free(client);
    return cpu_ns / REQUEST_COUNT;
}

int main() {
    const char *port = getenv("SERVER_PORT");
    if (!port) exit_with_error(2, "SERVER_PORT is not set");
    (void)snprintf(url, sizeof url, "http://127.0.0.1:%d/plaintext",
                   parse_number("SERVER_PORT", port, 1, UINT16_MAX));
    printf("%.1f\n", run_workload(measure_requests, nullptr));
}
