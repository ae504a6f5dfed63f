#include "diagnostics/watchdog.h"
#include "base/allocator.h"
#include "executor/loop/group.h"
#include "executor/loop/loop.h"
#include "util/validator.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static constexpr int64_t DEFAULT_LIMIT = GYRE_SECONDS(1);
static constexpr int64_t MIN_LIMIT = GYRE_MS(1);
static constexpr int SAMPLES_PER_LIMIT = 4;

typedef struct {
    gyre_loop *loop; /* a weak reference */
    gyre__stall_detector detector;
} watched_loop;

struct gyre_watchdog {
    gyre_watchdog_options options;
    gyre_allocator allocator;
    pthread_t thread;
    /* A copy of `thread` that the thread sets itself: a report can run before `thread` is written.
     */
    _Atomic pthread_t reporting_thread;
    atomic_int is_stopping;
    size_t loop_count;
    watched_loop watched[];
};

static void record_sample(gyre__stall_detector *detector, const gyre__span_sample *sample,
                          int64_t now) {
    for (size_t i = 0; i < GYRE__MAX_SPAN_DEPTH; i++) {
        uint64_t serial = i < sample->depth ? sample->serials[i] : 0;
        /* A span of the loop's own work can contain many short callbacks. It counts as stalled only
         * while no new span begins. */
        if (serial && !gyre__span_is_callback(&sample->spans[i]))
            serial = i + 1 == sample->depth ? sample->last_serial : 0;
        if (serial && serial == detector->spans_seen[i].serial) continue;
        detector->spans_seen[i].serial = serial;
        detector->spans_seen[i].first_seen_time = now;
        detector->spans_seen[i].is_reported = false;
    }
}

