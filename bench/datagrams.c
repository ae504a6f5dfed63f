/* Bulk UDP between two sockets of `loop`. The sender writes a window of datagrams, and the next one
 * when the receiver has acknowledged it. */
#include "harness.h"
#include "os_fixtures.h"
#include "workloads.h"

#include <gyre/pipeline.h>
#include <gyre/udp.h>

static gyre_channel *sender;
static long received_count;

static void send_window(void *, int) {
    static char payload[DATAGRAM_SIZE];
    for (int i = 0; i < DATAGRAMS_PER_WINDOW; i++) {
        write_index(payload, received_count + i);
        exit_on_error(gyre_channel_write(sender, payload, sizeof payload), "write a datagram");
    }
}

static void on_datagram(gyre_context *context, gyre_message *message) {
    const gyre_buffer *data = gyre_datagram_data(message->data);
    if (!count_datagram(&received_count, gyre_buffer_data(data), gyre_buffer_size(data))) return;
    gyre_message acknowledgement =
        gyre_datagram_reply(message->data, gyre_buffer_copy(gyre_loop_buffers(loop), "+", 1));
    exit_on_error(gyre_context_write_message(context, acknowledgement, nullptr, nullptr),
                  "write an acknowledgement");
}

static void on_acknowledgement(gyre_context *, gyre_message *) {
    if (received_count < DATAGRAM_COUNT)
        send_window(nullptr, 0);
    else
        signal_finished();
}

static gyre_channel *open_socket(const gyre_udp_options *options, const gyre_handler *handler) {
    gyre_future *opened;
    exit_on_error(gyre_udp_open(options, &(gyre_channel_options){.handler = handler}, &opened),
                  "open a UDP socket");
    return wait_for_value(opened, "create a UDP channel");
}

double measure_udp_bulk() {
    static const gyre_handler receiver_handler = {.name = "receiver", .message = on_datagram};
    static const gyre_handler sender_handler = {.name = "sender", .message = on_acknowledgement};
    gyre_address address;
    gyre_channel *receiver =
        open_socket(&(gyre_udp_options){.loop = loop, .address = "127.0.0.1:0", .bound = &address},
                    &receiver_handler);
    char peer[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address_format(&address, peer);
    sender = open_socket(&(gyre_udp_options){.loop = loop, .peer = peer}, &sender_handler);
    double elapsed_ns = measure_wall_time(send_window);
    close_channel(sender);
    close_channel(receiver);
    return elapsed_ns / DATAGRAM_COUNT;
}
