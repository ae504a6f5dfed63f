#include "handler/handler_fixture.h"

static handler_fixture *add_goaway_handler(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_goaway_add(self->channel, "bye", 3, nullptr));
    return self;
}

static void a_drain_sends_the_notice_and_serves_until_eof(void **state) {
    handler_fixture *self = add_goaway_handler(state);
    assert_output_after(self, 0, "");
    gyre_test_channel_drain(self->test);
    assert_output_after(self, GYRE_HOURS(1), "bye");
    gyre_test_channel_feed_text(self->test, "crossed");
    assert_ok(write_text(self, "reply", nullptr, nullptr));
    gyre_test_channel_end_input(self->test);
    assert_events_after(self, 0, "read crossed\ninput ended\n");
    assert_output_after(self, 0, "reply");
    assert_ok(get_close_status(self));
}

static void no_notice_is_sent_after_the_peers_eof(void **state) {
    handler_fixture *self = add_goaway_handler(state);
    gyre_channel_hold(self->channel);
    gyre_test_channel_end_input(self->test);
    gyre_test_channel_drain(self->test);
    gyre_channel_unhold(self->channel);
    assert_output_after(self, 0, "");
    assert_ok(get_close_status(self));
}

static void
a_handler_added_during_a_drain_sends_at_once_and_releases_its_hold_when_removed(void **state) {
    handler_fixture *self = *state;
    gyre_context *added = nullptr;
    gyre_channel_hold(self->channel);
    gyre_test_channel_drain(self->test);
    assert_status(gyre_goaway_add(self->channel, nullptr, 3, nullptr), -EINVAL);
    assert_ok(gyre_goaway_add(self->channel, "bye", 3, &added));
    gyre_channel_unhold(self->channel);
    assert_output_after(self, 0, "bye");
    assert_true(gyre_channel_is_open(self->channel));
    gyre_context_remove(added);
    gyre_test_channel_run(self->test);
    assert_false(gyre_channel_is_open(self->channel));
}

static void delay_active_event(gyre_context *) {
}

static int set_up_handshake(gyre_channel *channel, void *context) {
    static const gyre_handler handshake = {.active = delay_active_event};
    int error =
        gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &handshake, nullptr, context);
    return error ? error : gyre_goaway_add(channel, "bye", 3, nullptr);
}

static void the_notice_waits_for_a_handshake(void **) {
    handler_fixture self = {};
    gyre_context *handshake = nullptr;
    gyre_test_options options = {.setup = set_up_handshake, .arg = (void *)&handshake};
    assert_ok(gyre_test_channel_new(&options, &self.test));
    gyre_channel *channel = gyre_channel_hold(gyre_test_channel_get(self.test));
    gyre_test_channel_drain(self.test);
    assert_output_after(&self, 0, "");
    gyre_context_pass_active(handshake);
    gyre_channel_unhold(channel);
    assert_output_after(&self, 0, "bye");
    gyre_test_channel_free(self.test);
}

int main() {
    const struct CMUnitTest tests[] = {
        handler_test(a_drain_sends_the_notice_and_serves_until_eof),
        handler_test(no_notice_is_sent_after_the_peers_eof),
        handler_test(
            a_handler_added_during_a_drain_sends_at_once_and_releases_its_hold_when_removed),
        cmocka_unit_test(the_notice_waits_for_a_handshake),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
