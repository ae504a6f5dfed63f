/* The `setup` and `handler` options, and the `active` state. */
#include "support/test_connection.h"

static int adopt_socket(test_connection *connection, gyre_channel_options options,
                        size_t handler_size) {
    return gyre_channel_adopt_sized(connection->fixture->loop,
                                    peer_create_pair(&connection->peer, false), &options,
                                    sizeof options, handler_size, &connection->channel);
}

static int add_line_framing(gyre_channel *channel, void *) {
    return gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE});
}

static void the_handler_follows_the_setup_and_gets_its_arg(void **state) {
    test_connection *connection = *state;
    gyre_channel_options options = {
        .setup = add_line_framing, .arg = connection, .handler = &recording_handler};
    assert_ok(gyre_channel_adopt(connection->fixture->loop,
                                 peer_create_pair(&connection->peer, false), &options,
                                 &connection->channel));
    peer_send_text(&connection->peer, "one\ntwo\n");
    run_until(connection->fixture, connection->reads == 2);
    assert_string_equal(connection->input, "one|two|");
}

static int fail_in_setup(gyre_channel *, void *) {
    return -EACCES;
}

static int fail_in_added(gyre_context *) {
    return -EPROTO;
}

static void an_error_of_setup_or_added_closes_the_channel(void **state) {
    static const gyre_handler failing_handler = {.added = fail_in_added};
    test_connection *connection = *state;
    gyre_channel_options options = {.handler = &failing_handler};
    assert_status(adopt_socket(connection, options, sizeof failing_handler), -EPROTO);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer));
    peer_close(&connection->peer);
    options.setup = fail_in_setup;
    assert_status(adopt_socket(connection, options, sizeof failing_handler), -EACCES);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer));
    peer_close(&connection->peer);
}

static void nothing_past_the_end_of_an_older_table_is_called(void **state) {
    static const gyre_handler older = {.name = "older", .added = fail_in_added};
    test_connection *connection = *state;
    assert_ok(adopt_socket(connection, (gyre_channel_options){.handler = &older},
                           offsetof(gyre_handler, added)));
    assert_non_null(gyre_pipeline_find(connection->channel, &older));
    assert_ok(gyre_pipeline_add(connection->channel, &recording_handler, connection));
}

static void set_up_applies_setup_and_handler_to_an_existing_channel(void **state) {
    test_connection *connection = *state;
    assert_ok(adopt_socket(connection, (gyre_channel_options){}, sizeof(gyre_handler)));
    gyre_channel_options options = {
        .setup = fail_in_setup, .arg = connection, .handler = &recording_handler};
    assert_status(gyre_pipeline_set_up(connection->channel, &options), -EACCES);
    assert_null(gyre_pipeline_next(connection->channel, nullptr));
    options.setup = add_line_framing;
    assert_ok(gyre_pipeline_set_up(connection->channel, &options));
    peer_send_text(&connection->peer, "one\ntwo\n");
    run_until(connection->fixture, connection->reads == 2);
}

static void a_channel_is_active_from_its_first_turn_until_it_terminates(void **state) {
    test_connection *connection = *state;
    assert_ok(adopt_socket(connection,
                           (gyre_channel_options){.handler = &recording_handler, .arg = connection},
                           sizeof(gyre_handler)));
    assert_false(gyre_channel_is_active(connection->channel));
    run_until_idle(connection->fixture);
    assert_true(gyre_channel_is_active(connection->channel));
    gyre_channel_close(connection->channel);
    assert_true(gyre_channel_is_active(connection->channel));
    gyre_channel_abort(connection->channel, 0);
    assert_false(gyre_channel_is_active(connection->channel));
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(the_handler_follows_the_setup_and_gets_its_arg),
        connection_test(an_error_of_setup_or_added_closes_the_channel),
        connection_test(nothing_past_the_end_of_an_older_table_is_called),
        connection_test(set_up_applies_setup_and_handler_to_an_existing_channel),
        connection_test(a_channel_is_active_from_its_first_turn_until_it_terminates),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
