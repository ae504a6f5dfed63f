#include "http2/session/window.h"

#include "util/math.h"
#include <gyre/loop.h>
#include <gyre/memory_budget.h>
#include <stdatomic.h>

/* A window reopens in halves, so it must be twice the product of bandwidth and delay. The rest
 * lets it grow fourfold in each round trip while it limits the rate. */
static constexpr int64_t HEADROOM_FACTOR = 8;

/* The least that a growing window allows: 1 Gbit/s, and twice that because it reopens in halves. A
 * warm TCP connection has no slow start, so every round trip spent growing would show. */
static constexpr double MIN_BYTES_PER_NANOSECOND = 0.25;

/* Of `max_window`, for all streams of a connection. */
static constexpr int64_t TOTAL_GROWTH_FACTOR = 4;

/* Of all streams in the process. Relaxed: it orders no other memory, and loops that race exceed the
 * limit by at most one window each. */
static _Atomic int64_t process_window_growth;

static int64_t get_time(const gyre__http2_session *session) {
    return gyre_loop_now(gyre_context_loop(session->context));
}

void gyre__http2_measure_round_trip(gyre__http2_session *session) {
    if (!session->round_trip_time)
        session->round_trip_time =
            GYRE__MAX(get_time(session) - session->settings_time, (int64_t)1);
}

/* A window cannot be taken back, and it fills if its stream pauses. So all windows grow by at most
 * half of the memory budget, and each by a quarter of what the others leave. */
static int64_t get_budgeted_window(const gyre__http2_stream *stream) {
    gyre_memory_budget_stats budget;
    gyre_memory_budget_get_stats(&budget);
    int64_t other_growth =
        atomic_load_explicit(&process_window_growth, memory_order_relaxed) - stream->window_growth;
    return stream->session->options.initial_window +
           ((int64_t)budget.limit_bytes / 2 - other_growth) / 4;
}

static void add_growth(gyre__http2_stream *stream, int64_t change) {
    stream->window_growth += (int32_t)change;
    stream->session->window_growth += change;
    atomic_fetch_add_explicit(&process_window_growth, change, memory_order_relaxed);
}

void gyre__http2_release_window(gyre__http2_stream *stream) {
    add_growth(stream, -(int64_t)stream->window_growth);
}

/* Returns the window for a stream that has delivered `sample_bytes` in `elapsed_time`. */
static int64_t get_target_window(const gyre__http2_stream *stream, int64_t window,
                                 int64_t elapsed_time) {
    const gyre__http2_session *session = stream->session;
    double round_trips = GYRE__MAX((double)elapsed_time / (double)session->round_trip_time, 1.0);
    int64_t target = (int64_t)((double)(HEADROOM_FACTOR * stream->sample_bytes) / round_trips);
    if (target <= window) return window;
    target =
        GYRE__MAX(target, (int64_t)(MIN_BYTES_PER_NANOSECOND * (double)session->round_trip_time));
    /* An earlier stream has already found what the path needs. */
    target = GYRE__MIN(GYRE__MAX(target, session->largest_window), session->options.max_window);
    int64_t available = TOTAL_GROWTH_FACTOR * session->options.max_window - session->window_growth;
    target = GYRE__MIN(target, window + available);
    return GYRE__MIN(target, get_budgeted_window(stream));
}

static void grow_window(gyre__http2_stream *stream, size_t size) {
    gyre__http2_session *session = stream->session;
    int64_t window = session->options.initial_window + stream->window_growth;
    int64_t now = get_time(session);
    if (!stream->sample_time) stream->sample_time = now - session->round_trip_time;
    stream->sample_bytes += (int64_t)size;
    /* A burst within a round trip shows no sustained rate. While input is queued, the receiver
     * limits the rate and the window does not. */
    if (stream->sample_bytes < window / 2 || !session->round_trip_time ||
        now - stream->sample_time < session->round_trip_time / 2 || stream->input.size ||
        stream->is_paused)
        return;
    int64_t target = get_target_window(stream, window, now - stream->sample_time);
    stream->sample_bytes = 0;
    stream->sample_time = now;
    if (target <= window) return;
    add_growth(stream, target - window);
    session->largest_window = GYRE__MAX(session->largest_window, target);
    gyre__http2_session_check(session, nghttp2_session_set_local_window_size(
                                           session->nghttp2, 0, stream->id, (int32_t)target));
}

void gyre__http2_reopen_window(gyre__http2_stream *stream, size_t size) {
    gyre__http2_session *session = stream->session;
    if (stream->has_input_ended || stream->is_closed || stream->is_declining || session->error)
        return;
    gyre__http2_session_check(session,
                              nghttp2_session_consume_stream(session->nghttp2, stream->id, size));
    grow_window(stream, size);
    gyre__http2_session_schedule(session);
}
