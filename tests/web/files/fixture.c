#include "web/files/fixture.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

static void record_finished(gyre_http_filter_context *context, int error) {
    files_fixture *self = *(files_fixture **)gyre_http_filter_get_state(context);
    self->is_finished = true;
    self->error = error;
}

static void observe_exchange(void *arg, gyre_http_exchange *exchange, const gyre_http_message *) {
    static const gyre_http_filter FILTER = {.state_size = sizeof(files_fixture *),
                                            .finished = record_finished};
    files_fixture **state = gyre_web_add_state(exchange, &FILTER);
    if (!state) return;
    *state = arg;
    gyre_web_continue(exchange);
}

static int setup_fixture_below(void **state, const char *parent_directory) {
    static files_fixture self;
    static char output[MAX_TEST_RESPONSE_SIZE];
    static uint8_t body[MAX_TEST_RESPONSE_SIZE];
    self = (files_fixture){.descriptor_count = count_descriptors(), .output = output, .body = body};
    (void)snprintf(self.directory, sizeof self.directory, "%s/gyre-files-XXXXXX", parent_directory);
    *state = &self;
    self.previous_directory_fd = open(".", O_PATH | O_CLOEXEC);
    if (!mkdtemp(self.directory) || chdir(self.directory) || mkdir("root", 0755)) return -1;
    assert_ok(gyre_pool_new(&(gyre_pool_options){.threads = 1}, &self.pool));
    assert_ok(gyre_web_router_new(
        &(gyre_web_router_options){.logger = get_logger_interface(&self.log)}, &self.router));
    return gyre_web_router_use(self.router, "/",
                               &(gyre_web_middleware){.head = observe_exchange, .arg = &self});
}

int setup_files_fixture(void **state) {
    return setup_fixture_below(state, "/var/tmp"); /* /tmp may be a tmpfs. */
}

int setup_tmpfs_fixture(void **state) {
    return setup_fixture_below(state, "/dev/shm");
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

int teardown_files_fixture(void **state) {
    files_fixture *self = *state;
    gyre_pool_free(self->pool);
    close_files_channel(self);
    gyre_web_router_free(self->router);
    assert_ok(fchdir(self->previous_directory_fd));
    close(self->previous_directory_fd);
    assert_ok(nftw(self->directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS));
    assert_int_equal(self->heap.live_bytes, 0);
    assert_int_equal(count_descriptors(), self->descriptor_count);
    return 0;
}

void add_test_files(files_fixture *self, gyre_web_files_options options) {
    options.pool = self->pool;
    if (!options.root) options.root = "root";
    assert_ok(gyre_web_add_files(self->router, "/{...}", &options));
}

void ensure_fractional_change_time(const char *path) {
    struct stat status;
    for (int64_t deadline = gyre_now() + GYRE_SECONDS(10); gyre_now() < deadline;) {
        assert_ok(stat(path, &status));
        if (status.st_ctim.tv_nsec) return;
        assert_ok(chmod(path, status.st_mode));
    }
    fail_msg("the change time of %s has no fraction; expected a file system with nanoseconds",
             path);
}

void set_modification_time(const char *path, time_t seconds, long nanoseconds) {
    const struct timespec times[] = {{seconds, nanoseconds}, {seconds, nanoseconds}};
    assert_ok(utimensat(AT_FDCWD, path, times, 0));
    ensure_fractional_change_time(path);
}

void write_test_file(const char *path, const void *bytes, size_t size) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char directory[256];
        (void)snprintf(directory, sizeof directory, "%.*s", (int)(slash - path), path);
        mkdir(directory, 0755);
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    assert_true(fd >= 0);
    assert_int_equal(write(fd, bytes, size), size);
    close(fd);
    ensure_fractional_change_time(path);
}

void write_test_text(const char *path, const char *text) {
    write_test_file(path, text, strlen(text));
}

const uint8_t *get_test_text() {
    static uint8_t text[MAX_TEST_RESPONSE_SIZE];
    if (*text) return text;
    uint64_t seed = 1;
    for (size_t index = 0; index < sizeof text; index += sizeof seed) {
        uint64_t letters = (next_random(&seed) & 0x0f0f0f0f0f0f0f0f) + 0x6161616161616161;
        memcpy(text + index, &letters, sizeof letters);
    }
    return text;
}

gyre_loop *open_files_channel(files_fixture *self) {
    if (!self->service.head) assert_ok(gyre_web_router_build(self->router, &self->service));
    if (!self->test)
        assert_ok(gyre_test_channel_new(
            &(gyre_test_options){.setup = serve_tested_version,
                                 .arg = &self->service,
                                 .accepted = true,
                                 .allocator = get_allocator_interface(&self->heap),
                                 .logger = get_logger_interface(&self->log)},
            &self->test));
    return gyre_channel_loop(gyre_test_channel_get(self->test));
}

void close_files_channel(files_fixture *self) {
    gyre_test_channel_free(self->test);
    self->test = nullptr;
}

void start_files_request(files_fixture *self, const char *line, const char *fields) {
    char request[8192];
    (void)snprintf(request, sizeof request, "%s HTTP/1.1\r\nHost: a\r\n%s\r\n", line, fields);
    open_files_channel(self);
    self->is_finished = false;
    self->output_size = self->body_size = 0;
    self->status = self->error = 0;
    *self->head = '\0';
    gyre_test_channel_feed_text(self->test, request);
}

