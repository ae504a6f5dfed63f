/* Each loop has one queue, as an attachment. A timer runs the steps, because a task could wait
 * behind the application's tasks or be rejected at the task limit. */
#include "tls/handshake_queue.h"

#include <gyre/clock.h>
#include <gyre/loop.h>
#include <gyre/services.h>
#include <gyre/timer.h>

static constexpr int MAX_STEPS_PER_TURN = 16;
static constexpr int64_t MAX_TIME_PER_TURN = GYRE_MS(1);

/* Only the address is used. */
static const char attachment_key = 0;

typedef struct gyre__tls_handshake_queue {
    gyre_loop *loop;
    gyre_timer timer; /* active or running while `steps` is not empty */
    TAILQ_HEAD(, gyre__tls_handshake_step) steps;
} handshake_queue;

static void run_steps(handshake_queue *self) {
    /* Uses the real clock, because the loop's cached time does not advance during the steps. */
    int64_t deadline = gyre_now() + MAX_TIME_PER_TURN;
    for (int i = 0; i < MAX_STEPS_PER_TURN && !TAILQ_EMPTY(&self->steps); i++) {
        if (i && gyre_now() >= deadline) return;
        gyre__tls_handshake_step *step = TAILQ_FIRST(&self->steps);
        gyre__tls_handshake_queue_remove(step);
        step->run(step);
    }
}

/* The deadline is the loop's cached time, so the timer fires in this turn if timers have not run
 * yet. */
static int schedule_steps(handshake_queue *self) {
    if (gyre_timer_is_active(&self->timer)) return 0;
    return gyre_timer_start_at(&self->timer, gyre_loop_now(self->loop));
}

static void on_timer(void *arg, int status) {
    handshake_queue *self = arg;
    if (!status) run_steps(self);
    if (!status && !TAILQ_EMPTY(&self->steps) && !schedule_steps(self)) return;
    /* Steps remain only if the loop is about to abort their channels. */
    while (!TAILQ_EMPTY(&self->steps)) gyre__tls_handshake_queue_remove(TAILQ_FIRST(&self->steps));
}

static void free_queue(void *arg) {
    handshake_queue *self = arg;
    gyre_buffer_pool_free(gyre_loop_buffers(self->loop), self, sizeof *self);
}

static int get_or_create_queue(gyre_loop *loop, handshake_queue **queue) {
    *queue = gyre_loop_get_attachment(loop, &attachment_key);
    if (*queue) return 0;
    handshake_queue *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *self);
    if (!self) return -ENOMEM;
    self->loop = loop;
    gyre_timer_init(&self->timer, loop, on_timer, self);
    TAILQ_INIT(&self->steps);
    int error = gyre_loop_add_attachment(loop, &attachment_key, self, free_queue);
    if (error)
        free_queue(self);
    else
        *queue = self;
    return error;
}

int gyre__tls_handshake_queue_add(gyre__tls_handshake_step *step, gyre_loop *loop) {
    handshake_queue *self = nullptr;
    int error = get_or_create_queue(loop, &self);
    if (!error) error = schedule_steps(self);
    if (error) return error;
    step->queue = self;
    TAILQ_INSERT_TAIL(&self->steps, step, node);
    return 0;
}

void gyre__tls_handshake_queue_remove(gyre__tls_handshake_step *step) {
    if (step->queue) TAILQ_REMOVE(&step->queue->steps, step, node);
    step->queue = nullptr;
}
