/* The send functions, and a connection's allocations. */
#include "websocket/endpoint.h"
#include "websocket/messages.h"

static void each_way_to_send_makes_one_frame(void **) {
    for (int is_client = 0; is_client < 2; is_client++) {
        ws_endpoint_open(is_client, (gyre_websocket_options){});
        gyre_buffer *shared = gyre_buffer_copy(nullptr, "b", 1);
        assert_ok(gyre_websocket_send(endpoint.channel, GYRE_WEBSOCKET_TEXT, nullptr, 0));
        assert_ok(gyre_websocket_send_buffer(endpoint.channel, GYRE_WEBSOCKET_TEXT,
                                             gyre_buffer_retain(shared)));
        assert_ok(gyre_channel_write_buffer(endpoint.channel, shared));
        assert_ok(gyre_channel_write(endpoint.channel, "c", 1));
        assert_ok(gyre_websocket_ping(endpoint.channel, "d", 1));
        assert_ok(gyre_websocket_close(endpoint.channel, 1008, nullptr));
        assert_sent("text|text b|binary b|binary c|ping d|close 1008|");
    }
}

static void a_rejected_send_leaves_the_connection_open(void **) {
    char text[127] = "";
    memset(text, 'a', 126);
    open_server(0);
    assert_status(gyre_websocket_send(endpoint.channel, GYRE_WEBSOCKET_TEXT, "\xff", 1),
                  GYRE_EMALFORMED);
    assert_status(gyre_websocket_send_buffer(endpoint.channel, GYRE_WEBSOCKET_TEXT,
                                             gyre_buffer_copy(nullptr, "\xff", 1)),
                  GYRE_EMALFORMED);
    assert_status(gyre_websocket_ping(endpoint.channel, text, 126), -EMSGSIZE);
    assert_status(gyre_websocket_close(endpoint.channel, 1000, text + 2), -EMSGSIZE);
    assert_status(gyre_websocket_close(endpoint.channel, 1000, "\xff"), GYRE_EMALFORMED);
    assert_sent("");
    assert_ok(gyre_websocket_close(endpoint.channel, 1000, text + 3));
    assert_int_equal(ws_take_sent_frame().size, 125);
}

static void writing_invalid_utf8_fails_the_channel(void **) {
    open_server(0);
    gyre_channel_write_message(
        endpoint.channel,
        gyre_message_of(&gyre_websocket_text_type, gyre_buffer_copy(nullptr, "\xff", 1)), nullptr,
        nullptr);
    assert_null(strstr(ws_describe_sent_frames(), "text"));
    assert_status(ws_end_input_and_get_status(), GYRE_EMALFORMED);
}

/* Another thread's gyre_websocket_close takes two steps, and the loop may write between them. */
static void a_write_after_the_close_frame_is_dropped(void **) {
    open_server(0);
    gyre_channel_write_message(
        endpoint.channel,
        gyre_message_of(&gyre__ws_frame_type, gyre__ws_close_frame_new(nullptr, 4000, nullptr, 0)),
        nullptr, nullptr);
    gyre_websocket_send(endpoint.channel, GYRE_WEBSOCKET_TEXT, "a", 1);
    gyre_channel_close(endpoint.channel);
    assert_sent("close 4000|");
    feed_frames(FRAME(CLOSE, NORMAL_CLOSE_CODE));
    assert_ok(ws_end_input_and_get_status());
}

static void a_client_changes_its_key_with_each_frame(void **) {
    open_client(0);
    for (int i = 0; i < 200; i++) gyre_websocket_ping(endpoint.channel, nullptr, 0);
    gyre_test_channel_run(endpoint.test);
    size_t size = 0, repeat_count = 0;
    const char *frames = gyre_test_channel_output(endpoint.test, &size);
    assert_int_equal(size, 200 * 6);
    for (size_t offset = 6; offset < size; offset += 6)
        repeat_count += memmem(frames, offset, frames + offset, 6) != nullptr;
    assert_in_range(repeat_count, 0, 1);
}

static void a_broadcast_is_never_compressed_and_a_client_masks_it(void **) {
    static const char text[] = "long enough for compression to be worth it";
    for (int is_client = 0; is_client < 2; is_client++) {
        ws_endpoint_open(is_client, deflate_options);
        gyre_channel_group *group = nullptr;
        assert_ok(gyre_channel_group_new(gyre_channel_loop(endpoint.channel), nullptr, &group));
        assert_ok(gyre_channel_group_add(group, endpoint.channel));
        assert_ok(
            gyre_websocket_broadcast(group, GYRE_WEBSOCKET_TEXT, text, strlen(text), nullptr));
        assert_ok(gyre_websocket_broadcast(group, GYRE_WEBSOCKET_TEXT, "a", 1, endpoint.channel));
        assert_ok(gyre_websocket_broadcast(group, GYRE_WEBSOCKET_BINARY, "\xff", 1, nullptr));
        assert_status(gyre_websocket_broadcast(group, GYRE_WEBSOCKET_TEXT, "\xff", 1, nullptr),
                      GYRE_EMALFORMED);
        gyre_channel_group_free(group);
        assert_sent("text long enough for compression to be worth it|binary \xff|");
    }
}

static void feed_mixed_frames() {
    feed_frames(FRAME(FIN | TEXT, "a"), FRAME(BINARY, "b"), FRAME(PING, "c"), FRAME(FIN, "d"),
                FRAME(PONG, ""), FRAME(FIN | COMPRESSED | TEXT, "\0\1\0\xfe\377e\0"),
                FRAME(FIN | TEXT, "long enough for compression to be worth it"));
}

#define EXPECTED_RESPONSES "text a|pong c|binary bd|text e|?"

static void a_warm_echo_allocates_nothing(void **) {
    for (int is_client = 0; is_client < 2; is_client++) {
        ws_endpoint_open(is_client, deflate_options);
        long initial_count = 0;
        for (int i = 0; i < 100; i++) {
            if (i == 10) initial_count = endpoint.heap.allocations;
            feed_mixed_frames();
            assert_memory_equal(ws_describe_sent_frames(), EXPECTED_RESPONSES,
                                strlen(EXPECTED_RESPONSES));
        }
        assert_int_equal(endpoint.heap.allocations, initial_count);
    }
}

static void running_out_of_memory_is_an_error_and_leaks_nothing(void **) {
    for (int is_client = 0; is_client < 2; is_client++) {
        long failures = 1, allocation_number = 0;
        while (failures) {
            ws_endpoint_open(is_client, deflate_options);
            endpoint.heap.fail_in = ++allocation_number;
            feed_mixed_frames();
            bool is_complete =
                !strncmp(ws_describe_sent_frames(), EXPECTED_RESPONSES, strlen(EXPECTED_RESPONSES));
            feed_frames(FRAME(CLOSE, NORMAL_CLOSE_CODE));
            int error = ws_end_input_and_get_status();
            if (error || !is_complete) assert_status(error, -ENOMEM);
            failures = endpoint.heap.failures;
        }
        assert_true(allocation_number > 3);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        endpoint_test(each_way_to_send_makes_one_frame),
        endpoint_test(a_rejected_send_leaves_the_connection_open),
        endpoint_test(writing_invalid_utf8_fails_the_channel),
        endpoint_test(a_write_after_the_close_frame_is_dropped),
        endpoint_test(a_client_changes_its_key_with_each_frame),
        endpoint_test(a_broadcast_is_never_compressed_and_a_client_masks_it),
        endpoint_test(a_warm_echo_allocates_nothing),
        endpoint_test(running_out_of_memory_is_an_error_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
