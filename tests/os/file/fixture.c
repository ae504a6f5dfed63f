#include "os/file/fixture.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPEN_DIRECTORY_COUNT = 16 };

int setup_file_fixture(void **state) {
    file_fixture *fixture = calloc(1, sizeof *fixture);
    void *connection = nullptr;
    assert_ok(setup_test_connection(&connection));
    fixture->connection = connection;
    fixture->base = fixture->connection->fixture;
    fixture->loop = fixture->base->loop;
    restart_pool(fixture, (gyre_pool_options){});
    strcpy(fixture->directory, P_tmpdir "/gyre-file-XXXXXX");
    assert_non_null(mkdtemp(fixture->directory));
    assert_ok(chdir(fixture->directory));
    umask(022);
    *state = fixture;
    return 0;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

int teardown_file_fixture(void **state) {
    file_fixture *fixture = *state;
    fixture->base->heap.fail_in = 0;
    unblock_pool(fixture);
    gyre_future_release(fixture->result);
    assert_ok(gyre_pool_free(fixture->pool));
    assert_ok(chdir("/"));
    assert_ok(
        nftw(fixture->directory, remove_entry, MAX_OPEN_DIRECTORY_COUNT, FTW_DEPTH | FTW_PHYS));
    void *connection = fixture->connection;
    free(fixture);
    return teardown_test_connection(&connection);
}

void restart_pool(file_fixture *fixture, gyre_pool_options options) {
    assert_ok(gyre_pool_free(fixture->pool));
    options.allocator = get_allocator_interface(&fixture->base->heap);
    options.logger = get_logger_interface(&fixture->base->log);
    assert_ok(gyre_pool_new(&options, &fixture->pool));
}

void block_pool(file_fixture *fixture) {
    fixture->pool_latch.waiter_count = 0;
    fixture->pool_latch.open = false;
    assert_ok(gyre_pool_submit(fixture->pool, fixture->loop, wait_for_latch, &fixture->pool_latch,
                               nullptr));
    wait_until(fixture->pool_latch.waiter_count);
}

void unblock_pool(file_fixture *fixture) {
    fixture->pool_latch.open = true;
}

static int run_until_complete(file_fixture *fixture, gyre_future *future) {
    /* Sleeps between turns, so that the pool's threads get a CPU. */
    wait_until((gyre_loop_run_once(fixture->loop, 0), gyre_future_status(future) != GYRE_EPENDING));
    return gyre_future_status(future);
}

int run_operation(file_fixture *fixture, int call_result) {
    if (call_result) return call_result;
    gyre_future_release(fixture->result);
    fixture->result = fixture->future;
    return run_until_complete(fixture, fixture->result);
}

void *get_operation_value(file_fixture *fixture, int call_result) {
    assert_ok(run_operation(fixture, call_result));
    return gyre_future_value(fixture->result);
}

int finish_future(file_fixture *fixture, gyre_future *future) {
    int status = run_until_complete(fixture, future);
    gyre_future_release(future);
    return status;
}

gyre_file *open_test_file(file_fixture *fixture, const char *path, int flags) {
    assert_ok(run_operation(fixture, gyre_file_open(fixture->pool, fixture->loop, path,
                                                    &(gyre_file_options){.flags = flags},
                                                    &fixture->future)));
    return gyre_future_take(fixture->result);
}

gyre_buffer *new_text_buffer(file_fixture *fixture, const char *text) {
    return gyre_buffer_copy(gyre_loop_buffers(fixture->loop), text, strlen(text));
}

static void write_bytes(const char *path, const void *bytes, size_t size) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE);
    assert_int_equal(write(fd, bytes, size), size);
    close(fd);
}

void write_text_file(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

void write_pattern_file(const char *path, size_t size) {
    uint8_t *bytes = malloc(size + 1);
    fill_pattern(bytes, 0, size);
    write_bytes(path, bytes, size);
    free(bytes);
}

/* Returns the content, which the caller frees. */
static uint8_t *read_bytes(const char *path, size_t expected_size) {
    uint8_t *bytes = calloc(1, expected_size + 1);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(read(fd, bytes, expected_size + 1), expected_size);
    close(fd);
    return bytes;
}

void assert_file_text(const char *path, const char *expected_text) {
    uint8_t *bytes = read_bytes(path, strlen(expected_text));
    assert_string_equal((char *)bytes, expected_text);
    free(bytes);
}

void assert_file_pattern(const char *path, size_t expected_size) {
    uint8_t *bytes = read_bytes(path, expected_size);
    assert_true(matches_pattern(bytes, 0, expected_size));
    free(bytes);
}

void assert_buffer_text(const gyre_buffer *buffer, const char *expected_text) {
    assert_int_equal(gyre_buffer_size(buffer), strlen(expected_text));
    assert_memory_equal(gyre_buffer_data(buffer), expected_text, strlen(expected_text));
}
