#include "websocket/endpoint.h"

struct ws_endpoint endpoint;

static void append_event(char *events, size_t capacity, const char *name, const void *text,
                         size_t size) {
    size_t length = strlen(events);
    (void)snprintf(events + length, capacity - length, "%s%s%.*s|", name, size ? " " : "",
                   (int)size, size ? (const char *)text : "");
}

static int on_application_added(gyre_context *context) {
    endpoint.application_context = context;
    return 0;
}

void ws_echo_message(gyre_context *context, gyre_message *message) {
    gyre_channel_write_message(gyre_context_channel(context),
                               gyre_message_of(message->type, gyre_buffer_retain(message->data)),
                               nullptr, nullptr);
}

static void on_application_message(gyre_context *context, gyre_message *message) {
    bool is_text = message->type == &gyre_websocket_text_type;
    append_event(endpoint.received_events, sizeof endpoint.received_events,
                 is_text ? "text" : "binary", gyre_buffer_data(message->data),
                 gyre_buffer_size(message->data));
    if (!endpoint.is_echo_disabled) ws_echo_message(context, message);
}

static void on_application_event(gyre_context *, gyre_message *event) {
    const gyre_websocket_closing *closing = event->data;
    if (event->type == &gyre_websocket_closing_type)
        append_event(endpoint.received_events, sizeof endpoint.received_events, "closing",
                     closing->reason.data, closing->reason.size);
    if (event->type == &gyre_websocket_pong_type)
        append_event(endpoint.received_events, sizeof endpoint.received_events, "pong",
                     gyre_buffer_data(event->data), gyre_buffer_size(event->data));
}

static void on_application_closed(gyre_context *context, gyre_close_cause, int) {
    endpoint.close_code = gyre_websocket_close_code(gyre_context_channel(context));
}

const gyre_handler ws_application_handler = {.name = "application",
                                             .added = on_application_added,
                                             .message = on_application_message,
                                             .event = on_application_event,
                                             .closed = on_application_closed};

int ws_set_up_without_handshake(gyre_channel *channel, void *) {
    gyre_websocket_options options;
    gyre_context *context = nullptr;
    int error = gyre__ws_resolve_options(gyre_channel_loop(channel), __func__, &endpoint.options,
                                         sizeof options, &options);
    gyre__ws_settings settings = gyre__ws_settings_from_options(&options, endpoint.is_client);
    if (!error) error = gyre__ws_add_handler(channel, &settings, &context);
    return error ? error
                 : gyre__ws_start_input(context, &ws_application_handler,
                                        sizeof ws_application_handler, nullptr);
}

int ws_endpoint_teardown(void **) {
    gyre_test_channel_free(endpoint.test);
    long leaked_bytes = endpoint.heap.live_bytes;
    endpoint = (struct ws_endpoint){};
    assert_int_equal(leaked_bytes, 0);
    return 0;
}

void ws_endpoint_open_with_setup(int (*setup)(gyre_channel *channel, void *arg), void *arg) {
    assert_ok(gyre_test_channel_new(
        &(gyre_test_options){.setup = setup,
                             .arg = arg,
                             .accepted = !endpoint.is_client,
                             .allocator = get_allocator_interface(&endpoint.heap),
                             .logger = get_logger_interface(&endpoint.log)},
        &endpoint.test));
    endpoint.channel = gyre_test_channel_get(endpoint.test);
}

void ws_endpoint_open(bool is_client, gyre_websocket_options options) {
    ws_endpoint_teardown(nullptr);
    endpoint.is_client = is_client;
    endpoint.options = options;
    ws_endpoint_open_with_setup(ws_set_up_without_handshake, nullptr);
}

void ws_append_frame(gyre_buffer *encoded, ws_frame frame, bool is_masked) {
    static const uint8_t key[] = {0x37, 0xfa, 0x21, 0x3d};
    size_t width = frame.size < 126 ? 0 : frame.size < 65536 ? 2 : 8;
    size_t second_byte = (width == 8 ? 127 : width ? 126 : frame.size) | (is_masked ? 0x80 : 0);
    gyre_buffer_append(encoded, (uint8_t[]){(uint8_t)frame.first_byte, (uint8_t)second_byte}, 2);
    if (width) gyre_buffer_append_uint(encoded, frame.size, width, GYRE_BIG_ENDIAN);
    if (is_masked) gyre_buffer_append(encoded, key, sizeof key);
    uint8_t *destination = nullptr;
    assert_ok(gyre_buffer_extend(encoded, frame.size, &destination));
    for (size_t i = 0; i < frame.size; i++)
        destination[i] = ((const uint8_t *)frame.payload)[i] ^ (is_masked ? key[i % 4] : 0);
}

