#include "testing/channel/memory_transport.h"

#include "channel/options.h"
#include "channel/registry.h"
#include "channel/transport_events.h"
#include "executor/loop/completion_queue.h"
#include "transport/stream/file_region.h"
#include "util/math.h"
#include <stdlib.h>

enum { WINDOW_SIZE = 64 << 10 };

struct gyre__memory_chunk {
    STAILQ_ENTRY(gyre__memory_chunk) queue_node;
    gyre_buffer *buffer; /* if null, the data is in `bytes` */
    size_t size;
    uint8_t bytes[];
};

typedef struct {
    gyre_channel channel;
    gyre__memory_transport *memory_transport;
} memory_channel;

static gyre__memory_transport *get_transport(gyre_channel *channel) {
    return ((memory_channel *)channel)->memory_transport;
}

static size_t get_send_window(const gyre__memory_transport *transport) {
    return transport->peer
               ? GYRE__MIN(transport->send_credit,
                           WINDOW_SIZE - GYRE__MIN(transport->peer->unread_bytes, WINDOW_SIZE))
               : transport->send_credit;
}

static bool can_resume_sending(const gyre__memory_transport *transport) {
    return transport->awaits_writable && (transport->was_reset || get_send_window(transport));
}

static bool can_read(const gyre__memory_transport *transport) {
    return transport->is_reading && (!STAILQ_EMPTY(&transport->input_chunks) ||
                                     transport->is_input_shut_down || transport->was_reset);
}

void gyre__memory_transport_schedule_io(gyre__memory_transport *transport) {
    if (!transport || transport->is_stopped || transport->is_io_scheduled ||
        !(can_read(transport) || can_resume_sending(transport)))
        return;
    transport->is_io_scheduled = true;
    gyre__completion_post(gyre__channel_get_loop(transport->channel), &transport->io_callback);
}

void gyre__memory_transport_feed(gyre__memory_transport *transport, gyre_buffer *buffer,
                                 const void *bytes, size_t size) {
    bool accepts_input = size && !transport->is_stopped && !transport->is_input_shut_down;
    gyre__memory_chunk *chunk =
        accepts_input ? malloc(sizeof *chunk + (buffer ? 0 : size)) : nullptr;
    if (!chunk) {
        gyre_buffer_release(buffer);
        if (accepts_input) gyre__channel_fail(transport->channel, -ENOMEM);
        return;
    }
    *chunk = (gyre__memory_chunk){.buffer = buffer, .size = size};
    if (!buffer) memcpy(chunk->bytes, bytes, size);
    STAILQ_INSERT_TAIL(&transport->input_chunks, chunk, queue_node);
    transport->unread_bytes += size;
    gyre__memory_transport_schedule_io(transport);
}

/* Copies only now, so that the buffer comes from the loop's pool, as a socket's input does. */
static gyre_buffer *dequeue_input(gyre__memory_transport *transport) {
    gyre__memory_chunk *chunk = STAILQ_FIRST(&transport->input_chunks);
    gyre_buffer *data = chunk->buffer;
    if (!data)
        data =
            gyre_buffer_copy(gyre__channel_get_pool(transport->channel), chunk->bytes, chunk->size);
    STAILQ_REMOVE_HEAD(&transport->input_chunks, queue_node);
    transport->unread_bytes -= chunk->size;
    free(chunk);
    return data;
}

static void deliver_input(gyre__memory_transport *transport) {
    gyre_channel *channel = transport->channel;
    bool has_input = !STAILQ_EMPTY(&transport->input_chunks) && !transport->was_reset;
    gyre_buffer *data = has_input ? dequeue_input(transport) : nullptr;
    if (!data) {
        transport->is_reading = false;
        int error = has_input ? -ENOMEM : transport->was_reset ? -ECONNRESET : 0;
        gyre__channel_on_input_closed(channel, error);
        return;
    }
    gyre__channel_on_received(channel, data, channel->config->transport->send_bytes);
    gyre_buffer_release(data);
}

static void on_io_ready(gyre__completion *io_callback) {
    gyre__memory_transport *transport =
        GYRE__CONTAINER(io_callback, gyre__memory_transport, io_callback);
    transport->is_io_scheduled = false;
    if (can_resume_sending(transport)) {
        transport->awaits_writable = false;
        gyre__channel_on_sent(transport->channel, 0);
    }
    if (transport->channel->flags & GYRE__CHANNEL_TERMINATED) return;
    if (can_read(transport)) deliver_input(transport);
    gyre__memory_transport_schedule_io(transport);
    gyre__memory_transport_schedule_io(transport->peer);
}

static int set_reading(gyre_channel *channel, bool reading) {
    get_transport(channel)->is_reading = reading;
    gyre__memory_transport_schedule_io(get_transport(channel));
    return 0;
}

static ssize_t write_to_peer(gyre_channel *channel, const struct iovec *iov, size_t iov_count) {
    gyre__memory_transport *transport = get_transport(channel);
    if (transport->was_reset || (transport->peer && transport->peer->is_stopped))
        return -ECONNRESET;
    transport->awaits_writable = !get_send_window(transport);
    if (transport->awaits_writable) return -EAGAIN;
    size_t sent_bytes = 0;
    for (size_t i = 0; i < iov_count; i++) {
        size_t size = GYRE__MIN(iov[i].iov_len, get_send_window(transport));
        if (transport->peer)
            gyre__memory_transport_feed(transport->peer, nullptr, iov[i].iov_base, size);
        else if (gyre_buffer_append(gyre__capture_buffer_get_pending(&transport->output),
                                    iov[i].iov_base, size))
            return -ENOMEM;
        if (transport->send_credit != SIZE_MAX) transport->send_credit -= size;
        sent_bytes += size;
    }
    return (ssize_t)sent_bytes;
}

