#include "selector/epoll.h"

#include "base/allocator.h"
#include "base/clock.h"
#include "base/syscall.h"
#include "buffer/buffer.h"
#include "selector/fd_table.h"
#include "selector/selector.h"
#include "util/compiler.h"
#include "util/math.h"
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { MAX_EVENT_COUNT = 512, RECEIVE_SIZE = 64 << 10 };

/* The descriptor part of these keys is negative, so they match no operation. */
static constexpr uint64_t WAKE_KEY = UINT64_MAX;
static constexpr uint64_t TIMER_KEY = UINT64_MAX - 1;

typedef struct {
    gyre__selector base;
    int wake_fd;
    gyre__cache_padding padding;
    const gyre_allocator *allocator;
    gyre_buffer_pool *buffers;
    gyre_buffer
        *receive_buffer; /* shared by all sockets, and replaced when a callback retains it */
    int epoll_fd, timer_fd;
    int64_t timer_deadline, timer_expiry; /* on the loop's clock, and on CLOCK_MONOTONIC */
    gyre__fd_table table;
    uint32_t last_generation;
    bool is_fd_exported;
    /* Computes `collected_until` while every wait fills `events`. epoll's ready list is FIFO, so
     * all that was ready at `start_time` has been collected after one event for each descriptor. */
    struct {
        int64_t start_time, collected_until;
        size_t remaining_count;
    } sweep;
    const gyre__io *slow_io;  /* the operation that was last found slow; it may have been freed */
    size_t deferred_count;    /* 1 if the last event belongs to the slow operation */
    bool are_events_outdated; /* timers and tasks have run since the events were collected */
    /* The undispatched events. `data.ptr` of each is its operation, or null. */
    struct epoll_event *next_event, *events_end;
    struct epoll_event events[MAX_EVENT_COUNT];
} epoll_selector;

static epoll_selector *as_epoll_selector(gyre__selector *selector) {
    return GYRE__CONTAINER(selector, epoll_selector, base);
}

static int call_epoll_ctl(epoll_selector *self, int operation, int fd, uint32_t events,
                          uint64_t key) {
    struct epoll_event event = {.events = events, .data.u64 = key};
    return epoll_ctl(self->epoll_fd, operation, fd, &event) ? -errno : 0;
}

static int update_epoll_entry(epoll_selector *self, int operation, const gyre__io *io) {
    uint32_t events = (io->interest & GYRE_READABLE ? EPOLLIN : 0) |
                      (io->interest & GYRE_WRITABLE ? EPOLLOUT : 0);
    /* EPOLLHUP cannot be masked. With EPOLLONESHOT it ends one wait instead of every wait. */
    if (!events) events = EPOLLONESHOT;
    if (io->type == GYRE__IO_ACCEPT) events |= EPOLLEXCLUSIVE;
    return call_epoll_ctl(self, operation, io->fd, events, gyre__io_get_key(io));
}

/* A callback may cancel or replace an operation whose event is not dispatched yet. */
static void discard_pending_events(epoll_selector *self, const gyre__io *io) {
    for (struct epoll_event *event = self->next_event; event < self->events_end; event++)
        if (event->data.ptr == io) event->data.ptr = nullptr;
}

static int start_operation(gyre__selector *selector, gyre__io *io) {
    epoll_selector *self = as_epoll_selector(selector);
    io->generation = ++self->last_generation;
    /* epoll_ctl comes first, so that an invalid `fd` cannot grow the table. */
    int error = update_epoll_entry(self, EPOLL_CTL_ADD, io);
    if (error) return error;
    error = gyre__fd_table_reserve(&self->table, self->allocator, io->fd);
    if (error) {
        update_epoll_entry(self, EPOLL_CTL_DEL, io);
        return error;
    }
    if (self->table.by_fd[io->fd]) discard_pending_events(self, self->table.by_fd[io->fd]);
    gyre__fd_table_insert(&self->table, io);
    return 0;
}

static int update_operation(gyre__selector *selector, gyre__io *io) {
    epoll_selector *self = as_epoll_selector(selector);
    if (!gyre__fd_table_contains(&self->table, io)) return -ENOENT;
    /* EPOLLEXCLUSIVE allows no change. */
    return io->type == GYRE__IO_ACCEPT ? 0 : update_epoll_entry(self, EPOLL_CTL_MOD, io);
}

static void cancel_operation(gyre__selector *selector, gyre__io *io) {
    epoll_selector *self = as_epoll_selector(selector);
    if (!gyre__fd_table_remove(&self->table, io)) return;
    discard_pending_events(self, io);
    /* Fails if the descriptor was already closed. A remaining entry then causes stale events. */
    update_epoll_entry(self, EPOLL_CTL_DEL, io);
}

/* Returns -errno after a failed call on the selector's own `*fd`. If the program has closed that
 * descriptor, sets `*fd` to -1, so that the selector does not close a reused number. */
static int get_error_and_invalidate(int *fd) {
    if (errno == EBADF || errno == EINVAL) *fd = -1;
    return -errno;
}

