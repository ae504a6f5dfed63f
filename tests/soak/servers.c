#include "soak/servers.h"

#include <gyre/http2_server.h>
#include <gyre/migration.h>
#include <unistd.h>

gyre_tls *soak_server_tls;

int soak_add_framing(gyre_channel *channel) {
    return gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LENGTH});
}

static void echo_request(write_request request) {
    message_header header = soak_check_message(gyre_buffer_data(request.payload),
                                               gyre_buffer_size(request.payload), "a server");
    if (header.requests_reset)
        gyre_channel_abort(request.channel, 0);
    else
        soak_send_message(request, (write_mode)header.reply_mode);
}

static void echo_frame(gyre_context *context, gyre_buffer *frame) {
    echo_request((write_request){.channel = gyre_context_channel(context), .payload = frame});
}

static void echo_websocket_message(gyre_context *context, gyre_message *message) {
    echo_request((write_request){gyre_context_channel(context), .is_websocket = true,
                                 .payload = message->data});
}

static int on_added(gyre_context *context) {
    *(void **)gyre_context_state(context) = soak_begin_operation("a server's channel", nullptr);
    return 0;
}

static void on_closed(gyre_context *context, gyre_close_cause, int) {
    soak_complete_operation(*(void **)gyre_context_state(context));
}

static const gyre_handler echo_handler = {.name = "echo",
                                          .state_size = sizeof(void *),
                                          .added = on_added,
                                          .read = echo_frame,
                                          .message = echo_websocket_message,
                                          .closed = on_closed};

static int serve_frames(gyre_channel *channel, void *) {
    int error = soak_add_framing(channel);
    return error ? error : gyre_pipeline_add(channel, &echo_handler, nullptr);
}

static int serve_tls_frames(gyre_channel *channel, void *arg) {
    int error = gyre_tls_add(channel, soak_server_tls, nullptr);
    return error ? error : serve_frames(channel, arg);
}

static void echo_bytes(gyre_context *context, gyre_buffer *data) {
    gyre_context_write_buffer(context, gyre_buffer_retain(data));
}

const gyre_handler soak_byte_echo_handler = {
    .name = "byte-echo", .read = echo_bytes, .migrate = gyre_migration_allow};

static void echo_http_request(void *, gyre_http_exchange *exchange,
                              const gyre_http_message *request) {
    gyre_channel *channel = gyre_http_exchange_channel(exchange);
    if (gyre_http_is(request->method, "CONNECT")) {
        if (!gyre_pipeline_add(channel, &soak_byte_echo_handler, nullptr))
            gyre_http_upgrade(exchange, &(gyre_http_response){});
        return;
    }
    if (request->upgrade.size) {
        gyre_websocket_accept(
            exchange, request,
            &(gyre_websocket_options){.handler = &echo_handler, .compress = true});
        return;
    }
    gyre_buffer *payload = gyre_buffer_copy(gyre_loop_buffers(gyre_channel_loop(channel)),
                                            request->body.data, request->body.size);
    echo_request((write_request){channel, exchange, .payload = payload});
    gyre_buffer_release(payload);
}

static int serve_http(gyre_channel *channel, void *) {
    static gyre_http_service service = {.request = echo_http_request};
    return gyre_http_serve(channel, &service);
}

static int serve_https(gyre_channel *channel, void *arg) {
    int error = gyre_tls_add(channel, soak_server_tls, nullptr);
    return error ? error : serve_http(channel, arg);
}

static int serve_upstream(gyre_channel *channel, void *) {
    static const gyre_handler tracker = {
        .name = "tracker", .state_size = sizeof(void *), .added = on_added, .closed = on_closed};
    static gyre_http_service service = {.head = soak_spawn_echo_fiber};
    int error = gyre_pipeline_add(channel, &tracker, nullptr);
    return error ? error : gyre_http2_serve(channel, &service);
}

static int serve_web(gyre_channel *channel, void *service) {
    /* Small, so that sessions reach both limits. */
    static const gyre_http2_options options = {.max_streams = 32, .initial_window = 65535};
    return gyre_http2_serve_with_options(channel, service, &options);
}

static int serve_tls_web(gyre_channel *channel, void *arg) {
    int error = gyre_tls_add(channel, soak_server_tls, nullptr);
    return error ? error : serve_web(channel, arg);
}

static int pause_until_linked(gyre_channel *channel, void *) {
    gyre_channel_pause(channel);
    return 0;
}

static void link_to_upstream(void *operation_id, gyre_future *connected) {
    gyre_channel *client = soak_complete_operation(operation_id),
                 *upstream = gyre_future_value(connected);
    if (!upstream || gyre_channel_link(client, upstream)) {
        gyre_channel_abort(client, 0);
        if (upstream) gyre_channel_abort(upstream, 0);
    }
    gyre_channel_unhold(client);
}

