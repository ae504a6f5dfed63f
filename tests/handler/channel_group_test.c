#include "support/spy.h"
#include "support/test_connection.h"
#include <gyre/channel_group.h>
#include <gyre/services.h>
#include <gyre/socket.h>
#include <string.h>
#include <unistd.h>

/* `*state` is the first member's test_connection. */
static test_connection second;
static gyre_channel_group *group;

static test_connection *create_group_of_two(void **state, gyre_channel_group_options options) {
    test_connection *first = *state;
    second = (test_connection){.fixture = first->fixture};
    open_unix_connection(first, (gyre_channel_options){});
    open_unix_connection(&second, (gyre_channel_options){});
    assert_ok(gyre_channel_group_new(first->fixture->loop, &options, &group));
    assert_ok(gyre_channel_group_add(group, first->channel));
    assert_ok(gyre_channel_group_add(group, second.channel));
    run_until_idle(first->fixture);
    return first;
}

static int teardown_members(void **state) {
    gyre_channel_group_free(group);
    group = nullptr;
    finish_connection(&second);
    return teardown_test_connection(state);
}

#define group_test(function)                                                                       \
    cmocka_unit_test_setup_teardown(function, setup_test_connection, teardown_members)
#define DEFAULTS ((gyre_channel_group_options){})

static int broadcast_text(const char *text, gyre_channel *except) {
    return gyre_channel_group_broadcast(group, gyre_buffer_copy(nullptr, text, strlen(text)),
                                        except);
}

static void a_member_gets_exactly_the_broadcasts_between_its_add_and_remove(void **state) {
    test_connection *first = create_group_of_two(state, DEFAULTS);
    assert_ok(broadcast_text("a", nullptr));
    assert_ok(gyre_channel_group_remove(group, second.channel));
    assert_ok(broadcast_text("b", nullptr));
    assert_ok(gyre_channel_group_add(group, second.channel));
    assert_ok(gyre_channel_group_add(group, second.channel));
    assert_ok(broadcast_text("c", first->channel));
    assert_ok(broadcast_text("d", nullptr));
    peer_expect_text(first->fixture, &first->peer, "abd");
    peer_expect_text(first->fixture, &second.peer, "acd");
    assert_int_equal(gyre_channel_group_size(group), 2);
}

static void write_dash(void *channel, int status) {
    if (!status) gyre_channel_write(channel, "-", 1);
}

static void a_broadcast_overtakes_no_task(void **state) {
    test_connection *first = create_group_of_two(state, DEFAULTS);
    assert_ok(broadcast_text("a", nullptr));
    assert_ok(gyre_loop_submit(first->fixture->loop, write_dash, first->channel));
    assert_ok(broadcast_text("b", nullptr));
    assert_ok(broadcast_text("c", nullptr));
    peer_expect_text(first->fixture, &first->peer, "a-bc");
}

static int record_task_count(gyre_context *context, gyre_message message, gyre_task_fn done,
                             void *arg) {
    uint64_t *tasks_run = gyre_context_arg(context);
    *tasks_run = get_loop_stats(gyre_context_loop(context)).tasks_run;
    return gyre_context_write_message(context, message, done, arg);
}

/* Stores the loop's `tasks_run` in `*tasks_run` at each write to the second member. Returns the
 * current value. */
static uint64_t record_writes(uint64_t *tasks_run) {
    static const gyre_handler watcher = {.write = record_task_count};
    assert_ok(gyre_pipeline_add(second.channel, &watcher, tasks_run));
    return get_loop_stats(second.fixture->loop).tasks_run;
}

static void waiting_broadcasts_are_written_together_up_to_the_next_other_call(void **state) {
    test_connection *first = create_group_of_two(state, DEFAULTS);
    uint64_t last_write_task_count = 0, initial_task_count = record_writes(&last_write_task_count);
    assert_ok(broadcast_text("a", nullptr));
    assert_ok(broadcast_text("b", second.channel));
    assert_ok(broadcast_text("c", nullptr));
    assert_ok(gyre_channel_group_remove(group, second.channel));
    assert_ok(broadcast_text("d", nullptr));
    peer_expect_text(first->fixture, &first->peer, "abcd");
    peer_expect_text(first->fixture, &second.peer, "ac");
    assert_int_equal(last_write_task_count - initial_task_count, 1);
}

static void a_long_batch_is_split_and_each_broadcast_is_written_once(void **state) {
    test_connection *first = create_group_of_two(state, DEFAULTS);
    char expected[251] = {};
    uint64_t last_write_task_count = 0, initial_task_count = record_writes(&last_write_task_count);
    for (size_t i = 0; i < 1000; i++) {
        expected[i / 4] = (char)('a' + i / 4 % 23);
        assert_ok(broadcast_text(&expected[i / 4], i % 4 ? second.channel : nullptr));
    }
    peer_expect_text(first->fixture, &second.peer, expected);
    assert_in_range(last_write_task_count - initial_task_count, 500, 996);
    assert_ok(broadcast_text("!", nullptr));
    peer_expect_text(first->fixture, &second.peer, "!");
}

