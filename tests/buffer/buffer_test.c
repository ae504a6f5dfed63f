/* Sharing, changing and pooling buffers. */
#include "support/spy.h"
#include "support/test_connection.h"
#include <string.h>

static gyre_buffer_pool *start_pool(loop_fixture *fixture) {
    return gyre_loop_buffers(start_manual_loop(fixture, (gyre_loop_options){}));
}

static void assert_content(const gyre_buffer *buffer, const char *text) {
    assert_int_equal(gyre_buffer_size(buffer), strlen(text));
    assert_memory_equal(gyre_buffer_data(buffer), text, strlen(text));
}

static void a_prefix_fits_without_a_copy(void **state) {
    gyre_buffer *buffer = gyre_buffer_copy(start_pool(*state), "body", 4);
    const uint8_t *body = gyre_buffer_data(buffer);
    assert_ok(gyre_buffer_prepend(buffer, "0123456789abcdef", GYRE_BUFFER_HEADROOM));
    assert_ptr_equal(gyre_buffer_data(buffer) + GYRE_BUFFER_HEADROOM, body);
    gyre_buffer_release(buffer);
}

static void a_slice_shares_bytes_and_outlives_its_buffer_and_loop(void **state) {
    loop_fixture *fixture = *state;
    gyre_buffer *buffer = gyre_buffer_copy(start_pool(fixture), "abcdef", 6);
    gyre_buffer *slice = gyre_buffer_slice(buffer, 1, 3);
    assert_ptr_equal(gyre_buffer_data(slice), gyre_buffer_data(buffer) + 1);
    assert_null(gyre_buffer_slice(buffer, 4, 3));
    assert_null(gyre_buffer_slice(buffer, 1, SIZE_MAX));
    assert_null(gyre_buffer_edit(slice));
    assert_status(gyre_buffer_append(buffer, "x", 1), -EBUSY);
    gyre_buffer_release(buffer);
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    assert_content(slice, "bcd");
    gyre_buffer_release(slice);
}

static void reslicing_moves_a_slice_only_if_nobody_else_has_it(void **state) {
    gyre_buffer *buffer = gyre_buffer_copy(start_pool(*state), "abcdef", 6);
    gyre_buffer *other = gyre_buffer_copy(nullptr, "xyz", 3);
    gyre_buffer *first = gyre_buffer_reslice(nullptr, buffer, 0, 2);
    assert_ptr_equal(gyre_buffer_reslice(first, buffer, 2, 2), first);
    gyre_buffer *second = gyre_buffer_reslice(gyre_buffer_retain(first), buffer, 4, 2);
    assert_content(first, "cd");
    assert_content(second, "ef");
    second = gyre_buffer_reslice(second, other, 1, 2);
    gyre_buffer_release(other);
    assert_content(second, "yz");
    assert_null(gyre_buffer_reslice(first, buffer, 5, 2));
    assert_non_null(gyre_buffer_edit(buffer));
    gyre_buffer_release(second);
    gyre_buffer_release(buffer);
}

static void room_is_the_size_that_can_be_appended_without_reallocation(void **state) {
    static const char zeros[256];
    gyre_buffer *buffer = gyre_buffer_new(start_pool(*state), sizeof zeros);
    const uint8_t *old_data = gyre_buffer_data(buffer);
    assert_int_equal(gyre_buffer_room(gyre_buffer_retain(buffer)), 0);
    gyre_buffer_release(buffer);
    assert_int_equal(gyre_buffer_room(buffer), sizeof zeros);
    assert_ok(gyre_buffer_append(buffer, zeros, sizeof zeros));
    assert_ptr_equal(gyre_buffer_data(buffer), old_data);
    assert_int_equal(gyre_buffer_room(buffer), 0);
    gyre_buffer_release(buffer);
}

static void wrapped_memory_is_never_written_and_is_released_once(void **state) {
    static const char text[] = "constant";
    loop_fixture *fixture = *state;
    gyre_buffer_pool *pool = start_pool(fixture);
    spy released = {}, failure_spy = {};
    gyre_buffer *buffer = gyre_buffer_wrap(pool, text, 8, spy_destructor, &released);
    gyre_buffer *slice = gyre_buffer_slice(buffer, 0, 5);
    gyre_buffer_release(buffer);
    assert_null(gyre_buffer_edit(slice));
    assert_not_called(released);
    assert_ok(gyre_buffer_append(slice, "!", 1));
    assert_content(slice, "const!");
    gyre_buffer_release(slice);
    assert_called_once(released, 0);
    fixture->heap.fail_in = 1;
    assert_null(gyre_buffer_wrap(pool, text, 8, spy_destructor, &failure_spy));
    assert_called_once(failure_spy, 0);
}

static void keeping_a_few_bytes_does_not_retain_a_large_block(void **state) {
    loop_fixture *fixture = *state;
    gyre_buffer *large = gyre_buffer_new(start_pool(fixture), 64 << 10);
    assert_ok(gyre_buffer_append(large, "few", 3));
    gyre_buffer *kept = gyre_buffer_keep(large);
    long before = fixture->heap.live_bytes;
    gyre_buffer_release(large);
    assert_true(fixture->heap.live_bytes < before - (64 << 10));
    assert_content(kept, "few");
    gyre_buffer_release(kept);
}

