/* Closes, deadlines and drains. */
#include "tls/pair.h"

static void a_close_is_clean_on_both_sides(void **state) {
    tls_pair *pair = *state;
    FOR_EACH_VERSION(pair) {
        tls_pair_open(pair);
        tls_write_text(&pair->client, "bye");
        gyre_channel_close(pair->client.channel);
        tls_pair_exchange(pair);
        assert_events(pair->server, HANDSHAKE_EVENTS "read bye\ninput ended\n");
        gyre_test_channel_end_input(pair->server.test);
        gyre_test_channel_end_input(pair->client.test);
        assert_ok(tls_get_close_status(&pair->server));
        assert_ok(tls_get_close_status(&pair->client));
    }
}

static void a_reply_may_follow_the_end_of_input(void **state) {
    tls_pair *pair = *state;
    FOR_EACH_VERSION(pair) {
        tls_pair_establish(pair);
        gyre_channel_hold(pair->server.channel);
        gyre_channel_end_output(pair->client.channel);
        tls_pair_exchange(pair);
        gyre_test_channel_end_input(pair->server.test);
        tls_write_text(&pair->server, "late");
        gyre_channel_unhold(pair->server.channel);
        tls_pair_exchange(pair);
        assert_events(pair->client, "read late\ninput ended\n");
        assert_ok(tls_get_close_status(&pair->server));
    }
}

static void eof_without_close_notify_is_truncation(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    gyre_test_channel_end_input(pair->client.test);
    assert_events(pair->client, "error GYRE_ETRUNCATED\n");
    assert_status(tls_get_close_status(&pair->client), GYRE_ETRUNCATED);
}

static void truncation_can_be_allowed_between_records(void **state) {
    tls_pair *pair = *state;
    pair->client_options.allow_truncation = true;
    tls_pair_establish(pair);
    gyre_test_channel_end_input(pair->client.test);
    assert_events(pair->client, "input ended\n");
    assert_ok(tls_get_close_status(&pair->client));

    for (size_t size = 1; size < 10; size++) {
        tls_pair_establish(pair);
        tls_write_text(&pair->server, "cut");
        gyre_test_channel_run(pair->server.test);
        gyre_test_channel_feed(pair->client.test,
                               gyre_test_channel_output(pair->server.test, nullptr), size);
        gyre_test_channel_end_input(pair->client.test);
        assert_status(tls_get_close_status(&pair->client), GYRE_ETRUNCATED);
    }
}

static void eof_during_a_handshake_is_truncation_unless_no_byte_was_received(void **state) {
    tls_pair *pair = *state;
    tls_pair_open(pair);
    gyre_test_channel_end_input(pair->server.test);
    assert_events(pair->server, "");
    assert_ok(tls_get_close_status(&pair->server));

    tls_pair_open(pair);
    tls_transfer_output(&pair->client, &pair->server, SIZE_MAX);
    gyre_test_channel_end_input(pair->server.test);
    assert_status(tls_get_close_status(&pair->server), GYRE_ETRUNCATED);
}

static void assert_closes_after(const tls_endpoint *self, int64_t delay, int error) {
    gyre_test_channel_advance(self->test, delay - 1);
    assert_status(tls_get_close_status(self), GYRE_EPENDING);
    gyre_test_channel_advance(self->test, 1);
    assert_status(tls_get_close_status(self), error);
}

static void a_stalled_handshake_times_out(void **state) {
    tls_pair *pair = *state;
    pair->client_options.handshake_timeout = GYRE_SECONDS(2);
    tls_pair_open(pair);
    tls_transfer_output(&pair->client, &pair->server, SIZE_MAX);
    assert_closes_after(&pair->server, GYRE_SECONDS(10), GYRE_EHANDSHAKETIMEOUT);
    assert_closes_after(&pair->client, GYRE_SECONDS(2), GYRE_EHANDSHAKETIMEOUT);
    assert_events(pair->client, "error GYRE_EHANDSHAKETIMEOUT\n");
}

