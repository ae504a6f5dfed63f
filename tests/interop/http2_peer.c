/* The server of tests/http2. Usage: http2_peer DATA_FILE TIMEOUT_MS [CERTIFICATE KEY]
 *
 * TIMEOUT_MS replaces the head, idle and stall timeouts, unless it is 0. */
#include <fcntl.h>
#include <gyre/fiber_http.h>
#include <gyre/file_region.h>
#include <gyre/gyre.h>
#include <gyre/http2_server.h>
#include <gyre/server.h>
#include <gyre/tls.h>
#include <gyre/url.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TEXT(text) (int)(text).size, (text).data

static constexpr size_t MAX_RETAINED = 4096;

/* There is one loop, so these need no lock. */
static int data_fd;
static size_t stalled_count, retained_count;
static gyre_http_exchange *retained[MAX_RETAINED];
static gyre_http_service service;

static uint64_t get_parameter(const gyre_http_message *request, const char *name) {
    char digits[24];
    bool is_present = gyre_url_parameter(request->query, name, digits, sizeof digits) > 0;
    return is_present ? strtoull(digits, nullptr, 10) : 0;
}

/* /inspect: describes the complete request. */
static int describe_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                            gyre_stream *body) {
    gyre_http_begin(exchange, &(gyre_http_response){});
    gyre_stream_write_format(body, "HTTP/%d %.*s %.*s %.*s %.*s\n", request->major_version,
                             TEXT(request->method), TEXT(request->host), TEXT(request->path),
                             TEXT(request->query));
    for (size_t i = 0; i < request->fields.count; i++)
        gyre_stream_write_format(body, "%.*s: %.*s\n", TEXT(request->fields.items[i].name),
                                 TEXT(request->fields.items[i].value));
    return gyre_stream_end_output(body);
}

/* /echo: returns the field x-echo, the body and the trailers. */
static int echo_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                        gyre_stream *body) {
    gyre_http_field field = {GYRE_HTTP_TEXT("X-Echo"), gyre_http_find(request->fields, "x-echo")};
    int error =
        gyre_http_begin(exchange, &(gyre_http_response){.fields = {&field, !!field.value.data}});
    for (gyre_message part; !error && !(error = gyre_stream_read_message(body, &part));)
        error = gyre_stream_write_message(body, part);
    return error == GYRE_EEOF ? gyre_http_end(exchange, &request->trailers) : error;
}

/* /bytes?size=N: repeats the data file. */
static int send_bytes(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                      gyre_stream *body) {
    uint64_t remaining_bytes = get_parameter(request, "size");
    int error = gyre_http_begin(exchange, &(gyre_http_response){.size = remaining_bytes});
    char part[50000];
    for (off_t offset = 0; !error && remaining_bytes;) {
        size_t capacity = remaining_bytes < sizeof part ? remaining_bytes : sizeof part;
        ssize_t size = pread(data_fd, part, capacity, offset);
        if (size < 0) return -errno;
        offset = size ? offset + size : 0;
        remaining_bytes -= (uint64_t)size;
        error = gyre_stream_write(body, part, (size_t)size);
    }
    return error ? error : gyre_stream_end_output(body);
}

/* /file?offset=N&size=N: sends a file region and a trailer. */
static void send_file(gyre_http_exchange *exchange, const gyre_http_message *request) {
    uint64_t size = get_parameter(request, "size");
    gyre_message region;
    if (gyre_file_region_new(gyre_loop_buffers(gyre_loop_current()), dup(data_fd),
                             get_parameter(request, "offset"), size, &region))
        abort();
    const gyre_http_field trailers[] = {GYRE_HTTP_FIELD("X-Source", "file")};
    gyre_http_begin(exchange, &(gyre_http_response){});
    gyre_http_write_message(exchange, region, size);
    gyre_http_end(exchange, &(gyre_http_fields)GYRE_HTTP_FIELDS(trailers));
}

/* /stall: neither reads nor responds. /stalled counts these exchanges. */

static void abort_on_body(void *, gyre_http_exchange *, gyre_buffer *) {
    abort();
}

static void on_stall_finished(void *, gyre_http_exchange *, int) {
    stalled_count--;
}

