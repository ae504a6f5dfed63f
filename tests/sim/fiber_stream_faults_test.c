/* Clients and servers in fibers, whose waits are interrupted at random times, also by a drain or a
 * shutdown. The simulator fails a run that hangs, or leaks memory or a socket. */
#include "sim/peer.h"
#include <gyre/fiber_http.h>
#include <inttypes.h>
#include <stdio.h>

enum { CLIENT_COUNT = 3, SEED_COUNT = 200, MAX_SIZE_BITS = 18 };

typedef enum { CONNECT, READ, WRITE, CLOSE, BODY_READ, BODY_WRITE, WAIT_COUNT } wait_id;

typedef struct {
    bool uses_http;
    bool is_lossless; /* only reads are interrupted, so every transfer must succeed */
} scenario_options;

static scenario_options scenario;
static uint64_t interruption_counts[WAIT_COUNT], success_count; /* of all seeds */
static int running_count;                                       /* of the server's fibers */

static int record_wait(wait_id id, int error) {
    interruption_counts[id] += error == -ECANCELED || error == -ETIMEDOUT;
    return error;
}

/* From a nanosecond to a minute, or, more often, no timeout. */
static int64_t draw_timeout(uint64_t denominator) {
    return sim_one_in(denominator) ? 1 + (int64_t)sim_draw_size(36) : GYRE_FOREVER;
}

static int64_t draw_fatal_timeout() {
    return scenario.is_lossless ? GYRE_FOREVER : draw_timeout(5);
}

/* Each performs one read of at most `max_size` bytes, and returns the number that it consumed. */

static ssize_t read_message(gyre_stream *stream, size_t position) {
    gyre_message message;
    int error = gyre_stream_read_message(stream, &message);
    if (error) return error;
    size_t size = gyre_message_size(message);
    GYRE_SIM_CHECK(matches_pattern(gyre_buffer_data(message.data), position, size));
    gyre_message_destroy(message);
    return (ssize_t)size;
}

static ssize_t read_line(gyre_stream *stream, size_t position, size_t max_size) {
    char line[256];
    const uint8_t *expected = sim_get_payload() + position;
    const uint8_t *ending = memchr(expected, '\n', max_size);
    ssize_t length = gyre_stream_read_line(stream, line, sizeof line);
    if (length < 0) return length == GYRE_EFRAMETOOLARGE ? 0 : length;
    GYRE_SIM_CHECK(memcmp(line, expected, (size_t)length) == 0);
    /* A line that ends early can only be the last. */
    bool is_whole =
        ending && ending - expected - (ending > expected && ending[-1] == '\r') == length;
    return is_whole ? ending + 1 - expected : length;
}

static ssize_t read_bytes(gyre_stream *stream, size_t position, size_t max_size) {
    uint8_t bytes[100'000];
    size_t size = 1 + gyre_sim_random(max_size < sizeof bytes ? max_size : sizeof bytes);
    bool is_exact = sim_one_in(2);
    ssize_t result = is_exact ? gyre_stream_read_exactly(stream, bytes, size)
                              : gyre_stream_read(stream, bytes, size);
    if (result < 0) return result;
    if (!is_exact) size = (size_t)result;
    GYRE_SIM_CHECK(matches_pattern(bytes, position, size));
    return (ssize_t)size;
}

/* Reads `size` bytes of the pattern, and then the EOF. Repeats the reads that it has interrupted.
 */
static int read_pattern(gyre_stream *stream, size_t size, wait_id id) {
    for (size_t position = 0;;) {
        GYRE_SIM_CHECK(position <= size);
        gyre_stream_set_read_timeout(stream, sim_one_in(4) ? draw_timeout(1) : PEER_TIMEOUT);
        GYRE_SCOPE(scope, draw_timeout(3));
        ssize_t result = position == size || sim_one_in(4) ? read_message(stream, position)
                         : sim_one_in(3) ? read_line(stream, position, size - position)
                                         : read_bytes(stream, position, size - position);
        gyre_scope_end(&scope, 0);
        int error = record_wait(id, result < 0 ? (int)result : 0);
        if (error == GYRE_EEOF) return position == size ? 0 : GYRE_ETRUNCATED;
        if (result > 0) position += (size_t)result;
        bool may_repeat = error == -ETIMEDOUT || error == GYRE_EREADTIMEOUT;
        if (error && !(may_repeat && gyre_channel_is_open(gyre_stream_get_channel(stream))) &&
            !(may_repeat && scenario.is_lossless))
            return error;
        if ((error =
                 sim_one_in(8) ? gyre_fiber_sleep((int64_t)sim_draw_size(30)) : gyre_fiber_yield()))
            return error;
    }
}

static int write_pattern_parts(gyre_stream *stream, size_t size, wait_id id) {
    GYRE_SCOPE(scope, draw_fatal_timeout());
    int error = 0;
    for (size_t position = 0, part_size = 0; !error && position < size; position += part_size) {
        const uint8_t *bytes = sim_get_payload() + position;
        part_size = 1 + gyre_sim_random(size - position);
        error = sim_one_in(2)
                    ? gyre_stream_write(stream, bytes, part_size)
                    : gyre_stream_write_message(
                          stream, gyre_message_of(&gyre_buffer_type,
                                                  gyre_buffer_copy(nullptr, bytes, part_size)));
    }
    gyre_scope_end(&scope, 0);
    return record_wait(id, error);
}

/* The server. */

static int serve_echo(void *, gyre_stream *stream) {
    int error = 0;
    running_count++;
    while (!error) {
        gyre_message input;
        if (sim_one_in(16)) error = gyre_fiber_sleep((int64_t)sim_draw_size(30));
        if (!error) error = gyre_stream_read_message(stream, &input);
        if (!error) error = gyre_stream_write_message(stream, input);
    }
    running_count--;
    return error;
}

/* Responds with as many bytes as the request has, in a body that ends with the connection. */
static int serve_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                         gyre_stream *body) {
    running_count++;
    GYRE_SCOPE(scope, draw_fatal_timeout());
    int error = read_pattern(body, (size_t)request->length, BODY_READ);
    if (!error) error = gyre_http_begin(exchange, &(gyre_http_response){});
    if (!error) error = write_pattern_parts(body, (size_t)request->length, BODY_WRITE);
    if (!error) error = gyre_stream_end_output(body);
    running_count--;
    return error;
}

