/* A stream's writes, half-close and close. They take effect in the order of their calls. */
#include "fiber/stream/stream.h"

#include "util/formatted_text.h"
#include "util/math.h"
#include <stdarg.h>
#include <stdio.h>

static constexpr size_t MAX_PART_SIZE = 64 << 10;

/* An entry of the stream's `writers`, on the stack of its fiber. */
typedef struct {
    gyre__list link; /* zeroed until the writer has to wait */
    gyre__fiber *fiber;
} stream_writer;

void gyre__stream_wake_writer(gyre_stream *stream) {
    if (!gyre__list_is_empty(&stream->writers))
        gyre__fiber_wake(GYRE__CONTAINER(stream->writers.next, stream_writer, link)->fiber);
}

void gyre__stream_end_output(gyre_stream *stream, int error) {
    if (!stream->output_error) stream->output_error = error;
    GYRE__LIST_EACH (link, &stream->writers)
        gyre__fiber_wake(GYRE__CONTAINER(link, stream_writer, link)->fiber);
}

static GYRE__SLOW_PATH int suspend_writer(gyre_stream *stream, stream_writer *writer) {
    if (!gyre__list_is_linked(&writer->link)) {
        gyre__list_append(&stream->writers, &writer->link);
        gyre__stream_update_drain(stream);
    }
    return gyre__fiber_suspend(writer->fiber);
}

/* Waits until no other writer is ahead, and, if `needs_space`, until the stream is writable. */
static inline int wait_for_turn(gyre_stream *stream, stream_writer *writer, bool needs_space) {
    for (;;) {
        if (GYRE__UNLIKELY(stream->output_error)) return stream->output_error;
        bool is_first =
            gyre__list_is_empty(&stream->writers) || stream->writers.next == &writer->link;
        if (GYRE__LIKELY(is_first && (!needs_space || stream->ops->is_writable(stream)))) return 0;
        int error = suspend_writer(stream, writer);
        if (error) return error;
    }
}

static inline int begin_write(gyre_stream *stream, const char *function, stream_writer *writer,
                              bool needs_space) {
    int error = gyre__stream_begin_wait(stream, function, &writer->fiber);
    return error ? error : wait_for_turn(stream, writer, needs_space);
}

/* Returns `error`. */
static inline int finish_write(gyre_stream *stream, stream_writer *writer, int error) {
    if (GYRE__UNLIKELY(gyre__list_is_linked(&writer->link))) {
        gyre__list_remove(&writer->link);
        gyre__stream_wake_writer(stream);
        gyre__stream_update_drain(stream);
    } else if (GYRE__LIKELY(writer->fiber)) {
        gyre__fiber_use_slice(writer->fiber);
    }
    return error;
}

static inline int write_part(gyre_stream *stream, gyre__fiber *fiber, const void *bytes,
                             size_t size) {
    gyre__fiber_forbid_waits(fiber);
    int error = stream->ops->write(stream, bytes, size);
    gyre__fiber_allow_waits(fiber);
    return error;
}

static int write_in_parts(gyre_stream *stream, stream_writer *writer, const uint8_t *bytes,
                          size_t size) {
    for (;;) {
        size_t part_size = GYRE__MIN(size, MAX_PART_SIZE);
        int error = write_part(stream, writer->fiber, bytes, part_size);
        bytes += part_size;
        size -= part_size;
        if (error || !size) return error;
        error = wait_for_turn(stream, writer, true);
        if (!error) continue;
        /* The peer must not take the parts that it has for the whole. */
        if (!stream->output_error) stream->ops->abort(stream, error);
        return error;
    }
}

static inline int write_bytes(gyre_stream *stream, const char *function, const void *bytes,
                              size_t size) {
    stream_writer writer = {};
    int error = begin_write(stream, function, &writer, true);
    if (!error)
        error = size > MAX_PART_SIZE && stream->ops->can_split_write(stream)
                    ? write_in_parts(stream, &writer, bytes, size)
                    : write_part(stream, writer.fiber, bytes, size);
    return finish_write(stream, &writer, error);
}

int gyre_stream_write(gyre_stream *stream, const void *bytes, size_t size) {
    return write_bytes(stream, __func__, bytes, size);
}

int gyre_stream_write_format(gyre_stream *stream, const char *format, ...) {
    gyre__formatted_text text;
    va_list arguments;
    va_start(arguments, format);
    int error = gyre__format_text(&text, stream->input.pool, format, arguments);
    va_end(arguments);
    if (error) return error;
    error = write_bytes(stream, __func__, text.data, text.size);
    gyre__formatted_text_destroy(&text);
    return error;
}

int gyre_stream_write_message(gyre_stream *stream, gyre_message message) {
    stream_writer writer = {};
    int error = begin_write(stream, __func__, &writer, true);
    if (error) {
        gyre_message_destroy(message);
    } else {
        gyre__fiber_forbid_waits(writer.fiber);
        error = stream->ops->write_message(stream, message);
        gyre__fiber_allow_waits(writer.fiber);
    }
    return finish_write(stream, &writer, error);
}

int gyre_stream_end_output(gyre_stream *stream) {
    stream_writer writer = {};
    int error = begin_write(stream, __func__, &writer, false);
    if (!error) {
        gyre__fiber_forbid_waits(writer.fiber);
        error = stream->ops->end_output(stream);
        gyre__fiber_allow_waits(writer.fiber);
    }
    return finish_write(stream, &writer, error);
}

int gyre_stream_close(gyre_stream *stream) {
    if (!stream->ops->close) return gyre_stream_end_output(stream);
    stream_writer writer = {};
    int error = begin_write(stream, __func__, &writer, false);
    if (!writer.fiber) return error;
    gyre__fiber_forbid_waits(writer.fiber);
    stream->ops->close(stream);
    gyre__fiber_allow_waits(writer.fiber);
    error = 0;
    while (!error && !stream->is_closed) error = suspend_writer(stream, &writer);
    return finish_write(stream, &writer, stream->is_closed ? stream->close_error : error);
}
