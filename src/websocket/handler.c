#include "websocket/handler.h"

#include "websocket/control_frames.h"
#include "websocket/decoder.h"
#include "websocket/encoder.h"
#include "websocket/input_deadlines.h"
#include <gyre/migration.h>
#include <gyre/websocket.h>

int gyre__ws_update_memory_count(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    const gyre_buffer *payload = self->inbound.payload;
    size_t size = self->deflater.allocated_bytes + self->inflater.allocated_bytes +
                  (payload ? gyre_buffer_size(payload) + gyre_buffer_room(payload) : 0);
    if (size == self->counted_bytes) return 0;
    int error = gyre_context_count_buffered(context, (int64_t)size - (int64_t)self->counted_bytes);
    if (!error) self->counted_bytes = size;
    return error;
}

void gyre__ws_free_input_state(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre_buffer_release(self->inbound.payload);
    self->inbound = (gyre__ws_inbound_message){};
    gyre__ws_inflate_free(&self->inflater);
    gyre__ws_update_memory_count(context);
}

void gyre__ws_free_deflater(gyre_context *context) {
    gyre__ws_deflate_free(&gyre__ws_get_connection(context)->deflater);
    gyre__ws_update_memory_count(context);
}

static int on_added(gyre_context *context) {
    const gyre__ws_settings *settings = gyre_context_arg(context);
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre_context_set_arg(context, nullptr); /* `settings` is temporary. */
    gyre_context_set_half_close_on_drain(context);
    self->limits = settings->limits;
    self->is_client = settings->is_client;
    self->deflater.parameters =
        self->is_client ? settings->deflate.client : settings->deflate.server;
    self->inflater.parameters =
        self->is_client ? settings->deflate.server : settings->deflate.client;
    int error = gyre_decoder_configure(
        context, &(gyre_decoder_options){.decode = gyre__ws_decode, .timeout = GYRE_OFF});
    if (!error && settings->subprotocol.size) {
        self->subprotocol = gyre_buffer_copy(
            gyre_context_buffers(context), settings->subprotocol.data, settings->subprotocol.size);
        error = gyre_buffer_append(self->subprotocol, "", 1);
    }
    if (!error) error = gyre__ws_control_start(context);
    if (error)
        gyre_buffer_release(self->subprotocol);
    else
        gyre_context_pause(context);
    return error;
}

static void on_removed(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre_decoder_removed(context);
    gyre__ws_control_stop(context);
    gyre__ws_input_deadlines_stop(context);
    gyre__ws_free_input_state(context);
    gyre__ws_free_deflater(context);
    gyre_buffer_release(self->subprotocol);
    gyre_buffer_release(self->masking_keys);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    gyre_decoder_read(context, data);
    gyre__ws_input_deadlines_update(context);
}

static void on_resumed(gyre_context *context) {
    gyre_decoder_resumed(context);
    gyre__ws_input_deadlines_update(context);
}

static void on_input_ended(gyre_context *context) {
    gyre__ws_get_connection(context)->has_input_ended = true;
    gyre_decoder_input_ended(context);
    gyre__ws_input_deadlines_update(context);
    gyre__ws_update_drain_hold(context);
    gyre__ws_end_output_if_closed(context);
}

/* After an error from an earlier handler or the transport, the close does not wait for the peer's
 * Close. */
static void on_error(gyre_context *context, int error) {
    bool is_over_budget = error == GYRE_EMEMORYBUDGET;
    if (is_over_budget) {
        gyre__ws_discard_input(context);
        gyre__ws_free_deflater(context);
    }
    gyre__ws_fail(context,
                  is_over_budget ? GYRE_WEBSOCKET_TRY_AGAIN_LATER : GYRE_WEBSOCKET_INTERNAL_ERROR,
                  error);
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    /* `drain_deadline` is null, because a draining channel does not move. */
    gyre_migration_add_memory(migration, self->ping_timer, sizeof *self->ping_timer);
    gyre_migration_add_timer(migration, self->ping_timer);
    gyre_migration_add_memory(migration, self->message_deadline, sizeof *self->message_deadline);
    gyre_migration_add_deadline(migration, self->message_deadline);
    gyre__ws_reply_deadline_add_to_migration(self->reply_deadline, migration);
    return gyre_decoder_migrate(context, migration);
}

static const gyre_handler websocket_handler = {
    .name = "WebSocket",
    .state_size = sizeof(gyre__ws_connection),
    .added = on_added,
    .removed = on_removed,
    .read = on_read,
    .input_ended = on_input_ended,
    .error = on_error,
    .read_complete = gyre__ws_update_drain_hold,
    .drain = gyre__ws_begin_drain,
    .resumed = on_resumed,
    .write = gyre__ws_write,
    .end_output = gyre__ws_end_output,
    .migrate = on_migrate,
};

int gyre__ws_add_handler(gyre_channel *channel, const gyre__ws_settings *settings,
                         gyre_context **added) {
    return gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &websocket_handler,
                                (void *)settings, added);
}

int gyre__ws_start_input(gyre_context *context, const gyre_handler *handler, size_t handler_size,
                         void *arg) {
    int error = handler ? gyre_pipeline_insert_sized(gyre_context_channel(context), GYRE_PLACE_LAST,
                                                     nullptr, handler, handler_size, arg, nullptr)
                        : 0;
    if (error) on_error(context, error);
    gyre_context_resume(context);
    return error;
}

const char *gyre_websocket_subprotocol(gyre_channel *channel) {
    gyre_context *context = gyre_pipeline_find(channel, &websocket_handler);
    const gyre_buffer *name = context ? gyre__ws_get_connection(context)->subprotocol : nullptr;
    return name ? (const char *)gyre_buffer_data(name) : nullptr;
}

int gyre_websocket_close_code(gyre_channel *channel) {
    gyre_context *context = gyre_pipeline_find(channel, &websocket_handler);
    int code = context ? gyre__ws_get_connection(context)->peer_close_code : 0;
    return code ? code : GYRE_WEBSOCKET_NO_CLOSE;
}
