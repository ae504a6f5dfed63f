/* Requests through a router with a deadline, CORS and compression: multipart uploads to a callback
 * and to a fiber, event streams and static files. Status 200 always has its own complete body, and
 * no upload or snapshot remains. */
#include "sim/http_client.h"
#include <fcntl.h>
#include <gyre/http2_server.h>
#include <gyre/memory_budget.h>
#include <gyre/web.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

enum { MAX_FETCHES = 4, SIZE_BITS = 16, MAX_BODY_SIZE = 1 << 17 };
enum { FILE_SIZE = 70'000, EVENT_SIZE = 1000 };
typedef enum { CALLBACK_FORM, FIBER_FORM, EVENTS, STATIC_FILE, KIND_COUNT } request_kind;

/* The response has the first `size` bytes of `text`. */
typedef struct {
    gyre_future *response;
    request_kind kind;
    size_t size;
} fetch;

static struct {
    gyre_http_client *client;
    fetch fetches[MAX_FETCHES];
    size_t fetch_count;
} clients[MAX_CLIENTS];

static char text[MAX_BODY_SIZE], directory[] = "/tmp/gyre-web-XXXXXX";
static gyre_web_form_options form_options;
static gyre_web_router *router;
static gyre_http_service service;

static void echo_upload(void *, gyre_http_exchange *exchange, gyre_web_form *form, int error) {
    if (error) return;
    static char content[MAX_BODY_SIZE];
    const gyre_web_form_field *file = gyre_web_form_find_field(form, "file");
    int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    GYRE_SIM_CHECK(read(fd, content, sizeof content) == (ssize_t)file->size);
    close(fd);
    gyre_http_respond(
        exchange,
        &(gyre_http_response){.content_type = "text/plain", .body = content, .size = file->size});
}

static int read_upload(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                       gyre_stream *body) {
    gyre_web_form *form = nullptr;
    int error = gyre_web_read_form(exchange, request, body, &form_options, &form);
    echo_upload(nullptr, exchange, form, error);
    gyre_web_form_release(form);
    return error ? gyre_web_reject_form(exchange, error) : 0;
}

static void stream_events(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    size_t size = strtoul(gyre_web_find_parameter(exchange, request, "size").data, nullptr, 10);
    gyre_web_topic *topic = nullptr;
    int error = gyre_web_topic_new(&(gyre_web_topic_options){.history_size = 1}, &topic);
    if (!error) error = gyre_web_topic_subscribe(topic, exchange, request);
    for (size_t offset = 0; !error && offset < size; offset += EVENT_SIZE)
        error =
            gyre_web_topic_publish(topic, &(gyre_web_event){.text = {text + offset, EVENT_SIZE}});
    if (error) gyre_http_fail(exchange, 503, error);
    gyre_web_topic_free(topic);
}

static int build_router() {
    gyre_pool *pool = form_options.pool;
    int error = gyre_web_router_new(nullptr, &router);
    if (error) return error;
    gyre_web_use_compression(router, "/", &(gyre_web_compression_options){.pool = pool});
    gyre_web_use_cors(router, "/", &(gyre_web_cors_options){.origins = "*"});
    gyre_web_use_deadline(router, "/", nullptr);
    gyre_web_add_form(router, "POST /callback", &form_options, echo_upload, nullptr);
    gyre_web_router_add(router, "POST /fiber", &(gyre_web_route){.fiber = read_upload});
    gyre_web_router_add(router, "GET /events/{size}/", &(gyre_web_route){.request = stream_events});
    gyre_web_add_files(router, "GET /{...}", &(gyre_web_files_options){.root = ".", .pool = pool});
    service = (gyre_http_service){};
    error = gyre_web_router_build(router, &service);
    if (error) gyre_web_router_free(router);
    return error;
}

static void create_service() {
    memset(clients, 0, sizeof clients);
    assert_ok(mkdir("uploads", 0700));
    form_options = (gyre_web_form_options){.directory = "uploads", .skips_sync = true};
    while (chaos_should_retry(gyre_pool_new(nullptr, &form_options.pool))) continue;
    while (chaos_should_retry(build_router())) continue;
}

static void free_service() {
    gyre_web_router_free(router);
    GYRE_SIM_CHECK(gyre_pool_free(form_options.pool) == 0);
    GYRE_SIM_CHECK(rmdir("uploads") == 0);
    gyre_memory_budget_stats budget;
    gyre_memory_budget_get_stats(&budget);
    GYRE_SIM_CHECK(budget.used_bytes == 0);
}

static void send_request(size_t index) {
    static const gyre_http_field FIELDS[] = {GYRE_HTTP_FIELD("Origin", "http://a"),
                                             GYRE_HTTP_FIELD("Accept-Encoding", "gzip")};
    static char body[MAX_BODY_SIZE];
    fetch *self = &clients[index].fetches[clients[index].fetch_count++];
    *self = (fetch){.kind = (request_kind)gyre_sim_random(KIND_COUNT),
                    .size = sim_draw_size(SIZE_BITS)};
    char url[64];
    gyre_http_request request = {.url = url, .fields = {FIELDS, 1 + gyre_sim_random(2)}};
    if (self->kind == EVENTS) {
        self->size -= self->size % EVENT_SIZE;
        (void)snprintf(url, sizeof url, "http://" ADDRESS "/events/%zu/", self->size);
    } else if (self->kind == STATIC_FILE) {
        self->size = FILE_SIZE;
        request.url = "http://" ADDRESS "/file.txt";
    } else {
        request.url =
            self->kind == FIBER_FORM ? "http://" ADDRESS "/fiber" : "http://" ADDRESS "/callback";
        request.method = "POST";
        request.content_type = "multipart/form-data; boundary=b";
        request.body = body;
        request.size = (size_t)snprintf(
            body, sizeof body,
            "--b\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\n%.*s\r\n--b--",
            (int)self->size, text);
    }
    chaos_start_fetch(clients[index].client, &request, &self->response);
}

static void create_client(size_t index) {
    clients[index].client = chaos_create_http_client();
    do send_request(index);
    while (clients[index].fetch_count < MAX_FETCHES && sim_one_in(2));
}

static void disturb_client(size_t index) {
    const fetch *self = &clients[index].fetches[gyre_sim_random(clients[index].fetch_count)];
    if (clients[index].fetch_count < MAX_FETCHES && !sim_one_in(3))
        send_request(index);
    else if (self->response)
        gyre_future_cancel(self->response);
}

/* Writes the body to `output`, with a NUL, and returns its size. */
static size_t decode_body(const gyre_http_message *response, char output[static MAX_BODY_SIZE]) {
    size_t size = response->body.size;
    if (gyre_http_find(response->fields, "content-encoding").data) {
        z_stream stream = {.next_in = (const uint8_t *)response->body.data,
                           .avail_in = (unsigned)size,
                           .next_out = (uint8_t *)output,
                           .avail_out = MAX_BODY_SIZE - 1};
        GYRE_SIM_CHECK(inflateInit2(&stream, MAX_WBITS + 16) == Z_OK);
        GYRE_SIM_CHECK(inflate(&stream, Z_FINISH) == Z_STREAM_END);
        size = stream.total_out;
        inflateEnd(&stream);
    } else if (size) {
        memcpy(output, response->body.data, size);
    }
    output[size] = '\0';
    return size;
}

/* Replaces an event stream with the data of its events, and returns the size. */
static size_t join_event_data(char *body) {
    size_t size = 0;
    for (const char *line = body; (line = strstr(line, "data: ")); size += EVENT_SIZE) {
        line += strlen("data: ");
        GYRE_SIM_CHECK(strcspn(line, "\n") == EVENT_SIZE);
        memmove(body + size, line, EVENT_SIZE);
        line += EVENT_SIZE;
    }
    return size;
}

static void verify_response(const fetch *self, const gyre_http_message *response) {
    static char body[MAX_BODY_SIZE];
    GYRE_SIM_CHECK(gyre_http_find(response->fields, "access-control-allow-origin").data);
    size_t size = decode_body(response, body);
    if (self->kind == EVENTS) size = join_event_data(body);
    /* A drain may end an event stream after any event. */
    GYRE_SIM_CHECK(size == self->size || (self->kind == EVENTS && !chaos_state.is_recovery_phase));
    GYRE_SIM_CHECK(memcmp(body, text, size) == 0);
}

static bool verify_client(size_t index) {
    size_t success_count = 0;
    for (size_t i = 0; i < clients[index].fetch_count; i++) {
        const fetch *self = &clients[index].fetches[i];
        const gyre_http_message *response =
            self->response ? gyre_future_value(self->response) : nullptr;
        if (response && response->status == 200) {
            verify_response(self, response);
            success_count++;
        }
        gyre_future_release(self->response);
    }
    gyre_http_client_free(clients[index].client);
    return success_count == clients[index].fetch_count;
}

static int create_directory(void **) {
    for (size_t index = 0; index < sizeof text; index++)
        text[index] = (char)('A' + index % 251 % 26);
    if (!mkdtemp(directory) || chdir(directory)) return -1;
    int fd = open("file.txt", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(write(fd, text, FILE_SIZE), FILE_SIZE);
    return close(fd);
}

static int remove_directory(void **) {
    return unlink("file.txt") || rmdir(directory);
}

static void web_requests_survive_faults(void **) {
    chaos_assert_seeds_pass("web", (chaos_scenario){.set_up = create_service,
                                                    .tear_down = free_service,
                                                    .set_up_server_channel = gyre_http2_serve,
                                                    .arg = &service,
                                                    .start_client = create_client,
                                                    .inject_random_operation = disturb_client,
                                                    .finish_client = verify_client});
}

int main() {
    const struct CMUnitTest tests[] = {cmocka_unit_test(web_requests_survive_faults)};
    return cmocka_run_group_tests(tests, create_directory, remove_directory);
}