static void spawn_request_fiber(void *, gyre_http_exchange *exchange,
                                const gyre_http_message *request) {
    gyre_http_spawn_fiber(exchange, request, serve_request, nullptr, nullptr);
}

/* The client. */

typedef struct {
    gyre_stream *stream;
    size_t size;
} transfer;

static int upload_payload(void *arg, gyre_value *) {
    transfer *self = arg;
    int error = 0;
    if (scenario.uses_http)
        error = gyre_stream_write_format(
            self->stream, "POST / HTTP/1.0\r\nContent-Length: %zu\r\n\r\n", self->size);
    if (!error) error = write_pattern_parts(self->stream, self->size, WRITE);
    return error || scenario.uses_http ? error : gyre_stream_end_output(self->stream);
}

static int download_payload(transfer *self) {
    gyre_stream_set_read_timeout(self->stream, PEER_TIMEOUT);
    char line[128];
    for (ssize_t length = scenario.uses_http, index = 0; length; index++) {
        length = gyre_stream_read_line(self->stream, line, sizeof line);
        if (length < 0) return record_wait(READ, (int)length);
        if (!index && !strstr(line, " 200 ")) return -EPROTO;
    }
    int error = read_pattern(self->stream, self->size, READ);
    if (scenario.uses_http && error == GYRE_ETRUNCATED)
        gyre_sim_fail("a truncated response of %zu bytes ended with a clean EOF", self->size);
    return error;
}

static int run_client(void *, gyre_value *) {
    transfer self = {.size = sim_draw_size(MAX_SIZE_BITS)};
    if (sim_one_in(4)) self.size += 1 << MAX_SIZE_BITS;
    GYRE_SCOPE(scope, draw_fatal_timeout());
    int error = gyre_stream_connect(&(gyre_client_options){.address = ADDRESS},
                                    &(gyre_channel_options){.high_water = sim_one_in(2) ? 512 : 0,
                                                            .stall_timeout = PEER_TIMEOUT},
                                    &self.stream);
    GYRE_SIM_CHECK(!error == !!self.stream);
    if (!record_wait(CONNECT, error))
        gyre_scope_spawn(&scope, upload_payload, &self, nullptr, nullptr);
    error = gyre_scope_end(&scope, error ? error : download_payload(&self));
    if (self.stream && (scenario.is_lossless || sim_one_in(2))) {
        GYRE_SCOPE(close_scope, draw_fatal_timeout());
        int close_error = record_wait(CLOSE, gyre_stream_close(self.stream));
        if (!error) error = close_error;
    }
    gyre_stream_free(self.stream);
    success_count += !error;
    return error;
}

