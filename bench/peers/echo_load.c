/* A load generator for an echo server. Each connection keeps one message in flight, and checks
 * every byte of the echo. Prints the number of completed round trips. */
#include "load.h"

static constexpr int MAX_MESSAGE_SIZE = 65536;

typedef struct connection {
    int fd;
    size_t received_bytes;
} connection;

static connection *connections;
static char message[MAX_MESSAGE_SIZE];
static size_t message_size;

static void send_message(connection *self) {
    self->received_bytes = 0;
    send_all(self->fd, message, message_size);
}

/* Returns whether the whole message has been echoed. */
static bool receive_echo(connection *self) {
    static char input[MAX_MESSAGE_SIZE];
    ssize_t size = recv(self->fd, input, message_size - self->received_bytes, 0);
    require_true(size > 0, "the server closed a connection");
    require_true(memcmp(input, message + self->received_bytes, (size_t)size) == 0,
                 "the echo differs from the message");
    self->received_bytes += (size_t)size;
    return self->received_bytes == message_size;
}

int main(int argc, char **argv) {
    require_true(argc == 5, "usage: echo_load PORT MILLISECONDS CONNECTIONS BYTES");
    struct sockaddr_in address = parse_loopback_address(argv[1]);
    size_t connection_count = (size_t)parse_positive("CONNECTIONS", argv[3], MAX_CONNECTION_COUNT);
    message_size = (size_t)parse_positive("BYTES", argv[4], MAX_MESSAGE_SIZE);
    double duration_ns = parse_duration_ns(argv[2]);

    for (size_t i = 0; i < message_size; i++) message[i] = (char)draw_random();
    int epoll_fd = check_errno(epoll_create1(0), "epoll_create1");
    connections = check_allocation(calloc(connection_count, sizeof *connections));
    for (size_t i = 0; i < connection_count; i++) {
        connections[i].fd = connect_and_register(&address, epoll_fd, &connections[i]);
        send_message(&connections[i]);
    }

    long round_trip_count = 0;
    double end_time = read_wall_ns() + duration_ns;
    while (read_wall_ns() < end_time) {
        struct epoll_event events[MAX_EVENT_COUNT];
        int event_count =
            check_errno(epoll_wait(epoll_fd, events, MAX_EVENT_COUNT, 0), "epoll_wait");
        for (int i = 0; i < event_count; i++) {
            if (!receive_echo(events[i].data.ptr)) continue;
            round_trip_count++;
            send_message(events[i].data.ptr);
        }
    }
    printf("%ld\n", round_trip_count);
    return 0;
}
