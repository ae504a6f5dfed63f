/* Handlers apply random operations to their pipeline from inside its callbacks, while a pattern is
 * echoed through them. No byte may be lost, reordered or delivered during a pause, and each
 * completion and `removed` callback must run exactly once. */
#include "support/test_connection.h"

enum { SEED_COUNT = 400, MAX_RELAY_COUNT = 6, TOTAL_BYTES = 3000, MAX_ACTION_COUNT = 300 };

/* A handler that passes on its input in fragments of random size. */
typedef struct {
    gyre_buffer *pending_input;
    bool honours_pauses, is_passing, paused, has_pending_eof, removed;
    int call_depth;
} relay;

static struct {
    uint64_t seed;
    test_connection *connection;
    bool may_close, closing, channel_paused, last_paused;
    long action_count, added, removed, write_count, completion_count, failed_line;
} model;

/* A failed assertion would jump out of the loop's turn. */
#define expect(condition) (void)((condition) || model.failed_line || (model.failed_line = __LINE__))

static const gyre_handler relay_handler;

static uint64_t get_random_below(uint64_t limit) {
    return next_random(&model.seed) % limit;
}

static relay *get_relay(gyre_context *context) {
    return gyre_context_state(context);
}

static gyre_context *choose_relay(long *count) {
    gyre_context *chosen = nullptr;
    for (gyre_context *context = nullptr;
         (context = gyre_pipeline_next(model.connection->channel, context));)
        if (context != model.connection->context && get_random_below((uint64_t)++*count) == 0)
            chosen = context;
    return chosen;
}

static void set_paused(gyre_context *context, bool *flag, bool paused) {
    *flag = paused;
    paused ? gyre_context_pause(context) : gyre_context_resume(context);
}

static void insert_relay(gyre_place place, gyre_context *anchor) {
    gyre_pipeline_insert(model.connection->channel, place, anchor, &relay_handler, nullptr,
                         nullptr);
}

static void inject_random_operation() {
    if (model.connection->closed || model.action_count == MAX_ACTION_COUNT || get_random_below(4))
        return;
    model.action_count++;
    gyre_channel *channel = model.connection->channel;
    long relay_count = 0;
    gyre_context *target = choose_relay(&relay_count);
    uint64_t action = get_random_below(9);
    if (action == 0) {
        model.channel_paused = get_random_below(3) == 0;
        model.channel_paused ? gyre_channel_pause(channel) : gyre_channel_resume(channel);
    } else if (action == 1) {
        set_paused(model.connection->context, &model.last_paused, get_random_below(3) == 0);
    } else if (action == 2 && target) {
        set_paused(target, &get_relay(target)->paused, get_random_below(3) == 0);
    } else if (action == 3 && target) {
        gyre_context_remove(target);
    } else if (action == 4 && target) {
        insert_relay(GYRE_PLACE_INSTEAD, target);
    } else if (action == 5 && target && relay_count < MAX_RELAY_COUNT) {
        insert_relay(get_random_below(2) ? GYRE_PLACE_BEFORE : GYRE_PLACE_AFTER, target);
    } else if (action == 6 && relay_count < MAX_RELAY_COUNT) {
        insert_relay(GYRE_PLACE_FIRST, nullptr);
    } else if (action == 7) {
        gyre_channel_flush(channel);
    } else if (action == 8 && model.may_close && get_random_below(10) == 0) {
        model.closing = true;
        get_random_below(2) ? gyre_channel_close(channel) : gyre_channel_abort(channel, 0);
    }
}

static void expect_no_pause_from(gyre_context *context) {
    if (model.closing) return;
    expect(!model.channel_paused && !model.last_paused);
    for (; context != model.connection->context;
         context = gyre_pipeline_next(model.connection->channel, context))
        expect(!get_relay(context)->paused);
}

static void pass_fragments(gyre_context *context) {
    relay *self = get_relay(context);
    if (self->is_passing) return;
    self->is_passing = true;
    for (size_t remaining_bytes = 0; (remaining_bytes = gyre_buffer_size(self->pending_input));) {
        if (self->honours_pauses && !self->removed && gyre_context_is_paused(context)) break;
        size_t size = 1 + get_random_below(remaining_bytes);
        gyre_buffer *fragment =
            gyre_buffer_copy(nullptr, gyre_buffer_data(self->pending_input), size);
        gyre_buffer_narrow(self->pending_input, size, remaining_bytes - size);
        gyre_context_emit(context, gyre_message_of(&gyre_buffer_type, fragment));
        inject_random_operation();
    }
    self->is_passing = false;
    if (!self->has_pending_eof || gyre_buffer_size(self->pending_input)) return;
    self->has_pending_eof = false;
    gyre_context_pass_input_ended(context);
}