static void interrupt_randomly(gyre_group *const groups[2], gyre_server *server,
                               gyre_future *client) {
    gyre_sim_sleep((int64_t)sim_draw_size(32));
    gyre_group *group = groups[gyre_sim_random(2)];
    uint64_t choice = gyre_sim_random(6);
    if (choice == 0) gyre_server_drain(server, (int64_t)sim_draw_size(34));
    if (choice == 1) gyre_group_shutdown(group, 0, (int64_t)sim_draw_size(34), nullptr);
    if (choice == 2) gyre_loop_shutdown_now(gyre_group_next(group));
    if (choice == 3 && client) gyre_future_cancel(client);
}

static int run_scenario(void *) {
    static gyre_stream_service stream_service = {.serve = serve_echo, .read_timeout = PEER_TIMEOUT};
    static gyre_http_service http_service = {.head = spawn_request_fiber,
                                             .head_timeout = PEER_TIMEOUT,
                                             .idle_timeout = PEER_TIMEOUT,
                                             .response_timeout = PEER_TIMEOUT};
    gyre_sim_allow(0);
    gyre_group *const groups[] = {sim_create_group("server"), sim_create_group("client")};
    gyre_server *server = sim_create_server(
        groups[0], (gyre_channel_options){
                       .setup = scenario.uses_http ? gyre_http_serve : gyre_stream_serve,
                       .arg = scenario.uses_http ? (void *)&http_service : (void *)&stream_service,
                       .high_water = sim_one_in(2) ? 512 : 0,
                       .stall_timeout = PEER_TIMEOUT});
    gyre_sim_allow(GYRE_SIM_ALL);

    gyre_future *clients[CLIENT_COUNT] = {};
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        int error =
            gyre_fiber_spawn(gyre_group_next(groups[1]), run_client, nullptr, nullptr, &clients[i]);
        GYRE_SIM_CHECK(!error || !scenario.is_lossless);
    }
    if (!scenario.is_lossless) interrupt_randomly(groups, server, clients[0]);
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        int status = clients[i] ? gyre_future_wait(clients[i], 2 * PEER_TIMEOUT) : 0;
        if (scenario.is_lossless && status)
            gyre_sim_fail("client %zu failed with %s", i, gyre_errname(status));
        gyre_future_release(clients[i]);
    }
    gyre_sim_allow(0);
    gyre_group_free(groups[1]);
    gyre_group_free(groups[0]);
    gyre_server_free(server);
    GYRE_SIM_CHECK(running_count == 0);
    return 0;
}

static void assert_seeds_pass(const char *name, scenario_options options) {
    scenario = options;
    success_count = 0;
    memset(interruption_counts, 0, sizeof interruption_counts);
    gyre_sim_options simulation = {.name = name,
                                   .seeds = options.is_lossless ? SEED_COUNT / 4 : SEED_COUNT,
                                   .faults = options.is_lossless ? LOSSLESS_FAULTS : GYRE_SIM_ALL};
    assert_int_equal(gyre_sim_run(&simulation, run_scenario, nullptr, nullptr), 0);
    print_message("%s: %" PRIu64 " complete transfers\n", name, success_count);
}

/* Fails unless the seeds interrupted each of the waits in `expected_mask`. */
static void assert_interrupted(unsigned expected_mask) {
    if (getenv("GYRE_SEED")) return; // NOLINT(concurrency-mt-unsafe)
    assert_true(success_count > 0);
    for (unsigned id = 0; id < WAIT_COUNT; id++)
        if (expected_mask & 1u << id && !interruption_counts[id])
            fail_msg("wait %u was never interrupted", id);
}

static void interrupted_reads_lose_no_byte(void **) {
    assert_seeds_pass("stream reads", (scenario_options){.is_lossless = true});
    assert_interrupted(1 << READ);
    assert_seeds_pass("body reads", (scenario_options){.uses_http = true, .is_lossless = true});
    assert_interrupted(1 << BODY_READ);
}

static void streams_survive_every_fault_and_interruption(void **) {
    assert_seeds_pass("streams", (scenario_options){});
    assert_interrupted(1 << CONNECT | 1 << READ | 1 << WRITE | 1 << CLOSE);
}

static void no_fault_makes_a_truncated_response_look_complete(void **) {
    assert_seeds_pass("HTTP fibers", (scenario_options){.uses_http = true});
    assert_interrupted(1 << BODY_READ | 1 << BODY_WRITE);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(interrupted_reads_lose_no_byte),
        cmocka_unit_test(streams_survive_every_fault_and_interruption),
        cmocka_unit_test(no_fault_makes_a_truncated_response_look_complete),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
