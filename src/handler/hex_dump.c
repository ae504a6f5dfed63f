#include "util/validator.h"
#include <gyre/file_region.h>
#include <gyre/hex_dump.h>
#include <gyre/migration.h>
#include <gyre/services.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    DEFAULT_MAX_BYTES = 256,
    ROW_BYTES = 16,
    MIN_OFFSET_DIGITS = 4,
    LABEL_SIZE = 64,
    TEXT_SIZE = 256
};

typedef struct {
    char label[LABEL_SIZE];
    size_t max_bytes;
} hex_dump_state;

[[gnu::format(printf, 2, 3)]] static void log_event(gyre_context *context, const char *format,
                                                    ...) {
    const hex_dump_state *dump = gyre_context_state(context);
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    gyre_loop_log(gyre_context_loop(context), GYRE_LOG_INFO, "%s %s", dump->label, text);
}

static char *format_hex(char *position, size_t value, int width) {
    while (width--) *position++ = "0123456789abcdef"[value >> 4 * width & 15];
    return position;
}

/* Avoids printf, which would dominate the cost: rows are nearly all of the output. */
static void log_row(gyre_context *context, const uint8_t *row, size_t offset, size_t size) {
    const hex_dump_state *dump = gyre_context_state(context);
    char text[TEXT_SIZE];
    int width = MIN_OFFSET_DIGITS;
    while (offset >> 4 * (width - 1) > 15) width++;
    char *position =
        stpcpy(format_hex(stpcpy(stpcpy(text, dump->label), "   "), offset, width), "  ");
    memset(position, ' ', 3 * ROW_BYTES);
    for (size_t i = 0; i < size; i++) format_hex(position + 3 * i, row[i], 2);
    position = stpcpy(position + 3 * ROW_BYTES, " |");
    for (size_t i = 0; i < size; i++)
        *position++ = (char)(row[i] >= ' ' && row[i] <= '~' ? row[i] : '.');
    stpcpy(position, "|");
    gyre_loop_log(gyre_context_loop(context), GYRE_LOG_INFO, "%s", text);
}

static void log_bytes(gyre_context *context, const char *operation, const gyre_buffer *buffer) {
    const hex_dump_state *dump = gyre_context_state(context);
    size_t size = gyre_buffer_size(buffer), logged_size = GYRE__MIN(size, dump->max_bytes);
    log_event(context, "%s %zu %s", operation, size, size == 1 ? "byte" : "bytes");
    for (size_t offset = 0; offset < logged_size; offset += ROW_BYTES)
        log_row(context, gyre_buffer_data(buffer) + offset, offset,
                GYRE__MIN(logged_size - offset, ROW_BYTES));
    if (logged_size && logged_size < size) log_event(context, "  and %zu more", size - logged_size);
}

static void log_message(gyre_context *context, const char *operation, gyre_message message) {
    if (message.type == &gyre_buffer_type) {
        log_bytes(context, operation, message.data);
    } else if (message.type == &gyre_file_region_type) {
        const gyre_file_region *region = message.data;
        log_event(context, "%s %" PRIu64 " bytes of a file, from %" PRIu64, operation, region->size,
                  region->offset);
    } else {
        log_event(context, "%s %s", operation, message.type->name);
    }
}

static void on_active(gyre_context *context) {
    log_event(context, "active");
    gyre_context_pass_active(context);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    log_bytes(context, "read", data);
    gyre_context_pass_read(context, data);
}

static void on_message(gyre_context *context, gyre_message *message) {
    log_message(context, "read", *message);
    gyre_context_pass_message(context, message);
}

static void on_input_ended(gyre_context *context) {
    log_event(context, "input ended");
    gyre_context_pass_input_ended(context);
}

static void on_error(gyre_context *context, int error) {
    log_event(context, "error %s", gyre_errname(error));
    gyre_context_pass_error(context, error);
}

static void on_event(gyre_context *context, gyre_message *event) {
    log_event(context, "event %s", event->type->name);
    gyre_context_pass_event(context, event);
}

static void on_writability(gyre_context *context, bool writable) {
    log_event(context, "%s", writable ? "writable" : "not writable");
}

static void on_drain(gyre_context *context) {
    log_event(context, "drain");
}

static void on_closed(gyre_context *context, gyre_close_cause cause, int error) {
    static const char *const causes[] = {
        [GYRE_CLOSED_BY_US] = "us",       [GYRE_CLOSED_BY_EOF] = "EOF",
        [GYRE_CLOSED_BY_RESET] = "reset", [GYRE_CLOSED_BY_TIMEOUT] = "timeout",
        [GYRE_CLOSED_BY_ERROR] = "error",
    };
    log_event(context, "closed by %s%s%s", causes[cause], error ? ": " : "",
              error ? gyre_errname(error) : "");
}

static int on_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    log_message(context, "write", message);
    return gyre_context_write_message(context, message, done, arg);
}

static void on_end_output(gyre_context *context) {
    log_event(context, "output ended");
    gyre_context_pass_end_output(context);
}

static int on_added(gyre_context *context) {
    const gyre_hex_dump_options *options = gyre_context_arg(context);
    gyre_context_set_arg(context, nullptr); /* `options` is on the caller's stack. */
    hex_dump_state *dump = gyre_context_state(context);
    gyre_address peer;
    char address[GYRE_ADDRESS_TEXT_SIZE] = "channel";
    if (!options->label && !gyre_channel_peer_address(gyre_context_channel(context), &peer))
        gyre_address_format(&peer, address);
    snprintf(dump->label, sizeof dump->label, "%.*s", LABEL_SIZE - 1,
             options->label ? options->label : address);
    dump->max_bytes = (size_t)options->max_bytes;
    return 0;
}

static const gyre_handler handler = {
    .name = "hex dump",
    .state_size = sizeof(hex_dump_state),
    .added = on_added,
    .active = on_active,
    .read = on_read,
    .message = on_message,
    .input_ended = on_input_ended,
    .error = on_error,
    .event = on_event,
    .writability = on_writability,
    .drain = on_drain,
    .closed = on_closed,
    .write = on_write,
    .end_output = on_end_output,
    .migrate = gyre_migration_allow,
};

int gyre_hex_dump_add_sized(gyre_channel *channel, const gyre_hex_dump_options *user_options,
                            size_t size, gyre_context **added) {
    gyre__validator validator = {.function = "gyre_hex_dump_add"};
    gyre_hex_dump_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    options.max_bytes =
        gyre__resolve_optional(&validator, "max_bytes", options.max_bytes, DEFAULT_MAX_BYTES, 0);
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    if (error) return error;
    return gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &handler, &options, added);
}
