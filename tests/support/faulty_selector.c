#include "support/faulty_selector.h"

#include "base/allocator.h"
#include "base/clock.h"
#include "selector/backend_selection.h"
#include "selector/selector.h"
#include <stdlib.h>

typedef struct {
    gyre__selector base;
    gyre__selector *inner;
    faulty_selector *faults;
    const gyre_allocator *allocator;
    atomic_int active_wake_count;
} wrapper;

/* Relaxed, so that ThreadSanitizer sees no synchronization that epoll lacks. */
#define LOAD_RELAXED(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define ADD_RELAXED(field, amount) atomic_fetch_add_explicit(&(field), amount, memory_order_relaxed)

static wrapper *get_wrapper(gyre__selector *selector) {
    return GYRE__CONTAINER(selector, wrapper, base);
}

static gyre__selector *get_inner(gyre__selector *selector) {
    return get_wrapper(selector)->inner;
}

/* Copies the inner selector's work flags after a call that may have changed them. Returns `result`.
 */
static long copy_work_flags(gyre__selector *selector, long result) {
    selector->has_work = get_inner(selector)->has_work;
    selector->has_undispatched = get_inner(selector)->has_undispatched;
    return result;
}

static int start_io(gyre__selector *selector, gyre__io *io) {
    wrapper *self = get_wrapper(selector);
    int error = io->fd == LOAD_RELAXED(self->faults->start_error_fd)
                    ? LOAD_RELAXED(self->faults->start_error)
                    : 0;
    return error ? error
                 : (int)copy_work_flags(selector, self->inner->methods->start(self->inner, io));
}

static int update_io(gyre__selector *selector, gyre__io *io) {
    return (int)copy_work_flags(selector,
                                get_inner(selector)->methods->update(get_inner(selector), io));
}

static void cancel_io(gyre__selector *selector, gyre__io *io) {
    get_inner(selector)->methods->cancel(get_inner(selector), io);
    copy_work_flags(selector, 0);
}

static ssize_t send_iov(gyre__selector *selector, gyre__io *io, const struct iovec *iov,
                        size_t count) {
    return copy_work_flags(selector, gyre__selector_send(get_inner(selector), io, iov, count));
}

static void submit_pending(gyre__selector *selector) {
    if (get_inner(selector)->methods->submit)
        get_inner(selector)->methods->submit(get_inner(selector));
    copy_work_flags(selector, 0);
}

static void quiesce_selector(gyre__selector *selector) {
    if (get_inner(selector)->methods->quiesce)
        get_inner(selector)->methods->quiesce(get_inner(selector));
    copy_work_flags(selector, 0);
}

static size_t get_undelivered_size(gyre__selector *selector, const gyre__io *io) {
    gyre__selector *inner = get_inner(selector);
    return inner->methods->get_undelivered_size ? inner->methods->get_undelivered_size(inner, io)
                                                : 0;
}

static int get_fd(gyre__selector *selector) {
    gyre__selector *inner = get_wrapper(selector)->inner;
    return inner->methods->get_fd(inner);
}

static int run_blocking_wait(wrapper *self, int64_t now, int64_t deadline,
                             gyre__wait_report *report) {
    faulty_selector *faults = self->faults;
    bool empty = LOAD_RELAXED(faults->empty_waits) > 0;
    if (empty) ADD_RELAXED(faults->empty_waits, -1);
    bool sleeps = !empty && !LOAD_RELAXED(faults->strays);
    if (sleeps && (!faults->clock || deadline == GYRE_FOREVER))
        return self->inner->methods->wait(self->inner, now, deadline, report);
    /* After its descriptor is exported, the epoll selector never skips a poll, so it also reports
     * wake-ups. */
    get_fd(&self->base);
    int error = self->inner->methods->wait(self->inner, now, now, report);
    if (sleeps && !report->completion_count && !report->stale_event_count &&
        !report->has_internal_event)
        faults->clock->now = deadline;
    return error;
}

static int wait_for_events(gyre__selector *selector, int64_t now, int64_t deadline,
                           gyre__wait_report *report) {
    wrapper *self = get_wrapper(selector);
    faulty_selector *faults = self->faults;
    bool blocks = deadline > now;
    ADD_RELAXED(*(blocks ? &faults->blocks : &faults->polls), 1);
    int error = LOAD_RELAXED(faults->wait_error);
    if (error) return error;
    if (blocks && faults->before_wait) faults->before_wait(faults->context);
    error = blocks ? run_blocking_wait(self, now, deadline, report)
                   : self->inner->methods->wait(self->inner, now, deadline, report);
    if (blocks && faults->after_wait) faults->after_wait(faults->context);
    report->stale_event_count += LOAD_RELAXED(faults->strays);
    return (int)copy_work_flags(selector, error);
}

static void dispatch_completions(gyre__selector *selector, gyre__time_slice *slice) {
    gyre__selector *inner = get_wrapper(selector)->inner;
    inner->methods->dispatch(inner, slice);
    copy_work_flags(selector, 0);
}

static void wake_selector(gyre__selector *selector) {
    wrapper *self = get_wrapper(selector);
    ADD_RELAXED(self->faults->wakes, 1);
    ADD_RELAXED(self->active_wake_count, 1);
    if (self->faults->wake_delay) gyre__sleep_ns(self->faults->wake_delay);
    self->inner->methods->wake(self->inner);
    ADD_RELAXED(self->active_wake_count, -1);
}

static void close_selector(gyre__selector *selector) {
    wrapper *self = get_wrapper(selector);
    if (LOAD_RELAXED(self->active_wake_count))
        abort(); /* The wake-up would go to a closed descriptor. */
    ADD_RELAXED(self->faults->closes, 1);
    self->inner->methods->close(self->inner);
    gyre__free(self->allocator, self, sizeof *self);
}

static const gyre__selector_methods methods = {
    .start = start_io,
    .update = update_io,
    .cancel = cancel_io,
    .send = send_iov,
    .wait = wait_for_events,
    .dispatch = dispatch_completions,
    .submit = submit_pending,
    .quiesce = quiesce_selector,
    .get_undelivered_size = get_undelivered_size,
    .wake = wake_selector,
    .get_fd = get_fd,
    .close = close_selector,
};

static int open_selector(const gyre__selector_provider *provider, const gyre_allocator *allocator,
                         gyre_buffer_pool *buffers, gyre__selector **selector) {
    faulty_selector *faults = GYRE__CONTAINER(provider, faulty_selector, provider);
    ADD_RELAXED(faults->opens, 1);
    int error = LOAD_RELAXED(faults->open_error);
    if (error) return error;
    wrapper *self = gyre__allocate(allocator, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (wrapper){.base.methods = &methods, .faults = faults, .allocator = allocator};
    const gyre__backend_selection *choice = nullptr;
    const char *fault = nullptr;
    error =
        gyre__backend_select(GYRE_BACKEND_AUTO, allocator, buffers, &self->inner, &choice, &fault);
    if (error)
        gyre__free(allocator, self, sizeof *self);
    else
        *selector = &self->base;
    return error;
}

const gyre__selector_provider *faulty_selector_init(faulty_selector *faults) {
    *faults = (faulty_selector){.provider = {.open = open_selector}};
    return &faults->provider;
}

gyre_loop *start_virtual_loop(loop_fixture *fixture, faulty_selector *faults,
                              gyre_loop_options options) {
    fixture->selector = faulty_selector_init(faults);
    faults->clock = &fixture->clock;
    return start_manual_loop(fixture, options);
}
