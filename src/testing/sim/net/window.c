#include "testing/sim/net/window.h"

#include "testing/sim/net/route.h"
#include <stdio.h>

/* A slow reader accepts `quota` bytes in each interval. MAX_SEND_BUFFER_SIZE is the default maximum
 * of tcp_wmem. */
enum { MIN_QUOTA = 2 << 10, MAX_QUOTA = 64 << 10, MAX_SEND_BUFFER_SIZE = 4 << 20 };
static constexpr int64_t MIN_INTERVAL = GYRE_MS(10);
static constexpr int64_t MAX_INTERVAL = GYRE_SECONDS(1);

void gyre__sim_window_init(gyre__sim_socket *receiver) {
    if (!gyre__sim_should_inject_fault(GYRE_SIM_SLOW_READERS)) return;
    gyre__sim_read_rate *rate = &receiver->read_rate;
    rate->quota = (size_t)gyre__sim_draw_log_uniform(MIN_QUOTA, MAX_QUOTA);
    rate->interval = gyre__sim_draw_log_uniform(MIN_INTERVAL, MAX_INTERVAL);
    /* Linux autotunes a send buffer unless the program has set SO_SNDBUF. */
    gyre__sim_socket_options *sender = &receiver->peer->options;
    if (!sender->has_fixed_send_buffer)
        sender->send_buffer_size = (size_t)gyre__sim_draw_log_uniform(
            (int64_t)sender->send_buffer_size, MAX_SEND_BUFFER_SIZE);
    char text[64];
    (void)snprintf(text, sizeof text, "fault: slow reader, %zu bytes every %d ms", rate->quota,
                   (int)(rate->interval / GYRE_MS(1)));
    gyre__sim_socket_log(receiver->peer, text);
}

static bool is_slow_reader(const gyre__sim_socket *receiver) {
    return receiver->read_rate.quota && gyre__sim_is_fault_enabled(GYRE_SIM_SLOW_READERS);
}

static size_t get_remaining_quota(const gyre__sim_socket *receiver) {
    const gyre__sim_read_rate *rate = &receiver->read_rate;
    if (!is_slow_reader(receiver)) return SIZE_MAX;
    return gyre__sim.now >= rate->interval_end ? rate->quota : rate->remaining_quota;
}

static size_t get_buffer_space(gyre__sim_socket *receiver) {
    size_t used_bytes =
        receiver->receive_queue.size + gyre__sim_delay_line_get_size(&receiver->window_updates);
    return receiver->options.receive_buffer_size -
           GYRE__MIN(used_bytes, receiver->options.receive_buffer_size);
}

size_t gyre__sim_window_get_advertised_size(gyre__sim_socket *receiver) {
    if (!receiver) return SIZE_MAX;
    size_t space = get_buffer_space(receiver), quota = get_remaining_quota(receiver);
    return GYRE__MIN(space, quota);
}

size_t gyre__sim_window_get_size(gyre__sim_socket *receiver) {
    return receiver && receiver->is_closed ? SIZE_MAX
                                           : gyre__sim_window_get_advertised_size(receiver);
}

int64_t gyre__sim_window_get_open_time(gyre__sim_socket *receiver) {
    if (gyre__sim_window_get_size(receiver)) return gyre__sim.now;
    return get_buffer_space(receiver) ? receiver->read_rate.interval_end
                                      : gyre__sim_delay_line_get_expiry(&receiver->window_updates);
}

void gyre__sim_window_consume(gyre__sim_socket *receiver, size_t byte_count) {
    gyre__sim_read_rate *rate = &receiver->read_rate;
    if (!is_slow_reader(receiver)) return;
    rate->remaining_quota = get_remaining_quota(receiver) - byte_count;
    if (gyre__sim.now >= rate->interval_end) rate->interval_end = gyre__sim.now + rate->interval;
}

void gyre__sim_window_release(gyre__sim_socket *receiver, size_t byte_count) {
    gyre__sim_delay_line_add(&receiver->window_updates, byte_count,
                             gyre__sim_route_get_round_trip(receiver->server_port));
}
