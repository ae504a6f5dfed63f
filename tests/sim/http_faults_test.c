/* HTTP requests that are answered immediately, later or in chunks. Each fetch completes once, with
 * its own complete body or an error, and the server never handles a POST twice. */
#include "sim/chaos.h"
#include <gyre/http.h>
#include <stdio.h>

enum { MAX_FETCHES = 5, SIZE_BITS = 16 };

/* The URL's path is the index in `fetches`. Both bodies are the test pattern, starting at that
 * index. */
typedef struct {
    gyre_future *response;
    bool is_post;
    size_t request_size, response_size;
    int handled_count;
} fetch_state;

typedef struct {
    gyre_http_exchange *exchange;
    gyre_timer write_timer;
    chaos_operation *operation;
    size_t index, written_bytes;
    bool has_begun;
} streamed_response;

static fetch_state fetches[MAX_CLIENTS * MAX_FETCHES];
static size_t fetch_counts[MAX_CLIENTS];
static gyre_http_client *clients[MAX_CLIENTS];

static const uint8_t *get_pattern(size_t position, size_t size) {
    static uint8_t bytes[1 << SIZE_BITS];
    fill_pattern(bytes, position, size);
    return bytes;
}

static void check_body(const gyre_http_message *message, size_t position, size_t size) {
    GYRE_SIM_CHECK(message->body.size == size);
    GYRE_SIM_CHECK(matches_pattern((const uint8_t *)message->body.data, position, size));
}

static void respond_whole(gyre_http_exchange *exchange, size_t index) {
    size_t size = fetches[index].response_size;
    gyre_http_response response = {
        .body = get_pattern(index, size), .size = size, .close = sim_one_in(6)};
    gyre_http_respond(exchange, &response);
}

static void write_next_chunk(void *arg, int status) {
    streamed_response *self = arg;
    size_t total_bytes = fetches[self->index].response_size,
           remaining_bytes = total_bytes - self->written_bytes;
    if (status) return;
    if (!self->has_begun) {
        self->has_begun = true;
        gyre_http_begin(self->exchange,
                        &(gyre_http_response){.size = sim_one_in(2) ? total_bytes : 0});
    } else if (remaining_bytes) {
        size_t size = sim_one_in(2) ? remaining_bytes : 1 + gyre_sim_random(remaining_bytes);
        gyre_http_write(self->exchange, get_pattern(self->index + self->written_bytes, size), size);
        self->written_bytes += size;
    } else {
        gyre_http_end(self->exchange, nullptr);
        return;
    }
    gyre_timer_start(&self->write_timer, (int64_t)sim_draw_size(24));
}

static void on_finished(void *arg, gyre_http_exchange *, int) {
    streamed_response *self = arg;
    gyre_timer_stop(&self->write_timer);
    chaos_complete_operation(self->operation);
    free(self);
}

static void on_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    size_t index = strtoul(request->target.data + 1, nullptr, 10);
    GYRE_SIM_CHECK(index < COUNT_OF(fetches));
    check_body(request, index, fetches[index].request_size);
    GYRE_SIM_CHECK(++fetches[index].handled_count <= (fetches[index].is_post ? 1 : 2));
    streamed_response *self = sim_one_in(2) ? malloc(sizeof *self) : nullptr;
    if (!self) {
        respond_whole(exchange, index);
        return;
    }
    *self = (streamed_response){
        .exchange = exchange, .index = index, .operation = chaos_begin_operation("an exchange")};
    gyre_timer_init(&self->write_timer, gyre_loop_current(), write_next_chunk, self);
    gyre_http_watcher watcher = {.finished = on_finished};
    if (chaos_record_submission(self->operation, gyre_http_watch(exchange, &watcher, self)))
        free(self);
    else
        gyre_timer_start(&self->write_timer, (int64_t)sim_draw_size(24));
}

static void on_response(void *operation, gyre_future *future) {
    const gyre_http_message *response = gyre_future_value(future);
    size_t index = 0;
    while (fetches[index].response != future) index++;
    gyre_sim_note("fetch %zu: %s, status %d", index, gyre_errname(gyre_future_status(future)),
                  response ? response->status : 0);
    chaos_complete_operation(operation);
    if (response && response->status == 200)
        check_body(response, index, fetches[index].response_size);
}

static void start_fetch(size_t client_index) {
    char url[64];
    size_t index = client_index * MAX_FETCHES + fetch_counts[client_index]++;
    fetch_state *self = &fetches[index];
    self->is_post = sim_one_in(2);
    self->request_size = self->is_post ? sim_draw_size(SIZE_BITS) : 0;
    self->response_size = sim_draw_size(SIZE_BITS);
    (void)snprintf(url, sizeof url, "http://" ADDRESS "/%zu", index);
    gyre_http_request request = {.url = url,
                                 .method = self->is_post ? "POST" : "GET",
                                 .body = get_pattern(index, self->request_size),
                                 .size = self->request_size};
    if (chaos_should_retry(gyre_http_fetch(clients[client_index], &request, &self->response)))
        return;
    chaos_operation *operation = chaos_begin_operation("a fetch");
    chaos_record_submission(operation, gyre_future_listen(self->response, on_response, operation));
}

static void start_client(size_t index) {
    gyre_http_client_options options = {.loop = gyre_group_next(chaos_state.client_group)};
    options.max_connections = 1 + (int64_t)gyre_sim_random(2);
    while (chaos_should_retry(gyre_http_client_new(&options, &clients[index]))) continue;
    do start_fetch(index);
    while (fetch_counts[index] < MAX_FETCHES && sim_one_in(2));
}

static void inject_random_operation(size_t index) {
    gyre_future *response =
        fetches[index * MAX_FETCHES + gyre_sim_random(fetch_counts[index])].response;
    if (fetch_counts[index] < MAX_FETCHES && !sim_one_in(3))
        start_fetch(index);
    else if (response)
        gyre_future_cancel(response);
}

static bool finish_client(size_t index) {
    bool has_succeeded = true;
    for (size_t i = 0; i < fetch_counts[index]; i++) {
        gyre_future *future = fetches[index * MAX_FETCHES + i].response;
        const gyre_http_message *response = future ? gyre_future_value(future) : nullptr;
        has_succeeded &= response && response->status == 200;
        gyre_future_release(future);
    }
    gyre_http_client_free(clients[index]);
    return has_succeeded;
}

static void reset_fetches() {
    memset(fetches, 0, sizeof fetches);
    memset(fetch_counts, 0, sizeof fetch_counts);
}

static void fetches_survive_faults(void **) {
    gyre_http_service service = {.request = on_request};
    chaos_assert_seeds_pass("http",
                            (chaos_scenario){.set_up = reset_fetches,
                                             .set_up_server_channel = gyre_http_serve,
                                             .arg = &service,
                                             .start_client = start_client,
                                             .inject_random_operation = inject_random_operation,
                                             .finish_client = finish_client});
}

int main() {
    const struct CMUnitTest tests[] = {cmocka_unit_test(fetches_survive_faults)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
