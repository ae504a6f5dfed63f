/* Spreads handshakes over the turns of a loop. One step can take a millisecond, so 1,000 clients
 * that connect at once would otherwise delay the established connections by a second. Steps run in
 * FIFO order after a turn's I/O, up to a limit on count and time. Loop thread only. */
#pragma once

#include <gyre/types.h>
#include <sys/queue.h>

/* The caller zeroes the struct and sets `run`. */
typedef struct gyre__tls_handshake_step {
    TAILQ_ENTRY(gyre__tls_handshake_step) node;
    struct gyre__tls_handshake_queue *queue; /* null unless the step is queued */
    void (*run)(struct gyre__tls_handshake_step *step);
} gyre__tls_handshake_step;

/* Queues `step`, which must not be queued already. `step->run` is called once, unless `step` is
 * removed first. Returns 0, -ENOMEM or GYRE_ESHUTDOWN. */
[[nodiscard]] int gyre__tls_handshake_queue_add(gyre__tls_handshake_step *step, gyre_loop *loop);

/* Does nothing unless `step` is queued. */
void gyre__tls_handshake_queue_remove(gyre__tls_handshake_step *step);
