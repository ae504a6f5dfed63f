/* A lower bound for a WebSocket server on epoll, not a usable one: one recv per event, with no
 * buffering and no parsing. It assumes that each read is a handshake or one short frame. */
#include "listen.h"

#include <sys/epoll.h>

static constexpr int MAX_EVENT_COUNT = 1024;
static constexpr int MAX_FD_COUNT = 65536;

static char input[65536];
static char output[sizeof input];
static bool upgraded[MAX_FD_COUNT];
static int max_upgraded_fd;

static void register_fd(int epoll_fd, int fd) {
    require_true(fd < MAX_FD_COUNT, "a descriptor is above 65535");
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    check_errno(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

static bool send_bytes(int fd, const char *bytes, size_t size) {
    return send(fd, bytes, size, MSG_NOSIGNAL) >= 0;
}

static bool accept_upgrade(int fd) {
    static const char response[] = "HTTP/1.1 101 Switching Protocols\r\n\r\n";
    upgraded[fd] = true;
    if (fd > max_upgraded_fd) max_upgraded_fd = fd;
    return send_bytes(fd, response, sizeof response - 1);
}

static size_t write_unmasked_frame(size_t input_size) {
    output[0] = input[0];
    output[1] = (char)(input[1] & 0x7f);
    for (size_t i = 0; i + 6 < input_size; i++)
        output[2 + i] = (char)(input[6 + i] ^ input[2 + i % 4]);
    return 2 + (size_t)output[1];
}

static bool handle_ws_echo(int fd, size_t input_size) {
    return upgraded[fd] ? send_bytes(fd, output, write_unmasked_frame(input_size))
                        : accept_upgrade(fd);
}

static bool handle_ws_broadcast(int fd, size_t input_size) {
    if (!upgraded[fd]) return accept_upgrade(fd);
    size_t size = write_unmasked_frame(input_size);
    for (int member_fd = 0; member_fd <= max_upgraded_fd; member_fd++)
        if (upgraded[member_fd]) send_bytes(member_fd, output, size);
    return true;
}

static const struct mode {
    const char *name;
    bool (*handle_input)(int fd, size_t input_size);
} modes[] = {

    {"ws_echo", handle_ws_echo}, {"ws_broadcast", handle_ws_broadcast}, {}};

static void on_readable(int fd, const struct mode *mode) {
    ssize_t input_size = recv(fd, input, sizeof input, MSG_DONTWAIT);
    if (input_size > 0 && mode->handle_input(fd, (size_t)input_size)) return;
    upgraded[fd] = false;
    close(fd);
}

int main(int argc, char **argv) {
    const struct mode *mode = modes;
    while (mode->name && (argc != 3 || strcmp(argv[1], mode->name) != 0)) mode++;
    require_true(mode->name != nullptr, "usage: floor_epoll ws_echo|ws_broadcast PORT");
    int listener = create_listener(argv[2], SOCK_NONBLOCK);
    int epoll_fd = check_errno(epoll_create1(0), "epoll_create1");
    register_fd(epoll_fd, listener);
    for (;;) {
        struct epoll_event events[MAX_EVENT_COUNT];
        int event_count =
            check_errno(epoll_wait(epoll_fd, events, MAX_EVENT_COUNT, -1), "epoll_wait");
        for (int i = 0; i < event_count; i++) {
            int fd = events[i].data.fd;
            if (fd == listener)
                while ((fd = accept(listener, nullptr, nullptr)) >= 0) register_fd(epoll_fd, fd);
            else
                on_readable(fd, mode);
        }
    }
}
