/* The constructor, and the choice of a version for each connection. */
#include "http2/client/connection.h"
#include "http2/session/options.h"
#include <gyre/http2_client.h>
#include <gyre/loop.h>
#include <gyre/tls.h>
#include <string.h>

typedef gyre__http2_client_settings client_settings;

/* A channel that has no TLS handler yet gets one later, or fails with GYRE_ETLSREQUIRED. */
static int offer_protocols(void *, gyre_channel *channel, bool requires_http1) {
    int error = requires_http1 ? gyre_tls_prefer_protocol(channel, "http/1.1", nullptr)
                               : gyre_tls_prefer_protocol(channel, "h2", "http/1.1");
    return error == -ENOENT ? 0 : error;
}

static int accept_connection(void *context, gyre_channel *channel, gyre_http_connection *connection,
                             const gyre_url *url, const gyre_http_limits *limits) {
    gyre_tls_info info = {};
    int error = url->secure ? gyre_tls_get_info(channel, &info) : 0;
    if (error && error != -ENOENT) return error;
    if (url->secure && !(info.protocol && strcmp(info.protocol, "h2") == 0)) return 0;
    error = gyre__http2_client_add_handler(channel, connection, context, limits);
    return error ? error : 1;
}

static void free_settings(void *context) {
    client_settings *settings = context;
    gyre_buffer_pool_free(settings->pool, settings, sizeof *settings);
}

int gyre_http2_client_new_sized(const gyre_http_client_options *options, size_t size,
                                const gyre_http2_client_options *user_http2, size_t http2_size,
                                size_t connection_size, gyre_http_client **client) {
    gyre_http_client *self;
    int error = gyre_http_client_new_sized(options, size, &self);
    if (error) return error;
    gyre_loop *loop = gyre_http_client_loop(self);
    gyre__validator validator = {.function = "gyre_http2_client_new"};
    gyre_http2_client_options http2;
    gyre__copy_options(&validator, &http2, sizeof http2, user_http2, http2_size);
    GYRE__RESOLVE_LIMIT(&validator, &http2, ping_timeout, GYRE_SECONDS(15));
    client_settings resolved = {.pool = gyre_loop_buffers(loop),
                                .ping_timeout = http2.ping_timeout};
    gyre__http2_resolve_options(&validator, http2.connection, connection_size,
                                &resolved.connection);
    error = gyre__validator_report(&validator, loop);
    client_settings *settings =
        error ? nullptr : gyre_buffer_pool_allocate(resolved.pool, sizeof *settings);
    if (!settings) {
        gyre_http_client_free(self);
        return error ? error : -ENOMEM;
    }
    *settings = resolved;
    gyre_http_client_set_protocol(
        self, &(gyre_http_client_protocol){.offer = offer_protocols,
                                           .accept = accept_connection,
                                           .release = free_settings,
                                           .context = settings,
                                           .has_prior_knowledge = http2.prior_knowledge});
    *client = self;
    return 0;
}
