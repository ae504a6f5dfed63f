/* The server's side of the opening handshake. */
#include "websocket/handshake/handshake.h"
#include "websocket/options.h"
#include <gyre/services.h>
#include <string.h>

typedef struct {
    int status;
    const char *body;
} rejection;

static gyre_http_text strip_suffix(gyre_http_text text, const char *suffix) {
    size_t size = strlen(suffix);
    if (text.size >= size && !memcmp(text.data + text.size - size, suffix, size)) text.size -= size;
    return text;
}

/* Ignores the scheme, since a reverse proxy may have terminated TLS. */
static bool origin_matches_host(gyre_http_text origin, gyre_http_text host) {
    const char *separator = memmem(origin.data, origin.size, "://", 3);
    if (!separator) return false;
    gyre_http_text scheme = {origin.data, (size_t)(separator - origin.data)};
    const char *default_port = gyre_http_is_caseless(scheme, "https") ? ":443" : ":80";
    gyre_http_text origin_host = {separator + 3, origin.size - scheme.size - 3};
    origin_host = strip_suffix(origin_host, default_port);
    host = strip_suffix(host, default_port);
    return origin_host.size == host.size && !strncasecmp(origin_host.data, host.data, host.size);
}

static bool is_origin_allowed(const gyre_http_message *request, const char *const *allowed) {
    gyre_http_text origin = gyre__ws_find_unique_field(request->fields, "Origin");
    if (!origin.data) return true;
    for (; allowed && *allowed; allowed++)
        if (!strcmp(*allowed, "*") || gyre_http_is_caseless(origin, *allowed)) return true;
    return origin_matches_host(origin, request->host);
}

static rejection validate_request(const gyre_http_message *request,
                                  const gyre_websocket_options *options) {
    if (!gyre_http_is(request->method, "GET")) return (rejection){405, "A WebSocket needs GET\n"};
    if (!request->upgrade.size || !gyre_http_lists(request->fields, "Upgrade", "websocket"))
        return (rejection){426, "This address is for WebSocket\n"};
    if (!gyre_http_is(gyre__ws_find_unique_field(request->fields, GYRE__WS_VERSION), "13"))
        return (rejection){426, "The WebSocket version must be 13\n"};
    if (!gyre__ws_key_is_valid(gyre__ws_find_unique_field(request->fields, GYRE__WS_KEY)))
        return (rejection){400, GYRE__WS_KEY " is missing or malformed\n"};
    if (!request->host.size) return (rejection){400, "Host is empty\n"};
    if (request->length) return (rejection){400, "A WebSocket handshake has no body\n"};
    if (!is_origin_allowed(request, options->origins))
        return (rejection){403, "This origin is not allowed\n"};
    return (rejection){};
}

static int reject_request(gyre_http_exchange *exchange, rejection reason) {
    static const gyre_http_field allow_fields[] = {{{"Allow", 5}, {"GET", 3}}};
    const gyre_http_field upgrade_fields[] = {GYRE_HTTP_FIELD("Upgrade", "websocket"),
                                              GYRE_HTTP_FIELD(GYRE__WS_VERSION, "13")};
    gyre_http_response response = {.status = reason.status,
                                   .content_type = "text/plain; charset=utf-8",
                                   .body = reason.body,
                                   .size = strlen(reason.body)};
    if (reason.status == 405) response.fields = (gyre_http_fields)GYRE_HTTP_FIELDS(allow_fields);
    if (reason.status == 426) response.fields = (gyre_http_fields)GYRE_HTTP_FIELDS(upgrade_fields);
    int error = gyre_http_respond(exchange, &response);
    return error ? error : GYRE_EUPGRADEREFUSED;
}

static gyre_http_text select_subprotocol(gyre_http_fields fields, const char *const *names) {
    for (; names && *names; names++) {
        gyre__ws_list_iterator offers = {.fields = fields, .name = GYRE__WS_PROTOCOL};
        for (gyre_http_text offer; gyre__ws_next_list_element(&offers, &offer);)
            if (gyre_http_is(offer, *names)) return (gyre_http_text)GYRE_HTTP_TEXT(*names);
    }
    return (gyre_http_text){};
}

/* On failure, nothing has been sent and the pipeline is unchanged. */
static int upgrade_connection(gyre_http_exchange *exchange, gyre_http_fields request_fields,
                              const gyre_websocket_options *options, gyre_context **added) {
    gyre_channel *channel = gyre_http_exchange_channel(exchange);
    char accept_key[GYRE__WS_ACCEPT_KEY_SIZE + 1];
    int error =
        gyre__ws_compute_accept_key(gyre_http_find(request_fields, GYRE__WS_KEY).data, accept_key);
    if (error) return error;
    gyre__ws_settings settings = gyre__ws_settings_from_options(options, false);
    settings.subprotocol = select_subprotocol(request_fields, options->subprotocols);
    gyre__ws_extension_field extensions =
        gyre__ws_deflate_accept_offer(settings.deflate, request_fields, &settings.deflate);
    error = gyre__ws_add_handler(channel, &settings, added);
    if (error) return error;

    const gyre_http_field handshake_fields[] = {
        GYRE_HTTP_FIELD("Upgrade", "websocket"),
        GYRE_HTTP_FIELD(GYRE__WS_ACCEPT, accept_key),
        {GYRE_HTTP_TEXT(GYRE__WS_PROTOCOL), settings.subprotocol},
        GYRE_HTTP_FIELD(GYRE__WS_EXTENSIONS, extensions.text)};
    gyre_http_response response = {};
    gyre_buffer *storage = gyre__ws_join_fields(
        gyre_context_buffers(*added), (gyre_http_fields)GYRE_HTTP_FIELDS(handshake_fields),
        options->fields, &response.fields);
    error = storage ? gyre_http_upgrade(exchange, &response) : -ENOMEM;
    gyre_buffer_release(storage);
    if (error) gyre_context_remove(*added);
    return error;
}

int gyre_websocket_accept_sized(gyre_http_exchange *exchange, const gyre_http_message *request,
                                const gyre_websocket_options *user_options, size_t size,
                                size_t handler_size) {
    gyre_loop *loop = gyre_channel_loop(gyre_http_exchange_channel(exchange));
    gyre_websocket_options options;
    gyre_context *context = nullptr;
    int error =
        gyre__ws_resolve_options(loop, "gyre_websocket_accept", user_options, size, &options);
    if (!error) {
        rejection reason = validate_request(request, &options);
        if (reason.status) return reject_request(exchange, reason);
        error = upgrade_connection(exchange, request->fields, &options, &context);
    }
    if (!error) return gyre__ws_start_input(context, options.handler, handler_size, options.arg);
    reject_request(exchange, (rejection){500, "The WebSocket could not be opened\n"});
    return error;
}
