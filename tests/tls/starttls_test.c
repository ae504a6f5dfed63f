/* STARTTLS in a line-based protocol. */
#include "tls/pair.h"

#include <gyre/framing.h>

static const gyre_framing line_framing = {.kind = GYRE_FRAMING_LINE};

/* Any first line starts TLS. */
static void on_first_line(gyre_context *context, gyre_buffer *) {
    const tls_endpoint *self = gyre_context_arg(context);
    gyre_channel *channel = gyre_context_channel(context);
    gyre_context *tls = nullptr;
    if (!self->host) gyre_context_write(context, "go ahead", strlen("go ahead"));
    int error = gyre_tls_start(gyre_pipeline_next(channel, nullptr), self->tls, self->host, &tls);
    if (!error) error = gyre_framing_insert(channel, GYRE_PLACE_AFTER, tls, &line_framing, nullptr);
    if (error) gyre_channel_abort(channel, error);
    gyre_context_remove(context);
}

static int set_up_channel(gyre_channel *channel, void *arg) {
    static const gyre_handler starttls_handler = {.name = "starter", .read = on_first_line};
    int error = gyre_framing_add(channel, &line_framing);
    return error ? error : gyre_pipeline_add(channel, &starttls_handler, arg);
}

static void line_framing_continues_after_starttls(void **state) {
    tls_pair *pair = *state;
    assert_ok(tls_endpoint_open(pair, &pair->server, set_up_channel));
    assert_ok(tls_endpoint_open(pair, &pair->client, set_up_channel));
    assert_false(gyre_channel_is_secure(pair->client.channel));
    tls_write_text(&pair->client, "STARTTLS");
    tls_pair_exchange(pair);
    assert_true(gyre_channel_is_secure(pair->client.channel));
    tls_write_text(&pair->client, "secret");
    tls_pair_exchange(pair);
    assert_events(pair->server, "active\nevent TLS handshake\nread secret\n");
    assert_string_equal(tls_get_info(&pair->client).peer_subject, "CN=server");
}

static void plaintext_after_the_command_is_never_delivered(void **state) {
    tls_pair *pair = *state;
    tls_endpoint *endpoints[] = {&pair->server, &pair->client};
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        assert_ok(tls_endpoint_open(pair, endpoints[i], set_up_channel));
        gyre_test_channel_feed_text(endpoints[i]->test, "STARTTLS\nan injected line\n");
        assert_events(*endpoints[i], "active\nerror GYRE_ETLS\n");
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(line_framing_continues_after_starttls),
        tls_pair_test(plaintext_after_the_command_is_never_delivered),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
