#include "http/client/server_connection.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void start_http2(server_connection *connection) {
    assert_ok(nghttp2_hd_inflate_new(&connection->inflater));
    gyre__http_parser_init(&connection->parser, GYRE__HTTP_RESPONSES, &(gyre_http_limits){});
    connection->preface_size = NGHTTP2_CLIENT_MAGIC_LEN;
}

void close_connection(server_connection *connection) {
    if (connection->ssl) SSL_shutdown(connection->ssl);
    SSL_free(connection->ssl);
    if (connection->fd >= 0) close(connection->fd);
    if (connection->inflater) nghttp2_hd_inflate_del(connection->inflater);
    *connection = (server_connection){.fd = -1};
}

static size_t read_socket(const server_connection *connection, void *bytes, size_t size) {
    ssize_t count = connection->ssl ? SSL_read(connection->ssl, bytes, (int)size)
                                    : recv(connection->fd, bytes, size, 0);
    return count > 0 ? (size_t)count : 0;
}

static void write_socket(const server_connection *connection, const void *bytes, size_t size) {
    ssize_t count = connection->ssl ? SSL_write(connection->ssl, bytes, (int)size)
                                    : send(connection->fd, bytes, size, MSG_NOSIGNAL);
    if (!connection->ignores_send_errors) assert_int_equal(count, size);
}

/* Returns true once `input` has at least `size` bytes. */
static bool fill_input(server_connection *connection, size_t size) {
    assert_true(size <= sizeof connection->input);
    if (connection->input_size < size)
        connection->input_size += read_socket(
            connection, connection->input + connection->input_size, size - connection->input_size);
    return connection->input_size >= size;
}

static uint32_t load_integer(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return be32toh(value);
}

static void decode_fields(server_connection *connection, http2_frame *frame) {
    const uint8_t *position = connection->input + FRAME_HEADER_SIZE, *end = position + frame->size;
    frame->size = 0;
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t size = nghttp2_hd_inflate_hd2(connection->inflater, &field, &flags, position,
                                              (size_t)(end - position), true);
        assert_true(size >= 0);
        position += size;
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            frame->size +=
                (size_t)snprintf(frame->payload + frame->size, sizeof frame->payload - frame->size,
                                 "%s: %s\n", field.name, field.value);
    }
    nghttp2_hd_inflate_end_headers(connection->inflater);
    if (frame->stream_id > connection->stream_id) connection->stream_id = frame->stream_id;
}