static relay *enter_relay(gyre_context *context) {
    expect(!gyre_context_is_removed(context));
    get_relay(context)->call_depth++;
    return get_relay(context);
}

static void on_relay_read(gyre_context *context, gyre_buffer *data) {
    relay *self = enter_relay(context);
    expect_no_pause_from(context);
    gyre_buffer_append(self->pending_input, gyre_buffer_data(data), gyre_buffer_size(data));
    inject_random_operation();
    pass_fragments(context);
    self->call_depth--;
}

static void on_relay_resumed(gyre_context *context) {
    relay *self = enter_relay(context);
    inject_random_operation();
    pass_fragments(context);
    self->call_depth--;
}

static void on_relay_input_ended(gyre_context *context) {
    get_relay(context)->has_pending_eof = true;
    on_relay_resumed(context);
}

static int on_relay_write(gyre_context *context, gyre_message message, gyre_task_fn done,
                          void *arg) {
    relay *self = enter_relay(context);
    int error = gyre_context_write_message(context, message, done, arg);
    inject_random_operation();
    self->call_depth--;
    return error;
}

static int on_relay_added(gyre_context *context) {
    model.added++;
    *get_relay(context) = (relay){.pending_input = gyre_buffer_new(nullptr, 0),
                                  .honours_pauses = get_random_below(2)};
    return 0;
}

static void on_relay_removed(gyre_context *context) {
    relay *self = get_relay(context);
    expect(!self->removed && !self->call_depth);
    model.removed++;
    self->removed = true;
    pass_fragments(context);
    gyre_buffer_release(self->pending_input);
}

static const gyre_handler relay_handler = {.state_size = sizeof(relay),
                                           .added = on_relay_added,
                                           .removed = on_relay_removed,
                                           .read = on_relay_read,
                                           .input_ended = on_relay_input_ended,
                                           .resumed = on_relay_resumed,
                                           .write = on_relay_write};

static void on_written(void *, int status) {
    expect(!status || model.closing);
    model.completion_count++;
    inject_random_operation();
}

static void check_and_echo(test_connection *connection, gyre_buffer *data) {
    static uint64_t position;
    if (connection->reads == 1) position = 0;
    expect_no_pause_from(connection->context);
    expect(!model.closing);
    expect(matches_pattern(gyre_buffer_data(data), position, gyre_buffer_size(data)));
    position += gyre_buffer_size(data);
    gyre_message echo = gyre_message_of(&gyre_buffer_type, gyre_buffer_retain(data));
    int error = gyre_context_write_message(connection->context, echo, on_written, nullptr);
    expect(!error || model.closing);
    model.write_count += !error;
    inject_random_operation();
}

static void resume_all() {
    model.channel_paused = false;
    gyre_channel_resume(model.connection->channel);
    for (gyre_context *context = nullptr;
         (context = gyre_pipeline_next(model.connection->channel, context));)
        set_paused(context,
                   context == model.connection->context ? &model.last_paused
                                                        : &get_relay(context)->paused,
                   false);
}

static void run_seed(test_connection *connection, uint64_t seed) {
    // NOLINTNEXTLINE(readability-redundant-parentheses): they are typeof's own
    model = (typeof(model)){.seed = seed, .connection = connection, .may_close = seed % 3 == 0};
    connection->on_read = check_and_echo;
    open_unix_connection(connection, (gyre_channel_options){});
    for (int i = 0; i < 3; i++) insert_relay(GYRE_PLACE_FIRST, nullptr);
    for (int turn = 0; !connection->closed && !model.failed_line; turn++) {
        expect(turn < 100000);
        uint64_t target_position = connection->peer.sent + get_random_below(200);
        peer_send_pattern(&connection->peer,
                          target_position < TOTAL_BYTES ? target_position : TOTAL_BYTES);
        if (connection->peer.sent == TOTAL_BYTES) gyre__os->shutdown(connection->peer.fd, SHUT_WR);
        inject_random_operation();
        if (get_random_below(4) == 0) resume_all();
        gyre_loop_run_once(connection->fixture->loop, 0);
        peer_read_to_eof(&connection->peer);
    }
    expect(model.closing || connection->peer.received == TOTAL_BYTES);
    expect(model.added == model.removed);
    expect(model.write_count == model.completion_count);
    long line = model.failed_line;
    model.action_count = MAX_ACTION_COUNT;
    finish_connection(connection);
    if (line) fail_msg("seed %d violated the invariant on line %ld", (int)seed, line);
}

static void random_operations_violate_no_invariant(void **state) {
    for (uint64_t seed = 1; seed <= SEED_COUNT; seed++) run_seed(*state, seed);
}

int main() {
    const struct CMUnitTest tests[] = {connection_test(random_operations_violate_no_invariant)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
