/* The memory of compressed connections returns to the kernel when they close. */
#include "support/servers.h"
#include "websocket/compressed_frames.h"
#include "websocket/socket_endpoint.h"
#include <stdlib.h>

enum { CONNECTION_COUNT = 200 };

static long read_resident_kib() {
    static const char label[] = "VmRSS:";
    char line[256] = "";
    FILE *status = fopen("/proc/self/status", "re");
    assert_non_null(status);
    while (!strstr(line, label)) assert_non_null(fgets(line, sizeof line, status));
    assert_ok(fclose(status));
    return strtol(line + strlen(label), nullptr, 10);
}

static void closed_connections_leave_no_resident_memory(void **state) {
    /* A sanitizer replaces malloc. */
    if (__has_feature(address_sanitizer)) skip();
    if (__has_feature(thread_sanitizer)) skip();
    loop_fixture *fixture = *state;
    gyre_loop_options options = {.caller_run = true, .clock = get_clock_interface(&fixture->clock)};
    assert_ok(gyre_loop_new(&options, &fixture->loop));
    endpoint.options = deflate_options;
    gyre_server *server =
        start_server(fixture, (gyre_server_options){},
                     (gyre_channel_options){.setup = ws_set_up_without_handshake});
    ws_frame message = ws_compress_zeroes(40000, true);
    long initial_kib = read_resident_kib();
    peer_socket peers[CONNECTION_COUNT];
    for (int i = 0; i < CONNECTION_COUNT; i++) {
        peers[i] = connect_to(server);
        peer_send_frames(&peers[i], message);
        run_until(fixture, peer_is_readable(&peers[i]));
    }
    long growth_kib = read_resident_kib() - initial_kib;
    assert_true(growth_kib > 100L * CONNECTION_COUNT);

    /* The newest connection stays open, so that free() cannot shrink the heap. */
    for (int i = 0; i < CONNECTION_COUNT - 1; i++) peer_close(&peers[i]);
    run_until(fixture, get_server_stats(server).open == 1);
    wait_until(
        (advance_clock(fixture, GYRE_MS(100)), read_resident_kib() - initial_kib < growth_kib / 4));
    peer_close(&peers[CONNECTION_COUNT - 1]);
    gyre_server_free(server);
}

int main() {
    const struct CMUnitTest tests[] = {loop_test(closed_connections_leave_no_resident_memory)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
