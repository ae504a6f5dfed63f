/* A load generator for a WebSocket server. It sends 64-byte binary messages and checks every byte
 * that it receives. For "echo", each connection keeps one message in flight. For "broadcast", one
 * connection sends the next message when all have received the previous one. Prints the CPU
 * nanoseconds of the process SERVER_PID per received message, excluding handshakes and closes. */
#include "load.h"

static constexpr size_t PAYLOAD_SIZE = 64;
static constexpr size_t HEADER_SIZE = 2;
static constexpr size_t MASK_SIZE = 4;

static uint8_t frame[HEADER_SIZE + MASK_SIZE + PAYLOAD_SIZE] = {
    0x82, 0x80 | PAYLOAD_SIZE, 0x11, 0x22, 0x33, 0x44};
static uint8_t expected_frame[HEADER_SIZE + PAYLOAD_SIZE] = {0x82, PAYLOAD_SIZE};

static void build_frames() {
    for (size_t i = 0; i < PAYLOAD_SIZE; i++) {
        expected_frame[HEADER_SIZE + i] = (uint8_t)draw_random();
        frame[HEADER_SIZE + MASK_SIZE + i] =
            expected_frame[HEADER_SIZE + i] ^ frame[HEADER_SIZE + i % MASK_SIZE];
    }
}

static void perform_handshake(int fd) {
    static const char request[] = "GET /ws HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n"
                                  "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                                  "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    const struct timeval timeout = {.tv_sec = 10};
    check_errno(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), "setsockopt");
    send_all(fd, request, sizeof request - 1);
    char response[1024] = {};
    require_true(recv(fd, response, sizeof response - 1, 0) > 0 && strstr(response, " 101 ") &&
                     strstr(response, "\r\n\r\n"),
                 "the response to the handshake is not a complete 101 response");
}

static void receive_message(int fd) {
    uint8_t input[sizeof expected_frame];
    receive_all(fd, input, sizeof input);
    require_true(memcmp(input, expected_frame, sizeof input) == 0,
                 "the received frame differs from the expected frame");
}

static double read_server_cpu_ns() {
    const char *pid = getenv("SERVER_PID");
    require_true(pid != nullptr, "SERVER_PID is not set");
    clockid_t clock;
    struct timespec cpu_time;
    check_result(-clock_getcpuclockid(parse_positive("SERVER_PID", pid, INT32_MAX), &clock),
                 "clock_getcpuclockid");
    check_errno(clock_gettime(clock, &cpu_time), "clock_gettime");
    return (double)cpu_time.tv_sec * 1e9 + (double)cpu_time.tv_nsec;
}

int main(int argc, char **argv) {
    require_true(argc == 5, "usage: websocket_load PORT MILLISECONDS CONNECTIONS echo|broadcast");
    struct sockaddr_in address = parse_loopback_address(argv[1]);
    double duration_ns = parse_duration_ns(argv[2]);
    int connection_count = parse_positive("CONNECTIONS", argv[3], MAX_CONNECTION_COUNT);
    bool is_echo = strcmp(argv[4], "echo") == 0;

    build_frames();
    int epoll_fd = check_errno(epoll_create1(0), "epoll_create1");
    int *fds = check_allocation(calloc((size_t)connection_count, sizeof *fds));
    for (int i = 0; i < connection_count; i++) {
        fds[i] = connect_and_register(&address, epoll_fd, &fds[i]);
        perform_handshake(fds[i]);
    }

    double start_cpu_ns = read_server_cpu_ns();
    double end_time = read_wall_ns() + duration_ns;
    for (int i = 0; i < (is_echo ? connection_count : 1); i++)
        send_all(fds[i], frame, sizeof frame);
    /* The loop ends with no message in flight, so the server's CPU time covers whole messages. */
    long received_count = 0;
    for (long expected_count = connection_count; received_count < expected_count;) {
        struct epoll_event events[MAX_EVENT_COUNT];
        int event_count =
            check_errno(epoll_wait(epoll_fd, events, MAX_EVENT_COUNT, 0), "epoll_wait");
        double now = read_wall_ns();
        require_true(now < end_time + 10e9, "the server sent no response within 10 s");
        for (int i = 0; i < event_count; i++) {
            int fd = *(int *)events[i].data.ptr;
            receive_message(fd);
            received_count++;
            if (now >= end_time || (!is_echo && received_count < expected_count)) continue;
            send_all(is_echo ? fd : fds[0], frame, sizeof frame);
            expected_count += is_echo ? 1 : connection_count;
        }
    }
    printf("%.1f\n", (read_server_cpu_ns() - start_cpu_ns) / (double)received_count);

    /* A reset avoids TIME_WAIT, which would exhaust the ephemeral ports in later runs. */
    const struct linger reset = {.l_onoff = 1};
    for (int i = 0; i < connection_count; i++)
        check_errno(setsockopt(fds[i], SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
    free(fds);
    return 0;
}