static void members_leave_when_they_close(void **state) {
    test_connection *first = create_group_of_two(state, DEFAULTS);
    peer_close(&second.peer);
    run_until(first->fixture, second.closed);
    assert_int_equal(gyre_channel_group_size(group), 1);
    assert_status(gyre_channel_group_add(group, second.channel), GYRE_ECLOSED);
    assert_ok(broadcast_text("bye", nullptr));
    assert_ok(gyre_channel_group_close_all(group));
    peer_expect_text(first->fixture, &first->peer, "bye");
    run_until(first->fixture, peer_read_to_eof(&first->peer) == PEER_EOF);
    peer_close(&first->peer);
    assert_closes(first, GYRE_CLOSED_BY_US, 0);
    assert_int_equal(gyre_channel_group_size(group), 0);
}

static void count_release(void *release_count) {
    ++*(int *)release_count;
}

static void a_broadcast_is_one_task_and_shares_its_buffer(void **state) {
    static const char large_payload[4 << 20];
    test_connection *first = create_group_of_two(state, DEFAULTS);
    int release_count = 0;
    gyre_buffer *buffer = gyre_buffer_wrap(nullptr, large_payload, sizeof large_payload,
                                           count_release, &release_count);
    long initial_bytes = first->fixture->heap.live_bytes;
    assert_ok(gyre_channel_group_broadcast(group, buffer, nullptr));
    assert_int_equal(get_loop_stats(first->fixture->loop).tasks_waiting, 1);
    run_until(first->fixture, gyre_channel_queued(second.channel));
    assert_true(first->fixture->heap.live_bytes - initial_bytes < 256 << 10);
    finish_connection(first);
    assert_int_equal(release_count, 0);
    finish_connection(&second);
    assert_int_equal(release_count, 1);
}

enum { CHUNK_SIZE = 32 << 10, CHUNK_COUNT = 64, SLOW_ABOVE = 128 << 10 };

/* Only the first member reads. */
static void broadcast_pattern(test_connection *first) {
    static uint8_t chunk[CHUNK_SIZE];
    for (uint64_t sent = 0; sent < CHUNK_COUNT * CHUNK_SIZE; sent += CHUNK_SIZE) {
        fill_pattern(chunk, sent, CHUNK_SIZE);
        assert_ok(gyre_channel_group_broadcast(group, gyre_buffer_copy(nullptr, chunk, CHUNK_SIZE),
                                               nullptr));
        run_until(first->fixture, peer_receive_pattern(&first->peer, sent + CHUNK_SIZE));
        assert_in_range(gyre_channel_queued(second.channel), 0, SLOW_ABOVE + CHUNK_SIZE);
    }
}

static void a_slow_reader_is_aborted_and_the_others_go_on(void **state) {
    broadcast_pattern(
        create_group_of_two(state, (gyre_channel_group_options){.slow_above = SLOW_ABOVE}));
    assert_closes(&second, GYRE_CLOSED_BY_ERROR, GYRE_ESLOWREADER);
    assert_int_equal(gyre_channel_group_size(group), 1);
}

static void the_skip_policy_skips_and_counts_a_slow_reader(void **state) {
    gyre_channel_group_options options = {SLOW_ABOVE, .slow_readers = GYRE_SLOW_READER_SKIP};
    broadcast_pattern(create_group_of_two(state, options));
    uint64_t skipped = gyre_channel_group_skipped(group);
    assert_in_range(skipped, 1, CHUNK_COUNT - 1);
    run_until(second.fixture,
              peer_receive_pattern(&second.peer, (CHUNK_COUNT - skipped) * CHUNK_SIZE));
    assert_ok(broadcast_text("caught up", nullptr));
    peer_expect_text(second.fixture, &second.peer, "caught up");
}

static void the_backlog_is_bounded(void **state) {
    test_connection *first =
        create_group_of_two(state, (gyre_channel_group_options){.backlog_limit = 1});
    assert_ok(broadcast_text("a", nullptr));
    assert_status(broadcast_text("b", nullptr), GYRE_EQUEUEFULL);
    peer_expect_text(first->fixture, &first->peer, "a");
    assert_ok(broadcast_text("c", nullptr));
    peer_expect_text(first->fixture, &first->peer, "c");
}

