/* Chooses a connection's version. The HTTP/1.1 handler follows the detector from the start, so its
 * timeouts and its drain apply until the choice, after which the detector removes itself. */
#include "http2/server/connection.h"
#include "http2/session/options.h"
#include <gyre/http2_server.h>
#include <gyre/migration.h>
#include <gyre/tls.h>
#include <string.h>

/* The start of the connection preface. The method PRI is reserved for it. */
static constexpr char PREFACE_START[] = "PRI ";
static constexpr size_t PREFACE_START_SIZE = sizeof PREFACE_START - 1;

typedef struct {
    const gyre_http_service *service;
    size_t service_size;
    gyre_http2_options options;
    const gyre_handler *http1_handler;
    size_t matched_size;
} version_detector;

static void switch_to_http2(gyre_context *context) {
    const version_detector *self = gyre_context_state(context);
    gyre_channel *channel = gyre_context_channel(context);
    gyre_context *http1 = gyre_pipeline_find(channel, self->http1_handler);
    int error =
        http1 ? gyre__http2_server_replace(http1, self->service, self->service_size, &self->options)
              : 0;
    if (error) gyre_channel_abort(channel, error);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    version_detector *self = gyre_context_state(context);
    size_t size = GYRE__MIN(gyre_buffer_size(data), PREFACE_START_SIZE - self->matched_size);
    bool matches = !memcmp(gyre_buffer_data(data), &PREFACE_START[self->matched_size], size);
    self->matched_size += size;
    if (!matches || self->matched_size == PREFACE_START_SIZE) {
        if (matches) switch_to_http2(context);
        gyre_context_remove(context);
    }
    gyre_context_pass_read(context, data);
}

static void on_event(gyre_context *context, gyre_message *event) {
    if (event->type == &gyre_tls_handshake_type) {
        gyre_channel *channel = gyre_context_channel(context);
        gyre_tls_info info;
        int error = gyre_tls_get_info(channel, &info);
        if (error)
            gyre_channel_abort(channel, error);
        else if (info.protocol && !strcmp(info.protocol, "h2"))
            switch_to_http2(context);
        gyre_context_remove(context);
    }
    gyre_context_pass_event(context, event);
}

static int add_detector(gyre_channel *channel, const gyre_http_service *service,
                        size_t service_size, const gyre_http2_options *options) {
    static const gyre_handler handler = {.name = "HTTP version detector",
                                         .state_size = sizeof(version_detector),
                                         .read = on_read,
                                         .event = on_event,
                                         .migrate = gyre_migration_allow};
    gyre_context *context = nullptr;
    int error =
        gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &handler, nullptr, &context);
    if (error) return error;
    error = gyre_http_serve_sized(channel, service, service_size);
    if (error) {
        gyre_context_remove(context);
        return error;
    }
    *(version_detector *)gyre_context_state(context) = (version_detector){
        .service = service,
        .service_size = service_size,
        .options = *options,
        .http1_handler = gyre_context_handler(gyre_pipeline_next(channel, context))};
    return 0;
}

int gyre_http2_serve_sized(gyre_channel *channel, const gyre_http_service *service,
                           size_t service_size, const gyre_http2_options *options,
                           size_t options_size) {
    gyre__validator validator = {.function = "gyre_http2_serve"};
    gyre_http2_options resolved;
    gyre__http2_resolve_options(&validator, options, options_size, &resolved);
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    if (error) return error;
    /* Without TLS, or after its handshake has started, the connection preface decides. */
    error = gyre_tls_prefer_protocol(channel, "h2", nullptr);
    if (error && error != -ENOENT && error != -EALREADY) return error;
    return add_detector(channel, service, service_size, &resolved);
}
