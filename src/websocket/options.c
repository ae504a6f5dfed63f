#include "websocket/options.h"

#include "util/validator.h"
#include <string.h>

static constexpr int64_t DEFAULT_MAX_MESSAGE = 16 << 20;
static constexpr int64_t DEFAULT_HANDSHAKE_TIMEOUT = GYRE_SECONDS(30);
static constexpr int64_t DEFAULT_CLOSE_TIMEOUT = GYRE_SECONDS(5);
static constexpr int64_t DEFAULT_MESSAGE_TIMEOUT = GYRE_SECONDS(60);

static bool is_token(const char *text) {
    const char *position = text;
    while (*position > ' ' && *position <= '~' && !strchr("\"(),/:;<=>?@[\\]{}", *position))
        position++;
    return position != text && !*position;
}

static void validate_subprotocols(gyre__validator *validator, const char *const *names) {
    for (size_t i = 0; names && names[i]; i++)
        if (!is_token(names[i]))
            gyre__validator_fail(
                validator, "subprotocols[%zu] is \"%.100s\"; expected an HTTP token", i, names[i]);
}

int gyre__ws_resolve_options(gyre_loop *loop, const char *function,
                             const gyre_websocket_options *user_options, size_t size,
                             gyre_websocket_options *options) {
    gyre__validator validator = {.function = function};
    gyre__copy_options(&validator, options, sizeof *options, user_options, size);
    validate_subprotocols(&validator, options->subprotocols);
    GYRE__RESOLVE_LIMIT(&validator, options, max_message, DEFAULT_MAX_MESSAGE);
    GYRE__RESOLVE_TIMEOUT(&validator, options, handshake_timeout, DEFAULT_HANDSHAKE_TIMEOUT);
    GYRE__RESOLVE_TIMEOUT(&validator, options, close_timeout, DEFAULT_CLOSE_TIMEOUT);
    GYRE__RESOLVE_TIMEOUT(&validator, options, message_timeout, DEFAULT_MESSAGE_TIMEOUT);
    options->ping_interval =
        gyre__resolve_optional(&validator, "ping_interval", options->ping_interval, GYRE_OFF, 0);
    GYRE__RESOLVE_OPTION(&validator, options, window_bits, GYRE__WS_MAX_WINDOW_BITS,
                         GYRE__WS_MIN_WINDOW_BITS, GYRE__WS_MAX_WINDOW_BITS);
    GYRE__RESOLVE_OPTION(&validator, options, peer_window_bits, GYRE__WS_MAX_WINDOW_BITS,
                         GYRE__WS_MIN_WINDOW_BITS, GYRE__WS_MAX_WINDOW_BITS);
    return gyre__validator_report(&validator, loop);
}

gyre__ws_settings gyre__ws_settings_from_options(const gyre_websocket_options *options,
                                                 bool is_client) {
    gyre__ws_settings settings = {.limits = {options->max_message, options->close_timeout,
                                             options->ping_interval, options->message_timeout},
                                  .is_client = is_client};
    if (!options->compress) return settings;
    gyre__ws_deflate_direction local = {(uint8_t)options->window_bits,
                                        options->no_context_takeover};
    gyre__ws_deflate_direction peer = {(uint8_t)options->peer_window_bits,
                                       options->peer_no_context_takeover};
    settings.deflate = is_client ? (gyre__ws_deflate_parameters){peer, local}
                                 : (gyre__ws_deflate_parameters){local, peer};
    return settings;
}
