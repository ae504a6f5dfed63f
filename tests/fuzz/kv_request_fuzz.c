/* Fuzzes the kv example's decoder. Like the example's commands, it iterates over a decoded request
 * without bounds checks. */
#include "fuzz.h"

#include "../../examples/kv/decoder.h"
#include "../../examples/kv/reply.h"
#include "../../examples/kv/request.h"

static void echo_arguments(gyre_context *context, gyre_buffer *frame) {
    const char *bytes = (const char *)gyre_buffer_data(frame);
    kv_request request = request_from_frame(bytes);
    fuzz_assert(request.remaining_count > 0, "a request has an argument");
    while (request.remaining_count) reply_bulk(context, request_next_argument(&request));
    fuzz_assert(request.next == bytes + gyre_buffer_size(frame), "the arguments fill the request");
    gyre_context_pass_read(context, frame);
}

static int set_up_channel(gyre_channel *channel, void *arg) {
    static const gyre_handler echo = {.name = "arguments", .read = echo_arguments};
    int error = gyre_pipeline_add(channel, &request_decoder, arg);
    return error ? error : gyre_pipeline_add(channel, &echo, arg);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_splits((gyre_test_options){.setup = set_up_channel}, gyre_cursor_on(bytes, size));
    return 0;
}
