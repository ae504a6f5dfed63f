/* After a burst, the memory that malloc has kept returns to the kernel. */
#include "support/servers.h"
#include <gyre/services.h>
#include <gyre/socket.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CONNECTION_COUNT = 200, BLOCK_SIZE = 100 << 10, BURST_SIZE = CONNECTION_COUNT * BLOCK_SIZE };

static gyre_loop *loop;
static void *blocks[CONNECTION_COUNT];
/* Allocated between the blocks and kept, so that free cannot shrink the heap. */
static void *separators[CONNECTION_COUNT];
static gyre_channel *channels[CONNECTION_COUNT];
static int peer_fds[CONNECTION_COUNT];

static long get_resident_bytes() {
    char line[256] = "", *second_field = nullptr;
    FILE *file = fopen("/proc/self/statm", "re");
    assert_non_null(file);
    assert_non_null(fgets(line, sizeof line, file));
    assert_ok(fclose(file));
    (void)strtol(line, &second_field, 10);
    return strtol(second_field, nullptr, 10) * sysconf(_SC_PAGESIZE);
}

static int touch_block(size_t index, void *block) {
    blocks[index] = block;
    separators[index] = malloc(4096);
    if (block) memset(block, 1, BLOCK_SIZE);
    return block ? 0 : -ENOMEM;
}

static int allocate_pool_blocks(void *, gyre_value *) {
    int error = 0;
    for (size_t i = 0; i < CONNECTION_COUNT && !error; i++)
        error = touch_block(i, gyre_buffer_pool_allocate(gyre_loop_buffers(loop), BLOCK_SIZE));
    return error;
}

static int free_pool_blocks(void *, gyre_value *) {
    for (size_t i = 0; i < CONNECTION_COUNT; i++)
        gyre_buffer_pool_free(gyre_loop_buffers(loop), blocks[i], BLOCK_SIZE);
    return 0;
}

static int open_channels_with_malloc_blocks(void *, gyre_value *) {
    int error = 0, fds[2];
    for (size_t i = 0; i < CONNECTION_COUNT && !error; i++) {
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds)) return -errno;
        peer_fds[i] = fds[1];
        error = gyre_channel_adopt(loop, fds[0], nullptr, &channels[i]);
        if (!error) error = touch_block(i, malloc(BLOCK_SIZE));
    }
    return error;
}

static int close_channels_and_free_malloc_blocks(void *, gyre_value *) {
    for (size_t i = 0; i < CONNECTION_COUNT; i++) {
        close(peer_fds[i]);
        free(blocks[i]);
        gyre_channel_close(channels[i]);
        gyre_channel_release(channels[i]);
    }
    return 0;
}

static int call_on_loop(gyre_call_fn fn) {
    gyre_future *future = nullptr;
    assert_ok(gyre_loop_call(loop, fn, nullptr, &future));
    assert_ok(gyre_loop_run_once(loop, 0));
    int status = gyre_future_status(future);
    gyre_future_release(future);
    return status;
}

/* A sanitizer replaces malloc. */
static void skip_if_sanitized() {
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
    skip();
#endif
}

static void assert_memory_returns(loop_fixture *fixture, gyre_call_fn allocate,
                                  gyre_call_fn release) {
    skip_if_sanitized();
    gyre_loop_options options = {.caller_run = true, .clock = get_clock_interface(&fixture->clock)};
    assert_ok(gyre_loop_new(&options, &loop));
    fixture->loop = loop;
    assert_ok(call_on_loop(allocate));
    long peak_bytes = get_resident_bytes();
    assert_ok(call_on_loop(release));
    run_until(fixture, get_loop_stats(loop).channels_open == 0);
    /* The loop sets no further deadline once the memory has been returned. */
    wait_until(
        (advance_clock(fixture, GYRE_SECONDS(1)), gyre_loop_next_deadline(loop) == GYRE_FOREVER));
    long returned_bytes = peak_bytes - get_resident_bytes();
    for (size_t i = 0; i < CONNECTION_COUNT; i++) free(separators[i]);
    assert_true(returned_bytes > BURST_SIZE / 4 * 3);
}