static void null_and_oversized_buffers_are_out_of_memory(void **state) {
    gyre_buffer_pool *pool = start_pool(*state);
    gyre_buffer *buffer = gyre_buffer_copy(pool, "a", 1);
    assert_null(gyre_buffer_new(pool, SIZE_MAX));
    assert_null(gyre_buffer_pool_allocate(pool, SIZE_MAX));
    assert_status(gyre_buffer_extend(buffer, SIZE_MAX, &(uint8_t *){nullptr}), -ENOMEM);
    assert_status(gyre_buffer_append(nullptr, "", 0), -ENOMEM);
    assert_status(gyre_buffer_prepend_varint(nullptr, 1), -ENOMEM);
    assert_content(buffer, "a");
    gyre_buffer_release(buffer);
}

static void growing_at_alternate_ends_reallocates_rarely(void **state) {
    loop_fixture *fixture = *state;
    gyre_buffer *buffer = gyre_buffer_new(start_pool(fixture), 0);
    long before = fixture->heap.allocations;
    for (int i = 0; i < 2000; i++) {
        assert_ok(gyre_buffer_append(buffer, (char[100]){}, 100));
        assert_ok(gyre_buffer_prepend(buffer, (char[100]){}, 100));
    }
    gyre_buffer_release(buffer);
    assert_in_range(fixture->heap.allocations - before, 1, 40);
}

static int release_buffer(void *buffer) {
    gyre_buffer_release(buffer);
    return 0;
}

static void allocate_and_release_buffers(void *pool, int) {
    enum { BUFFER_COUNT = 50 };
    gyre_buffer *buffers[BUFFER_COUNT];
    for (size_t i = 0; i < BUFFER_COUNT; i++) buffers[i] = gyre_buffer_new(pool, 64 << 10);
    for (size_t i = 1; i < BUFFER_COUNT; i++) gyre_buffer_release(buffers[i]);
    run_on_new_thread(release_buffer, buffers[0]);
}

static void a_loop_reuses_memory_and_frees_it_when_idle(void **state) {
    loop_fixture *fixture = *state;
    gyre_buffer_pool *pool = start_pool(fixture);
    long allocations = 0;
    for (int round = 0; round < 3; round++) {
        allocations = fixture->heap.allocations;
        assert_ok(gyre_loop_submit(fixture->loop, allocate_and_release_buffers, pool));
        advance_clock(fixture, 0);
    }
    assert_int_equal(fixture->heap.allocations - allocations, 1);
    long busy_bytes = fixture->heap.live_bytes;
    advance_clock(fixture, GYRE_SECONDS(2));
    assert_true(fixture->heap.live_bytes < busy_bytes - 45 * (64L << 10));
}

enum { CROSS_THREAD_COUNT = 100, CROSS_THREAD_SIZE = 16 << 10 };
static gyre_buffer *cross_thread_buffers[CROSS_THREAD_COUNT];

static int allocate_cross_thread_buffers(void *pool) {
    for (size_t i = 0; i < CROSS_THREAD_COUNT; i++)
        cross_thread_buffers[i] = gyre_buffer_new(pool, CROSS_THREAD_SIZE);
    return 0;
}

static int release_cross_thread_buffers(void *) {
    for (size_t i = 0; i < CROSS_THREAD_COUNT; i++) gyre_buffer_release(cross_thread_buffers[i]);
    return 0;
}

static void release_remote_buffers(void *pool, int) {
    run_on_new_thread(allocate_cross_thread_buffers, pool);
    release_cross_thread_buffers(nullptr);
}

static void release_remote_buffers_repeatedly(void *pool, int) {
    for (int i = 0; i < 5; i++) release_remote_buffers(pool, 0);
}

static void allocate_for_remote_release(void *pool, int) {
    allocate_cross_thread_buffers(pool);
    run_on_new_thread(release_cross_thread_buffers, nullptr);
}

/* Runs `task` every 100 ms. Returns the largest pool size seen after a run. */
static long run_task_repeatedly(loop_fixture *fixture, gyre_task_fn task, int repeat_count) {
    long max_bytes = 0;
    for (int i = 0; i < repeat_count; i++) {
        assert_ok(gyre_loop_submit(fixture->loop, task, gyre_loop_buffers(fixture->loop)));
        advance_clock(fixture, GYRE_MS(100));
        long bytes = (long)get_loop_stats(fixture->loop).buffer_bytes;
        if (bytes > max_bytes) max_bytes = bytes;
    }
    return max_bytes;
}