static void a_close_without_a_reply_ends_after_the_linger_timeout(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    gyre_test_channel_advance(pair->server.test, GYRE_HOURS(1));
    gyre_channel_close(pair->server.channel);
    assert_closes_after(&pair->server, GYRE_SECONDS(5), GYRE_ELINGER);
}

static void a_close_with_nothing_to_send_drops_the_handshake(void **state) {
    tls_pair *pair = *state;
    tls_pair_open(pair);
    gyre_channel_close(pair->client.channel);
    gyre_test_channel_run(pair->client.test);
    assert_true(gyre_test_channel_output_ended(pair->client.test));
}

static void a_drain_waits_for_a_handshake_and_its_first_request(void **state) {
    tls_pair *pair = *state;
    tls_pair_open(pair);
    tls_transfer_output(&pair->client, &pair->server, SIZE_MAX);
    gyre_test_channel_drain(pair->server.test);
    gyre_test_channel_advance(pair->server.test, GYRE_SECONDS(3));
    tls_pair_exchange(pair);
    assert_true(gyre_channel_is_open(pair->server.channel));
    tls_write_text(&pair->client, "request");
    tls_pair_exchange(pair);
    assert_events(pair->server, HANDSHAKE_EVENTS "read request\n");
    assert_events(pair->client, HANDSHAKE_EVENTS "input ended\n");
}

static void a_drain_waits_one_second_for_an_idle_client(void **state) {
    tls_pair *pair = *state;
    for (int is_established = 0; is_established < 2; is_established++) {
        tls_pair_open(pair);
        if (is_established) tls_pair_exchange(pair);
        gyre_test_channel_drain(pair->server.test);
        gyre_test_channel_advance(pair->server.test, GYRE_MS(999));
        assert_true(gyre_channel_is_open(pair->server.channel));
        gyre_test_channel_advance(pair->server.test, GYRE_MS(1));
        assert_false(gyre_channel_is_open(pair->server.channel));
    }
}

static void remove_tls(gyre_context *context, gyre_message *) {
    gyre_context_remove(gyre_pipeline_next(gyre_context_channel(context), nullptr));
}

static int add_tls_and_removing_handler(gyre_channel *channel, void *arg) {
    static const gyre_handler removing_handler = {.name = "remover", .event = remove_tls};
    int error = tls_add_handler(channel, arg);
    return error ? error : gyre_pipeline_add(channel, &removing_handler, nullptr);
}

static void removal_in_the_handshake_event_aborts(void **state) {
    tls_pair *pair = *state;
    spy done = {};
    assert_ok(tls_endpoint_open(pair, &pair->server, add_tls_and_removing_handler));
    assert_ok(tls_endpoint_open(pair, &pair->client, tls_add_handler));
    assert_ok(tls_write_text_with_completion(&pair->server, "waiting", &done));
    tls_write_text(&pair->client, "early");
    tls_pair_exchange(pair);
    assert_events(pair->server, "");
    assert_status(tls_get_close_status(&pair->server), GYRE_EABORTED);
    assert_int_equal(done.calls, 1);
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_close_is_clean_on_both_sides),
        tls_pair_test(a_reply_may_follow_the_end_of_input),
        tls_pair_test(eof_without_close_notify_is_truncation),
        tls_pair_test(truncation_can_be_allowed_between_records),
        tls_pair_test(eof_during_a_handshake_is_truncation_unless_no_byte_was_received),
        tls_pair_test(a_stalled_handshake_times_out),
        tls_pair_test(a_close_without_a_reply_ends_after_the_linger_timeout),
        tls_pair_test(a_close_with_nothing_to_send_drops_the_handshake),
        tls_pair_test(removal_in_the_handshake_event_aborts),
        tls_pair_test(a_drain_waits_for_a_handshake_and_its_first_request),
        tls_pair_test(a_drain_waits_one_second_for_an_idle_client),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