static void stall_exchange(gyre_http_exchange *exchange) {
    const gyre_http_watcher watcher = {.body = abort_on_body, .finished = on_stall_finished};
    if (!gyre_http_watch(exchange, &watcher, nullptr)) stalled_count++;
    gyre_http_pause(exchange);
}

static void send_count(gyre_http_exchange *exchange, size_t count) {
    char text[24];
    (void)snprintf(text, sizeof text, "%zu", count);
    gyre_http_respond_text(exchange, 200, text);
}

/* /release: ends the work that /retain began, and returns the number of those exchanges. */
static size_t release_exchanges() {
    size_t count = retained_count;
    while (retained_count) gyre_http_exchange_release(retained[--retained_count]);
    return count;
}

static void on_head(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    if (gyre_http_is(request->path, "/hello"))
        gyre_http_respond_text(exchange, 200, "hello");
    else if (gyre_http_is(request->path, "/echo"))
        gyre_http_spawn_fiber(exchange, request, echo_request, nullptr, nullptr);
    else if (gyre_http_is(request->path, "/stall"))
        stall_exchange(exchange);
}

static void on_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    if (gyre_http_is(request->path, "/inspect")) {
        gyre_http_spawn_fiber(exchange, request, describe_request, nullptr, nullptr);
    } else if (gyre_http_is(request->path, "/bytes")) {
        gyre_http_spawn_fiber(exchange, request, send_bytes, nullptr, nullptr);
    } else if (gyre_http_is(request->path, "/file")) {
        send_file(exchange, request);
    } else if (gyre_http_is(request->path, "/stalled")) {
        send_count(exchange, stalled_count);
    } else if (gyre_http_is(request->path, "/retain") && retained_count < MAX_RETAINED) {
        retained[retained_count++] = gyre_http_exchange_retain(exchange);
    } else if (gyre_http_is(request->path, "/release")) {
        send_count(exchange, release_exchanges());
    } else if (gyre_http_is(request->path, "/fail")) {
        gyre_http_begin(exchange, &(gyre_http_response){});
        gyre_http_write(exchange, "part", 4);
        gyre_http_fail(exchange, 500, -EIO);
    } else {
        gyre_http_respond_text(exchange, 404, "Not Found\n");
    }
}

static int set_up_channel(gyre_channel *channel, void *tls) {
    int error = tls ? gyre_tls_add(channel, tls, nullptr) : 0;
    return error ? error : gyre_http2_serve(channel, &service);
}

int main(int argc, char **argv) {
    if (argc < 3 || (data_fd = open(argv[1], O_RDONLY)) < 0) return 2;
    int64_t timeout = GYRE_MS(strtol(argv[2], nullptr, 10));
    service = (gyre_http_service){
        .head = on_head, .request = on_request, .head_timeout = timeout, .idle_timeout = timeout};
    /* So that only the client's acknowledgement of the PING causes the second GOAWAY. */
    service.drain_grace_period = GYRE_HOURS(1);
    gyre_tls *tls = nullptr;
    if (argc == 5) {
        gyre_tls_options options = {.identity = {.certificate_file = argv[3], .key_file = argv[4]}};
        if (gyre_tls_server_new(&options, &tls)) return 1;
    }
    gyre_group *group;
    gyre_server *server;
    gyre_channel_options channels = {.setup = set_up_channel, .arg = tls, .stall_timeout = timeout};
    if (gyre_group_new(&(gyre_group_options){.loops = 1}, &group) ||
        gyre_group_shutdown_on_signals(group, GYRE_SECONDS(30)) ||
        gyre_server_new(&(gyre_server_options){.group = group, .address = "127.0.0.1:0"}, &channels,
                        &server))
        return 1;
    char address[GYRE_ADDRESS_TEXT_SIZE];
    printf("listening on %s\n", gyre_address_format(gyre_server_address(server), address));
    (void)fflush(stdout);
    gyre_future_wait(gyre_group_termination(group), GYRE_FOREVER);
    release_exchanges();
    int error = gyre_group_free(group);
    gyre_server_free(server);
    gyre_tls_release(tls);
    return error != 0;
}
