#include "codec/framing/framing.h"

static const gyre_handler *resolve_framing(gyre__validator *validator, gyre_framing *framing) {
    gyre__validate_range(validator, "kind", framing->kind, GYRE_FRAMING_LINE, GYRE_FRAMING_FIXED,
                         " (a gyre_framing_kind)");
    return framing->kind == GYRE_FRAMING_LINE || framing->kind == GYRE_FRAMING_DELIMITER
               ? gyre__delimiter_based_resolve(validator, framing)
               : gyre__length_based_resolve(validator, framing);
}

int gyre_framing_insert_sized(gyre_channel *channel, gyre_place place, gyre_context *anchor,
                              const gyre_framing *user_framing, size_t size, gyre_context **added) {
    gyre__validator validator = {.function = "gyre_framing_insert"};
    gyre_framing framing;
    gyre__copy_options(&validator, &framing, sizeof framing, user_framing, size);
    const gyre_handler *handler = resolve_framing(&validator, &framing);
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    if (error) return error;
    return gyre_pipeline_insert(channel, place, anchor, handler, &framing, added);
}
