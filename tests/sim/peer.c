#include "sim/peer.h"

const uint8_t *sim_get_payload() {
    static uint8_t bytes[PAYLOAD_SIZE];
    static bool is_filled;
    if (!is_filled) fill_pattern(bytes, 0, sizeof bytes);
    is_filled = true;
    return bytes;
}

gyre_group *sim_create_group(const char *name) {
    gyre_group *group = nullptr;
    gyre_group_options options = {.loops = sim_one_in(4) ? 2 : 1,
                                  .loop = &(gyre_loop_options){.name = name}};
    GYRE_SIM_CHECK(gyre_group_new(&options, &group) == 0);
    return group;
}

gyre_server *sim_create_server(gyre_group *group, gyre_channel_options channels) {
    gyre_server *server = nullptr;
    gyre_server_options options = {.group = group, .address = ADDRESS};
    GYRE_SIM_CHECK(gyre_server_new(&options, &channels, &server) == 0);
    return server;
}

pthread_t sim_peer_start(void *(*run)(void *), void *arg) {
    pthread_t thread = {};
    GYRE_SIM_CHECK(gyre__os->start_thread(&(gyre__thread_options){}, run, arg, &thread) == 0);
    return thread;
}

void sim_peer_join(pthread_t thread) {
    gyre__os->pthread_join(thread, nullptr);
}

void sim_run_peers(void *(*run)(void *), void (*while_running)(size_t peer_count)) {
    pthread_t threads[MAX_PEERS];
    size_t peer_count = 1 + gyre_sim_random(MAX_PEERS);
    for (size_t i = 0; i < peer_count; i++) threads[i] = sim_peer_start(run, nullptr);
    if (while_running) while_running(peer_count);
    for (size_t i = 0; i < peer_count; i++) sim_peer_join(threads[i]);
}

static void wake_peer(gyre__sim_observer *observer, bool) {
    gyre__sim_wake(observer, 1);
}

/* Blocks until the socket's state may have changed. */
static void wait_for_change(int fd, int64_t deadline, const char *description) {
    if (gyre_now() >= deadline)
        gyre_sim_fail("a peer waited %g s for %s", gyre__sim_to_seconds(PEER_TIMEOUT), description);
    gyre__sim_observer observer = {.notify = wake_peer};
    gyre__list_append(&gyre__sim_find_socket(fd)->observers, &observer.node);
    gyre__sim_wait(&observer, deadline);
    gyre__list_remove(&observer.node);
}

void sim_peer_wait_for_events(int fd, unsigned events) {
    int64_t deadline = gyre_now() + PEER_TIMEOUT;
    while (!(gyre__sim_poll(fd) & (events | POLLERR | POLLHUP)))
        wait_for_change(fd, deadline, events == POLLIN ? "input" : "writability");
}

void sim_peer_wait_for_ack(int fd) {
    int64_t deadline = gyre_now() + PEER_TIMEOUT;
    while (gyre__os->get_queued_bytes(fd, SIOCOUTQ))
        wait_for_change(fd, deadline, "an acknowledgement");
}

/* Returns a new socket, after applying `call` (bind or connect) to it with ADDRESS. */
static int open_peer_socket(int (*call)(int, const struct sockaddr *, socklen_t)) {
    gyre_address address;
    socklen_t size = 0;
    GYRE_SIM_CHECK(gyre_address_parse(&address, ADDRESS, nullptr) == 0);
    const struct sockaddr *name = gyre_address_sockaddr(&address, &size);
    int fd = gyre__os->socket(AF_INET, SOCK_STREAM, 0);
    GYRE_SIM_CHECK(call(fd, name, size) == 0 || errno == EINPROGRESS);
    return fd;
}

int sim_peer_connect() {
    int fd = open_peer_socket(gyre__os->connect);
    sim_peer_wait_for_events(fd, POLLOUT);
    return fd;
}

int sim_peer_listen() {
    int fd = open_peer_socket(gyre__os->bind);
    GYRE_SIM_CHECK(gyre__os->listen(fd, MAX_PEERS) == 0);
    return fd;
}

void sim_peer_set_receive_buffer(int fd, int size) {
    GYRE_SIM_CHECK(gyre__os->setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof size) == 0);
}

int sim_peer_accept(int listener) {
    sim_peer_wait_for_events(listener, POLLIN);
    return gyre__os->accept4(listener, nullptr, nullptr, 0);
}

