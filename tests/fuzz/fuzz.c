#include "fuzz.h"

void fuzz_discard_log_line(void *, gyre_log_level, const char *) {
}

/* The handler's arg is the number of reads between pauses, or 0 for no pauses. */
static void pause_periodically(gyre_context *context, gyre_buffer *data) {
    uintptr_t period = (uintptr_t)gyre_context_arg(context),
              *read_count = gyre_context_state(context);
    gyre_context_pass_read(context, data);
    if (!period || ++*read_count % period) return;
    /* The resumption takes effect once the callback has returned. */
    gyre_channel_pause(gyre_context_channel(context));
    gyre_channel_resume(gyre_context_channel(context));
}

static gyre_test_channel *feed_input(gyre_test_options options, gyre_cursor input, unsigned seed) {
    static const gyre_handler pause_handler = {.state_size = sizeof(uintptr_t),
                                               .read = pause_periodically};
    gyre_test_channel *test = nullptr;
    fuzz_assert(!gyre_test_channel_new(&options, &test) &&
                    !gyre_pipeline_add(gyre_test_channel_get(test), &pause_handler,
                                       (void *)(uintptr_t)(seed % 4)),
                "the channel opens");
    size_t max_chunk_size = seed ? (size_t)1 << seed / 4 % 10 : 0;
    while (input.left) {
        size_t size = max_chunk_size ? 1 + (size_t)rand_r(&seed) % max_chunk_size : input.left;
        if (size > input.left) size = input.left;
        gyre_test_channel_feed(test, gyre_cursor_bytes(&input, size), size);
    }
    gyre_test_channel_end_input(test);
    fuzz_assert(gyre_test_channel_closed(test, nullptr, nullptr),
                "the end of input closes the channel");
    return test;
}

void fuzz_splits(gyre_test_options options, gyre_cursor input) {
    unsigned seed = 1 + (unsigned)fuzz_read_byte(&input);
    if (input.error) return;
    options.record = true;
    options.logger.write = fuzz_discard_log_line;
    gyre_test_channel *whole = feed_input(options, input, 0),
                      *split = feed_input(options, input, seed);
    fuzz_assert(!strcmp(gyre_test_channel_events(whole), gyre_test_channel_events(split)),
                "the events do not depend on the split");
    size_t whole_size = 0, split_size = 0;
    const char *whole_output = gyre_test_channel_output(whole, &whole_size);
    const char *split_output = gyre_test_channel_output(split, &split_size);
    fuzz_assert(whole_size == split_size && !memcmp(whole_output, split_output, whole_size),
                "the output does not depend on the split");
    gyre_test_channel_free(whole);
    gyre_test_channel_free(split);
}

static void echo_frame(gyre_context *context, gyre_buffer *frame) {
    fuzz_assert(!gyre_context_write_buffer(context, gyre_buffer_retain(frame)),
                "a frame that was read can be written");
    gyre_context_pass_read(context, frame);
}

static int add_framing(gyre_channel *channel, void *framing) {
    static const gyre_handler echo_handler = {.read = echo_frame};
    int error = gyre_framing_add(channel, framing);
    return error ? error : gyre_pipeline_add(channel, &echo_handler, nullptr);
}

void fuzz_framing(gyre_framing framing, gyre_cursor input) {
    framing.max_size = fuzz_read_byte(&input);
    framing.timeout = GYRE_SECONDS(1);
    fuzz_splits((gyre_test_options){.setup = add_framing, .arg = &framing}, input);
}