static ssize_t send_bytes(gyre_channel *channel, const struct iovec *iov, size_t iov_count,
                          gyre__send_flags) {
    return write_to_peer(channel, iov, iov_count);
}

static ssize_t send_file(gyre_channel *channel, const gyre__segment *segment) {
    gyre_file_region remaining_region = *(const gyre_file_region *)segment->message.data;
    remaining_region.offset += segment->sent_length;
    remaining_region.size -= segment->sent_length;
    gyre_buffer *bytes = nullptr;
    ssize_t result = gyre_file_region_read(&remaining_region, nullptr, WINDOW_SIZE, &bytes);
    if (!result) result = write_to_peer(channel, &(struct iovec){bytes->data, bytes->size}, 1);
    gyre_buffer_release(bytes);
    return result;
}

static int end_output(gyre_channel *channel) {
    gyre__memory_transport *transport = get_transport(channel);
    if (transport->was_reset) return -ECONNRESET;
    transport->is_output_shut_down = true;
    if (transport->peer) transport->peer->is_input_shut_down = true;
    gyre__memory_transport_schedule_io(transport->peer);
    return 0;
}

static size_t get_queue_size(gyre_channel *channel, gyre__socket_queue queue) {
    return queue == GYRE__SOCKET_UNREAD && !get_transport(channel)->was_reset
               ? get_transport(channel)->unread_bytes
               : 0;
}

static int peek_input(gyre_channel *channel) {
    const gyre__memory_transport *transport = get_transport(channel);
    return !STAILQ_EMPTY(&transport->input_chunks) || transport->is_input_shut_down ||
           transport->was_reset;
}

static void stop_io(gyre_channel *channel) {
    get_transport(channel)->is_stopped = true;
}

/* As with TCP, closing with unread input resets the connection. */
static void close_transport(gyre_channel *channel, bool reset) {
    gyre__memory_transport *transport = get_transport(channel);
    transport->is_closed = true;
    if (!reset && !transport->unread_bytes)
        end_output(channel);
    else if (transport->peer)
        transport->peer->was_reset = true;
    gyre__memory_transport_schedule_io(transport->peer);
}

/* Uses TEST-NET-1 addresses (RFC 5737). Two connected channels report mirrored addresses. */
static int get_address(gyre_channel *channel, bool peer, gyre_address *address) {
    gyre__memory_transport *transport = get_transport(channel);
    return gyre_address_parse(
        address, peer == transport->is_second_end ? "192.0.2.1:1" : "192.0.2.2:2", nullptr);
}

static int get_fd(gyre_channel *) {
    return -ENOTSOCK;
}

int gyre__memory_transport_open(gyre__memory_transport *transport, gyre_loop *loop,
                                const gyre__channel_options *options) {
    static const gyre__transport operations = {.channel_size = sizeof(memory_channel),
                                               .is_stream = true,
                                               .set_reading = set_reading,
                                               .send_bytes = send_bytes,
                                               .send_messages = send_file,
                                               .measure_segment = gyre__file_region_measure,
                                               .end_output = end_output,
                                               .get_queue_size = get_queue_size,
                                               .peek_input = peek_input,
                                               .stop = stop_io,
                                               .close = close_transport,
                                               .get_address = get_address,
                                               .get_fd = get_fd};
    gyre__channel_config *config = gyre__channel_config_new(loop, &operations, options);
    if (!config) return -ENOMEM;
    int error = gyre__channel_new(config, &transport->channel);
    gyre__channel_config_release(config);
    if (error) return error;
    ((memory_channel *)gyre_channel_retain(transport->channel))->memory_transport = transport;
    transport->io_callback.run = on_io_ready;
    transport->send_credit = SIZE_MAX;
    STAILQ_INIT(&transport->input_chunks);
    return 0;
}

void gyre__memory_transport_connect(gyre__memory_transport *transport,
                                    gyre__memory_transport *second) {
    size_t size = 0;
    const char *buffered_output = gyre__capture_buffer_take(&transport->output, &size);
    gyre__memory_transport_feed(second, nullptr, buffered_output, size);
    transport->peer = second;
    second->peer = transport;
    second->is_second_end = true;
    second->is_input_shut_down = transport->is_output_shut_down;
    second->was_reset = transport->is_closed && !transport->is_output_shut_down;
}

void gyre__memory_transport_destroy(gyre__memory_transport *transport) {
    for (gyre__memory_chunk *chunk = nullptr; (chunk = STAILQ_FIRST(&transport->input_chunks));) {
        STAILQ_REMOVE_HEAD(&transport->input_chunks, queue_node);
        gyre_buffer_release(chunk->buffer);
        free(chunk);
    }
    if (transport->peer) transport->peer->peer = nullptr;
    gyre__capture_buffer_clear(&transport->output);
    gyre_channel_release(transport->channel);
}
