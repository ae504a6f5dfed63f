/* The line framing's batch path, which needs many short lines in one read. */
#include "support/test_connection.h"
#include <string.h>

enum { TEXT_SIZE = 30000 };

static char text[TEXT_SIZE + 1];
static size_t position; /* of the next expected line */
static long wrong_line_count, lines_while_paused;
static bool is_paused;

static int add_line_framing(gyre_channel *channel, void *max_size) {
    const gyre_framing framing = {.kind = GYRE_FRAMING_LINE, .max_size = *(int *)max_size};
    return gyre_framing_add(channel, &framing);
}

static void check_line(test_connection *connection, gyre_buffer *line) {
    const char *start = text + position;
    size_t size = strcspn(start, "\n");
    position += size + 1;
    if (size && start[size - 1] == '\r') size--;
    wrong_line_count +=
        gyre_buffer_size(line) != size || memcmp(gyre_buffer_data(line), start, size) != 0;
    lines_while_paused += is_paused;
    if (connection->reads % 97) return;
    is_paused = true;
    gyre_channel_pause(connection->channel);
}

static void decode_text(test_connection *connection, int max_size) {
    position = 0;
    open_unix_connection(connection,
                         (gyre_channel_options){.setup = add_line_framing, .arg = &max_size});
    connection->on_read = check_line;
    peer_send_text(&connection->peer, text);
    peer_shutdown_output(&connection->peer);
    run_until(connection->fixture,
              (is_paused = false, gyre_channel_resume(connection->channel), connection->closed));
    assert_int_equal(wrong_line_count, 0);
    assert_int_equal(lines_while_paused, 0);
}

static void lines_of_every_density_are_decoded_and_obey_a_pause(void **state) {
    static const unsigned mean_sizes[] = {1, 2, 8, 60, 400};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(mean_sizes); i++) {
        for (size_t j = 0; j < TEXT_SIZE; j++)
            text[j] =
                next_random(&seed) % mean_sizes[i] ? "ab\r\x8a"[next_random(&seed) % 4] : '\n';
        memcpy(text + TEXT_SIZE - 1, "\n", 2);
        decode_text(*state, TEXT_SIZE);
        assert_int_equal(position, TEXT_SIZE);
        finish_connection(*state);
    }
}

static void the_size_limit_applies_among_short_lines(void **state) {
    test_connection *connection = *state;
    memset(text, '\n', 1000);
    text[1000] = '\0';
    memset(text + 10, 'a', 19);
    memset(text + 40, 'b', 20);
    decode_text(connection, 20);
    assert_int_equal(position, 40);
    assert_status(connection->error, GYRE_EFRAMETOOLARGE);
}

static void remove_framing_at_tenth_line(test_connection *connection, gyre_buffer *) {
    if (connection->reads == 10)
        gyre_context_remove(gyre_pipeline_next(connection->channel, nullptr));
}

static void removal_among_short_lines_passes_on_the_rest_unchanged(void **state) {
    test_connection *connection = *state;
    memset(text, '\n', 1000);
    text[1000] = '\0';
    open_unix_connection(connection,
                         (gyre_channel_options){.setup = add_line_framing, .arg = &(int){20}});
    connection->on_read = remove_framing_at_tenth_line;
    peer_send_text(&connection->peer, text);
    peer_shutdown_output(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
    assert_int_equal(connection->bytes_read, 990);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(lines_of_every_density_are_decoded_and_obey_a_pause),
        connection_test(the_size_limit_applies_among_short_lines),
        connection_test(removal_among_short_lines_passes_on_the_rest_unchanged),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
