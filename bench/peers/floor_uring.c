/* A lower bound for an io_uring echo server, not a usable one: multishot accept and recv, a buffer
 * ring, and one send per CQE. It ignores short sends and the order of sends. */
#include "listen.h"

#include <liburing.h>

static constexpr int BUFFER_COUNT = 4096;
static constexpr unsigned BUFFER_SIZE = 16384;

/* The low KIND_BITS of an SQE's user_data are its kind. The rest is a descriptor or a buffer ID. */
enum kind { ACCEPT, RECV, SEND };
static constexpr unsigned KIND_BITS = 2;
static constexpr unsigned KIND_MASK = 3;

static struct io_uring ring;
static struct io_uring_buf_ring *buffer_ring;
static char buffers[BUFFER_COUNT][BUFFER_SIZE];

static struct io_uring_sqe *get_sqe() {
    if (io_uring_sq_space_left(&ring) == 0) check_result(io_uring_submit(&ring), "io_uring_submit");
    return check_allocation(io_uring_get_sqe(&ring));
}

static void recycle_buffer(unsigned buffer_id) {
    io_uring_buf_ring_add(buffer_ring, buffers[buffer_id], BUFFER_SIZE, (unsigned short)buffer_id,
                          BUFFER_COUNT - 1, 0);
    io_uring_buf_ring_advance(buffer_ring, 1);
}

static void start_receive(int fd) {
    struct io_uring_sqe *sqe = get_sqe();
    io_uring_prep_recv_multishot(sqe, fd, nullptr, 0, 0);
    sqe->flags |= IOSQE_BUFFER_SELECT;
    sqe->buf_group = 0;
    sqe->user_data = (uint64_t)fd << KIND_BITS | RECV;
}

static void on_received(int fd, const struct io_uring_cqe *cqe) {
    if (cqe->res > 0) {
        unsigned buffer_id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;
        struct io_uring_sqe *sqe = get_sqe();
        io_uring_prep_send(sqe, fd, buffers[buffer_id], (size_t)cqe->res,
                           MSG_NOSIGNAL | MSG_WAITALL);
        sqe->user_data = (uint64_t)buffer_id << KIND_BITS | SEND;
    }
    if (cqe->flags & IORING_CQE_F_MORE) return;
    if (cqe->res > 0 || cqe->res == -ENOBUFS)
        start_receive(fd);
    else
        close(fd);
}

static void on_completion(const struct io_uring_cqe *cqe) {
    unsigned value = (unsigned)(cqe->user_data >> KIND_BITS);
    switch (cqe->user_data & KIND_MASK) {
    case ACCEPT:
        start_receive(check_result(cqe->res, "accept"));
        break;
    case RECV:
        on_received((int)value, cqe);
        break;
    default:
        recycle_buffer(value);
    }
}

static void register_buffer_ring() {
    buffer_ring = check_allocation(aligned_alloc(4096, BUFFER_COUNT * sizeof(struct io_uring_buf)));
    io_uring_buf_ring_init(buffer_ring);
    struct io_uring_buf_reg registration = {.ring_addr = (uintptr_t)buffer_ring,
                                            .ring_entries = BUFFER_COUNT};
    check_result(io_uring_register_buf_ring(&ring, &registration, 0), "io_uring_register_buf_ring");
    for (unsigned buffer_id = 0; buffer_id < BUFFER_COUNT; buffer_id++) recycle_buffer(buffer_id);
}

int main(int argc, char **argv) {
    require_true(argc == 3, "usage: floor_uring echo PORT");
    check_result(
        io_uring_queue_init(8192, &ring, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN),
        "io_uring_queue_init");
    register_buffer_ring();
    struct io_uring_sqe *sqe = get_sqe();
    io_uring_prep_multishot_accept(sqe, create_listener(argv[2], 0), nullptr, nullptr, 0);
    sqe->user_data = ACCEPT;
    for (;;) {
        struct io_uring_cqe *cqe;
        unsigned head;
        unsigned cqe_count = 0;
        check_result(io_uring_submit_and_wait(&ring, 1), "io_uring_submit_and_wait");
        io_uring_for_each_cqe(&ring, head, cqe) {
            on_completion(cqe);
            cqe_count++;
        }
        io_uring_cq_advance(&ring, cqe_count);
    }
}
