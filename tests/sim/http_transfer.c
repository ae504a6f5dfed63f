#include "sim/http_transfer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PART_SIZE = 1 << 16, PATTERN_PERIOD = 65521 };

static const gyre_http_field TRAILERS[] = {{{"x-end", 5}, {"1", 1}}};
static const gyre_http_fields TRAILER_FIELDS = GYRE_HTTP_FIELDS(TRAILERS);

static http_transfer transfers[MAX_TRANSFERS];
static size_t transfer_count;
/* Computed once, since computing each byte would take most of a large transfer's time. */
static uint8_t pattern[PATTERN_PERIOD + MAX_PART_SIZE];

void reset_transfers() {
    static bool has_pattern;
    if (!has_pattern) {
        fill_pattern(pattern, 0, PATTERN_PERIOD);
        fill_pattern(pattern + PATTERN_PERIOD, 0, PATTERN_PERIOD);
        fill_pattern(pattern + 2 * PATTERN_PERIOD, 0, MAX_PART_SIZE - PATTERN_PERIOD);
    }
    has_pattern = true;
    transfer_count = 0;
}

static size_t get_index(const http_transfer *self) {
    return (size_t)(self - transfers);
}

static const uint8_t *get_bytes(const http_transfer *self, size_t position) {
    return pattern + (position + 1000 * get_index(self)) % PATTERN_PERIOD;
}

static size_t get_minimum(size_t first, size_t second) {
    return first < second ? first : second;
}

/* Both sides. */

static void write_while_writable(http_transfer *self, transfer_side *side) {
    bool is_client = side == &self->client;
    while (side->sent_bytes < side->size && (is_client ? gyre_http_call_is_writable(self->call)
                                                       : gyre_http_is_writable(self->exchange))) {
        size_t size =
            get_minimum(side->size - side->sent_bytes, 1 + gyre_sim_random(MAX_PART_SIZE));
        const uint8_t *bytes = get_bytes(self, side->sent_bytes);
        side->sent_bytes += size;
        if (is_client ? gyre_http_call_write(self->call, bytes, size)
                      : gyre_http_write(self->exchange, bytes, size))
            return;
    }
}

/* Returns whether `side` must pause. */
static bool receive_part(http_transfer *self, transfer_side *side, const gyre_buffer *data) {
    GYRE_SIM_CHECK(!side->is_paused && !side->has_received_end);
    for (size_t offset = 0, size; offset < gyre_buffer_size(data); offset += size) {
        size = get_minimum(gyre_buffer_size(data) - offset, MAX_PART_SIZE);
        GYRE_SIM_CHECK(
            !memcmp(gyre_buffer_data(data) + offset, get_bytes(self, side->received_bytes), size));
        side->received_bytes += size;
    }
    if (side->max_pause == GYRE_FOREVER)
        side->is_paused = true;
    else if (side->max_pause && sim_one_in(4))
        side->is_paused =
            !gyre_timer_start(&side->resume_timer, sim_draw_duration(0, side->max_pause));
    return side->is_paused;
}

static void receive_end(transfer_side *side, const transfer_side *peer, gyre_http_fields trailers) {
    GYRE_SIM_CHECK(!side->is_paused && !side->has_received_end);
    GYRE_SIM_CHECK(peer->has_sent_end && side->received_bytes == peer->size);
    GYRE_SIM_CHECK(gyre_http_is(gyre_http_find(trailers, "x-end"), "1"));
    side->has_received_end = true;
}

/* The server. Its response ends after the request, so a success proves that both are complete. */

static void continue_response(void *arg, gyre_http_exchange *exchange, bool writable) {
    http_transfer *self = arg;
    transfer_side *side = &self->server;
    if (!writable || side->has_sent_end) return;
    write_while_writable(self, side);
    side->has_sent_end = side->sent_bytes == side->size && side->has_received_end;
    if (side->has_sent_end) gyre_http_end(exchange, &TRAILER_FIELDS);
}

static void on_request_body(void *arg, gyre_http_exchange *exchange, gyre_buffer *data) {
    http_transfer *self = arg;
    if (receive_part(self, &self->server, data)) gyre_http_pause(exchange);
}

static void resume_request(void *arg, int) {
    http_transfer *self = arg;
    self->server.is_paused = false;
    gyre_http_resume(self->exchange);
}

static void begin_response(http_transfer *self) {
    size_t size = self->server.declares_size ? self->server.size : 0;
    gyre_http_begin(self->exchange, &(gyre_http_response){.size = size});
}

static void on_request_end(void *arg, gyre_http_exchange *exchange, gyre_http_fields trailers) {
    http_transfer *self = arg;
    receive_end(&self->server, &self->client, trailers);
    if (!self->server.size) begin_response(self);
    continue_response(self, exchange, true);
}

static void on_exchange_finished(void *arg, gyre_http_exchange *exchange, int error) {
    http_transfer *self = arg;
    gyre_sim_note("exchange %zu: %s", get_index(self), gyre_errname(error));
    GYRE_SIM_CHECK(self->exchange == exchange);
    self->exchange = nullptr;
    gyre_timer_stop(&self->server.resume_timer);
}

