/* gyre-bench-web: the servers that need the optional libraries. Each runs one loop on a loopback
 * port until SIGTERM or SIGINT. */
#include "servers.h"
#include "support/check.h"
#include "support/server.h"

#include <gyre/tls.h>
#include <gyre/websocket.h>
#include <string.h>

static char bulk_body[1 << 20];

static void on_https_request(void *, gyre_http_exchange *exchange,
                             const gyre_http_message *request) {
    if (!gyre_http_is(request->path, "/bulk")) {
        gyre_http_respond_text(exchange, 200, "Hello, World!");
        return;
    }
    send_without_copy(exchange, bulk_body, sizeof bulk_body);
}

static int set_up_https(gyre_channel *channel, void *tls) {
    static gyre_http_service service = {.request = on_https_request};
    int error = gyre_tls_add(channel, tls, nullptr);
    return error ? error : gyre_http_serve(channel, &service);
}

static int serve_https(const server_flags *flags, const char *pem_file) {
    /* Memory that was never written maps the one zero page, which is always in the cache. */
    memset(bulk_body, 'x', sizeof bulk_body);
    gyre_tls *tls;
    const gyre_tls_options options = {.identity.certificate_file = pem_file};
    exit_on_error(gyre_tls_server_new(&options, &tls), "set up TLS");
    int status = run_server(create_group(flags), flags,
                            &(gyre_channel_options){.setup = set_up_https, .arg = tls});
    gyre_tls_release(tls);
    return status;
}

static void echo_message(gyre_context *context, gyre_message *message) {
    gyre_websocket_send_buffer(gyre_context_channel(context), GYRE_WEBSOCKET_BINARY,
                               gyre_buffer_retain(message->data));
}

static int add_to_group(gyre_context *context) {
    return gyre_channel_group_add(gyre_context_arg(context), gyre_context_channel(context));
}

static void broadcast_message(gyre_context *context, gyre_message *message) {
    exit_on_error(gyre_websocket_broadcast(gyre_context_arg(context), GYRE_WEBSOCKET_BINARY,
                                           gyre_buffer_data(message->data),
                                           gyre_buffer_size(message->data), nullptr),
                  "broadcast");
}

static void accept_upgrade(void *options, gyre_http_exchange *exchange,
                           const gyre_http_message *request) {
    gyre_websocket_accept(exchange, request, options);
}

static int serve_websocket(const server_flags *flags, const gyre_handler *handler) {
    gyre_group *group = create_group(flags);
    gyre_channel_group *members;
    exit_on_error(gyre_channel_group_new(gyre_group_next(group), nullptr, &members),
                  "create a channel group");
    gyre_websocket_options options = {.handler = handler, .arg = members};
    gyre_http_service service = {.request = accept_upgrade, .arg = &options};
    int status = run_server(group, flags,
                            &(gyre_channel_options){.setup = gyre_http_serve, .arg = &service});
    gyre_channel_group_free(members);
    return status;
}

int main(int argc, char **argv) {
    static const gyre_handler echo = {.name = "echo", .message = echo_message};
    static const gyre_handler broadcast = {
        .name = "broadcast", .added = add_to_group, .message = broadcast_message};
    if (argc >= 3) {
        const server_flags flags = {.host = "127.0.0.1",
                                    .port = parse_number("PORT", argv[argc - 1], 0, UINT16_MAX),
                                    .threads = 1};
        if (argc == 4 && strcmp(argv[1], "https") == 0) return serve_https(&flags, argv[2]);
        if (argc == 3 && strcmp(argv[1], "ws_echo") == 0) return serve_websocket(&flags, &echo);
        if (argc == 3 && strcmp(argv[1], "ws_broadcast") == 0)
            return serve_websocket(&flags, &broadcast);
    }
    exit_with_error(
        2, "expected the arguments https PEM_FILE PORT, ws_echo PORT or ws_broadcast PORT");
}