/* Contract: no-lost-wakeup */
static void freed_blocks_of_the_buffer_pool_return_to_the_kernel(void **state) {
    assert_memory_returns(*state, allocate_pool_blocks, free_pool_blocks);
}

/* Contract: no-lost-wakeup */
static void memory_that_closed_channels_had_from_malloc_returns_to_the_kernel(void **state) {
    assert_memory_returns(*state, open_channels_with_malloc_blocks,
                          close_channels_and_free_malloc_blocks);
}

enum { PROMISE_COUNT = 200000 };

static gyre_promise *promises[PROMISE_COUNT];

static int create_promises(void *separator_count, gyre_value *) {
    int error = 0;
    for (size_t i = 0, index = 0; i < PROMISE_COUNT && !error; i++) {
        error = gyre_promise_new(loop, &promises[i]);
        if (index < (i + 1) * *(size_t *)separator_count / PROMISE_COUNT)
            separators[index++] = malloc(4096);
    }
    return error;
}

/* The loop's thread allocates the promises, and sleeps while this thread releases them. */
static void assert_promise_memory_returns(loop_fixture *fixture, size_t separator_count) {
    skip_if_sanitized();
    gyre_future *created = nullptr;
    assert_ok(gyre_loop_new(nullptr, &loop));
    fixture->loop = loop;
    assert_ok(gyre_loop_call(loop, create_promises, &separator_count, &created));
    assert_ok(gyre_future_wait(created, TEST_TIMEOUT));
    gyre_future_release(created);
    wait_for_sleep(loop);
    long peak_bytes = get_resident_bytes();
    for (size_t i = 0; i < PROMISE_COUNT; i++) gyre_promise_release(promises[i]);
    wait_until(peak_bytes - get_resident_bytes() > BURST_SIZE / 4 * 3);
    for (size_t i = 0; i < separator_count; i++) free(separators[i]);
}

/* malloc_trim does not shrink the top of a thread's arena. */
static void released_promises_at_the_top_of_an_arena_return_to_the_kernel(void **state) {
    assert_promise_memory_returns(*state, 0);
}

/* Contract: no-lost-wakeup */
static void a_loop_wakes_to_trim_the_heap_after_another_thread_releases_futures(void **state) {
    assert_promise_memory_returns(*state, CONNECTION_COUNT);
}

enum { CACHED_BLOCK_SIZE = 64 << 10 };

static int fill_pool_cache(void *, gyre_value *) {
    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    for (size_t i = 0; i < CONNECTION_COUNT; i++)
        blocks[i] = gyre_buffer_pool_allocate(pool, CACHED_BLOCK_SIZE);
    for (size_t i = 0; i < CONNECTION_COUNT; i++)
        gyre_buffer_pool_free(pool, blocks[i], CACHED_BLOCK_SIZE);
    return 0;
}

/* Contract: fairness */
static void a_large_cache_is_freed_over_several_turns(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop_options options = {.caller_run = true, .clock = get_clock_interface(&fixture->clock)};
    assert_ok(gyre_loop_new(&options, &loop));
    fixture->loop = loop;
    assert_ok(call_on_loop(fill_pool_cache));
    uint64_t cached_bytes = get_loop_stats(loop).buffer_bytes;
    fixture->clock.now += GYRE_SECONDS(1);
    assert_ok(gyre_loop_run_once(loop, 0));
    assert_in_range(get_loop_stats(loop).buffer_bytes, cached_bytes / 2, cached_bytes - 1);
    advance_clock(fixture, 0);
    assert_in_range(get_loop_stats(loop).buffer_bytes, 0, 4 * CACHED_BLOCK_SIZE);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(freed_blocks_of_the_buffer_pool_return_to_the_kernel),
        loop_test(memory_that_closed_channels_had_from_malloc_returns_to_the_kernel),
        loop_test(released_promises_at_the_top_of_an_arena_return_to_the_kernel),
        loop_test(a_loop_wakes_to_trim_the_heap_after_another_thread_releases_futures),
        loop_test(a_large_cache_is_freed_over_several_turns),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