/* Uses a timerfd, because the timeout of epoll_wait is late by the thread's timer slack. */
static int set_timer(epoll_selector *self, int64_t now, int64_t deadline) {
    int64_t expiry =
        deadline == GYRE_FOREVER ? GYRE_FOREVER : gyre_time_after(gyre_now(), deadline - now);
    /* An unchanged `deadline` expires earlier if the loop has a custom clock that has jumped. */
    if (deadline == self->timer_deadline && expiry >= self->timer_expiry - GYRE_MS(1)) return 0;
    struct itimerspec time = {};
    if (expiry != GYRE_FOREVER) time.it_value = gyre__to_timespec(expiry);
    if (timerfd_settime(self->timer_fd, TFD_TIMER_ABSTIME, &time, nullptr))
        return get_error_and_invalidate(&self->timer_fd);
    self->timer_expiry = expiry;
    self->timer_deadline = deadline;
    return 0;
}

static void update_work_flags(epoll_selector *self) {
    self->base.has_work = self->base.has_undispatched = self->next_event < self->events_end;
}

static GYRE__SLOW_PATH void advance_sweep(epoll_selector *self, int64_t now, size_t count,
                                          gyre__wait_report *report) {
    if (!self->sweep.remaining_count) {
        self->sweep.start_time = now;
        self->sweep.remaining_count = self->table.count;
    }
    self->sweep.remaining_count -= GYRE__MIN(count, self->sweep.remaining_count);
    if (!self->sweep.remaining_count) self->sweep.collected_until = self->sweep.start_time;
    report->has_backlog = true;
    report->collected_until = self->sweep.collected_until;
}

static GYRE__SLOW_PATH void defer_slow_event(epoll_selector *self) {
    for (struct epoll_event *event = self->events; event < self->events_end; event++) {
        if (event->data.ptr != self->slow_io) continue;
        struct epoll_event slow = *event;
        memmove(event, event + 1, (size_t)(self->events_end - event - 1) * sizeof *event);
        self->events_end[-1] = slow;
        self->deferred_count = 1;
        break;
    }
    self->slow_io = nullptr;
}

static int wait_for_events(gyre__selector *selector, int64_t now, int64_t deadline,
                           gyre__wait_report *report) {
    epoll_selector *self = as_epoll_selector(selector);
    if (GYRE__UNLIKELY(selector->has_undispatched))
        return gyre__wait_report_set_undispatched(report);
    bool may_block = deadline > now;
    self->are_events_outdated = false;
    self->deferred_count = 0;
    self->next_event = self->events_end = self->events;
    if (may_block) {
        int error = set_timer(self, now, deadline);
        if (error) return error;
    } else if (!self->table.count && !self->is_fd_exported) {
        return 0; /* Nothing can be ready, and no host loop needs the wake-up cleared. */
    }

    int count = epoll_wait(self->epoll_fd, self->events, MAX_EVENT_COUNT, may_block ? -1 : 0);
    if (count < 0) {
        report->has_internal_event = errno == EINTR;
        return report->has_internal_event ? 0 : get_error_and_invalidate(&self->epoll_fd);
    }
    const gyre__fd_table table = self->table;
    struct epoll_event *end = self->events + count;
    unsigned completion_count = (unsigned)count;
    for (struct epoll_event *event = self->events; event < end; event++) {
        uint64_t key = event->data.u64;
        event->data.ptr = gyre__fd_table_find(&table, key);
        if (GYRE__LIKELY(event->data.ptr)) continue;
        completion_count--;
        report->has_internal_event |= key == WAKE_KEY || key == TIMER_KEY;
        report->stale_event_count += key != WAKE_KEY && key != TIMER_KEY;
        if (key == TIMER_KEY) self->timer_deadline = GYRE_FOREVER;
    }
    report->completion_count += completion_count;
    if (completion_count) self->events_end = end;
    if (GYRE__UNLIKELY(count == MAX_EVENT_COUNT))
        advance_sweep(self, now, completion_count, report);
    else
        self->sweep.remaining_count = 0;
    if (GYRE__UNLIKELY(self->slow_io)) defer_slow_event(self);
    update_work_flags(self);
    return 0;
}

/* Reads once for each event, which is fair to other sockets and saves the call that gets EAGAIN. */
static GYRE__ALWAYS_INLINE void receive_input(epoll_selector *self, gyre__io *io) {
    if (GYRE__UNLIKELY(io->callbacks->on_readable)) {
        io->callbacks->on_readable(io);
        return;
    }
    if (GYRE__UNLIKELY(!self->receive_buffer))
        self->receive_buffer = gyre_buffer_new(self->buffers, RECEIVE_SIZE);
    gyre_buffer *data = self->receive_buffer;
    long size =
        data ? gyre__syscall(SYS_recvfrom, io->fd, (long)data->data, RECEIVE_SIZE, 0) : -ENOMEM;
    if (GYRE__UNLIKELY(size <= 0)) {
        if (size != -EAGAIN && size != -EINTR) io->callbacks->on_received(io, nullptr, (int)size);
        return;
    }
    data->size = (size_t)size;
    io->callbacks->on_received(io, data, 0);
    if (GYRE__LIKELY(gyre__buffer_recycle(data))) return;
    self->receive_buffer = nullptr;
    gyre_buffer_release(data);
}