static void a_member_that_misses_a_broadcast_through_a_rejected_task_is_aborted(void **state) {
    test_connection *first = *state;
    gyre_loop_free(first->fixture->loop);
    start_manual_loop(first->fixture, (gyre_loop_options){.task_limit = 2});
    create_group_of_two(state, DEFAULTS);
    for (int i = 0; i < 3; i++) assert_ok(broadcast_text("a", nullptr));
    peer_expect_text(first->fixture, &first->peer, "aa");
    assert_ok(broadcast_text("b", nullptr));
    assert_closes(first, GYRE_CLOSED_BY_ERROR, GYRE_ESLOWREADER);
}

static void *increment_references(void *ref_count) {
    ++*(int *)ref_count;
    return ref_count;
}

static void decrement_references(void *ref_count) {
    --*(int *)ref_count;
}

static int encode_typed_message(gyre_context *context, gyre_message message, gyre_task_fn, void *) {
    gyre_message_destroy(message);
    return gyre_context_write(context, "typed", 5);
}

static void a_reference_counted_message_goes_through_each_pipeline(void **state) {
    static const gyre_message_type shareable = {"counted", decrement_references,
                                                .keep = increment_references},
                                   unshareable = {"single", .destroy = decrement_references};
    static const gyre_handler encoder = {.name = "encoder", .write = encode_typed_message};
    test_connection *first = create_group_of_two(state, DEFAULTS);
    assert_ok(gyre_pipeline_add(first->channel, &encoder, nullptr));
    assert_ok(gyre_pipeline_add(second.channel, &encoder, nullptr));
    int ref_count = 2;
    gyre_message message = {&unshareable, &ref_count};
    assert_status(gyre_channel_group_broadcast_message(group, message, nullptr), -EINVAL);
    message.type = &shareable;
    assert_ok(gyre_channel_group_broadcast_message(group, message, nullptr));
    peer_expect_text(first->fixture, &first->peer, "typed");
    peer_expect_text(first->fixture, &second.peer, "typed");
    assert_int_equal(ref_count, 0);
}

static void freeing_finishes_the_broadcasts_and_leaves_the_members_as_they_were(void **state) {
    test_connection *first = create_group_of_two(state, DEFAULTS);
    assert_ok(broadcast_text("last", nullptr));
    gyre_channel_group_free(group);
    group = nullptr;
    peer_expect_text(first->fixture, &first->peer, "last");
    run_until(first->fixture, gyre_pipeline_next(first->channel, nullptr) == first->context);
    assert_true(gyre_channel_is_open(first->channel));
}

static void a_member_that_cannot_be_added_is_aborted(void **state) {
    test_connection *first = create_group_of_two(state, DEFAULTS);
    assert_ok(gyre_channel_group_remove(group, second.channel));
    assert_ok(gyre_channel_group_add(group, second.channel));
    first->fixture->heap.fail_all = true;
    assert_closes(&second, GYRE_CLOSED_BY_ERROR, -ENOMEM);
    first->fixture->heap.fail_all = false;
    assert_int_equal(gyre_channel_group_size(group), 1);
}

enum { LOOP_COUNT = 3, BROADCASTS_PER_THREAD = 2000 };

static int adopt_and_join(void *fd, gyre_value *) {
    gyre_channel *channel = nullptr;
    int error = gyre_channel_adopt(gyre_loop_current(), *(int *)fd, nullptr, &channel);
    if (!error) error = gyre_channel_group_add(group, channel);
    gyre_channel_release(channel);
    return error;
}

static void *broadcast_repeatedly(void *text) {
    for (int i = 0; i < BROADCASTS_PER_THREAD; i++)
        if (broadcast_text(text, nullptr)) return text;
    return nullptr;
}

static bool read_all(int fd, char *received, size_t *size) {
    ssize_t count = read(fd, received + *size, 2 * BROADCASTS_PER_THREAD - *size);
    if (count > 0) *size += (size_t)count;
    return *size == 2 * BROADCASTS_PER_THREAD;
}

