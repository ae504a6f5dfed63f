#include "tls/socket_fixture.h"

static void record_active(gyre_context *context) {
    ((tls_socket_server *)gyre_context_arg(context))->is_active = true;
}

static void record_read(gyre_context *context, gyre_buffer *data) {
    tls_socket_server *self = gyre_context_arg(context);
    self->received_bytes += gyre_buffer_size(data);
    if (self->read_spy) spy_task(self->read_spy, 0);
}

static void record_closed(gyre_context *context, gyre_close_cause, int error) {
    tls_socket_server *self = gyre_context_arg(context);
    self->is_closed = true;
    self->error = error;
}

static int add_server_tls(gyre_channel *channel, void *arg) {
    return tls_add_handler(channel, &((tls_socket_server *)arg)->pair->server);
}

void tls_socket_server_open(tls_socket_server *self, tls_pair *pair, bool is_tcp) {
    static const gyre_handler recorder = {
        .name = "recorder", .active = record_active, .read = record_read, .closed = record_closed};
    if (!pair->fixture->loop) start_manual_loop(pair->fixture, (gyre_loop_options){});
    *self = (tls_socket_server){.pair = pair};
    gyre_channel_options options = {.setup = add_server_tls, .handler = &recorder, .arg = self};
    int fd = peer_create_pair(&self->remote, is_tcp);
    assert_ok(gyre_channel_adopt(pair->fixture->loop, fd, &options, &self->channel));
    run_until_idle(pair->fixture);
}

void tls_send_client_output(tls_socket_server *self) {
    size_t size = 0;
    gyre_test_channel_run(self->pair->client.test);
    const char *bytes = gyre_test_channel_output(self->pair->client.test, &size);
    if (size) assert_int_equal(peer_send_bytes(&self->remote, bytes, size), size);
}

size_t tls_receive_server_output(tls_socket_server *self) {
    char bytes[32 << 10];
    ssize_t size = recv(self->remote.fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size > 0) gyre_test_channel_feed(self->pair->client.test, bytes, (size_t)size);
    if (!size || (size < 0 && errno != EAGAIN)) self->remote.end = size ? -errno : PEER_EOF;
    return size > 0 ? (size_t)size : 0;
}

void tls_receive_server_flight(tls_socket_server *self) {
    SSL *client = gyre_tls_native(self->pair->client.channel);
    run_until(self->pair->fixture, (tls_receive_server_output(self), SSL_is_init_finished(client)));
    assert_events(self->pair->client, HANDSHAKE_EVENTS);
}

void tls_socket_server_connect(tls_socket_server *self, tls_pair *pair, bool is_tcp) {
    tls_pair_open(pair);
    tls_socket_server_open(self, pair, is_tcp);
    tls_send_client_output(self);
    tls_receive_server_flight(self);
    tls_send_client_output(self);
    run_until(pair->fixture, self->is_active);
    run_until(pair->fixture, tls_receive_server_output(self)); /* the ticket */
    run_until_idle(pair->fixture);
}

void tls_socket_server_close(tls_socket_server *self) {
    gyre_channel_abort(self->channel, 0);
    gyre_channel_release(self->channel);
    if (self->remote.fd >= 0) peer_close(&self->remote);
}