gyre_buffer *ws_encode_frames(const ws_frame *frames) {
    gyre_buffer *encoded = gyre_buffer_new(nullptr, 0);
    for (; frames->payload; frames++) ws_append_frame(encoded, *frames, !endpoint.is_client);
    return encoded;
}

ws_frame ws_take_sent_frame() {
    static uint8_t payload[1 << 18];
    if (!endpoint.unread_output.left) {
        gyre_test_channel_run(endpoint.test);
        endpoint.unread_output.next =
            (const uint8_t *)gyre_test_channel_output(endpoint.test, &endpoint.unread_output.left);
    }
    if (!endpoint.unread_output.left) return (ws_frame){};
    int first_byte = (int)gyre_cursor_uint(&endpoint.unread_output, 1, GYRE_BIG_ENDIAN);
    uint64_t second_byte = gyre_cursor_uint(&endpoint.unread_output, 1, GYRE_BIG_ENDIAN),
             size = second_byte & 0x7f;
    assert_int_equal(second_byte >> 7, endpoint.is_client);
    if (size >= 126) {
        size_t width = size == 126 ? 2 : 8;
        size = gyre_cursor_uint(&endpoint.unread_output, width, GYRE_BIG_ENDIAN);
        assert_in_range(size, width == 2 ? 126 : 65536, sizeof payload);
    }
    const uint8_t *key =
        endpoint.is_client ? gyre_cursor_bytes(&endpoint.unread_output, 4) : nullptr;
    const uint8_t *bytes = gyre_cursor_bytes(&endpoint.unread_output, size);
    assert_ok(endpoint.unread_output.error);
    for (size_t i = 0; i < size; i++) payload[i] = bytes[i] ^ (key ? key[i % 4] : 0);
    return (ws_frame){first_byte, payload, size};
}

const char *ws_describe_sent_frames() {
    static const char *const names[256] = {[FIN | TEXT] = "text",
                                           [FIN | BINARY] = "binary",
                                           [CLOSE] = "close",
                                           [PING] = "ping",
                                           [PONG] = "pong"};
    static char events[512];
    *events = '\0';
    for (ws_frame next; (next = ws_take_sent_frame()).payload;) {
        char name[16];
        const uint8_t *bytes = next.payload;
        size_t code_size = next.first_byte == CLOSE && next.size ? 2 : 0;
        if (code_size)
            (void)snprintf(name, sizeof name, "close %d", bytes[0] << 8 | bytes[1]);
        else
            (void)snprintf(name, sizeof name, "%s",
                           names[next.first_byte] ? names[next.first_byte] : "?");
        append_event(events, sizeof events, name, bytes + code_size, next.size - code_size);
    }
    return events;
}

int ws_end_input_and_get_status() {
    int error = 0;
    gyre_test_channel_end_input(endpoint.test);
    assert_true(gyre_test_channel_closed(endpoint.test, nullptr, &error));
    return error;
}

void ws_check_response(gyre_websocket_options options, const char *expected,
                       const ws_frame *frames) {
    for (int is_client = 1; is_client >= 0; is_client--) {
        ws_endpoint_open(is_client, options);
        gyre_test_channel_feed_buffer(endpoint.test, ws_encode_frames(frames));
        assert_sent(expected);
    }
    struct ws_endpoint unsplit = endpoint;
    gyre_split_report report;
    gyre_buffer *encoded = ws_encode_frames(frames);
    int result = gyre_test_splits(
        &(gyre_test_options){.setup = ws_set_up_without_handshake, .accepted = true},
        gyre_buffer_data(encoded), gyre_buffer_size(encoded), &report);
    gyre_buffer_release(encoded);
    endpoint = unsplit;
    assert_string_equal(report.difference, "");
    assert_ok(result);
}
