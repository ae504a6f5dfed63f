/* A router on a test channel, with a pool and a temporary directory. */
#pragma once

#include "support/test.h"

#include "http/server/http_version.h"
#include <gyre/testing.h>
#include <gyre/web.h>

enum { MAX_TEST_RESPONSE_SIZE = 8 << 20, LARGE_SIZE = (5 << 20) + 3 };

typedef struct {
    char directory[64]; /* the current directory during a test; it contains `root` */
    gyre_pool *pool;
    gyre_web_router *router;
    gyre_http_service service;
    gyre_test_channel *test;
    counting_allocator heap;
    log_capture log;
    int previous_directory_fd, descriptor_count;

    /* Of the last request. The rest is set by receive_output. */
    bool is_finished;
    int error, status;
    char *output, head[1024];
    uint8_t *body; /* without chunked framing, and NUL-terminated */
    size_t output_size, body_size;
} files_fixture;

#define files_test(function)                                                                       \
    cmocka_unit_test_setup_teardown(function, setup_files_fixture, teardown_files_fixture)
#define tmpfs_test(function)                                                                       \
    {#function "_on_tmpfs", function, setup_tmpfs_fixture, teardown_files_fixture, nullptr}
int setup_files_fixture(void **state);
int setup_tmpfs_fixture(void **state);
int teardown_files_fixture(void **state);

/* Adds the route "/{...}". The default of `root` is "root". */
void add_test_files(files_fixture *self, gyre_web_files_options options);

/* gyre takes a change time of whole seconds for a file system that has no finer ones, and then
 * trusts no version for 2 s. On some machines, one clock tick in each second gives such a time. */
void ensure_fractional_change_time(const char *path);

void set_modification_time(const char *path, time_t seconds, long nanoseconds);

/* Writes a file in place, and creates its directory. */
void write_test_file(const char *path, const void *bytes, size_t size);
void write_test_text(const char *path, const char *text);

/* Returns MAX_TEST_RESPONSE_SIZE bytes of text that compresses to about a half. */
const uint8_t *get_test_text();

/* Opens the channel unless it is open. The first call builds the router. */
gyre_loop *open_files_channel(files_fixture *self);
void close_files_channel(files_fixture *self);

/* Sends a request. `line` is the method and target, and each line of `fields` ends with CRLF. */
void start_files_request(files_fixture *self, const char *line, const char *fields);

/* Runs the loop, parses the output so far, and returns `is_finished`. */
bool receive_output(files_fixture *self);

/* Sends a request, waits until its exchange has finished, and returns the status. */
int fetch_response(files_fixture *self, const char *line, const char *fields);

/* Returns the value of a field of the last response, or "". Valid until the next call. */
const char *get_response_field(const files_fixture *self, const char *name);

/* Asserts that the body is that range of get_test_text. */
void assert_text_range(const files_fixture *self, size_t offset, size_t size);

/* Decodes the body so far by its Content-Encoding, and compares it with `expected`. Returns false
 * if they differ, or if `is_complete` differs from whether the coding has ended. */
bool decodes_to(const files_fixture *self, const void *expected, size_t size, bool is_complete);

#define assert_field(self, name, expected)                                                         \
    assert_string_equal(get_response_field(self, name), expected)
#define assert_body(self, expected) assert_string_equal((const char *)(self)->body, expected)
#define assert_serves(self, line, expected)                                                        \
    (assert_int_equal(fetch_response(self, line, ""), 200), assert_body(self, expected))
