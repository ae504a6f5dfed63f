/* An io_uring instance: queueing and submitting SQEs.
 *
 * The ring is created disabled, so that setup errors occur on the thread that creates the loop. The
 * first thread that enters the ring enables it, and no other thread may enter it afterwards
 * (SINGLE_ISSUER). The kernel runs deferred work only inside io_uring_enter (DEFER_TASKRUN), in
 * FIFO order. Since Linux 6.13, one call runs at most 20 items. */
#pragma once

#include <liburing.h>

enum {
    GYRE__RING_SQE_COUNT = 512,
    GYRE__RING_MAX_MESSAGE_COUNT = 64,
    GYRE__RING_MAX_IOV_COUNT = 512
};

typedef struct {
    struct io_uring uring;
    bool is_open, is_enabled;
    bool is_congested; /* the last io_uring_enter left SQEs in the queue */
    /* Storage for the arguments of queued sendmsg SQEs, until they are submitted. */
    size_t message_count, iov_count;
    struct msghdr messages[GYRE__RING_MAX_MESSAGE_COUNT];
    struct iovec iov[GYRE__RING_MAX_IOV_COUNT];
} gyre__ring;

/* `ring` is zeroed. Also checks that io_uring_enter is permitted. */
int gyre__ring_open(gyre__ring *ring);

/* Whether the kernel can wait on `ring` without counting that time as iowait. */
bool gyre__ring_avoids_iowait(const gyre__ring *ring);

/* Also accepts a ring that failed to open. */
void gyre__ring_close(gyre__ring *ring);

/* Submits the queued SQEs, runs the kernel's deferred work, and waits up to `timeout` for a CQE.
 * Returns 0, -ETIME, -EINTR, or another error, such as -EEXIST on a second thread. */
int gyre__ring_enter(gyre__ring *ring, int64_t timeout);

/* Submits without running deferred work, so no pending receive takes input. Returns as
 * gyre__ring_enter. */
int gyre__ring_submit(gyre__ring *ring);

/* Whether gyre__ring_enter has SQEs to submit, deferred work to run or overflowed CQEs to flush. */
bool gyre__ring_has_work(const gyre__ring *ring);

/* Returns an SQE to fill in, or NULL if the queue is full and cannot be submitted. */
static inline struct io_uring_sqe *gyre__ring_get_sqe(gyre__ring *ring) {
    struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);
    return sqe || gyre__ring_submit(ring) ? sqe : io_uring_get_sqe(&ring->uring);
}

/* Queues a send that completes on submission, so that the kernel keeps no pointer to the bytes.
 * Returns as gyre__ring_get_sqe. */
struct io_uring_sqe *gyre__ring_queue_send(gyre__ring *ring, int fd, const struct iovec *iov,
                                           size_t iov_count);

/* Replaces each unsubmitted SQE that has `user_data` with a NOP. */
void gyre__ring_discard_sqe(gyre__ring *ring, uint64_t user_data);
