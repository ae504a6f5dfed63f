#include "tls/pair.h"

gyre_tls_identity tls_get_identity(const test_certificate *certificate) {
    return (gyre_tls_identity){.certificate_pem = certificate->certificate,
                               .key_pem = certificate->key};
}

test_certificate tls_issue_certificate_from(const test_certificate *issuer, const char *subject,
                                            const char *names) {
    return create_certificate(
        (certificate_request){.subject = subject, .names = names, .issuer = issuer});
}

test_certificate tls_issue_certificate(const tls_pair *pair, const char *subject,
                                       const char *names) {
    return tls_issue_certificate_from(&pair->ca, subject, names);
}

pem_bundle tls_join_pem_list(const char *const *parts) {
    pem_bundle bundle = {};
    for (size_t size = 0; *parts; parts++)
        size += (size_t)snprintf(bundle.text + size, sizeof bundle.text - size, "%s", *parts);
    return bundle;
}

int tls_pair_setup(void **state) {
    static tls_pair pair;
    if (setup_loop_fixture(state)) return -1;
    pair = (tls_pair){.fixture = *state, .client.host = "localhost"};
    pair.ca = create_certificate((certificate_request){.subject = "authority"});
    pair.leaf = tls_issue_certificate(&pair, "server", "DNS:localhost,IP:127.0.0.1,IP:::1");
    gyre_logger logger = get_logger_interface(&pair.fixture->log);
    pair.client_options = (gyre_tls_options){.ca_pem = pair.ca.certificate, .logger = logger};
    pair.server_options =
        (gyre_tls_options){.identity = tls_get_identity(&pair.leaf), .logger = logger};
    *state = &pair;
    return 0;
}

void tls_endpoint_close(tls_endpoint *self) {
    gyre_test_channel_free(self->test);
    self->test = nullptr;
}

void tls_pair_reset(tls_pair *pair) {
    tls_endpoint_close(&pair->client);
    tls_endpoint_close(&pair->server);
    gyre_tls_release(pair->client.tls);
    gyre_tls_release(pair->server.tls);
    pair->client.tls = pair->server.tls = nullptr;
}

int tls_pair_teardown(void **state) {
    tls_pair *pair = *state;
    tls_pair_reset(pair);
    *state = pair->fixture;
    return teardown_loop_fixture(state);
}

int tls_add_handler(gyre_channel *channel, void *arg) {
    const tls_endpoint *self = arg;
    return gyre_tls_add(channel, self->tls, self->host);
}

int tls_endpoint_open(tls_pair *pair, tls_endpoint *self, int (*setup)(gyre_channel *, void *)) {
    if (!pair->client.tls) {
        assert_ok(gyre_tls_client_new(&pair->client_options, &pair->client.tls));
        assert_ok(gyre_tls_server_new(&pair->server_options, &pair->server.tls));
    }
    tls_endpoint_close(self);
    gyre_loop_options loop_options = get_fixture_options(pair->fixture, (gyre_loop_options){});
    gyre_test_options options = {.setup = setup,
                                 .arg = self,
                                 .accepted = self == &pair->server,
                                 .allocator = loop_options.allocator,
                                 .logger = loop_options.logger,
                                 .record = !self->is_unrecorded,
                                 .join_reads = true};
    int error = gyre_test_channel_new(&options, &self->test);
    if (!error) self->channel = gyre_test_channel_get(self->test);
    return error;
}

void tls_pair_open(tls_pair *pair) {
    assert_ok(tls_endpoint_open(pair, &pair->server, tls_add_handler));
    assert_ok(tls_endpoint_open(pair, &pair->client, tls_add_handler));
}

size_t tls_transfer_output(const tls_endpoint *source, const tls_endpoint *destination,
                           size_t chunk_size) {
    size_t size = 0;
    gyre_test_channel_run(source->test);
    const char *bytes = gyre_test_channel_output(source->test, &size);
    for (size_t offset = 0, read_size = 0; offset < size; offset += read_size) {
        read_size = size - offset < chunk_size ? size - offset : chunk_size;
        gyre_test_channel_feed(destination->test, bytes + offset, read_size);
    }
    return size;
}

void tls_pair_exchange_in_chunks(const tls_pair *pair, size_t chunk_size) {
    while (tls_transfer_output(&pair->client, &pair->server, chunk_size) +
           tls_transfer_output(&pair->server, &pair->client, chunk_size))
        continue;
}

void tls_pair_exchange(const tls_pair *pair) {
    tls_pair_exchange_in_chunks(pair, SIZE_MAX);
}

void tls_pair_connect(tls_pair *pair) {
    tls_pair_open(pair);
    tls_pair_exchange(pair);
}

void tls_pair_establish(tls_pair *pair) {
    tls_pair_connect(pair);
    assert_events(pair->client, HANDSHAKE_EVENTS);
    assert_events(pair->server, HANDSHAKE_EVENTS);
}

void tls_write_text(const tls_endpoint *self, const char *text) {
    assert_ok(gyre_channel_write(self->channel, text, strlen(text)));
}

int tls_write_text_with_completion(const tls_endpoint *self, const char *text, spy *done) {
    gyre_buffer *bytes = gyre_buffer_copy(nullptr, text, strlen(text));
    return gyre_channel_write_message(self->channel, gyre_message_of(&gyre_buffer_type, bytes),
                                      spy_task, done);
}

static void pause_after_read(gyre_context *context, gyre_buffer *data) {
    gyre_context_pass_read(context, data);
    gyre_channel_pause(gyre_context_channel(context));
}

void tls_add_pausing_line_reader(const tls_endpoint *self) {
    static const gyre_handler pausing_handler = {.name = "pauser", .read = pause_after_read};
    assert_ok(gyre_framing_add(self->channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE}));
    assert_ok(gyre_pipeline_add(self->channel, &pausing_handler, nullptr));
}

gyre_tls_info tls_get_info(const tls_endpoint *self) {
    gyre_tls_info info;
    assert_ok(gyre_tls_get_info(self->channel, &info));
    return info;
}

int tls_get_close_status(const tls_endpoint *self) {
    int error = 0;
    return gyre_test_channel_closed(self->test, nullptr, &error) ? error : GYRE_EPENDING;
}
