/* gyre_channel_forward: a temporary handler that pauses its channel while the outbound channel
 * connects, and then links the two. */
#include "util/validator.h"
#include <gyre/future.h>
#include <gyre/link.h>
#include <gyre/pipeline.h>
#include <gyre/services.h>
#include <string.h>

typedef struct {
    gyre_client_options client_options; /* its addresses point into `address_texts` */
    gyre_channel_options options;
    size_t handler_size; /* the caller's sizeof(gyre_handler) */
    char address_texts[2][GYRE_ADDRESS_TEXT_SIZE];
    gyre_future *connect_future;
    bool has_started;
} forward_state;

static forward_state *get_state(gyre_context *context) {
    return gyre_context_state(context);
}

static void fail_connect(gyre_context *context, int error) {
    gyre_loop_log_limited(gyre_context_loop(context), GYRE_LOG_WARNING, "cannot reach %s: %s",
                          get_state(context)->client_options.address, gyre_strerror(error));
    gyre_channel_abort(gyre_context_channel(context), error);
}

static void on_connected(void *context, gyre_future *connect_future) {
    int error = gyre_future_status(connect_future);
    /* A closing channel cannot be linked, and an abort would discard its remaining output. */
    if (error && gyre_channel_is_open(gyre_context_channel(context)))
        fail_connect(context, error);
    else
        gyre_context_remove(context);
}

/* Links in `setup` and not in on_connected, so that no early input from the server is dropped. */
static int set_up_outbound(gyre_channel *outbound, void *context) {
    gyre_channel *channel = gyre_context_channel(context);
    const forward_state *self = get_state(context);
    int error = gyre_pipeline_set_up_sized(outbound, &self->options, self->handler_size);
    return error ? error : gyre_channel_link(channel, outbound);
}

static int prepare_outbound_socket(int fd, void *context) {
    const gyre_channel_options *options = &get_state(context)->options;
    return options->prepare_socket ? options->prepare_socket(fd, options->arg) : 0;
}

static void start_connect(gyre_context *context) {
    forward_state *self = get_state(context);
    if (self->has_started) return;
    self->has_started = true;
    gyre_channel_options options = self->options;
    options.setup = set_up_outbound;
    options.handler = nullptr;
    options.prepare_socket = prepare_outbound_socket;
    options.arg = context;
    gyre_context_pause(context);
    int error = gyre_client_connect(&self->client_options, &options, &self->connect_future);
    if (error) {
        fail_connect(context, error);
        return;
    }
    gyre_context_hold(context, true);
    /* Adding the first listener cannot fail. */
    gyre_future_listen(self->connect_future, on_connected, context);
}

static void on_active(gyre_context *context) {
    start_connect(context);
    gyre_context_pass_active(context);
}

static void on_removed(gyre_context *context) {
    gyre_future *connect_future = get_state(context)->connect_future;
    if (!connect_future) return;
    gyre_future_unlisten(connect_future, on_connected, context);
    gyre_future_cancel(connect_future);
    gyre_future_release(connect_future);
}

static const gyre_handler forward_handler = {.name = "forward",
                                             .state_size = sizeof(forward_state),
                                             .removed = on_removed,
                                             .active = on_active};

/* Validates `*text`, copies it to `copy`, and points `*text` at the copy. */
static int copy_address(gyre_loop *loop, const char **text, char copy[GYRE_ADDRESS_TEXT_SIZE]) {
    gyre_address address;
    const char *reason = "the address is NULL";
    if (!*text || gyre_address_parse(&address, *text, &reason)) {
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR, "gyre_channel_forward: invalid address: %s",
                              reason);
        return GYRE_EADDRESS;
    }
    size_t size = strlen(*text) + 1;
    /* A valid address is this long only with surrounding whitespace. */
    *text = size > GYRE_ADDRESS_TEXT_SIZE ? gyre_address_format(&address, copy)
                                          : memcpy(copy, *text, size);
    return 0;
}

static int copy_options(gyre_context *context, const gyre_client_options *client_options,
                        size_t client_options_size, const gyre_channel_options *options,
                        size_t options_size, size_t handler_size) {
    forward_state *self = get_state(context);
    gyre_loop *loop = gyre_context_loop(context);
    gyre__validator validator = {.function = "gyre_channel_forward"};
    gyre__copy_options(&validator, &self->client_options, sizeof self->client_options,
                       client_options, client_options_size);
    gyre__copy_options(&validator, &self->options, sizeof self->options, options, options_size);
    if (self->client_options.loop && self->client_options.loop != loop)
        gyre__validator_fail(&validator,
                             "loop is another loop; expected NULL or the channel's loop");
    int error = gyre__validator_report(&validator, loop);
    if (error) return error;
    self->client_options.loop = loop;
    self->handler_size = handler_size;
    error = copy_address(loop, &self->client_options.address, self->address_texts[0]);
    if (error || !self->client_options.local_address) return error;
    return copy_address(loop, &self->client_options.local_address, self->address_texts[1]);
}

int gyre_channel_forward_sized(gyre_channel *channel, const gyre_client_options *client_options,
                               size_t client_options_size, const gyre_channel_options *options,
                               size_t options_size, size_t handler_size) {
    gyre_context *context = nullptr;
    int error = gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &forward_handler, nullptr,
                                     &context);
    if (error) return error;
    error = copy_options(context, client_options, client_options_size, options, options_size,
                         handler_size);
    if (error) {
        gyre_context_remove(context);
        return error;
    }
    /* Tests the channel and not `context`, since an earlier handler may never pass `active` on. */
    if (gyre_channel_is_active(channel)) start_connect(context);
    return 0;
}
