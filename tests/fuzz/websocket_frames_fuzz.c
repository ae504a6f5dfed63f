/* The first byte sets the role and the compression parameters, and the second sets
 * `max_message`. */
#include "fuzz.h"
#include "websocket/handler.h"

/* A client's masks are random, and Pongs may be merged, so the output is not compared. */
static int discard_write(gyre_context *context, gyre_message message, gyre_task_fn done,
                         void *arg) {
    gyre_message_destroy(message);
    gyre_buffer *empty_buffer = gyre_buffer_new(gyre_context_buffers(context), 0);
    return gyre_context_write_message(context, gyre_message_of(&gyre_buffer_type, empty_buffer),
                                      done, arg);
}

/* Writes the message back, and has the test channel record its bytes. */
static void echo_message(gyre_context *context, gyre_message *message) {
    const gyre__ws_settings *settings = gyre_context_arg(context);
    fuzz_assert(gyre_buffer_size(message->data) <= (size_t)settings->limits.max_message,
                "a message is within the limit");
    gyre_message copy = gyre_message_of(message->type, gyre_buffer_retain(message->data));
    fuzz_assert(!gyre_context_write_message(context, copy, nullptr, nullptr),
                "a message that was read can be written");
    gyre_context_pass_read(context, message->data);
}

static int set_up_channel(gyre_channel *channel, void *settings) {
    static const gyre_handler discard_handler = {.write = discard_write},
                              echo_handler = {.message = echo_message};
    gyre_context *context = nullptr;
    int error = gyre_pipeline_add(channel, &discard_handler, nullptr);
    if (!error) error = gyre__ws_add_handler(channel, settings, &context);
    return error ? error
                 : gyre__ws_start_input(context, &echo_handler, sizeof echo_handler, settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    int setting_bits = fuzz_read_byte(&input);
    gyre__ws_deflate_direction direction = {.window_bits = setting_bits & 2 ? 15 : 0,
                                            .no_context_takeover = setting_bits & 4};
    gyre__ws_settings settings = {.limits = {.max_message = 1 + 16 * fuzz_read_byte(&input),
                                             .close_timeout = GYRE_SECONDS(5),
                                             .message_timeout = GYRE_SECONDS(60)},
                                  .deflate = {direction, direction},
                                  .is_client = setting_bits & 1};
    fuzz_splits((gyre_test_options){.setup = set_up_channel, .arg = &settings}, input);
    return 0;
}
