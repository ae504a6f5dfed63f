#include "testing/channel/recorder.h"

#include <stdio.h>
#include <string.h>

/* If a handler was added after `context`, moves the recorder to the end of the pipeline and returns
 * true. The caller must then pass its event on instead of recording it. */
static bool move_last_if_needed(gyre_context *context) {
    gyre_channel *channel = gyre_context_channel(context);
    if (!gyre_pipeline_next(channel, context)) return false;
    int error = gyre__recorder_add(gyre_context_arg(context), channel);
    if (error) gyre_channel_abort(channel, error);
    gyre_context_remove(context);
    return true;
}

static void append_text(gyre_context *context, const char *text) {
    gyre__recorder *self = gyre_context_arg(context);
    int error =
        gyre_buffer_append(gyre__capture_buffer_get_pending(&self->event_log), text, strlen(text));
    if (error) gyre_channel_abort(gyre_context_channel(context), error);
}

static void append_line(gyre_context *context, const char *prefix, const char *detail) {
    ((gyre__recorder *)gyre_context_arg(context))->is_last_line_a_read = false;
    append_text(context, prefix);
    append_text(context, detail);
    append_text(context, "\n");
}

static void append_message(gyre_context *context, const char *prefix, const gyre_message *message) {
    gyre__recorder *self = gyre_context_arg(context);
    self->is_last_line_a_read = false;
    if (self->describe && gyre__capture_buffer_get_pending(&self->event_log))
        self->describe(self->event_log.pending, message);
    else
        append_line(context, prefix, message->type->name);
}

static void append_read(gyre_context *context, const uint8_t *bytes, size_t size) {
    gyre__recorder *self = gyre_context_arg(context);
    gyre_buffer *text = self->event_log.pending;
    if (self->join_reads && self->is_last_line_a_read && text)
        gyre_buffer_narrow(text, 0, gyre_buffer_size(text) - 1);
    else
        append_text(context, "read ");
    for (size_t i = 0; i < size; i++) {
        char escaped[sizeof "\\xff"] = {(char)bytes[i]};
        if (bytes[i] < ' ' || bytes[i] > '~' || bytes[i] == '\\')
            snprintf(escaped, sizeof escaped, "\\x%02x", bytes[i]);
        append_text(context, escaped);
    }
    append_text(context, "\n");
    self->is_last_line_a_read = true;
}

static void on_active(gyre_context *context) {
    if (!move_last_if_needed(context)) append_line(context, "active", "");
    gyre_context_pass_active(context);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    if (move_last_if_needed(context))
        gyre_context_pass_read(context, data);
    else
        append_read(context, gyre_buffer_data(data), gyre_buffer_size(data));
}

static void on_message(gyre_context *context, gyre_message *message) {
    if (move_last_if_needed(context))
        gyre_context_pass_message(context, message);
    else
        append_message(context, "message ", message);
}

static void on_event(gyre_context *context, gyre_message *event) {
    if (move_last_if_needed(context))
        gyre_context_pass_event(context, event);
    else
        append_message(context, "event ", event);
}

static void on_input_ended(gyre_context *context) {
    if (!move_last_if_needed(context)) append_line(context, "input ended", "");
    gyre_context_pass_input_ended(context);
}

static void on_error(gyre_context *context, int error) {
    if (!move_last_if_needed(context)) append_line(context, "error ", gyre_errname(error));
    gyre_context_pass_error(context, error);
}

static const gyre_handler recorder_handler = {.name = "recorder",
                                              .active = on_active,
                                              .read = on_read,
                                              .message = on_message,
                                              .event = on_event,
                                              .input_ended = on_input_ended,
                                              .error = on_error};

int gyre__recorder_add(gyre__recorder *recorder, gyre_channel *channel) {
    return gyre_pipeline_add(channel, &recorder_handler, recorder);
}

void gyre__recorder_move_last(gyre_channel *channel) {
    gyre_context *context = gyre_pipeline_find(channel, &recorder_handler);
    if (context) move_last_if_needed(context);
}