static void a_loop_does_not_collect_the_buffers_that_other_threads_make(void **state) {
    start_pool(*state);
    assert_int_equal(run_task_repeatedly(*state, release_remote_buffers, 20), 0);
    /* After other threads have freed its buffers, the loop caches at most its earlier peak,
     * briefly. */
    run_task_repeatedly(*state, allocate_for_remote_release, 100);
    assert_in_range(run_task_repeatedly(*state, release_remote_buffers_repeatedly, 20), 0,
                    CROSS_THREAD_COUNT * (CROSS_THREAD_SIZE + 1024));
    assert_in_range(run_task_repeatedly(*state, release_remote_buffers, 20), 0,
                    3 * CROSS_THREAD_SIZE);
}

enum { SLOT_COUNT = 8, MAX_SIZE = 3000 };

typedef struct {
    gyre_buffer *buffer;
    size_t size;
    uint8_t bytes[MAX_SIZE];
} buffer_model;

static void replace_buffer(buffer_model *slot, gyre_buffer *buffer, const uint8_t *bytes,
                           size_t size) {
    gyre_buffer_release(slot->buffer);
    slot->buffer = buffer;
    slot->size = buffer ? size : 0;
    memmove(slot->bytes, bytes, slot->size);
}

/* A change that fails leaves the model as it was. */
static void modify_buffer(buffer_model *slot, const uint8_t *new_bytes, size_t size,
                          uint64_t choice) {
    size_t half = slot->size / 2;
    if (size > MAX_SIZE - slot->size) size = MAX_SIZE - slot->size;
    if (choice == 0 && !gyre_buffer_append(slot->buffer, new_bytes, size)) {
        memcpy(slot->bytes + slot->size, new_bytes, size);
        slot->size += size;
    } else if (choice == 1 && !gyre_buffer_prepend(slot->buffer, new_bytes, size)) {
        memmove(slot->bytes + size, slot->bytes, slot->size);
        memcpy(slot->bytes, new_bytes, size);
        slot->size += size;
    } else if (choice == 2 && !gyre_buffer_narrow(slot->buffer, half / 2, half)) {
        memmove(slot->bytes, slot->bytes + half / 2, half);
        slot->size = half;
    } else if (choice == 3 && slot->size && gyre_buffer_edit(slot->buffer)) {
        gyre_buffer_edit(slot->buffer)[half] = ++slot->bytes[half];
    }
}

static void random_use_agrees_with_plain_arrays(void **state) {
    static buffer_model slots[SLOT_COUNT];
    static uint8_t source[2 * MAX_SIZE];
    loop_fixture *fixture = *state;
    gyre_buffer_pool *pool = start_pool(fixture);
    uint64_t seed = 3;
    fill_pattern(source, 0, sizeof source);
    for (int step = 0; step < 20000; step++) {
        buffer_model *to = &slots[next_random(&seed) % SLOT_COUNT],
                     *from = &slots[next_random(&seed) % SLOT_COUNT];
        const uint8_t *new_bytes = source + next_random(&seed) % MAX_SIZE;
        size_t size = next_random(&seed) % (MAX_SIZE >> step % 8), third = from->size / 3;
        uint64_t choice = next_random(&seed) % 14;
        fixture->heap.fail_in = next_random(&seed) % 20 == 0;
        if (choice == 0)
            replace_buffer(to, gyre_buffer_copy(pool, new_bytes, size), new_bytes, size);
        if (choice == 1)
            replace_buffer(to, gyre_buffer_wrap(pool, new_bytes, size, nullptr, nullptr), new_bytes,
                           size);
        if (choice == 2 && from->buffer)
            replace_buffer(to, gyre_buffer_keep(from->buffer), from->bytes, from->size);
        if (choice == 3 || choice == 4)
            replace_buffer(to, gyre_buffer_slice(from->buffer, third, third), from->bytes + third,
                           third);
        if (choice > 4) modify_buffer(to, new_bytes, size, choice % 4);
        for (const buffer_model *slot = slots; slot < slots + SLOT_COUNT; slot++) {
            if (!slot->buffer) continue;
            assert_int_equal(gyre_buffer_size(slot->buffer), slot->size);
            assert_true(memcmp(gyre_buffer_data(slot->buffer), slot->bytes, slot->size) == 0);
        }
    }
    fixture->heap.fail_in = 0;
    assert_true(matches_pattern(source, 0, sizeof source));
    for (size_t i = 0; i < SLOT_COUNT; i++) gyre_buffer_release(slots[i].buffer);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_prefix_fits_without_a_copy),
        loop_test(a_slice_shares_bytes_and_outlives_its_buffer_and_loop),
        loop_test(reslicing_moves_a_slice_only_if_nobody_else_has_it),
        loop_test(room_is_the_size_that_can_be_appended_without_reallocation),
        loop_test(wrapped_memory_is_never_written_and_is_released_once),
        loop_test(keeping_a_few_bytes_does_not_retain_a_large_block),
        loop_test(null_and_oversized_buffers_are_out_of_memory),
        loop_test(growing_at_alternate_ends_reallocates_rarely),
        loop_test(a_loop_reuses_memory_and_frees_it_when_idle),
        loop_test(a_loop_does_not_collect_the_buffers_that_other_threads_make),
        loop_test(random_use_agrees_with_plain_arrays),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
