/* A loop's wall timers are in a pairing heap, because the timer wheel needs a clock that never goes
 * back. One timer descriptor is set to the earliest time, and the kernel applies clock changes and
 * suspends to it. For the loop's thread. */
#include <gyre/wall_timer.h>

#include "base/allocator.h"
#include "base/os.h"
#include "executor/instrumentation/span_recorder.h"
#include "executor/loop/thread.h"

#include <gyre/timer.h>
#include <gyre/watcher.h>

/* Applies while the selector cannot watch the descriptor. */
static constexpr int64_t POLL_INTERVAL = GYRE_MS(100);
/* Limits a run of callbacks, so that the loop's time slice applies. */
static constexpr int64_t MAX_BATCH_TIME = GYRE_US(100);
enum { MAX_BATCH_SIZE = 64 };

typedef struct wall_timer_queue wall_timer_queue;

typedef struct [[gnu::may_alias]] wall_timer_state {
    gyre_loop *loop;
    gyre_task callback;
    wall_timer_queue *queue; /* null unless the timer is active */
    int64_t time;
    uint64_t sequence;
    struct wall_timer_state *child, *next, *previous; /* a first child's `previous` is its parent */
} wall_timer_state;
static_assert(sizeof(wall_timer_state) <= sizeof(gyre_wall_timer), "the size is part of the ABI");

struct wall_timer_queue {
    gyre_loop *loop;
    wall_timer_state *earliest;
    uint64_t start_count;
    int fd;
    gyre_watcher *watcher;
    bool is_watching;
    /* Runs the callbacks. It stays active while a wall timer is, to learn of the shutdown. */
    gyre_timer dispatch_timer;
};

static const char attachment_key = 0;