[[gnu::format(printf, 2, 3)]] static void append_text(gyre__stall_report *report,
                                                      const char *format, ...) {
    size_t length = strlen(report->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(report->text + length, sizeof report->text - length, format, arguments);
    va_end(arguments);
}

static void append_span(gyre__stall_report *report, const gyre__span *span, gyre__symbol *symbol) {
    *symbol = (gyre__symbol){};
    append_text(report, "%s", gyre__span_kind_get_name(span->kind));
    if (span->label.text[0]) append_text(report, " \"%s\"", span->label.text);
    if (!span->function) return;
    gyre__symbol_find(span->function, symbol);
    append_text(report, " %s", gyre__symbol_get_label(symbol));
    if (symbol->name[0]) append_text(report, " (%s)", symbol->location);
}

static void fill_report(gyre__stall_report *report, gyre_loop *loop,
                        const gyre__span_sample *sample, size_t stalled_depth, int64_t duration) {
    report->span = sample->spans[stalled_depth];
    report->stall = (gyre_stall){.loop = loop,
                                 .duration = duration,
                                 .kind = gyre__span_kind_get_name(report->span.kind),
                                 .address = report->span.function,
                                 .function = report->symbol.name,
                                 .place = report->symbol.location,
                                 .label = report->span.label.text,
                                 .text = report->text};
    report->text[0] = '\0';
    append_text(report, "stuck for %" PRId64 " ms in ", duration / GYRE_MS(1));
    append_span(report, &report->span, &report->symbol);
    while (stalled_depth--) {
        if (!gyre__span_is_callback(&sample->spans[stalled_depth])) continue;
        gyre__symbol outer_symbol;
        append_text(report, ", inside ");
        append_span(report, &sample->spans[stalled_depth], &outer_symbol);
    }
}

bool gyre__stall_detect(gyre__stall_detector *detector, gyre_loop *loop, int64_t limit,
                        gyre__stall_report *report) {
    gyre__span_sample sample;
    /* The clock is read before and after the sample, so that a delay of this thread never counts
     * against a callback. */
    int64_t now = gyre_now();
    gyre__span_recorder_take_sample(loop, &sample);
    record_sample(detector, &sample, gyre_now());
    size_t outer_depth = 0;
    while (outer_depth < sample.depth &&
           (detector->spans_seen[outer_depth].is_reported ||
            now - detector->spans_seen[outer_depth].first_seen_time < limit))
        outer_depth++;
    if (outer_depth == sample.depth) return false;
    /* A nested callback is reported only if an earlier sample also showed it. */
    size_t stalled_depth = outer_depth;
    while (stalled_depth + 1 < sample.depth &&
           detector->spans_seen[stalled_depth + 1].first_seen_time < now)
        stalled_depth++;
    for (size_t i = outer_depth; i <= stalled_depth; i++)
        detector->spans_seen[i].is_reported = true;
    fill_report(report, loop, &sample, stalled_depth,
                now - detector->spans_seen[outer_depth].first_seen_time);
    return true;
}

static size_t get_watchdog_size(size_t loop_count) {
    return sizeof(gyre_watchdog) + loop_count * sizeof(watched_loop);
}

static void log_stall(void *, const gyre_stall *stall) {
    gyre__log_write(&stall->loop->log, GYRE_LOG_WARNING, "%s", stall->text);
}

/* Returns false if the watchdog is stopping. */
static bool sleep_unless_stopped(gyre_watchdog *self, int64_t duration) {
    int64_t deadline = gyre_time_after(gyre_now(), duration);
    /* Relaxed, like the store: the flag guards no other data. */
    while (!atomic_load_explicit(&self->is_stopping, memory_order_relaxed)) {
        if (gyre_now() >= deadline) return true;
        gyre__futex_wait(&self->is_stopping, 0, deadline);
    }
    return false;
}

static void *run_watchdog_thread(void *arg) {
    gyre_watchdog *self = arg;
    const gyre_watchdog_options *options = &self->options;
    gyre__thread_set_name("gyre-watchdog");
    /* Relaxed, like the load: the value can only match on this thread. */
    atomic_store_explicit(&self->reporting_thread, gyre__os->pthread_self(), memory_order_relaxed);
    while (sleep_unless_stopped(self, options->limit / SAMPLES_PER_LIMIT)) {
        for (watched_loop *watched = self->watched; watched < self->watched + self->loop_count;
             watched++) {
            gyre__stall_report report;
            if (gyre__stall_detect(&watched->detector, watched->loop, options->limit, &report))
                options->report(options->context, &report.stall);
        }
    }
    return nullptr;
}

static void destroy_watchdog(gyre_watchdog *self) {
    for (size_t i = 0; i < self->loop_count; i++) {
        gyre__span_recorder_remove_observer(self->watched[i].loop);
        gyre_loop_release_weak(self->watched[i].loop);
    }
    gyre__free(&self->allocator, self, get_watchdog_size(self->loop_count));
}

int gyre_watchdog_new_sized(gyre_loop *const *loops, size_t loop_count,
                            const gyre_watchdog_options *user_options, size_t size,
                            gyre_watchdog **watchdog) {
    if (!loops || !loop_count) return -EINVAL;
    const gyre_loop *first_loop = loops[0];
    gyre_watchdog_options options;
    gyre__validator validator = {.function = "gyre_watchdog_new"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    GYRE__RESOLVE_OPTION(&validator, &options, limit, DEFAULT_LIMIT, MIN_LIMIT, INT64_MAX);
    int error = gyre__validator_report(&validator, loops[0]);
    if (error) return error;
    if (!options.report) options.report = log_stall;

    gyre_watchdog *self =
        gyre__allocate_zeroed(&first_loop->options.allocator, get_watchdog_size(loop_count));
    if (!self) return -ENOMEM;
    self->options = options;
    self->allocator = first_loop->options.allocator;
    self->loop_count = loop_count;
    for (size_t i = 0; i < loop_count; i++) {
        self->watched[i].loop = loops[i];
        gyre_loop_retain_weak(loops[i]);
        gyre__span_recorder_add_observer(loops[i]);
    }
    gyre__thread_options thread = {.factory = first_loop->options.thread_factory};
    error = gyre__thread_start(&thread, run_watchdog_thread, self, &self->thread);
    if (error)
        destroy_watchdog(self);
    else
        *watchdog = self;
    return error;
}

int gyre_group_watchdog_new_sized(const gyre_group *group, const gyre_watchdog_options *options,
                                  size_t size, gyre_watchdog **watchdog) {
    return gyre_watchdog_new_sized(gyre__group_get_loops(group), gyre_group_size(group), options,
                                   size, watchdog);
}

int gyre_watchdog_free(gyre_watchdog *watchdog) {
    if (!watchdog) return 0;
    int error = gyre__loop_check_fork(watchdog->watched[0].loop);
    if (error) return error;
    pthread_t reporting_thread =
        atomic_load_explicit(&watchdog->reporting_thread, memory_order_relaxed);
    if (pthread_equal(reporting_thread, gyre__os->pthread_self())) return -EDEADLK;
    atomic_store_explicit(&watchdog->is_stopping, 1, memory_order_relaxed);
    gyre__futex_wake_all(&watchdog->is_stopping);
    gyre__os->pthread_join(watchdog->thread, nullptr);
    destroy_watchdog(watchdog);
    return 0;
}
