#include "soak/writer.h"

gyre_pool *soak_pool;

/* Ignores errors: a failed write closes the connection, and the client checks whether that was
 * expected. */
static void write_payload(const write_request *self, bool with_completion) {
    const uint8_t *bytes = gyre_buffer_data(self->payload);
    size_t size = gyre_buffer_size(self->payload);
    if (self->exchange)
        gyre_http_respond(
            self->exchange,
            &(gyre_http_response){.content_type = "text/plain", .body = bytes, .size = size});
    else if (with_completion)
        soak_write_tracked(self->channel,
                           gyre_message_of(&gyre_buffer_type, gyre_buffer_retain(self->payload)));
    else if (self->is_websocket)
        gyre_websocket_send(self->channel, GYRE_WEBSOCKET_BINARY, bytes, size);
    else
        gyre_channel_write(self->channel, bytes, size);
}

static int run_deferred_write(void *operation_id, gyre_value *) {
    const write_request *self = soak_get_operation_data(operation_id);
    write_payload(self, gyre_buffer_size(self->payload) % 2);
    return 0;
}

static void on_deferred_write_complete(void *operation_id, gyre_future *) {
    write_request *self = soak_complete_operation(operation_id);
    gyre_buffer_release(self->payload);
    gyre_http_exchange_release(self->exchange);
    gyre_channel_unhold(self->channel);
    free(self);
}

void soak_send_message(write_request request, write_mode mode) {
    if (mode == FROM_CALLBACK || mode == WITH_COMPLETION) {
        write_payload(&request, mode == WITH_COMPLETION);
        return;
    }
    write_request *self = soak_allocate_zeroed(sizeof *self);
    *self =
        (write_request){gyre_channel_hold(request.channel),
                        request.exchange ? gyre_http_exchange_retain(request.exchange) : nullptr,
                        request.is_websocket, gyre_buffer_keep(request.payload)};

    gyre_future *future = nullptr;
    gyre_loop *loop = gyre_channel_loop(self->channel);
    void *operation_id =
        soak_begin_operation(mode == FROM_POOL ? "pool work" : "a scheduled call", self);
    int error =
        mode == FROM_POOL
            ? gyre_pool_submit_keyed(soak_pool, loop, (uintptr_t)self->channel, run_deferred_write,
                                     operation_id, &future)
            : gyre_loop_schedule(loop, GYRE_US(300), run_deferred_write, operation_id, &future);
    if (error == GYRE_ESHUTDOWN) {
        /* Aborts, so that later messages cannot overtake this message. */
        gyre_channel_abort(self->channel, error);
        on_deferred_write_complete(operation_id, nullptr);
        return;
    }
    SOAK_CHECK(error);
    SOAK_CHECK(gyre_future_listen(future, on_deferred_write_complete, operation_id));
    gyre_future_release(future);
}
