/* Small writes from another thread, which are copied into shared chunks. */
#include "codec/framing_fixture.h"

#include <pthread.h>

typedef struct {
    framing_fixture fixture;
    int write_count, error;
} writer_state;

static void run_writer_thread(void *(*fn)(void *), writer_state *self) {
    pthread_t thread;
    assert_ok(pthread_create(&thread, nullptr, fn, self));
    assert_ok(pthread_join(thread, nullptr));
}

static void *write_bytes(void *arg) {
    writer_state *self = arg;
    for (int i = 0; i < self->write_count && !self->error; i++)
        self->error = gyre_channel_write(self->fixture.channel, "x", 1);
    return nullptr;
}

static void small_writes_share_allocations_and_count_as_queued(void **) {
    writer_state self = {.write_count = 10000};
    framing_fixture_open(&self.fixture);
    long allocations = self.fixture.heap.allocations, bytes = self.fixture.heap.live_bytes;
    run_writer_thread(write_bytes, &self);
    assert_ok(self.error);
    assert_in_range(self.fixture.heap.allocations - allocations, 1, 10);
    assert_in_range(self.fixture.heap.live_bytes - bytes, 10000, 80000);
    assert_int_equal(gyre_channel_queued(self.fixture.channel), 10000);
    assert_int_equal(strlen(gyre_test_channel_output(self.fixture.test, nullptr)), 10000);
    assert_int_equal(gyre_channel_queued(self.fixture.channel), 0);
    framing_fixture_close(&self.fixture);
}

static void ignore_completion(void *, int) {
}

static void *write_each_kind(void *arg) {
    gyre_channel *channel = ((writer_state *)arg)->fixture.channel;
    gyre_channel_write(channel, BYTES("a"));
    gyre_channel_write_buffer(channel, gyre_buffer_copy(nullptr, BYTES("bc")));
    gyre_channel_write(channel, BYTES(""));
    gyre_channel_write(channel, BYTES("d"));
    gyre_channel_write_message(
        channel, gyre_message_of(&gyre_buffer_type, gyre_buffer_copy(nullptr, BYTES("e"))),
        ignore_completion, nullptr);
    gyre_channel_write(channel, BYTES("f"));
    return nullptr;
}

static void each_write_keeps_its_boundaries_and_order(void **) {
    writer_state self = {.fixture.framing = FRAMING(LINE, )};
    framing_fixture_open(&self.fixture);
    run_writer_thread(write_each_kind, &self);
    assert_ok(gyre_channel_write(self.fixture.channel, BYTES("g")));
    assert_string_equal(gyre_test_channel_output(self.fixture.test, nullptr),
                        "a\nbc\n\nd\ne\nf\ng\n");
    framing_fixture_close(&self.fixture);
}

static void a_chunk_that_cannot_be_allocated_fails_the_channel(void **) {
    for (long failing_index = 1; failing_index <= 3; failing_index++) {
        writer_state self = {.write_count = 10000};
        framing_fixture_open(&self.fixture);
        self.fixture.heap.fail_in = failing_index;
        run_writer_thread(write_bytes, &self);
        assert_status(self.error, -ENOMEM);
        gyre_test_channel_run(self.fixture.test);
        int error = 0;
        assert_true(gyre_test_channel_closed(self.fixture.test, nullptr, &error));
        assert_status(error, -ENOMEM);
        framing_fixture_close(&self.fixture);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_writes_share_allocations_and_count_as_queued),
        cmocka_unit_test(each_write_keeps_its_boundaries_and_order),
        cmocka_unit_test(a_chunk_that_cannot_be_allocated_fails_the_channel),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
