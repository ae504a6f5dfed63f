/* Sends a notice when a drain begins, and holds the channel until the peer ends its input. */
#include <gyre/handover.h>
#include <gyre/migration.h>

typedef struct {
    const void *notice;
    size_t size;
    bool is_finished; /* the notice was sent, or the input has ended */
} goaway_state;

/* Before `active`, an earlier handler is still in a handshake, and the drain's default rules apply.
 */
static void send_notice_if_draining(gyre_context *context) {
    goaway_state *self = gyre_context_state(context);
    gyre_channel *channel = gyre_context_channel(context);
    if (self->is_finished || !gyre_channel_is_draining(channel) || !gyre_channel_is_open(channel) ||
        !gyre_context_is_active(context))
        return;
    self->is_finished = true;
    gyre_context_hold(context, !gyre_context_write(context, self->notice, self->size));
}

/* Passes `active` on first, since a protocol's greeting must precede the notice. */
static void on_active(gyre_context *context) {
    gyre_context_pass_active(context);
    send_notice_if_draining(context);
}

static void on_input_ended(gyre_context *context) {
    ((goaway_state *)gyre_context_state(context))->is_finished = true;
    gyre_context_hold(context, false);
    gyre_context_pass_input_ended(context);
}

int gyre_goaway_add(gyre_channel *channel, const void *notice, size_t size, gyre_context **added) {
    static const gyre_handler handler = {.name = "goaway",
                                         .state_size = sizeof(goaway_state),
                                         .active = on_active,
                                         .input_ended = on_input_ended,
                                         .drain = send_notice_if_draining,
                                         .migrate = gyre_migration_allow};
    gyre_context *context = nullptr;
    if (!notice && size) return -EINVAL;
    int error =
        gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &handler, nullptr, &context);
    if (error) return error;
    *(goaway_state *)gyre_context_state(context) =
        (goaway_state){notice, size, .is_finished = gyre_channel_input_has_ended(channel)};
    if (added) *added = context;
    send_notice_if_draining(context);
    return 0;
}
