/* Steps of an HTTP/2 server, for the fixture of the HTTP client's tests. */
#pragma once

#include "http/client/client_fixture.h"

static constexpr uint8_t END_STREAM = NGHTTP2_FLAG_END_STREAM;

static inline void send_data(server_connection *connection, uint32_t id, uint8_t flags,
                             const char *text) {
    send_frame(connection, NGHTTP2_DATA, flags, id, text, strlen(text));
}

static inline void send_response(server_connection *connection, uint32_t id) {
    send_fields(connection, id, 0, ":status: 200\n");
    send_data(connection, id, END_STREAM, "ok");
}

/* Skips any PING, and RST_STREAM unless that is `type`. */
static inline const http2_frame *skip_to_frame(server_connection *connection, uint8_t type) {
    const http2_frame *frame = nullptr;
    run_until(fixture.base, (frame = poll_frame(connection)) &&
                                (frame->type == type || (frame->type != NGHTTP2_PING &&
                                                         frame->type != NGHTTP2_RST_STREAM)));
    assert_int_equal(frame->type, type);
    return frame;
}

/* Returns the identifier of the next request's stream. */
static inline uint32_t receive_request(server_connection *connection) {
    return skip_to_frame(connection, NGHTTP2_HEADERS)->stream_id;
}

static inline void expect_reset(server_connection *connection, uint32_t id, uint32_t code) {
    const http2_frame *frame = skip_to_frame(connection, NGHTTP2_RST_STREAM);
    assert_int_equal(frame->stream_id, id);
    assert_int_equal(frame->payload[3], code);
}

/* Returns when the client has processed all that was sent. Fails if it has sent a frame since. */
static inline void wait_for_delivery(server_connection *connection) {
    for (int i = 0; i < 2; i++) { /* An acknowledgement overtakes the frames in the queue. */
        send_frame(connection, NGHTTP2_PING, 0, 0, "delivery", 8);
        assert_int_equal(receive_frame(connection, NGHTTP2_PING)->flags, NGHTTP2_FLAG_ACK);
    }
}

static inline void assert_serves_get(server_connection *connection) {
    gyre_future *future = start_get();
    assert_memory_equal(skip_to_frame(connection, NGHTTP2_HEADERS)->payload, ":method: GET", 12);
    send_response(connection, connection->stream_id);
    assert_fetch_returns(future, "ok");
}

/* Leaves one idle connection in the pool, whose next stream is 3. */
static inline server_connection *open_shared_connection(uint32_t stream_limit) {
    server_connection *connection = open_pooled_connection();
    send_setting(connection, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, stream_limit);
    wait_for_delivery(connection);
    return connection;
}

static inline void assert_no_new_connection() {
    run_until_idle(fixture.base);
    assert_false(wait_for_events(fixture.listener.fd, POLLIN, 0));
}
