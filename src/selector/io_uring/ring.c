#ifdef GYRE_HAVE_LIBURING

#include "selector/io_uring/ring.h"

#include "base/clock.h"
#include "util/compiler.h"
#include "util/math.h"
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

enum { CQE_COUNT = 4096 };

/* IORING_FEAT_NO_IOWAIT and IORING_ENTER_NO_IOWAIT of Linux 6.15, which older headers lack. */
enum { FEATURE_NO_IOWAIT = 1 << 17, ENTER_NO_IOWAIT = 1 << 7 };

/* A new ring may be mapped at the address of another thread's closed ring. liburing bypasses libc's
 * mmap, so ThreadSanitizer would report a race. Release and acquire on this counter order the two.
 */
static atomic_uint closed_ring_count;

int gyre__ring_open(gyre__ring *ring) {
    struct io_uring_params parameters = {
        .flags = IORING_SETUP_R_DISABLED | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                 IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE,
        .cq_entries = CQE_COUNT};
    /* A kernel with DEFER_TASKRUN (Linux 6.1) has every other feature that gyre requires. */
    int error = io_uring_queue_init_params(GYRE__RING_SQE_COUNT, &ring->uring, &parameters);
    if (error) return error;
    ring->is_open = true;
    (void)atomic_load_explicit(&closed_ring_count, memory_order_acquire);
    /* A seccomp filter may reject only this call. Otherwise a disabled ring returns EBADFD. */
    error = io_uring_enter((unsigned)ring->uring.ring_fd, 0, 0, 0, nullptr);
    return error == -EBADFD ? 0 : error;
}

bool gyre__ring_avoids_iowait(const gyre__ring *ring) {
    return ring->uring.features & FEATURE_NO_IOWAIT;
}

void gyre__ring_close(gyre__ring *ring) {
    atomic_fetch_add_explicit(&closed_ring_count, 1, memory_order_release);
    if (ring->is_open) io_uring_queue_exit(&ring->uring);
}

static GYRE__SLOW_PATH int enable_ring(gyre__ring *ring) {
    /* liburing 2.3 does not export io_uring_enable_rings. */
    int error =
        io_uring_register((unsigned)ring->uring.ring_fd, IORING_REGISTER_ENABLE_RINGS, nullptr, 0);
    ring->is_enabled = !error;
    return error;
}

/* liburing 2.3 cannot pass ENTER_NO_IOWAIT, so this makes the system call itself. */
static int submit_and_wait(gyre__ring *ring, unsigned wait_count, unsigned flags,
                           const struct __kernel_timespec *timeout) {
    int result = GYRE__LIKELY(ring->is_enabled) ? 0 : enable_ring(ring);
    if (result) return result;
    struct io_uring_sq *queue = &ring->uring.sq;
    queue->sqe_head = queue->sqe_tail;
    /* Release: the kernel reads the SQEs after it reads the tail. */
    io_uring_smp_store_release(queue->ktail, queue->sqe_tail);
    struct io_uring_getevents_arg argument = {.ts = (uintptr_t)timeout};
    result = io_uring_enter2((unsigned)ring->uring.ring_fd, io_uring_sq_ready(&ring->uring),
                             wait_count, flags | (timeout ? IORING_ENTER_EXT_ARG : 0),
                             timeout ? (void *)&argument : nullptr, sizeof argument);
    ring->is_congested = io_uring_sq_ready(&ring->uring);
    if (!ring->is_congested) ring->message_count = ring->iov_count = 0;
    return result < 0 ? result : 0;
}

int gyre__ring_enter(gyre__ring *ring, int64_t timeout) {
    unsigned flags =
        IORING_ENTER_GETEVENTS | (gyre__ring_avoids_iowait(ring) ? ENTER_NO_IOWAIT : 0);
    if (timeout == 0 || timeout == GYRE_FOREVER)
        return submit_and_wait(ring, timeout != 0, flags, nullptr);
    /* Unlike the timeout of epoll_wait, this timeout has no timer slack. */
    struct timespec time = gyre__to_timespec(timeout);
    return submit_and_wait(ring, 1, flags, &(struct __kernel_timespec){time.tv_sec, time.tv_nsec});
}

int gyre__ring_submit(gyre__ring *ring) {
    return io_uring_sq_ready(&ring->uring) ? submit_and_wait(ring, 0, 0, nullptr) : 0;
}

bool gyre__ring_has_work(const gyre__ring *ring) {
    return io_uring_sq_ready(&ring->uring) ||
           IO_URING_READ_ONCE(*ring->uring.sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW);
}

static bool has_message_capacity(const gyre__ring *ring, size_t iov_count) {
    return ring->message_count < GYRE__RING_MAX_MESSAGE_COUNT &&
           iov_count <= GYRE__RING_MAX_IOV_COUNT - ring->iov_count;
}

struct io_uring_sqe *gyre__ring_queue_send(gyre__ring *ring, int fd, const struct iovec *iov,
                                           size_t iov_count) {
    /* With MSG_DONTWAIT a full socket returns EAGAIN. Otherwise the request would stay pending. */
    const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    if (iov_count > 1 && !has_message_capacity(ring, iov_count)) gyre__ring_submit(ring);
    struct io_uring_sqe *sqe = iov_count == 1 || has_message_capacity(ring, iov_count)
                                   ? gyre__ring_get_sqe(ring)
                                   : nullptr;
    if (!sqe) return nullptr;
    if (GYRE__LIKELY(iov_count == 1)) {
        io_uring_prep_send(sqe, fd, iov->iov_base, GYRE__MIN(iov->iov_len, INT32_MAX), flags);
        return sqe;
    }
    struct msghdr *message = &ring->messages[ring->message_count++];
    *message = (struct msghdr){
        .msg_iov = memcpy(&ring->iov[ring->iov_count], iov, iov_count * sizeof *iov),
        .msg_iovlen = iov_count};
    ring->iov_count += iov_count;
    io_uring_prep_sendmsg(sqe, fd, message, (unsigned)flags);
    return sqe;
}

void gyre__ring_discard_sqe(gyre__ring *ring, uint64_t user_data) {
    struct io_uring_sq *queue = &ring->uring.sq;
    for (unsigned remaining_count = io_uring_sq_ready(&ring->uring); remaining_count;
         remaining_count--) {
        struct io_uring_sqe *sqe =
            &queue->sqes[(queue->sqe_tail - remaining_count) & queue->ring_mask];
        if (sqe->user_data == user_data)
            *sqe = (struct io_uring_sqe){.opcode = IORING_OP_NOP, .user_data = user_data};
    }
}

#endif