int sim_peer_send(int fd, const void *bytes, size_t size) {
    for (size_t offset = 0; offset < size;) {
        ssize_t byte_count =
            peer_send_bytes(&(peer_socket){.fd = fd}, (const char *)bytes + offset, size - offset);
        if (byte_count < 0 && errno != EAGAIN) return -errno;
        if (byte_count < 0)
            sim_peer_wait_for_events(fd, POLLOUT);
        else
            offset += (size_t)byte_count;
    }
    return 0;
}

int sim_peer_send_text(int fd, const char *text) {
    return sim_peer_send(fd, text, strlen(text));
}

int sim_peer_send_fragments(int fd, const void *bytes, size_t size, int64_t duration) {
    size_t offset = 0;
    for (uint64_t pause_count = gyre_sim_random(3); pause_count; pause_count--) {
        size_t fragment_size = gyre_sim_random(size - offset);
        int error = sim_peer_send(fd, (const char *)bytes + offset, fragment_size);
        if (error) return error;
        offset += fragment_size;
        gyre_sim_sleep(sim_draw_duration(0, duration / 2));
    }
    return sim_peer_send(fd, (const char *)bytes + offset, size - offset);
}

ssize_t sim_peer_receive(int fd, void *bytes, size_t max_size, int flags) {
    sim_peer_wait_for_events(fd, POLLIN);
    ssize_t byte_count = gyre__os->recv(fd, bytes, max_size, flags);
    return byte_count > 0 ? byte_count : byte_count ? -errno : GYRE_ETRUNCATED;
}

int sim_peer_receive_head(int fd, char head[MAX_HEAD_SIZE]) {
    for (size_t size = 0;;) {
        GYRE_SIM_CHECK(size < MAX_HEAD_SIZE - 1);
        ssize_t byte_count = sim_peer_receive(fd, head + size, MAX_HEAD_SIZE - 1 - size, MSG_PEEK);
        if (byte_count < 0) return (int)byte_count;
        head[size + (size_t)byte_count] = '\0';
        char *end = strstr(head, "\r\n\r\n");
        size_t target_size = end ? (size_t)(end + 4 - head) : size + (size_t)byte_count;
        while (size < target_size)
            size += (size_t)sim_peer_receive(fd, head + size, target_size - size, 0);
        head[size] = '\0';
        if (end) return 0;
    }
}

int sim_peer_receive_status(int fd, char head[MAX_HEAD_SIZE]) {
    int error = sim_peer_receive_head(fd, head);
    return error ? error : (int)strtol(head + strlen("HTTP/1.1 "), nullptr, 10);
}

void sim_peer_expect_status(int fd, int expected, const char *request) {
    int status = sim_peer_receive_status(fd, (char[MAX_HEAD_SIZE]){});
    if (status < 0)
        gyre_sim_fail("%s got %s; expected %d", request, gyre_errname(status), expected);
    if (status != expected) gyre_sim_fail("%s got %d; expected %d", request, status, expected);
}

void sim_peer_expect_eof(int fd) {
    ssize_t result = sim_peer_receive(fd, (char[1]){}, 1, 0);
    if (result != GYRE_ETRUNCATED)
        gyre_sim_fail("a peer received %s; expected the end of input",
                      result > 0 ? "a byte" : gyre_errname((int)result));
}

void sim_peer_expect_payload_slowly(int fd, size_t size, int64_t max_interval,
                                    const char *extra_output) {
    static uint8_t bytes[PAYLOAD_SIZE];
    size_t step_size = 1 + size / (1 + gyre_sim_random(32));
    int64_t interval = sim_draw_duration(0, max_interval), next_step_time = gyre_now();
    for (size_t offset = 0; offset < size;) {
        ssize_t byte_count = sim_peer_receive(fd, bytes, GYRE__MIN(size - offset, step_size), 0);
        if (byte_count < 0)
            gyre_sim_fail("a slow reader got %zu of %zu bytes, and then %s", offset, size,
                          gyre_errname((int)byte_count));
        GYRE_SIM_CHECK(memcmp(bytes, sim_get_payload() + offset, (size_t)byte_count) == 0);
        offset += (size_t)byte_count;
        next_step_time += interval * byte_count / (int64_t)step_size;
        if (next_step_time - gyre_now() < interval / 2) continue;
        gyre_sim_sleep(next_step_time - gyre_now());
        /* A send may fail once this end's kernel has every byte. */
        if (*extra_output) sim_peer_send(fd, extra_output++, 1);
    }
}