static void parse_body(files_fixture *self, const char *rest) {
    const char *end = self->output + self->output_size;
    bool is_chunked = strstr(self->head, "chunked");
    self->body_size = 0;
    while (rest < end) {
        size_t size = (size_t)(end - rest);
        if (is_chunked) {
            char *line_end;
            size_t chunk_size = strtoul(rest, &line_end, 16);
            rest = line_end + 2;
            if (!chunk_size || rest >= end) break;
            size = chunk_size < (size_t)(end - rest) ? chunk_size : (size_t)(end - rest);
        }
        memcpy(self->body + self->body_size, rest, size);
        self->body_size += size;
        rest += size + 2;
    }
    self->body[self->body_size] = '\0';
}

bool receive_output(files_fixture *self) {
    size_t size;
    gyre_test_channel_run(self->test);
    const char *output = gyre_test_channel_output(self->test, &size);
    assert_true(self->output_size + size + 8 < MAX_TEST_RESPONSE_SIZE);
    memcpy(self->output + self->output_size, output, size + 1);
    self->output_size += size;
    const char *head_end = strstr(self->output, "\r\n\r\n");
    if (head_end && size) {
        (void)snprintf(self->head, sizeof self->head, "%.*s", (int)(head_end + 2 - self->output),
                       self->output);
        self->status = (int)strtol(self->head + strlen("HTTP/1.1 "), nullptr, 10);
        parse_body(self, head_end + 4);
    }
    return self->is_finished;
}

int fetch_response(files_fixture *self, const char *line, const char *fields) {
    start_files_request(self, line, fields);
    wait_until(receive_output(self));
    assert_ok(self->error);
    return self->status;
}

const char *get_response_field(const files_fixture *self, const char *name) {
    static char value[256];
    (void)snprintf(value, sizeof value, "\r\n%s: ", name);
    const char *start = strcasestr(self->head, value);
    if (!start) return "";
    start += strlen(value);
    (void)snprintf(value, sizeof value, "%.*s", (int)strcspn(start, "\r"), start);
    return value;
}

void assert_text_range(const files_fixture *self, size_t offset, size_t size) {
    assert_int_equal(self->body_size, size);
    assert_true(memcmp(self->body, get_test_text() + offset, size) == 0);
}

typedef struct {
    const uint8_t *input;
    uint8_t *output;
    size_t input_size, output_size; /* The latter is the capacity, and then the result. */
} decoding;

/* Each decoder returns whether its input has ended. */

static bool decode_gzip(decoding *job) {
    z_stream stream = {.next_in = job->input,
                       .avail_in = (unsigned)job->input_size,
                       .next_out = job->output,
                       .avail_out = (unsigned)job->output_size};
    assert_int_equal(inflateInit2(&stream, MAX_WBITS + 16), Z_OK);
    bool has_ended = inflate(&stream, Z_SYNC_FLUSH) == Z_STREAM_END && !stream.avail_in;
    job->output_size = stream.total_out;
    inflateEnd(&stream);
    return has_ended;
}

/* Brotli and zstd are optional, so the tests do not link them. */
#define LOAD_FUNCTION(pointer, library, name)                                                      \
    assert_non_null(*(void **)&(pointer) = dlsym(dlopen(library, RTLD_NOW), name))

static bool decode_brotli(decoding *job) {
    static const char LIBRARY[] = "libbrotlidec.so.1";
    void *(*create)(void *, void *, void *);
    void (*destroy)(void *);
    int (*decode)(void *, size_t *, const uint8_t **, size_t *, uint8_t **, size_t *);
    LOAD_FUNCTION(create, LIBRARY, "BrotliDecoderCreateInstance");
    LOAD_FUNCTION(destroy, LIBRARY, "BrotliDecoderDestroyInstance");
    LOAD_FUNCTION(decode, LIBRARY, "BrotliDecoderDecompressStream");
    void *decoder = create(nullptr, nullptr, nullptr);
    uint8_t *output = job->output;
    int result =
        decode(decoder, &job->input_size, &job->input, &job->output_size, &output, nullptr);
    job->output_size = (size_t)(output - job->output);
    destroy(decoder);
    return result == 1 && !job->input_size; /* BROTLI_DECODER_RESULT_SUCCESS */
}

static bool decode_zstd(decoding *job) {
    static const char LIBRARY[] = "libzstd.so.1";
    struct {
        const void *bytes;
        size_t size, position;
    } input = {job->input, job->input_size, 0}, output = {job->output, job->output_size, 0};
    void *(*create)();
    size_t (*destroy)(void *);
    size_t (*decode)(void *, void *, void *);
    LOAD_FUNCTION(create, LIBRARY, "ZSTD_createDCtx");
    LOAD_FUNCTION(destroy, LIBRARY, "ZSTD_freeDCtx");
    LOAD_FUNCTION(decode, LIBRARY, "ZSTD_decompressStream");
    void *decoder = create();
    bool has_ended = decode(decoder, &output, &input) == 0 && input.position == input.size;
    job->output_size = output.position;
    destroy(decoder);
    return has_ended;
}

bool decodes_to(const files_fixture *self, const void *expected, size_t size, bool is_complete) {
    static uint8_t output[MAX_TEST_RESPONSE_SIZE];
    const char *coding = get_response_field(self, "Content-Encoding");
    if (!*coding) return false;
    decoding job = {self->body, output, self->body_size, sizeof output};
    bool has_ended = strcmp(coding, "gzip") == 0 ? decode_gzip(&job)
                     : strcmp(coding, "br") == 0 ? decode_brotli(&job)
                                                 : decode_zstd(&job);
    return has_ended == is_complete && job.output_size == size &&
           memcmp(output, expected, size) == 0;
}
