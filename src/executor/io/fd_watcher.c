#include "base/allocator.h"
#include "executor/instrumentation/span_recorder.h"
#include "executor/io/registration.h"

struct gyre_watcher {
    gyre__registration registration;
    gyre_watcher_fn fn;
    void *arg;
    gyre_loop *loop; /* a weak reference */
};

static bool is_valid_interest(unsigned interest) {
    return !(interest & ~(unsigned)(GYRE_READABLE | GYRE_WRITABLE));
}

static void call_watcher(gyre__io *io, int status, unsigned events) {
    gyre_watcher *watcher = GYRE__CONTAINER(io, gyre_watcher, registration.io);
    gyre_loop *loop = watcher->loop; /* The callback may free `watcher`. */
    GYRE__CALL_IN_SPAN(loop, GYRE__SPAN_WATCHER, watcher->fn,
                       watcher->fn(watcher->arg, status, events));
}

static void on_watcher_ready(gyre__io *io, unsigned events) {
    call_watcher(io, 0, events);
}

static void on_watcher_unregistered(gyre__io *io, int error) {
    call_watcher(io, error, 0);
}

int gyre_watcher_new(gyre_loop *loop, int fd, unsigned interest, gyre_watcher_fn fn, void *arg,
                     gyre_watcher **watcher) {
    static const gyre__io_callbacks callbacks = {.on_ready = on_watcher_ready,
                                                 .on_unregistered = on_watcher_unregistered};
    if (!fn || !is_valid_interest(interest)) return -EINVAL;
    int error = gyre__loop_check_can_start(loop, GYRE__LOOP_CLOSING, __func__);
    if (error) return error;
    gyre_watcher *self = gyre__allocate(&loop->options.allocator, sizeof *self);
    if (!self) return -ENOMEM;
    gyre__io io = {.callbacks = &callbacks, .fd = fd, .interest = (uint16_t)interest};
    *self = (gyre_watcher){.registration.io = io, .fn = fn, .arg = arg, .loop = loop};
    error = gyre__registration_start(loop, &self->registration);
    if (error) {
        gyre__free(&loop->options.allocator, self, sizeof *self);
        return error;
    }
    gyre_loop_retain_weak(loop);
    *watcher = self;
    return 0;
}

int gyre_watcher_set_interest(gyre_watcher *watcher, unsigned interest) {
    if (!is_valid_interest(interest)) return -EINVAL;
    int error = gyre__loop_check_thread(watcher->loop, __func__);
    if (error) return error;
    return gyre__registration_set_interest(watcher->loop, &watcher->registration, interest);
}

int gyre_watcher_set_fd(gyre_watcher *watcher, int fd, unsigned interest) {
    if (!is_valid_interest(interest)) return -EINVAL;
    gyre_loop *loop = watcher->loop;
    int error = gyre__loop_check_can_start(loop, GYRE__LOOP_CLOSING, __func__);
    if (error) return error;
    gyre__registration *registration = &watcher->registration;
    gyre__io *io = &registration->io;
    io->interest = (uint16_t)interest;
    /* epoll identifies an entry by file and number, so the update fails for a new file. */
    if (fd == io->fd && gyre__registration_is_active(registration) &&
        !loop->selector->methods->update(loop->selector, io))
        return 0;
    gyre__registration_stop(loop, registration);
    io->fd = fd;
    io->error = gyre__registration_start(loop, registration);
    return io->error;
}

int gyre_watcher_free(gyre_watcher *watcher) {
    if (!watcher) return 0;
    gyre_loop *loop = watcher->loop;
    int error = gyre__loop_check_can_stop(loop, __func__);
    if (error) return error;
    gyre__registration_stop(loop, &watcher->registration);
    gyre__free(&loop->options.allocator, watcher, sizeof *watcher);
    gyre_loop_release_weak(loop);
    return 0;
}