/* `event->data.ptr` becomes null if a callback cancels the operation. */
static GYRE__SLOW_PATH void dispatch_event_slow(epoll_selector *self,
                                                const struct epoll_event *event) {
    gyre__io *io = event->data.ptr;
    unsigned events = gyre__io_make_events(io, event->events & EPOLLIN, event->events & EPOLLOUT,
                                           event->events & EPOLLHUP, event->events & EPOLLERR);
    if (io->type == GYRE__IO_STREAM) {
        /* Input comes first: a failed send would discard what the peer sent before it closed. */
        if (events & GYRE_READABLE) receive_input(self, io);
        if (events & GYRE_WRITABLE && event->data.ptr) io->callbacks->on_ready(io, events);
        return;
    }
    /* A task may have read the descriptor since the wait, and a watcher's descriptor may be
     * blocking. */
    if (self->are_events_outdated) events = gyre__io_poll(io);
    if (events) io->callbacks->on_ready(io, events);
}

/* Not inlined, so that the time slice's variables do not occupy this loop's registers. */
[[gnu::noinline]] static void dispatch_events(epoll_selector *self, size_t count) {
    for (struct epoll_event *event = self->next_event, *end = event + count; event < end;
         self->next_event = ++event) {
        gyre__io *io = event->data.ptr;
        if (GYRE__UNLIKELY(!io)) continue;
        if (GYRE__LIKELY(event->events == EPOLLIN && io->interest & GYRE_READABLE &&
                         io->type == GYRE__IO_STREAM))
            receive_input(self, io);
        else
            dispatch_event_slow(self, event);
    }
}

static void dispatch_slice(gyre__selector *selector, gyre__time_slice *slice) {
    epoll_selector *self = as_epoll_selector(selector);
    for (size_t count = 0;
         (count = gyre__time_slice_get_group_size(
              slice, (size_t)(self->events_end - self->next_event), self->deferred_count));) {
        dispatch_events(self, count);
        if (GYRE__UNLIKELY(gyre__time_slice_end_group(slice, count)))
            self->slow_io = self->next_event[-1].data.ptr;
    }
    self->are_events_outdated = true;
    update_work_flags(self);
}

static void wake_selector(gyre__selector *selector) {
    eventfd_write(as_epoll_selector(selector)->wake_fd, 1);
}

static int get_pollable_fd(gyre__selector *selector) {
    as_epoll_selector(selector)->is_fd_exported = true;
    return as_epoll_selector(selector)->epoll_fd;
}

static void close_selector(gyre__selector *selector) {
    epoll_selector *self = as_epoll_selector(selector);
    if (self->epoll_fd >= 0) close(self->epoll_fd);
    if (self->wake_fd >= 0) close(self->wake_fd);
    if (self->timer_fd >= 0) close(self->timer_fd);
    gyre_buffer_release(self->receive_buffer);
    gyre__fd_table_destroy(&self->table, self->allocator);
    gyre__free(self->allocator, self, sizeof *self);
}

static int open_wake_and_timer(epoll_selector *self) {
    self->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (self->wake_fd < 0) return -errno;
    self->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (self->timer_fd < 0) return -errno;
    /* With EPOLLET each write and each expiry is a new event, so neither descriptor is ever read.
     */
    int error = call_epoll_ctl(self, EPOLL_CTL_ADD, self->wake_fd, EPOLLIN | EPOLLET, WAKE_KEY);
    return error
               ? error
               : call_epoll_ctl(self, EPOLL_CTL_ADD, self->timer_fd, EPOLLIN | EPOLLET, TIMER_KEY);
}

static const gyre__selector_methods methods = {
    .start = start_operation,
    .update = update_operation,
    .cancel = cancel_operation,
    .wait = wait_for_events,
    .dispatch = dispatch_slice,
    .wake = wake_selector,
    .get_fd = get_pollable_fd,
    .close = close_selector,
};

int gyre__epoll_open_for_polling(const gyre_allocator *allocator, gyre__selector **selector) {
    epoll_selector *self = gyre__allocate_zeroed(allocator, sizeof *self);
    if (!self) return -ENOMEM;
    self->base.methods = &methods;
    self->allocator = allocator;
    self->timer_deadline = GYRE_FOREVER;
    self->wake_fd = self->timer_fd = -1;
    self->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    int error = self->epoll_fd < 0 ? -errno : 0;
    if (error)
        close_selector(&self->base);
    else
        *selector = &self->base;
    return error;
}

static int open_selector(const gyre__selector_provider *, const gyre_allocator *allocator,
                         gyre_buffer_pool *buffers, gyre__selector **selector) {
    gyre__selector *new_selector = nullptr;
    int error = gyre__epoll_open_for_polling(allocator, &new_selector);
    if (!new_selector) return error;
    as_epoll_selector(new_selector)->buffers = buffers;
    error = open_wake_and_timer(as_epoll_selector(new_selector));
    if (error)
        close_selector(new_selector);
    else
        *selector = new_selector;
    return error;
}

const gyre__selector_provider gyre__epoll_provider = {.open = open_selector};
