#include "soak/web_service.h"

#include "soak/directories.h"
#include <fcntl.h>
#include <unistd.h>

const char *const soak_coding_names[CODING_COUNT] = {"plain", "gzip", "brotli", "zstd"};
const char *const soak_handler_names[HANDLER_COUNT] = {"callback", "fiber", "file", "http1-proxy",
                                                       "http2-proxy"};

gyre_web_topic *soak_topic;
static int access_log_fd;

gyre_http_text soak_get_file_contents(size_t index) {
    /* A file of more than 64 KiB is not sent from memory. */
    static const size_t sizes[FILE_COUNT] = {300, 5000, 20000, 150000};
    return (gyre_http_text){(const char *)soak_payload_pool + index, sizes[index]};
}

void soak_create_web_resources() {
    SOAK_CHECK(gyre_web_topic_new(&(gyre_web_topic_options){.history_size = 1024}, &soak_topic));
    access_log_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    assert_true(access_log_fd >= 0);
    for (size_t i = 0; i < FILE_COUNT; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%zu.txt", soak_static_directory, i);
        gyre_http_text contents = soak_get_file_contents(i);
        FILE *file = fopen(path, "we");
        assert_non_null(file);
        assert_int_equal(fwrite(contents.data, 1, contents.size, file), contents.size);
        assert_int_equal(fclose(file), 0);
    }
}

void soak_free_web_resources() {
    gyre_web_topic_free(soak_topic);
    close(access_log_fd);
}

/* Writes `payload` in two parts. For `requests_reset` it fails after the first. */
static int write_echo(gyre_http_exchange *exchange, gyre_stream *body, const gyre_buffer *payload) {
    const uint8_t *bytes = gyre_buffer_data(payload);
    size_t size = gyre_buffer_size(payload), first_size = size / 2;
    message_header header = soak_check_message(bytes, size, "a fiber");
    gyre_http_response response = {.content_type = "text/plain", .size = size % 2 ? size : 0};
    int error = gyre_http_begin(exchange, &response);
    if (!error) error = gyre_stream_write(body, bytes, first_size);
    if (!error && header.reply_mode == FROM_TIMER) error = gyre_fiber_sleep(GYRE_US(300));
    if (!error && header.requests_reset) error = -ECANCELED;
    if (!error) error = gyre_stream_write(body, bytes + first_size, size - first_size);
    return error ? error : gyre_stream_end_output(body);
}

static int echo_in_fiber(void *, gyre_http_exchange *exchange, const gyre_http_message *,
                         gyre_stream *body) {
    void *operation_id = soak_begin_operation("a fiber", nullptr);
    gyre_buffer *payload = nullptr;
    int error = gyre_stream_read_all(body, sizeof(message_header) + MAX_BODY_SIZE, &payload);
    if (!error) error = write_echo(exchange, body, payload);
    gyre_buffer_release(payload);
    soak_complete_operation(operation_id);
    return error;
}

void soak_spawn_echo_fiber(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    /* After an error the client gets a status, which it checks. */
    gyre_http_spawn_fiber(exchange, request, echo_in_fiber, nullptr, nullptr);
}

static void add_proxy(gyre_web_router *router, const char *pattern, const char *scheme,
                      const char *address) {
    char url[2 * GYRE_ADDRESS_TEXT_SIZE];
    snprintf(url, sizeof url, "%s://%s", scheme, address);
    /* Each round waits until the upstream connections have closed. */
    gyre_web_proxy_options options = {.upstream = url, .idle_timeout = GYRE_MS(50)};
    SOAK_CHECK(gyre_web_add_proxy(router, pattern, &options));
}

static void add_compression(gyre_web_router *router, web_coding coding) {
    char scope[16];
    snprintf(scope, sizeof scope, "/%s", soak_coding_names[coding]);
    gyre_web_compression_options options = {.pool = soak_pool,
                                            .min_size = 1,
                                            .brotli_level = coding == BROTLI ? 0 : GYRE_OFF,
                                            .zstd_level = coding == ZSTD ? 0 : GYRE_OFF};
    SOAK_CHECK(gyre_web_use_compression(router, scope, &options));
}

static void echo_upload(void *, gyre_http_exchange *exchange, gyre_web_form *form, int error) {
    if (error) return;
    const gyre_web_form_field *file = gyre_web_form_find_field(form, "file");
    char *content = soak_allocate_zeroed(file->size);
    int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, content, file->size) != (ssize_t)file->size)
        soak_fail("cannot read the upload %s", file->path);
    close(fd);
    gyre_http_respond(exchange, &(gyre_http_response){.body = content, .size = file->size});
    free(content);
}

static void add_form_routes(gyre_web_router *router) {
    gyre_web_use_access_log(
        router, "/forms",
        &(gyre_web_access_log_options){.fd = access_log_fd, .buffer_size = 64 << 10});
    gyre_web_use_deadline(router, "/forms", nullptr);
    gyre_web_use_cors(router, "/forms", &(gyre_web_cors_options){.origins = "*"});
    gyre_web_form_options options = {
        .directory = soak_upload_directory, .pool = soak_pool, .skips_sync = true};
    gyre_web_add_form(router, "POST /forms/upload", &options, echo_upload, nullptr);
    gyre_web_router_add(router, "GET /forms/events",
                        &(gyre_web_route){.request = gyre_web_topic_serve, .arg = soak_topic});
}

gyre_web_router *soak_create_router(gyre_http_request_fn echo, const char *upstream_address,
                                    gyre_http_service *service) {
    gyre_web_router *router = nullptr;
    SOAK_CHECK(gyre_web_router_new(nullptr, &router));
    for (web_coding coding = GZIP; coding < CODING_COUNT; coding++) add_compression(router, coding);
    gyre_web_router_add(router, "POST /{coding}/callback", &(gyre_web_route){.request = echo});
    gyre_web_router_add(router, "POST /{coding}/fiber", &(gyre_web_route){.fiber = echo_in_fiber});
    gyre_web_add_files(router, "GET /{coding}/file/{...}",
                       &(gyre_web_files_options){.root = soak_static_directory, .pool = soak_pool});
    add_proxy(router, "POST /{coding}/http1-proxy", "http", upstream_address);
    add_proxy(router, "POST /{coding}/http2-proxy", "h2c", upstream_address);
    add_form_routes(router);
    SOAK_CHECK(gyre_web_router_build(router, service));
    return router;
}