static void all_loops_see_one_order_and_the_group_outlives_them(void **state) {
    static char received[LOOP_COUNT][2 * BROADCASTS_PER_THREAD];
    gyre_loop_options options = get_fixture_options(*state, (gyre_loop_options){});
    gyre_loop *loops[LOOP_COUNT];
    peer_socket peers[LOOP_COUNT];
    for (int i = 0; i < LOOP_COUNT; i++) {
        assert_ok(gyre_loop_new(&options, &loops[i]));
        if (i == 0) assert_ok(gyre_channel_group_new(loops[i], nullptr, &group));
        int local_fd = peer_create_pair(&peers[i], false);
        assert_ok(run_on_loop(loops[i], adopt_and_join, &local_fd));
    }
    pthread_t other_thread;
    assert_ok(pthread_create(&other_thread, nullptr, broadcast_repeatedly, "a"));
    void *failed = broadcast_repeatedly("b"), *other_thread_result = nullptr;
    pthread_join(other_thread, &other_thread_result);
    assert_false(failed || other_thread_result);
    for (int i = 0; i < LOOP_COUNT; i++) {
        size_t size = 0;
        wait_until(read_all(peers[i].fd, received[i], &size));
        assert_memory_equal(received[i], received[0], size);
    }

    assert_ok(pthread_create(&other_thread, nullptr, broadcast_repeatedly, "a"));
    for (int i = 0; i < LOOP_COUNT; i++) {
        gyre_loop_shutdown_now(loops[i]);
        gyre_loop_free(loops[i]);
        peer_close(&peers[i]);
    }
    pthread_join(other_thread, &other_thread_result);
    assert_null(other_thread_result);
    assert_int_equal(gyre_channel_group_size(group), 0);
    gyre_channel_group_free(group);
    group = nullptr;
}

static void count_rejection(void *rejection_count, void *, int) {
    ++*(int *)rejection_count;
}

static void the_rejection_handler_does_not_see_the_tasks_of_a_group(void **state) {
    static int rejection_count;
    test_connection *first = *state;
    gyre_loop_free(first->fixture->loop);
    start_manual_loop(first->fixture, (gyre_loop_options){.task_limit = 2,
                                                          .rejection_handler = {count_rejection,
                                                                                &rejection_count}});
    create_group_of_two(state, DEFAULTS);
    for (int i = 0; i < 3; i++) assert_ok(broadcast_text("a", nullptr));
    assert_status(gyre_channel_group_close_all(group), GYRE_EQUEUEFULL);
    assert_int_equal(rejection_count, 0);
    assert_status(gyre_loop_submit(first->fixture->loop, write_dash, nullptr), GYRE_EQUEUEFULL);
    assert_int_equal(rejection_count, 1);
}

enum { MEMBER_COUNT = 128, BROADCAST_COUNT = 200 };
static long write_count, first_task_write_count;
static uint64_t first_task_number;

static int count_write(gyre_context *context, gyre_message message, gyre_task_fn, void *) {
    uint64_t task_number = get_loop_stats(gyre_context_loop(context)).tasks_run;
    if (write_count++ == 0) first_task_number = task_number;
    first_task_write_count += task_number == first_task_number;
    gyre_message_destroy(message);
    return 0;
}

static void a_batch_is_shorter_for_a_large_group(void **state) {
    static const gyre_handler counter = {.write = count_write};
    test_connection *first = create_group_of_two(state, DEFAULTS);
    int peer_fds[MEMBER_COUNT];
    for (size_t i = 0; i < MEMBER_COUNT; i++) {
        int fds[2];
        gyre_channel *channel = nullptr;
        assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
        assert_ok(gyre_channel_adopt(first->fixture->loop, fds[0],
                                     &(gyre_channel_options){.handler = &counter}, &channel));
        assert_ok(gyre_channel_group_add(group, channel));
        gyre_channel_release(channel);
        peer_fds[i] = fds[1];
    }
    run_until_idle(first->fixture);
    for (size_t i = 0; i < BROADCAST_COUNT; i++) assert_ok(broadcast_text("a", nullptr));
    run_until(first->fixture, write_count == (long)MEMBER_COUNT * BROADCAST_COUNT);
    for (size_t i = 0; i < MEMBER_COUNT; i++) close(peer_fds[i]);
    assert_in_range(first_task_write_count, 2 * MEMBER_COUNT, 16384);
}

int main() {
    const struct CMUnitTest tests[] = {
        group_test(a_member_gets_exactly_the_broadcasts_between_its_add_and_remove),
        group_test(a_broadcast_overtakes_no_task),
        group_test(waiting_broadcasts_are_written_together_up_to_the_next_other_call),
        group_test(a_long_batch_is_split_and_each_broadcast_is_written_once),
        group_test(members_leave_when_they_close),
        group_test(a_broadcast_is_one_task_and_shares_its_buffer),
        group_test(a_slow_reader_is_aborted_and_the_others_go_on),
        group_test(the_skip_policy_skips_and_counts_a_slow_reader),
        group_test(the_backlog_is_bounded),
        group_test(a_member_that_misses_a_broadcast_through_a_rejected_task_is_aborted),
        group_test(a_reference_counted_message_goes_through_each_pipeline),
        group_test(freeing_finishes_the_broadcasts_and_leaves_the_members_as_they_were),
        group_test(a_member_that_cannot_be_added_is_aborted),
        loop_test(all_loops_see_one_order_and_the_group_outlives_them),
        group_test(the_rejection_handler_does_not_see_the_tasks_of_a_group),
        group_test(a_batch_is_shorter_for_a_large_group),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
