/* Writes from other threads to a TCP connection on loopback, until the receiving end has read them
 * all. Both ends are on `loop`. SIZE is the size of a message in bytes. */
#include "harness.h"
#include "workloads.h"

#include <gyre/client.h>
#include <gyre/pipeline.h>
#include <gyre/server.h>
#include <sched.h>

static constexpr int DEFAULT_MESSAGE_SIZE = 32;
static constexpr int MAX_WRITE_COUNT = 2'000'000;
static constexpr int MAX_TOTAL_BYTES = 800'000'000;

typedef struct producer_state {
    gyre_channel *channel;
    const char *message;
    size_t message_size;
    int write_count;
} producer_state;

static padded_counter remaining_bytes;

static void on_read(gyre_context *, gyre_buffer *data) {
    remaining_bytes.value -= (long)gyre_buffer_size(data);
    if (remaining_bytes.value == 0) signal_finished();
}

static gyre_server *start_receiver() {
    static const gyre_handler byte_counter = {.name = "byte counter", .read = on_read};
    gyre_server *server;
    exit_on_error(gyre_server_new(&(gyre_server_options){.loop = loop, .address = "127.0.0.1:0"},
                                  &(gyre_channel_options){.handler = &byte_counter}, &server),
                  "listen on 127.0.0.1");
    return server;
}

static gyre_channel *connect_to_server(gyre_server *server) {
    char address[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address_format(gyre_server_address(server), address);
    gyre_future *connect_future;
    exit_on_error(gyre_client_connect(&(gyre_client_options){.loop = loop, .address = address},
                                      nullptr, &connect_future),
                  "start to connect");
    return wait_for_value(connect_future, "connect");
}

static void *produce_writes(void *arg) {
    const producer_state producer = *(const producer_state *)arg;
    for (int i = 0; i < producer.write_count; i++) {
        while (!gyre_channel_is_writable(producer.channel)) sched_yield();
        exit_on_error(gyre_channel_write(producer.channel, producer.message, producer.message_size),
                      "write a message");
    }
    return nullptr;
}

static double measure_remote_writes(int thread_count) {
    int message_size = get_size(DEFAULT_MESSAGE_SIZE);
    int max_count = MAX_TOTAL_BYTES / message_size;
    int writes_per_thread =
        (max_count < MAX_WRITE_COUNT ? max_count : MAX_WRITE_COUNT) / thread_count;
    int total_count = writes_per_thread * thread_count;
    remaining_bytes.value = (long)total_count * message_size;

    char *message = allocate_array(message_size, 1);
    gyre_server *server = start_receiver();
    producer_state producer = {.channel = connect_to_server(server),
                               .message = message,
                               .message_size = (size_t)message_size,
                               .write_count = writes_per_thread};
    double elapsed_ns = measure_producers(thread_count, produce_writes, &producer);
    close_channel(producer.channel);
    gyre_server_free(server);
    free(message);
    return elapsed_ns / total_count;
}

double measure_write_remote() {
    return measure_remote_writes(1);
}

double measure_write_remote4() {
    return measure_remote_writes(4);
}
