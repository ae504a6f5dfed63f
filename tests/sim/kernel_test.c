/* Every short sequence of system calls on the two ends of a connection has the same results on the
 * simulator as on the kernel. */
#include "support/peer_socket.h"
#include "testing/sim/net/syscalls.h"
#include <gyre/sim.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

enum {
    SEND,
    RECEIVE,
    PEEK,
    SHUTDOWN,
    CLOSE,
    RESET,
    CALL_COUNT,
    STEP_COUNT = 4,
    SEQUENCE_COUNT = 12 * 12 * 12 * 12
};
enum { SEND_BUFFER_SIZE = 128 << 10 };

typedef struct {
    unsigned readiness, input_size, output_size, untransmitted_size;
} socket_state;

typedef struct {
    int result; /* a byte count or a negated errno value */
    socket_state states[2];
} step_result;

/* A sequence number has one base-12 digit for each step, which encodes the call and the calling
 * end. */
static step_result simulated_results[SEQUENCE_COUNT][STEP_COUNT];

static bool is_tcp, has_ended_output[2];

static int make_call(peer_socket *end, unsigned call) {
    ssize_t result = 0;
    if (end->fd < 0) return -EBADF;
    if (call == SEND) result = peer_send_bytes(end, "abc", 3);
    if (call == RECEIVE) result = gyre__os->recv(end->fd, (char[64]){}, 64, 0);
    if (call == PEEK) result = gyre__os->recv(end->fd, (char[64]){}, 64, MSG_PEEK);
    if (call == SHUTDOWN) result = gyre__os->shutdown(end->fd, SHUT_WR);
    if (call == CLOSE) peer_close(end);
    if (call == RESET) peer_reset(end);
    return result < 0 ? -errno : (int)result;
}

static unsigned poll_real_fd(int fd) {
    struct pollfd actual = {.fd = fd, .events = POLLIN | POLLOUT};
    return poll(&actual, 1, 0) > 0 ? (unsigned)actual.revents : 0;
}

static socket_state get_state(int fd) {
    if (fd < 0) return (socket_state){};
    bool is_real = gyre__os == &gyre__linux;
    /* Sends the acknowledgement that the kernel may be delaying. */
    if (is_real && is_tcp) setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    unsigned output_size = (unsigned)gyre__os->get_queued_bytes(fd, SIOCOUTQ);
    /* For a Unix socket, the kernel counts the memory of its packets and not their bytes. */
    return (socket_state){is_real ? poll_real_fd(fd) : gyre__sim_poll(fd),
                          (unsigned)gyre__os->get_queued_bytes(fd, SIOCINQ),
                          is_tcp ? output_size : output_size > 0,
                          (unsigned)gyre__os->get_queued_bytes(fd, SIOCOUTQNSD)};
}

/* The kernel delays the ACK of a FIN by 40 ms, which is too long to wait for in every sequence. */
static bool has_state(const peer_socket *end, bool has_ended, socket_state expected) {
    socket_state actual = get_state(end->fd);
    if (is_tcp && has_ended && actual.output_size == expected.output_size + 1) actual.output_size--;
    return memcmp(&actual, &expected, sizeof actual) == 0;
}

static bool has_states(const peer_socket ends[2], const socket_state expected[2]) {
    bool matches = has_state(&ends[0], has_ended_output[0], expected[0]);
    return has_state(&ends[1], has_ended_output[1], expected[1]) && matches;
}

static void record_step(step_result *step, int result, const peer_socket ends[2]) {
    *step = (step_result){result, {get_state(ends[0].fd), get_state(ends[1].fd)}};
}

static void check_step(step_result *step, int result, const peer_socket ends[2]) {
    size_t index = (size_t)(step - &simulated_results[0][0]);
    if (result != step->result)
        fail_msg("sequence %zu, step %zu: the kernel returned %d, and the simulator %d",
                 index / STEP_COUNT, index % STEP_COUNT, result, step->result);
    /* The kernel may defer a loopback packet to ksoftirqd. */
    for (int64_t deadline = gyre_now() + TEST_TIMEOUT; !has_states(ends, step->states);) {
        if (gyre_now() < deadline) continue;
        for (size_t i = 0; i < 2; i++) {
            socket_state actual = get_state(ends[i].fd), expected = step->states[i];
            print_error("end %zu: poll %#x, SIOCINQ %u, SIOCOUTQ %u, SIOCOUTQNSD %u; "
                        "simulated %#x, %u, %u, %u\n",
                        i, actual.readiness, actual.input_size, actual.output_size,
                        actual.untransmitted_size, expected.readiness, expected.input_size,
                        expected.output_size, expected.untransmitted_size);
        }
        fail_msg("sequence %zu, step %zu: the states differ", index / STEP_COUNT,
                 index % STEP_COUNT);
    }
}

