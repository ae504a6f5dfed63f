/* usage: http2_load URL CA_FILE COUNT CONCURRENCY BODY_SIZE [streamed]
 *
 * Sends COUNT requests with the HTTP/2 client, by prior knowledge for an http URL. A request with a
 * body is a POST, and the server must echo the body. Prints the number of responses of each version
 * and of connections, or exits with 1 at the first failure. */
#include <gyre/gyre.h>
#include <gyre/http2_client.h>
#include <gyre/tls.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *body;
    size_t written_size, received_size;
} request_slot;

static gyre_http_client *client;
static gyre_http_request request;
static long unsent_count, pending_count, connection_count, version_counts[3];

static void check_condition(bool condition, const char *message) {
    if (condition) return;
    (void)fprintf(stderr, "%s\n", message);
    _Exit(1);
}

static void exit_on_error(int error) {
    check_condition(!error, gyre_strerror(error));
}

static void on_head(void *, gyre_http_call *, const gyre_http_message *response) {
    check_condition(response->status == 200, "the status is not 200");
    version_counts[response->major_version]++;
}

static void on_body(void *arg, gyre_http_call *, gyre_buffer *data) {
    request_slot *slot = arg;
    size_t size = gyre_buffer_size(data);
    if (!request.size) return;
    check_condition(size <= request.size - slot->received_size &&
                        memcmp(gyre_buffer_data(data), slot->body + slot->received_size, size) == 0,
                    "the response's body differs from the request's");
    slot->received_size += size;
}

static void on_writability(void *arg, gyre_http_call *call, bool) {
    enum { PART_SIZE = 10000 };
    request_slot *slot = arg;
    while (gyre_http_call_is_writable(call)) {
        size_t size = request.size - slot->written_size;
        if (size > PART_SIZE) size = PART_SIZE;
        exit_on_error(size ? gyre_http_call_write(call, slot->body + slot->written_size, size)
                           : gyre_http_call_end(call, nullptr));
        slot->written_size += size;
    }
}

static void on_done(void *arg, int error);

static void send_next(void *arg, int) {
    static const gyre_http_receiver receiver = {
        .head = on_head, .body = on_body, .writability = on_writability, .done = on_done};
    request_slot *slot = arg;
    if (!unsent_count) return;
    unsent_count--;
    pending_count++;
    slot->written_size = slot->received_size = 0;
    /* Each body begins with its own number. */
    if (request.size) (void)snprintf(slot->body, request.size, "%ld", unsent_count);
    request.body = request.streamed ? nullptr : slot->body;
    exit_on_error(gyre_http_send(client, &request, &receiver, slot, nullptr));
}

static void on_done(void *arg, int error) {
    exit_on_error(error);
    check_condition(((request_slot *)arg)->received_size == request.size, "the body is too short");
    send_next(arg, 0);
    if (!--pending_count)
        exit_on_error(
            gyre_loop_shutdown(gyre_http_client_loop(client), 0, GYRE_SECONDS(1), nullptr));
}

static int set_up_channel(gyre_channel *channel, const gyre_url *url, void *tls) {
    connection_count++;
    return url->secure ? gyre_tls_add(channel, tls, url->host) : 0;
}

int main(int argc, char **argv) {
    check_condition(argc >= 6, "expected URL CA_FILE COUNT CONCURRENCY BODY_SIZE [streamed]");
    unsent_count = strtol(argv[3], nullptr, 10);
    size_t slot_count = strtoul(argv[4], nullptr, 10), size = strtoul(argv[5], nullptr, 10);
    request = (gyre_http_request){
        .url = argv[1], .method = size ? "POST" : "GET", .size = size, .streamed = argc > 6};
    gyre_tls *tls = nullptr;
    gyre_loop *loop = nullptr;
    exit_on_error(gyre_tls_client_new(&(gyre_tls_options){.ca_file = argv[2]}, &tls));
    exit_on_error(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &loop));
    exit_on_error(gyre_http2_client_new(
        &(gyre_http_client_options){.loop = loop, .setup = set_up_channel, .arg = tls},
        &(gyre_http2_client_options){.prior_knowledge = true}, &client));
    request_slot *slots = calloc(slot_count, sizeof *slots);
    char *bodies = malloc(slot_count * size + 1);
    check_condition(slots && bodies, "out of memory");
    for (size_t i = 0; i < slot_count * size; i++) bodies[i] = (char)(i % 251);
    for (size_t i = 0; i < slot_count; i++) {
        slots[i].body = bodies + i * size;
        exit_on_error(gyre_loop_submit(loop, send_next, &slots[i]));
    }
    exit_on_error(gyre_loop_run(loop));
    printf("%ld %ld %ld\n", version_counts[1], version_counts[2], connection_count);
    gyre_http_client_free(client);
    exit_on_error(gyre_loop_free(loop));
    gyre_tls_release(tls);
    free(bodies);
    free(slots);
    return 0;
}
