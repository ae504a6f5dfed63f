/* A handler's own hold on its channel. */
#include "support/test_connection.h"

static gyre_context *add_handler_with_hold(test_connection *connection,
                                           const gyre_handler *handler) {
    gyre_context *context = nullptr;
    assert_ok(gyre_pipeline_insert(connection->channel, GYRE_PLACE_FIRST, nullptr, handler, nullptr,
                                   &context));
    gyre_context_hold(context, true);
    return context;
}

static const gyre_handler empty_handler = {.name = "holder"};

static void assert_open_after_eof(test_connection *connection) {
    peer_shutdown_output(&connection->peer);
    run_until(connection->fixture, gyre_channel_input_has_ended(connection->channel));
    run_until_idle(connection->fixture);
    assert_true(gyre_channel_is_open(connection->channel));
}

static void each_handler_has_at_most_one_hold(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    gyre_context *first = add_handler_with_hold(connection, &empty_handler),
                 *second = add_handler_with_hold(connection, &empty_handler);
    gyre_context_hold(first, true);
    gyre_context_hold(second, false);
    gyre_context_hold(second, false);
    assert_open_after_eof(connection);
    gyre_context_hold(first, false);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
}

static void hold_again(gyre_context *context) {
    gyre_context_hold(context, true);
}

static void removal_releases_the_hold_permanently(void **state) {
    static const gyre_handler reacquiring_handler = {.removed = hold_again};
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    gyre_context *context = add_handler_with_hold(connection, &reacquiring_handler);
    assert_open_after_eof(connection);
    gyre_context_remove(context);
    gyre_context_hold(context, true);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
}

static void a_channel_that_closes_while_held_is_freed(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    add_handler_with_hold(connection, &empty_handler);
    gyre_channel_abort(connection->channel, 0);
    assert_closes(connection, GYRE_CLOSED_BY_US, GYRE_EABORTED);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(each_handler_has_at_most_one_hold),
        connection_test(removal_releases_the_hold_permanently),
        connection_test(a_channel_that_closes_while_held_is_freed),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
