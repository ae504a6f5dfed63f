#include "fuzz.h"

#include <gyre/proxy_protocol.h>

static void write_peer_address(gyre_context *context) {
    gyre_address peer;
    char text[GYRE_ADDRESS_TEXT_SIZE];
    fuzz_assert(!gyre_channel_peer_address(gyre_context_channel(context), &peer),
                "the channel has a peer address");
    gyre_address_format(&peer, text);
    gyre_context_write(context, text, strlen(text));
    gyre_context_pass_active(context);
}

static int set_up_channel(gyre_channel *channel, void *arg) {
    static const gyre_handler writer = {.active = write_peer_address};
    int error = gyre_proxy_protocol_add(channel, nullptr);
    return error ? error : gyre_pipeline_add(channel, &writer, arg);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_splits((gyre_test_options){.setup = set_up_channel, .join_reads = true},
                gyre_cursor_on(bytes, size));
    return 0;
}
