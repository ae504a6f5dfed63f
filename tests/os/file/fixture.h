/* A caller-run loop, a pool, and an empty working directory. The teardown checks for leaks. */
#pragma once

#include "support/test_connection.h"
#include <gyre/file.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    loop_fixture *base;
    gyre_loop *loop;
    gyre_pool *pool;
    test_connection *connection; /* not open yet */
    gyre_future *future;         /* for the output parameter of the call in run_operation */
    gyre_future *result;         /* the last future that run_operation waited for */
    latch pool_latch;
    char directory[64];
} file_fixture;

/* `*state` is a file_fixture. */
#define file_test(function)                                                                        \
    cmocka_unit_test_setup_teardown(function, setup_file_fixture, teardown_file_fixture)
int setup_file_fixture(void **state);
int teardown_file_fixture(void **state);

/* Replaces the pool. */
void restart_pool(file_fixture *fixture, gyre_pool_options options);

/* Blocks one of the pool's threads until unblock_pool. */
void block_pool(file_fixture *fixture);
void unblock_pool(file_fixture *fixture);

/* `call_result` is the result of a call that was given `&fixture->future`. Returns it if it is an
 * error. Otherwise runs the loop until the future completes, and returns its status. */
int run_operation(file_fixture *fixture, int call_result);

/* As run_operation, for an operation that must succeed. The value is valid until the next one. */
void *get_operation_value(file_fixture *fixture, int call_result);

/* Runs the loop until `future` completes, releases it, and returns its status. */
int finish_future(file_fixture *fixture, gyre_future *future);

gyre_file *open_test_file(file_fixture *fixture, const char *path, int flags);
gyre_buffer *new_text_buffer(file_fixture *fixture, const char *text);

void write_text_file(const char *path, const char *text);
void write_pattern_file(const char *path, size_t size);
void assert_file_text(const char *path, const char *expected_text);
void assert_file_pattern(const char *path, size_t expected_size);
void assert_buffer_text(const gyre_buffer *buffer, const char *expected_text);
