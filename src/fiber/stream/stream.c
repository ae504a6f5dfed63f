/* A stream's input events, and the functions that do not wait. */
#include "fiber/stream/stream.h"

#include "util/validator.h"
#include <gyre/loop.h>
#include <gyre/services.h>
#include <stdlib.h>

void gyre__stream_update_input(gyre_stream *stream) {
    size_t size = stream->input.memory_size;
    if (size != stream->counted_bytes) {
        int64_t change = (int64_t)(size - stream->counted_bytes);
        stream->counted_bytes = size;
        stream->ops->count_buffered(stream, change);
    }
    /* In a drain only a waiting reader resumes, or a fast peer would keep the stream busy. */
    bool should_pause =
        !stream->is_reader_waiting && !stream->is_discarding_input &&
        (stream->is_paused ? size > GYRE__STREAM_MAX_READ_AHEAD / 2 || stream->is_draining
                           : size >= GYRE__STREAM_MAX_READ_AHEAD);
    if (should_pause == stream->is_paused) return;
    stream->is_paused = should_pause;
    stream->ops->set_paused(stream, should_pause);
}

static void run_reader(gyre_stream *stream) {
    stream->has_timed_out = false;
    if (!stream->is_reader_waiting) return;
    stream->is_reader_waiting = false;
    gyre__stream_update_drain(stream);
    gyre__fiber_run_now(stream->reader);
}

static void wake_reader(gyre_stream *stream) {
    if (!stream->is_reader_waiting) return;
    stream->is_reader_waiting = false;
    gyre__stream_update_drain(stream);
    gyre__fiber_wake(stream->reader);
}

void gyre__stream_deliver(gyre_stream *stream, gyre_message *message) {
    int error = 0;
    if (GYRE__LIKELY(stream->is_reader_waiting && !stream->input.first)) {
        gyre__input_entry entry;
        gyre__input_queue_borrow(&stream->input, &entry, message);
        run_reader(stream);
        if (GYRE__LIKELY(!stream->input.first)) return;
        error = gyre__input_queue_end_borrow(&stream->input);
    } else if (!stream->is_discarding_input) {
        error = gyre__input_queue_push(&stream->input, message,
                                       stream->is_reader_waiting && stream->is_reading_bytes);
        if (!error) run_reader(stream);
    }
    if (error) {
        gyre__stream_discard_input(stream, error);
        stream->ops->abort(stream, error);
    }
    gyre__stream_update_input(stream);
}

void gyre__stream_deliver_eof(gyre_stream *stream) {
    if (!stream->input_error) stream->input_error = GYRE_EEOF;
    run_reader(stream);
}

void gyre__stream_end_input(gyre_stream *stream, int error) {
    if (!stream->input_error) stream->input_error = error;
    wake_reader(stream);
}

void gyre__stream_discard_input(gyre_stream *stream, int error) {
    stream->is_discarding_input = true;
    stream->input_error = error;
    gyre__input_queue_clear(&stream->input);
    wake_reader(stream);
    gyre__stream_update_input(stream);
}

void gyre__stream_stop(gyre_stream *stream) {
    if (GYRE__UNLIKELY(stream->reader || !gyre__list_is_empty(&stream->writers))) {
        gyre_loop_log(stream->loop, GYRE_LOG_ERROR,
                      "a stream was freed, or its function returned, while a fiber waits in it");
        abort();
    }
    if (stream->has_deadline) gyre_deadline_stop(stream->deadline);
    stream->is_discarding_input = true;
    if (stream->input.first || stream->is_paused) gyre__stream_discard_input(stream, GYRE_ECLOSED);
}

int gyre__stream_report_wrong_thread(const gyre_stream *stream, const char *function) {
    gyre_loop_log(stream->loop, GYRE_LOG_ERROR,
                  "%s was called on another thread than that of the stream's loop", function);
    return GYRE_EWRONGTHREAD;
}

/* The deadline keeps running between reads, because restarting it is cheaper than stopping it. */
static void on_read_deadline(void *arg, int status) {
    gyre_stream *stream = arg;
    if (status || !stream->is_reader_waiting) return;
    stream->has_timed_out = true;
    wake_reader(stream);
}

int gyre_stream_set_read_timeout(gyre_stream *stream, int64_t timeout) {
    int error = gyre_loop_check_thread(stream->loop, __func__);
    if (error) return error;
    gyre__validator validator = {.function = __func__};
    timeout =
        gyre__resolve_timeout(&validator, "timeout", timeout, GYRE__STREAM_DEFAULT_READ_TIMEOUT);
    error = gyre__validator_report(&validator, stream->loop);
    if (error) return error;
    if (stream->has_deadline)
        gyre_deadline_stop(stream->deadline);
    else if (stream->channel)
        gyre_deadline_init(stream->deadline, stream->channel, on_read_deadline, stream);
    else
        gyre_deadline_init_on_loop(stream->deadline, stream->loop, on_read_deadline, stream);
    stream->has_deadline = true;
    stream->read_timeout = timeout;
    wake_reader(stream); /* It waits again, with the new timeout. */
    return 0;
}

gyre_channel *gyre_stream_get_channel(const gyre_stream *stream) {
    return stream->channel;
}