static void on_request_head(void *, gyre_http_exchange *exchange,
                            const gyre_http_message *request) {
    static const gyre_http_watcher watcher = {.body = on_request_body,
                                              .end = on_request_end,
                                              .writability = continue_response,
                                              .finished = on_exchange_finished};
    http_transfer *self = &transfers[strtoul(request->path.data + 1, nullptr, 10)];
    if (self->server_loop) gyre_sim_fail("request %zu arrived twice", get_index(self));
    GYRE_SIM_CHECK(!self->is_done || self->was_sent);
    self->server_loop = gyre_loop_current();
    self->exchange = exchange;
    gyre_timer_init(&self->server.resume_timer, self->server_loop, resume_request, self);
    GYRE_SIM_CHECK(!gyre_http_watch(exchange, &watcher, self));
    if (!self->server.size) return;
    begin_response(self);
    continue_response(self, exchange, true);
}

const gyre_http_service TRANSFER_SERVICE = {.head = on_request_head};

/* The client. */

static void continue_request(void *arg, gyre_http_call *call, bool writable) {
    http_transfer *self = arg;
    transfer_side *side = &self->client;
    if (!writable || side->has_sent_end) return;
    self->call = call;
    write_while_writable(self, side);
    side->has_sent_end = side->sent_bytes == side->size;
    if (side->has_sent_end) gyre_http_call_end(call, &TRAILER_FIELDS);
}

static void on_response_head(void *arg, gyre_http_call *, const gyre_http_message *response) {
    http_transfer *self = arg;
    GYRE_SIM_CHECK(!self->status);
    self->status = response->status;
}

static void on_response_body(void *arg, gyre_http_call *call, gyre_buffer *data) {
    http_transfer *self = arg;
    if (self->status == 200 && receive_part(self, &self->client, data)) gyre_http_call_pause(call);
}

static void resume_response(void *arg, int) {
    http_transfer *self = arg;
    self->client.is_paused = false;
    gyre_http_call_resume(self->call);
}

static void on_response_end(void *arg, gyre_http_call *, gyre_http_fields trailers) {
    http_transfer *self = arg;
    if (self->status == 200) receive_end(&self->client, &self->server, trailers);
}

static void on_call_done(void *arg, int error) {
    http_transfer *self = arg;
    gyre_sim_note("call %zu: %s, status %d", get_index(self), gyre_errname(error), self->status);
    GYRE_SIM_CHECK(!self->is_done);
    GYRE_SIM_CHECK(error || self->status != 200 || self->client.has_received_end);
    self->was_sent = self->call && gyre_http_call_was_sent(self->call);
    GYRE_SIM_CHECK(self->was_sent || !self->server_loop);
    self->call = nullptr;
    self->is_done = true;
    self->error = error;
    gyre_timer_stop(&self->client.resume_timer);
    if (self->on_done) self->on_done(self);
}

static void send_request(void *arg, int status) {
    static const gyre_http_receiver receiver = {.head = on_response_head,
                                                .body = on_response_body,
                                                .end = on_response_end,
                                                .writability = continue_request,
                                                .done = on_call_done};
    http_transfer *self = arg;
    char url[64];
    (void)snprintf(url, sizeof url, "http://" ADDRESS "/%zu", get_index(self));
    gyre_http_request request = {.url = url,
                                 .method = "POST",
                                 .streamed = true,
                                 .size = self->client.declares_size ? self->client.size : 0};
    gyre_timer_init(&self->client.resume_timer, gyre_http_client_loop(self->http_client),
                    resume_response, self);
    if (!status) status = gyre_http_send(self->http_client, &request, &receiver, self, &self->call);
    if (status) on_call_done(self, status);
}

http_transfer *create_transfer(gyre_http_client *client, size_t upload_size, size_t download_size) {
    GYRE_SIM_CHECK(transfer_count < MAX_TRANSFERS);
    http_transfer *self = &transfers[transfer_count++];
    *self = (http_transfer){
        .client.size = upload_size, .server.size = download_size, .http_client = client};
    return self;
}

int start_transfer(http_transfer *transfer) {
    return gyre_loop_submit(gyre_http_client_loop(transfer->http_client), send_request, transfer);
}

static void cancel_call(void *arg, int status) {
    http_transfer *self = arg;
    if (!status && self->call) gyre_http_call_cancel(self->call);
}

void cancel_transfer(http_transfer *transfer) {
    gyre_loop_submit(gyre_http_client_loop(transfer->http_client), cancel_call, transfer);
}

static void fail_exchange(void *arg, int status) {
    http_transfer *self = arg;
    if (!status && self->exchange) gyre_http_fail(self->exchange, 500, -EIO);
}

void fail_transfer(http_transfer *transfer) {
    if (transfer->exchange) gyre_loop_submit(transfer->server_loop, fail_exchange, transfer);
}

bool has_transfer_succeeded(const http_transfer *transfer) {
    return transfer->is_done && !transfer->error && transfer->status == 200;
}