static int serve_proxy(gyre_channel *client, void *arg) {
    const endpoint_table *endpoints = arg;
    gyre_future *connected = nullptr;
    gyre_client_options options = {gyre_channel_loop(client),
                                   .address = endpoints->addresses[LISTENER_TCP]};
    gyre_channel_pause(client);
    int error = gyre_client_connect(&options, &(gyre_channel_options){.setup = pause_until_linked},
                                    &connected);
    if (error) return error;
    SOAK_CHECK(
        gyre_future_listen(connected, link_to_upstream,
                           soak_begin_operation("a proxy's connect", gyre_channel_hold(client))));
    gyre_future_release(connected);
    return 0;
}

static void echo_datagram(gyre_context *context, gyre_message *message) {
    gyre_buffer *payload = gyre_datagram_data(message->data);
    soak_check_message(gyre_buffer_data(payload), gyre_buffer_size(payload), "the UDP server");
    soak_write_tracked(gyre_context_channel(context),
                       gyre_datagram_reply(message->data, gyre_buffer_keep(payload)));
}

static int serve_datagrams(gyre_channel *channel, void *arg) {
    static const gyre_handler handler = {.name = "datagrams", .message = echo_datagram};
    return gyre_pipeline_add(channel, &handler, arg);
}

void soak_open_udp_server(gyre_loop *loop, char address[GYRE_ADDRESS_TEXT_SIZE]) {
    gyre_address bound;
    SOAK_CHECK(gyre_udp_open(&(gyre_udp_options){loop, .address = "127.0.0.1:0", .bound = &bound},
                             &(gyre_channel_options){.setup = serve_datagrams}, nullptr));
    gyre_address_format(&bound, address);
}

server_set soak_start_servers(endpoint_table *endpoints, gyre_group *group) {
    static int (*const setups[LISTENER_COUNT])(gyre_channel *, void *) = {
        [LISTENER_TCP] = serve_frames,        [LISTENER_UNIX] = serve_frames,
        [LISTENER_TLS] = serve_tls_frames,    [LISTENER_PROXY] = serve_proxy,
        [LISTENER_HTTP] = serve_http,         [LISTENER_HTTPS] = serve_https,
        [LISTENER_UPSTREAM] = serve_upstream, [LISTENER_WEB] = serve_web,
        [LISTENER_WEB_TLS] = serve_tls_web};
    server_set self = {.group = group,
                       .web_service = soak_allocate_zeroed(sizeof *self.web_service)};
    char address[GYRE_ADDRESS_TEXT_SIZE];
    snprintf(address, sizeof address, "unix:@gyre-soak-%d-%s-handover", getpid(), endpoints->name);
    SOAK_CHECK(gyre_handover_new(
        &(gyre_handover_options){gyre_group_next(group), .address = address}, &self.handover));
    for (int i = 0; i < LISTENER_COUNT; i++) {
        if (i == LISTENER_WEB)
            self.router = soak_create_router(
                echo_http_request, endpoints->addresses[LISTENER_UPSTREAM], self.web_service);
        /* A handover identifies listeners by their address text, so each must be distinct. */
        if (i == LISTENER_UNIX)
            snprintf(address, sizeof address, "unix:@gyre-soak-%d-%s", getpid(), endpoints->name);
        else
            snprintf(address, sizeof address, "127.0.0.%d:0", i + 1);
        gyre_server_options options = {group, .address = address, .accept_on_all_loops = i % 2};
        void *arg = i >= LISTENER_WEB ? (void *)self.web_service : endpoints;
        SOAK_CHECK(gyre_handover_server(self.handover, &options,
                                        &(gyre_channel_options){.setup = setups[i], .arg = arg},
                                        &self.servers[i]));
        if (!endpoints->addresses[i][0])
            gyre_address_format(gyre_server_address(self.servers[i]), endpoints->addresses[i]);
    }
    SOAK_CHECK(gyre_handover_ready(self.handover));
    return self;
}

void soak_free_servers(server_set *self) {
    SOAK_CHECK(gyre_group_free(self->group));
    gyre_handover_free(self->handover);
    gyre_web_router_free(self->router);
    free(self->web_service);
    for (int i = 0; i < LISTENER_COUNT; i++) {
        gyre_server_stats stats;
        gyre_server_get_stats(self->servers[i], &stats);
        if (stats.open) soak_fail("a server has open channels after its loops terminated");
        gyre_server_free(self->servers[i]);
    }
}
