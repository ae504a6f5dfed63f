/* No cache hides a use after release from AddressSanitizer. Other builds skip this. */
#include "channel/output/outbound_buffer.h"
#include "support/futures.h"
#include "support/test_connection.h"

#ifdef GYRE__ASAN
#include <sys/wait.h>
#include <unistd.h>

/* The tests expect the reports, and symbolizing them is slow. */
const char *__asan_default_options() { // NOLINT: the sanitizer's name
    return "symbolize=0";
}

/* Calls `use` in a child process, and asserts that AddressSanitizer reports use-after-poison. */
static void assert_caught(void (*use)(void *), void *released) {
    int report[2], status = 0;
    assert_int_equal(pipe(report), 0);
    pid_t child = fork();
    if (!child) {
        dup2(report[1], STDERR_FILENO);
        use(released);
        _exit(0);
    }
    close(report[1]);
    char text[16384] = "";
    for (ssize_t size = 0, read_size = 1; read_size > 0; size += read_size)
        read_size = read(report[0], text + size, sizeof text - 1 - (size_t)size);
    close(report[0]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_non_null(strstr(text, "AddressSanitizer: use-after-poison"));
}

static void read_byte(void *bytes) {
    (void)*(volatile char *)bytes;
}

static void get_buffer_data(void *buffer) {
    gyre_buffer_data(buffer);
}

static void get_future_status(void *future) {
    gyre_future_status(future);
}

static gyre_buffer *buffer, *slice;
static const uint8_t *bytes;
static char *block;
static gyre_promise *promise;

static void allocate_and_release(void *loop, int) {
    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    buffer = gyre_buffer_copy(pool, "pooled", 6);
    slice = gyre_buffer_slice(buffer, 1, 2);
    bytes = gyre_buffer_data(buffer);
    block = gyre_buffer_pool_allocate(pool, 200);
    promise = new_promise(loop);
    gyre_buffer_release(slice);
    gyre_buffer_release(buffer);
    gyre_buffer_pool_free(pool, block, 200);
    gyre_promise_release(promise);
}

static void released_objects_are_poisoned(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    assert_ok(gyre_loop_submit(loop, allocate_and_release, loop));
    assert_ok(gyre_loop_run_once(loop, 0));
    assert_caught(get_buffer_data, buffer);
    assert_caught(get_buffer_data, slice);
    assert_caught(read_byte, (void *)bytes);
    assert_caught(read_byte, block);
    assert_caught(read_byte, block + 199);
    assert_caught(get_future_status, gyre_promise_future(promise));
    assert_caught(read_byte, &gyre_promise_future(promise)->inline_listener.arg);
}

static void borrow_and_echo(test_connection *connection, gyre_buffer *data) {
    bytes = gyre_buffer_data(data);
    echo_input(connection, data);
}

static void borrowed_input_and_the_cached_outbound_buffer_are_poisoned(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    connection->on_read = borrow_and_echo;
    peer_send_text(&connection->peer, "borrowed");
    peer_expect_text(connection->fixture, &connection->peer, "borrowed");
    run_until(connection->fixture, connection->fixture->loop->channels->cached_output);
    assert_caught(read_byte, (void *)bytes);
    assert_caught(read_byte, &connection->fixture->loop->channels->cached_output->queued_bytes);
}

static void do_nothing(void *, int) {
}

static void a_cached_chunk_of_the_task_queue_is_poisoned(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    assert_ok(gyre_loop_submit(loop, do_nothing, nullptr));
    assert_ok(gyre_loop_run_once(loop, 0));
    gyre__slot *first = loop->tasks.read_slot - 1;
    while (!loop->tasks.free_chunks) {
        for (int i = 0; i < 1000; i++) assert_ok(gyre_loop_submit(loop, do_nothing, nullptr));
        assert_ok(gyre_loop_run_once(loop, 0));
    }
    assert_caught(read_byte, first);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(released_objects_are_poisoned),
        connection_test(borrowed_input_and_the_cached_outbound_buffer_are_poisoned),
        loop_test(a_cached_chunk_of_the_task_queue_is_poisoned),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
#else
int main() {
    return 77;
}
#endif