static void run_all_sequences(void (*after_step)(step_result *, int, const peer_socket[2])) {
    /* End 0 always makes the first call, because the other case is symmetric. */
    for (unsigned sequence = 0; sequence < SEQUENCE_COUNT; sequence += 2) {
        peer_socket ends[2] = {};
        ends[0].fd = peer_create_pair(&ends[1], is_tcp);
        for (size_t i = 0; i < 2 && is_tcp; i++)
            gyre__os->setsockopt(ends[i].fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        has_ended_output[0] = has_ended_output[1] = false;
        for (unsigned step = 0, remaining_digits = sequence; step < STEP_COUNT;
             step++, remaining_digits /= 2 * CALL_COUNT) {
            unsigned call = remaining_digits / 2 % CALL_COUNT;
            has_ended_output[remaining_digits % 2] |= call == SHUTDOWN;
            after_step(&simulated_results[sequence][step],
                       make_call(&ends[remaining_digits % 2], call), ends);
        }
        /* A reset leaves no port in TIME_WAIT. */
        for (size_t i = 0; i < 2; i++)
            if (ends[i].fd >= 0) peer_reset(&ends[i]);
    }
}

static int record_all_sequences(void *) {
    run_all_sequences(record_step);
    return 0;
}

static void compare_with_kernel(bool uses_tcp) {
    is_tcp = uses_tcp;
    assert_ok(gyre_sim_run(&(gyre_sim_options){.faults = GYRE_OFF}, record_all_sequences, nullptr,
                           nullptr));
    run_all_sequences(check_step);
}

static void simulated_tcp_matches_the_kernel(void **) {
    compare_with_kernel(true);
}

static void simulated_unix_streams_match_the_kernel(void **) {
    compare_with_kernel(false);
}

/* Connects two ends, and fills the writer's send queue while the reader reads nothing. */
static void fill_send_queue(peer_socket *writer, peer_socket *reader) {
    *writer = (peer_socket){.fd = peer_create_pair(reader, true)};
    assert_ok(gyre__os->setsockopt(writer->fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_SIZE},
                                   sizeof(int)));
    assert_false(peer_send_pattern(writer, UINT64_MAX));
    assert_int_equal(errno, EAGAIN);
    assert_true(gyre__os->get_queued_bytes(writer->fd, SIOCOUTQ) > 0);
}

static int drain_send_queue(void *) {
    peer_socket writer, reader;
    fill_send_queue(&writer, &reader);
    wait_until(gyre__os->get_queued_bytes(writer.fd, SIOCOUTQ) +
                   gyre__os->get_queued_bytes(reader.fd, SIOCINQ) ==
               writer.sent);
    wait_until(gyre__os->get_queued_bytes(writer.fd, SIOCOUTQNSD) ==
               gyre__os->get_queued_bytes(writer.fd, SIOCOUTQ));
    peer_close(&writer);
    wait_until(peer_read_to_eof(&reader));
    assert_int_equal(reader.end, PEER_EOF);
    assert_int_equal(reader.received, writer.sent);
    peer_close(&reader);
    return 0;
}

static int send_after_close(void *) {
    peer_socket writer, reader;
    fill_send_queue(&writer, &reader);
    peer_close(&writer);
    peer_send_text(&reader, "x");
    wait_until(get_state(reader.fd).readiness & POLLERR);
    size_t input_size = gyre__os->get_queued_bytes(reader.fd, SIOCINQ);
    assert_in_range(input_size, 1, writer.sent - 1);
    assert_int_equal(make_call(&reader, SEND), -ECONNRESET);
    assert_int_equal(make_call(&reader, SEND), -EPIPE);
    /* The send took the error, so the truncated input ends as if it were complete. */
    assert_int_equal(peer_read_to_eof(&reader), PEER_EOF);
    assert_int_equal(reader.received, input_size);
    peer_close(&reader);
    return 0;
}

/* Stores the listener's address in `address`. */
static int open_listener(gyre_address *address) {
    socklen_t size = 0;
    assert_ok(gyre_address_parse(address, is_tcp ? "127.0.0.1:0" : create_unix_address(), nullptr));
    const struct sockaddr *requested = gyre_address_sockaddr(address, &size);
    int fd = gyre__os->socket(requested->sa_family, SOCK_STREAM, 0);
    assert_true(gyre__os->bind(fd, requested, size) == 0 && gyre__os->listen(fd, 1) == 0);
    struct sockaddr_in bound = {};
    gyre__os->getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound});
    if (is_tcp) gyre_address_set_port(address, ntohs(bound.sin_port));
    return fd;
}

static int shut_listener_down(void *) {
    gyre_address address;
    peer_socket queued, refused;
    int listener = open_listener(&address);
    assert_ok(peer_connect(&queued, &address));
    wait_until(get_state(listener).readiness & POLLIN);
    assert_ok(gyre__os->shutdown(listener, SHUT_RD));
    assert_status(peer_connect(&refused, &address), -ECONNREFUSED);
    int accepted = gyre__os->accept4(listener, nullptr, nullptr, 0);
    assert_status(accepted < 0 ? -errno : gyre__os->close(accepted), is_tcp ? -EINVAL : 0);
    assert_int_equal(get_state(listener).readiness, is_tcp ? POLLOUT | POLLHUP : POLLIN);
    wait_until(peer_read_to_eof(&queued));
    assert_int_equal(queued.end, is_tcp ? -ECONNRESET : PEER_EOF);
    peer_close(&queued);
    return gyre__os->close(listener);
}

static void run_on_kernel_and_simulator(gyre_sim_scenario scenario, bool uses_tcp) {
    is_tcp = uses_tcp;
    scenario(nullptr);
    assert_ok(gyre_sim_run(&(gyre_sim_options){.faults = GYRE_OFF}, scenario, nullptr, nullptr));
}

static void a_closed_socket_still_delivers_its_send_queue(void **) {
    run_on_kernel_and_simulator(drain_send_queue, true);
}

static void input_after_a_close_discards_the_send_queue_and_not_the_receive_queue(void **) {
    run_on_kernel_and_simulator(send_after_close, true);
}

static void a_listener_that_is_shut_down_refuses_connections(void **) {
    run_on_kernel_and_simulator(shut_listener_down, true);
    run_on_kernel_and_simulator(shut_listener_down, false);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simulated_tcp_matches_the_kernel),
        cmocka_unit_test(simulated_unix_streams_match_the_kernel),
        cmocka_unit_test(a_closed_socket_still_delivers_its_send_queue),
        cmocka_unit_test(input_after_a_close_discards_the_send_queue_and_not_the_receive_queue),
        cmocka_unit_test(a_listener_that_is_shut_down_refuses_connections),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
