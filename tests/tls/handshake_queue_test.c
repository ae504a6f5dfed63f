/* Many handshakes at once on one loop. */
#include "tls/pair.h"

#include <gyre/socket.h>
#include <unistd.h>

enum { CONNECTION_COUNT = 100, MAX_STEPS_PER_TURN = 16 };

static int count_started_handshakes(gyre_channel **channels) {
    int count = 0;
    for (int i = 0; i < CONNECTION_COUNT; i++)
        count += !SSL_in_before(gyre_tls_native(channels[i]));
    return count;
}

static void a_turn_runs_a_bounded_number_of_handshake_steps(void **state) {
    tls_pair *pair = *state;
    gyre_channel *channels[CONNECTION_COUNT];
    int fds[CONNECTION_COUNT][2];
    tls_pair_open(pair);
    size_t size = 0;
    const char *hello = gyre_test_channel_output(pair->client.test, &size);
    gyre_loop *loop = start_manual_loop(pair->fixture, (gyre_loop_options){});
    gyre_channel_options options = {.setup = tls_add_handler, .arg = &pair->server};
    for (int i = 0; i < CONNECTION_COUNT; i++) {
        assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, fds[i]));
        assert_int_equal(write(fds[i][1], hello, size), size);
        assert_ok(gyre_channel_adopt(loop, fds[i][0], &options, &channels[i]));
    }
    for (int started_count = 0, turn_count = 0; started_count < CONNECTION_COUNT; turn_count++) {
        assert_in_range(turn_count, 0, 100 * CONNECTION_COUNT);
        run_turns(loop, 1, 0);
        assert_in_range(count_started_handshakes(channels) - started_count, 0, MAX_STEPS_PER_TURN);
        started_count = count_started_handshakes(channels);
    }
    for (int i = 0; i < CONNECTION_COUNT; i++) {
        gyre_channel_abort(channels[i], 0);
        gyre_channel_release(channels[i]);
        close(fds[i][1]);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_turn_runs_a_bounded_number_of_handshake_steps)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
