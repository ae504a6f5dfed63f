/* gyre's handlers receive options on the caller's stack, and must not keep that pointer as their
 * arg. */
#include "handler/handler_fixture.h"

static void no_handler_keeps_a_temporary_as_its_arg(void **state) {
    gyre_channel *channel = ((handler_fixture *)*state)->channel;
    gyre_context *recorder = gyre_pipeline_next(channel, nullptr);
    assert_ok(gyre_read_timeout_add(channel, GYRE_SECONDS(1), nullptr));
    assert_ok(gyre_write_timeout_add(channel, GYRE_SECONDS(1), nullptr));
    assert_ok(gyre_idle_events_add(channel, GYRE_IDLE_WRITER, GYRE_SECONDS(1), nullptr));
    assert_ok(gyre_hex_dump_add(channel, nullptr, nullptr));
    assert_ok(gyre_proxy_protocol_add(channel, nullptr));
    assert_ok(gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE}));
    assert_ok(gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_VARINT}));
    size_t context_count = 0;
    for (gyre_context *context = nullptr; (context = gyre_pipeline_next(channel, context));) {
        if (context != recorder) assert_null(gyre_context_arg(context));
        context_count++;
    }
    assert_int_equal(context_count, 8);
}

int main() {
    const struct CMUnitTest tests[] = {handler_test(no_handler_keeps_a_temporary_as_its_arg)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