static bool read_frame(server_connection *connection, http2_frame *frame) {
    if (connection->preface_size) {
        if (!fill_input(connection, connection->preface_size)) return false;
        assert_memory_equal(connection->input, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
        connection->preface_size = connection->input_size = 0;
    }
    if (!fill_input(connection, FRAME_HEADER_SIZE)) return false;
    size_t size = load_integer(connection->input) >> 8;
    if (!fill_input(connection, FRAME_HEADER_SIZE + size)) return false;
    connection->input_size = 0;
    frame->size = size;
    frame->type = connection->input[3];
    frame->flags = connection->input[4];
    frame->stream_id = load_integer(connection->input + 5);
    memcpy(frame->payload, connection->input + FRAME_HEADER_SIZE, size);
    if (frame->type == NGHTTP2_HEADERS) decode_fields(connection, frame);
    frame->payload[frame->size] = '\0';
    return true;
}

const http2_frame *poll_frame(server_connection *connection) {
    static http2_frame frame;
    while (read_frame(connection, &frame)) {
        if (frame.type != NGHTTP2_SETTINGS &&
            (frame.type != NGHTTP2_WINDOW_UPDATE || frame.stream_id))
            return &frame;
    }
    return nullptr;
}

size_t receive_bytes(server_connection *connection, void *bytes, size_t size) {
    if (!connection->inflater) return read_socket(connection, bytes, size);
    const http2_frame *frame = poll_frame(connection);
    if (!frame) return 0;
    assert_int_equal(frame->type, NGHTTP2_DATA);
    assert_true(frame->size <= size);
    memcpy(bytes, frame->payload, frame->size);
    return frame->size;
}

void send_frame(server_connection *connection, uint8_t type, uint8_t flags, uint32_t stream_id,
                const void *payload, size_t size) {
    uint8_t frame[FRAME_HEADER_SIZE + MAX_FRAME_SIZE] = {
        [1] = (uint8_t)(size >> 8), [2] = (uint8_t)size, [3] = type, [4] = flags};
    assert_true(size <= MAX_FRAME_SIZE);
    memcpy(frame + 5, &(uint32_t){htobe32(stream_id)}, sizeof stream_id);
    if (size) memcpy(frame + FRAME_HEADER_SIZE, payload, size);
    write_socket(connection, frame, FRAME_HEADER_SIZE + size);
}

void send_fields(server_connection *connection, uint32_t stream_id, uint8_t flags,
                 const char *fields) {
    uint8_t block[MAX_FRAME_SIZE], *position = block;
    for (const char *end; (end = strchr(fields, '\n')); fields = end + 1) {
        const char *separator = strstr(fields, ": ");
        const gyre_http_text texts[] = {{fields, (size_t)(separator - fields)},
                                        {separator + 2, (size_t)(end - separator - 2)}};
        *position++ = 0; /* a literal that is not indexed */
        for (size_t i = 0; i < COUNT_OF(texts); i++) {
            assert_true(texts[i].size < 127);
            *position++ = (uint8_t)texts[i].size;
            position = mempcpy(position, texts[i].data, texts[i].size);
        }
    }
    send_frame(connection, NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, stream_id, block,
               (size_t)(position - block));
}

void send_setting(server_connection *connection, uint16_t id, uint32_t value) {
    uint8_t payload[6] = {[1] = (uint8_t)id};
    memcpy(payload + 2, &(uint32_t){htobe32(value)}, sizeof value);
    send_frame(connection, NGHTTP2_SETTINGS, 0, 0, payload, sizeof payload);
}

void send_integer(server_connection *connection, uint8_t type, uint32_t stream_id, uint32_t value) {
    send_frame(connection, type, 0, stream_id, &(uint32_t){htobe32(value)}, sizeof value);
}

void send_goaway(server_connection *connection, uint32_t last_stream_id) {
    const uint32_t payload[] = {htobe32(last_stream_id), NGHTTP2_NO_ERROR};
    send_frame(connection, NGHTTP2_GOAWAY, 0, 0, payload, sizeof payload);
}

/* `status` is 0 for trailers. */
static void send_section(server_connection *connection, int status, gyre_http_fields fields,
                         uint8_t flags) {
    char text[1024] = "";
    size_t size = status ? (size_t)snprintf(text, sizeof text, ":status: %d\n", status) : 0;
    for (size_t i = 0; i < fields.count; i++) {
        const gyre_http_field *field = &fields.items[i];
        if (gyre_http_is_caseless(field->name, "transfer-encoding")) continue;
        for (size_t j = 0; j < field->name.size; j++)
            text[size++] = (char)(field->name.data[j] | 0x20);
        size += (size_t)snprintf(text + size, sizeof text - size, ": %.*s\n",
                                 (int)field->value.size, field->value.data);
    }
    send_fields(connection, connection->stream_id, flags, text);
}

void send_text(server_connection *connection, const char *text) {
    if (!connection->inflater) {
        write_socket(connection, text, strlen(text));
        return;
    }
    for (int size = 0; *text; text += size) {
        gyre__http_part part;
        size = gyre__http_parse(&connection->parser, text, strlen(text), &part);
        assert_true(size > 0);
        const gyre_http_message *message = &part.head.message;
        uint8_t flags = part.is_last ? NGHTTP2_FLAG_END_STREAM : 0;
        if (part.kind == GYRE__HTTP_HEAD)
            send_section(connection, message->status, message->fields,
                         message->status < 200 ? 0 : flags);
        else if (part.kind == GYRE__HTTP_DATA)
            send_frame(connection, NGHTTP2_DATA, flags, connection->stream_id, text, (size_t)size);
        else if (part.is_last)
            send_section(connection, 0, message->trailers, flags);
    }
}
