/* Validation and defaults of gyre_websocket_options. */
#pragma once

#include "websocket/handler.h"
#include <gyre/websocket.h>

/* Copies and validates `user_options`, and applies the defaults. Returns 0, or -EINVAL with a log
 * line that names `function`. */
[[nodiscard]] int gyre__ws_resolve_options(gyre_loop *loop, const char *function,
                                           const gyre_websocket_options *user_options, size_t size,
                                           gyre_websocket_options *options);

/* Returns the settings before the handshake, in which `deflate` has the requested parameters.
 * `options` must be resolved. */
gyre__ws_settings gyre__ws_settings_from_options(const gyre_websocket_options *options,
                                                 bool is_client);
