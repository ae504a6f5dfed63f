#include <gyre/proxy_protocol.h>

#include "codec/proxy_protocol/parser.h"
#include "util/validator.h"
#include <gyre/deadline.h>
#include <gyre/migration.h>

static constexpr int64_t DEFAULT_TIMEOUT = GYRE_SECONDS(10);

typedef struct {
    gyre_decoder decoder;
    gyre_deadline deadline; /* the decoder's deadline would start only at the first byte */
    int version;
} proxy_state;

static int decode_header(gyre_context *context, gyre_decoder_input *input) {
    const proxy_state *self = input->state;
    gyre__proxy_header header = {};
    bool is_v1 = self->version ? self->version == 1 : input->bytes[0] == 'P';
    int size = (is_v1 ? gyre__proxy_parse_v1 : gyre__proxy_parse_v2)(input, &header);
    if (size <= 0) return size;
    if (gyre_address_get_kind(&header.source) != GYRE_ADDRESS_NONE) {
        int error = gyre_channel_set_addresses(gyre_context_channel(context), &header.source,
                                               &header.destination);
        if (error) return error;
    }
    gyre_context_remove(context);
    gyre_context_pass_active(context);
    return size;
}

static void on_header_deadline(void *arg, int status) {
    if (!status && gyre_channel_is_open(gyre_context_channel(arg)))
        gyre_context_fail(arg, GYRE_EFRAMETIMEOUT);
}

static int init_proxy_state(gyre_context *context, const gyre_proxy_protocol_options *options) {
    proxy_state *self = gyre_context_state(context);
    self->version = options->version;
    gyre_deadline_init(&self->deadline, gyre_context_channel(context), on_header_deadline, context);
    int error = gyre_decoder_configure(
        context, &(gyre_decoder_options){.decode = decode_header, .timeout = GYRE_OFF});
    if (error || options->timeout == GYRE_FOREVER) return error;
    return gyre_deadline_start(&self->deadline, options->timeout);
}

static void on_removed(gyre_context *context) {
    gyre_deadline_stop(&((proxy_state *)gyre_context_state(context))->deadline);
    gyre_decoder_removed(context);
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    proxy_state *self = gyre_context_state(context);
    gyre_migration_add_deadline(migration, &self->deadline);
    return gyre_decoder_migrate(context, migration);
}

/* decode_header passes `active` on after the header. */
static void suppress_active(gyre_context *) {
}

/* An end of input before the first byte closes the channel cleanly. The later handlers were never
 * active, so the event is not passed on. */
static void on_input_ended(gyre_context *context) {
    if (gyre_decoder_is_idle(context))
        gyre_channel_close(gyre_context_channel(context));
    else
        gyre_decoder_input_ended(context);
}

int gyre_proxy_protocol_add_sized(gyre_channel *channel,
                                  const gyre_proxy_protocol_options *user_options, size_t size) {
    static const gyre_handler handler = {.name = "PROXY protocol",
                                         .state_size = sizeof(proxy_state),
                                         .removed = on_removed,
                                         .active = suppress_active,
                                         .read = gyre_decoder_read,
                                         .input_ended = on_input_ended,
                                         .drain = gyre_decoder_drain,
                                         .resumed = gyre_decoder_resumed,
                                         .migrate = on_migrate};
    gyre__validator validator = {.function = "gyre_proxy_protocol_add"};
    gyre_proxy_protocol_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    GYRE__RESOLVE_LIMIT(&validator, &options, timeout, DEFAULT_TIMEOUT);
    gyre__validate_range(&validator, "version", options.version, 0, 2, "");
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    if (error) return error;
    gyre_context *context = nullptr;
    error = gyre_pipeline_insert(channel, GYRE_PLACE_FIRST, nullptr, &handler, nullptr, &context);
    if (error) return error;
    error = init_proxy_state(context, &options);
    if (error) gyre_context_remove(context);
    return error;
}
