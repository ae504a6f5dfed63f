/* A chat room. Open http://127.0.0.1:8080/ in two windows.
 *
 * By default, gyre rejects cross-origin WebSocket requests and disconnects a member that reads too
 * slowly. */
#include "support/check.h"
#include "support/server.h"

#include <gyre/websocket.h>

static const unsigned char page_html[] = {
#embed "chat/page.html"
};

/* A channel is removed from the channel group automatically when it closes. */
static int join_room(gyre_context *context) {
    return gyre_channel_group_add(gyre_context_arg(context), gyre_context_channel(context));
}

/* The sender also receives its own message, so all members see the same order. */
static void broadcast_message(gyre_context *context, gyre_message *message) {
    gyre_channel *sender = gyre_context_channel(context);
    if (message->type != &gyre_websocket_text_type) {
        gyre_websocket_close(sender, GYRE_WEBSOCKET_UNSUPPORTED_DATA, "text only");
        return;
    }
    int error = gyre_websocket_broadcast(gyre_context_arg(context), GYRE_WEBSOCKET_TEXT,
                                         gyre_buffer_data(message->data),
                                         gyre_buffer_size(message->data), nullptr);
    if (error) gyre_websocket_close(sender, GYRE_WEBSOCKET_INTERNAL_ERROR, gyre_strerror(error));
}

static void on_request(void *room, gyre_http_exchange *exchange, const gyre_http_message *request) {
    static const gyre_handler member_handler = {
        .name = "chat", .added = join_room, .message = broadcast_message};
    bool is_get = gyre_http_is(request->method, "GET") || gyre_http_is(request->method, "HEAD");
    if (is_get && gyre_http_is(request->path, "/"))
        gyre_http_respond(exchange,
                          &(gyre_http_response){.content_type = "text/html; charset=utf-8",
                                                .body = page_html,
                                                .size = sizeof page_html});
    else if (gyre_http_is(request->path, "/ws"))
        gyre_websocket_accept(exchange, request,
                              &(gyre_websocket_options){.handler = &member_handler,
                                                        .arg = room,
                                                        .max_message = 4096,
                                                        .ping_interval = GYRE_SECONDS(30)});
    else
        gyre_http_respond_text(exchange, 404, "Not Found\n");
}

int main(int argc, char **argv) {
    server_flags flags = parse_server_flags(argc, argv, "Serves a chat room to browsers.", nullptr);
    gyre_group *group = create_group(&flags);
    gyre_channel_group *room;
    exit_on_error(gyre_channel_group_new(gyre_group_next(group), nullptr, &room),
                  "create the room");

    gyre_http_service service = {.request = on_request, .arg = room};
    int status = run_server(group, &flags,
                            &(gyre_channel_options){.setup = gyre_http_serve, .arg = &service});
    gyre_channel_group_free(room);
    return status;
}