int64_t gyre_get_wall_time() {
    struct timespec now;
    gyre__os->clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static wall_timer_state *get_state(const gyre_wall_timer *timer) {
    return (wall_timer_state *)timer;
}

/* Returns the root of the union of two heaps. A root's `next` and `previous` are undefined. */
static wall_timer_state *merge_heaps(wall_timer_state *first, wall_timer_state *second) {
    if (!first || !second) return first ? first : second;
    bool is_first_earlier = first->time != second->time ? first->time < second->time
                                                        : first->sequence < second->sequence;
    wall_timer_state *root = is_first_earlier ? first : second;
    wall_timer_state *child = is_first_earlier ? second : first;
    child->previous = root;
    child->next = root->child;
    if (root->child) root->child->previous = child;
    root->child = child;
    return root;
}

/* Merges in pairs from left to right, and then merges the pairs from right to left. */
static wall_timer_state *merge_siblings(wall_timer_state *first) {
    wall_timer_state *pairs = nullptr, *root = nullptr;
    while (first) {
        wall_timer_state *second = first->next, *remaining = second ? second->next : nullptr;
        wall_timer_state *pair = merge_heaps(first, second);
        pair->next = pairs;
        pairs = pair;
        first = remaining;
    }
    for (wall_timer_state *next = nullptr; pairs; pairs = next) {
        next = pairs->next;
        root = merge_heaps(root, pairs);
    }
    return root;
}

static void remove_timer(wall_timer_queue *queue, wall_timer_state *timer) {
    if (timer == queue->earliest) {
        queue->earliest = nullptr;
    } else {
        wall_timer_state *previous = timer->previous;
        *(previous->child == timer ? &previous->child : &previous->next) = timer->next;
        if (timer->next) timer->next->previous = previous;
    }
    queue->earliest = merge_heaps(queue->earliest, merge_siblings(timer->child));
    timer->queue = nullptr;
    timer->child = nullptr;
}

static void fire_earliest(wall_timer_queue *queue, int status) {
    gyre_task callback = queue->earliest->callback;
    remove_timer(queue, queue->earliest);
    GYRE__CALL_IN_SPAN(queue->loop, GYRE__SPAN_TIMER, callback.fn,
                       callback.fn(callback.arg, status));
}

static bool has_due_timer(const wall_timer_queue *queue) {
    return queue->earliest && queue->earliest->time <= gyre_get_wall_time();
}

/* Sets the descriptor, which also ends its readiness, and `dispatch_timer`. */
static void schedule_dispatch(wall_timer_queue *queue) {
    bool is_due = has_due_timer(queue), must_wait = queue->earliest && !is_due;
    int error = gyre__os->set_wall_timer(queue->fd, must_wait ? GYRE__MAX(queue->earliest->time, 1)
                                                              : GYRE_FOREVER);
    if (must_wait && !queue->is_watching)
        queue->is_watching = !gyre_watcher_set_fd(queue->watcher, queue->fd, GYRE_READABLE);
    int64_t delay = is_due ? 0 : error || !queue->is_watching ? POLL_INTERVAL : GYRE_FOREVER;
    /* A start fails only in a shutdown; see dispatch_timers. */
    if (queue->earliest)
        gyre_timer_start(&queue->dispatch_timer, delay);
    else
        gyre_timer_stop(&queue->dispatch_timer);
}

static void dispatch_timers(void *arg, int status) {
    wall_timer_queue *queue = arg;

    int64_t end_time = gyre_now() + MAX_BATCH_TIME;
    for (int i = 0; !status && i < MAX_BATCH_SIZE && has_due_timer(queue); i++) {
        fire_earliest(queue, 0);
        if (gyre_now() >= end_time) break;
    }
    schedule_dispatch(queue);
    /* Only a shutdown refuses to start `dispatch_timer`. */
    while (queue->earliest && !gyre_timer_is_active(&queue->dispatch_timer))
        fire_earliest(queue, -ECANCELED);
}

static void on_descriptor_ready(void *arg, int status, unsigned) {
    wall_timer_queue *queue = arg;
    queue->is_watching = !status;
    schedule_dispatch(queue);
}

static void free_queue(void *arg) {
    wall_timer_queue *queue = arg;
    gyre_watcher_free(queue->watcher);
    if (queue->fd >= 0) gyre__os->close_wall_timer(queue->fd);
    gyre__free(&queue->loop->options.allocator, queue, sizeof *queue);
}

static int get_or_create_queue(gyre_loop *loop, wall_timer_queue **result) {
    *result = gyre_loop_get_attachment(loop, &attachment_key);
    if (*result) return 0;
    wall_timer_queue *queue = gyre__allocate(&loop->options.allocator, sizeof *queue);
    if (!queue) return -ENOMEM;
    *queue =
        (wall_timer_queue){.loop = loop, .fd = gyre__os->open_wall_timer(), .is_watching = true};
    gyre_timer_init(&queue->dispatch_timer, loop, dispatch_timers, queue);
    int error = queue->fd < 0 ? queue->fd
                              : gyre_watcher_new(loop, queue->fd, GYRE_READABLE,
                                                 on_descriptor_ready, queue, &queue->watcher);
    if (!error) error = gyre_loop_add_attachment(loop, &attachment_key, queue, free_queue);
    if (error)
        free_queue(queue);
    else
        *result = queue;
    return error;
}

void gyre_wall_timer_init(gyre_wall_timer *timer, gyre_loop *loop, gyre_task_fn fn, void *arg) {
    *get_state(timer) = (wall_timer_state){.loop = loop, .callback = {fn, arg}};
}

int gyre_wall_timer_start_at(gyre_wall_timer *timer, int64_t wall_time) {
    wall_timer_state *self = get_state(timer);
    if (!self->loop || !self->callback.fn) return -EINVAL;
    wall_timer_queue *queue = nullptr;
    int error = gyre__loop_check_can_start(self->loop, GYRE__LOOP_QUIET_PERIOD, __func__);
    if (!error) error = get_or_create_queue(self->loop, &queue);
    if (!queue) return error;
    /* The check above does not exclude an immediate shutdown that another thread requests now. */
    if (!queue->earliest) error = gyre_timer_start_at(&queue->dispatch_timer, GYRE_FOREVER);
    if (error) return error;
    if (self->queue) remove_timer(queue, self);
    self->queue = queue;
    self->time = wall_time;
    self->sequence = queue->start_count++;
    queue->earliest = merge_heaps(queue->earliest, self);
    /* A descriptor that is set too early costs only a wake-up. */
    if (queue->earliest == self) schedule_dispatch(queue);
    return 0;
}

int gyre_wall_timer_stop(gyre_wall_timer *timer) {
    wall_timer_state *self = get_state(timer);
    int error = self->loop ? gyre__loop_check_can_stop(self->loop, __func__) : 0;
    if (error || !self->queue) return error;
    wall_timer_queue *queue = self->queue;
    remove_timer(queue, self);
    if (!queue->earliest) schedule_dispatch(queue);
    return 0;
}

bool gyre_wall_timer_is_active(const gyre_wall_timer *timer) {
    const wall_timer_state *self = get_state(timer);
    return self->loop && !gyre__loop_check_thread(self->loop, __func__) && self->queue;
}
