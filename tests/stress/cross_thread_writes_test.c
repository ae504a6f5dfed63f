/* Several threads write to one channel while its loop flushes or aborts it. */
#include "codec/framing_fixture.h"
#include "stress/race.h"

enum { WRITER_COUNT = 3, WRITE_COUNT = 3000, MAX_WRITE_SIZE = 1500 };

typedef struct {
    uint32_t writer, sequence;
} write_header;

static struct {
    framing_fixture fixture;
    atomic_uint started_count, finished_count;
    uint32_t accepted_counts[WRITER_COUNT], delivered_counts[WRITER_COUNT];
    long error_count;
} shared;

/* Most writes are short enough to be coalesced. Every 200th is not. */
static size_t format_write(write_header header, uint8_t bytes[MAX_WRITE_SIZE]) {
    size_t size =
        header.sequence % 200 == 199 ? MAX_WRITE_SIZE : sizeof header + header.sequence % 41;
    memset(bytes, (uint8_t)(header.sequence + header.writer), size);
    memcpy(bytes, &header, sizeof header);
    return size;
}

static int check_write(gyre_context *, gyre_message message, gyre_task_fn, void *) {
    uint8_t expected[MAX_WRITE_SIZE];
    write_header header;
    memcpy(&header, gyre_buffer_data(message.data), sizeof header);
    size_t size = format_write(header, expected);
    shared.error_count += header.writer >= WRITER_COUNT ||
                          header.sequence != shared.delivered_counts[header.writer]++ ||
                          size != gyre_buffer_size(message.data) ||
                          memcmp(gyre_buffer_data(message.data), expected, size) != 0;
    gyre_message_destroy(message);
    return 0;
}

static void *write_in_order(void *) {
    uint8_t bytes[MAX_WRITE_SIZE];
    write_header header = {.writer = shared.started_count++};
    while (header.sequence < WRITE_COUNT &&
           !gyre_channel_write(shared.fixture.channel, bytes, format_write(header, bytes)))
        header.sequence++;
    shared.accepted_counts[header.writer] = header.sequence;
    shared.finished_count++;
    return nullptr;
}

/* Aborts the channel once more than `abort_threshold` writes of the first writer are delivered. */
static void run_round(uint32_t abort_threshold) {
    static const gyre_handler checker = {.write = check_write};
    memset(&shared, 0, sizeof shared);
    shared.fixture.handler = &checker;
    gyre_test_channel *test = framing_fixture_open(&shared.fixture);
    pthread_t threads[WRITER_COUNT];
    for (size_t i = 0; i < WRITER_COUNT; i++)
        assert_ok(pthread_create(&threads[i], nullptr, write_in_order, nullptr));
    while (shared.finished_count < WRITER_COUNT) {
        gyre_channel_flush(shared.fixture.channel);
        if (shared.delivered_counts[0] <= abort_threshold) continue;
        gyre_channel_abort(shared.fixture.channel, 0);
        gyre_test_channel_run(test);
    }
    for (size_t i = 0; i < WRITER_COUNT; i++) assert_ok(pthread_join(threads[i], nullptr));
    gyre_test_channel_run(test);
    assert_int_equal(gyre_channel_queued(shared.fixture.channel), 0);
    framing_fixture_close(&shared.fixture);
    assert_int_equal(shared.error_count, 0);
}

static void each_write_arrives_whole_once_and_in_order(void **) {
    for (int round = 0; race_should_continue(round, 200); round++) {
        run_round(WRITE_COUNT);
        for (size_t i = 0; i < WRITER_COUNT; i++)
            assert_int_equal(shared.delivered_counts[i], WRITE_COUNT);
    }
}

static void an_abort_delivers_a_prefix_of_each_writers_output_and_leaks_nothing(void **) {
    for (int round = 0; race_should_continue(round, 200); round++) {
        run_round((uint32_t)round * 7);
        for (size_t i = 0; i < WRITER_COUNT; i++)
            assert_true(shared.delivered_counts[i] <= shared.accepted_counts[i]);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_write_arrives_whole_once_and_in_order),
        cmocka_unit_test(an_abort_delivers_a_prefix_of_each_writers_output_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
