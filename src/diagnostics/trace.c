/* Traces, and the spans that an application or library adds to them and to watchdog reports. */
#include "base/allocator.h"
#include "base/sigpipe.h"
#include "diagnostics/trace_json.h"
#include "executor/loop/group.h"
#include "executor/loop/loop.h"
#include "util/validator.h"
#include <gyre/span.h>
#include <gyre/trace.h>

static constexpr size_t DEFAULT_EVENT_COUNT = 65536;

static_assert(sizeof(gyre__span) <= 64, "gyre/trace.h gives the size of an event");

typedef struct {
    gyre_loop *loop; /* a weak reference */
    gyre__span_ring ring;
} traced_loop;

struct gyre_trace {
    gyre_allocator allocator;
    size_t event_count; /* the capacity of each ring */
    size_t loop_count;
    traced_loop traced[];
};

static size_t get_trace_size(size_t loop_count) {
    return sizeof(gyre_trace) + loop_count * sizeof(traced_loop);
}

static int init_ring(const gyre_trace *self, gyre__span_ring *ring) {
    *ring = (gyre__span_ring){.capacity = self->event_count};
    if (self->event_count <= PTRDIFF_MAX / sizeof *ring->spans)
        ring->spans = gyre__allocate(&self->allocator, self->event_count * sizeof *ring->spans);
    return ring->spans ? 0 : -ENOMEM;
}

static void destroy_ring(const gyre_trace *self, const gyre__span_ring *ring) {
    gyre__free(&self->allocator, ring->spans, ring->capacity * sizeof *ring->spans);
}

int gyre_trace_start_sized(gyre_loop *const *loops, size_t loop_count,
                           const gyre_trace_options *user_options, size_t size,
                           gyre_trace **trace) {
    if (!loops || !loop_count) return -EINVAL;
    gyre_trace_options options;
    gyre__validator validator = {.function = "gyre_trace_start"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    int error = gyre__validator_report(&validator, loops[0]);
    if (error) return error;
    gyre_trace *self =
        gyre__allocate_zeroed(&loops[0]->options.allocator, get_trace_size(loop_count));
    if (!self) return -ENOMEM;
    self->allocator = loops[0]->options.allocator;
    self->event_count = options.events ? options.events : DEFAULT_EVENT_COUNT;
    self->loop_count = loop_count;
    for (size_t i = 0; i < loop_count; i++) {
        self->traced[i].loop = loops[i];
        gyre_loop_retain_weak(loops[i]);
        if (!error) error = init_ring(self, &self->traced[i].ring);
        if (!error && !gyre__span_recorder_attach_ring(loops[i], &self->traced[i].ring))
            error = -EBUSY;
    }
    if (error)
        gyre_trace_free(self);
    else
        *trace = self;
    return error;
}

int gyre_group_trace_start_sized(const gyre_group *group, const gyre_trace_options *options,
                                 size_t size, gyre_trace **trace) {
    return gyre_trace_start_sized(gyre__group_get_loops(group), gyre_group_size(group), options,
                                  size, trace);
}

void gyre_trace_stop(gyre_trace *trace) {
    for (size_t i = 0; i < trace->loop_count; i++)
        gyre__span_recorder_detach_ring(trace->traced[i].loop, &trace->traced[i].ring);
}

void gyre_trace_free(gyre_trace *trace) {
    if (!trace) return;
    gyre_trace_stop(trace);
    for (size_t i = 0; i < trace->loop_count; i++) {
        destroy_ring(trace, &trace->traced[i].ring);
        gyre_loop_release_weak(trace->traced[i].loop);
    }
    gyre__free(&trace->allocator, trace, get_trace_size(trace->loop_count));
}

/* Writes from a copy of the ring, so that the loop does not wait for file I/O. */
static void write_loop_spans(gyre__trace_json *json, const traced_loop *traced,
                             gyre__span_ring *copy) {
    gyre__span_sample open_spans = {};
    if (gyre__span_recorder_copy_ring(traced->loop, &traced->ring, copy))
        gyre__span_recorder_take_sample(traced->loop, &open_spans);
    uint64_t first_index =
        copy->written_count > copy->capacity ? copy->written_count - copy->capacity : 0;
    gyre__trace_json_begin_loop(json, traced->loop, first_index);
    for (size_t i = 0; i < open_spans.depth; i++)
        if (open_spans.spans[i].start != GYRE_FOREVER)
            gyre__trace_json_write_span(json, &open_spans.spans[i]);
    /* Newest first, so that a span precedes the spans nested in it, even if their times are equal.
     */
    for (uint64_t i = copy->written_count; i > first_index; i--)
        gyre__trace_json_write_span(json, &copy->spans[(i - 1) % copy->capacity]);
}

/* Closes the file. */
static int write_file(const gyre_trace *self, gyre__trace_json *json, gyre__span_ring *copy) {
    gyre__sigpipe_guard guard;
    gyre__sigpipe_block(&guard);
    gyre__trace_json_begin(json);
    for (size_t i = 0; i < self->loop_count; i++) write_loop_spans(json, &self->traced[i], copy);
    gyre__trace_json_end(json);
    /* A failure of fclose sets errno; an earlier write error has left only the error flag. */
    int error = ferror(json->file) ? -EIO : 0;
    if (fclose(json->file)) error = -errno;
    gyre__sigpipe_restore(&guard, error != 0);
    return error;
}

int gyre_trace_save(gyre_trace *trace, const char *path) {
    gyre__span_ring copy;
    int error = init_ring(trace, &copy);
    gyre__trace_json *json = gyre__allocate_zeroed(&trace->allocator, sizeof *json);
    if (!json) error = -ENOMEM;
    if (!error) {
        json->file = fopen(path, "we");
        error = json->file ? write_file(trace, json, &copy) : -errno;
    }
    gyre__free(&trace->allocator, json, sizeof *json);
    destroy_ring(trace, &copy);
    return error;
}

gyre_span gyre_span_begin(const char *label, gyre_function function) {
    gyre_loop *loop = gyre__current_loop;
    if (!loop || !gyre__loop_is_instrumented(loop)) return (gyre_span){nullptr};
    gyre__span_begin(loop, GYRE__SPAN_CALLBACK, (uintptr_t)function, label);
    return (gyre_span){loop};
}

void gyre_span_end(gyre_span span) {
    if (!span.loop) return;
    if (span.loop != gyre__current_loop || !span.loop->span_recorder.depth)
        gyre__abort("gyre_span_end was called outside the callback that began the span");
    gyre__span_end(span.loop);
}
