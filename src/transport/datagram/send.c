/* With UDP_SEGMENT, one header carries consecutive datagrams that have the same addresses and the
 * same size, except that the last may be shorter. They traverse the network stack as one packet,
 * which the kernel or the device splits again. */
#include "transport/datagram/send.h"

#include "buffer/buffer.h"
#include "transport/datagram/udp_options.h"
#include "transport/socket/socket.h"
#include <netinet/udp.h>

/* UDP_MAX_SEGMENTS of the oldest kernels with UDP_SEGMENT. */
enum { MAX_DATAGRAMS_PER_HEADER = 64 };
enum { MAX_DATAGRAMS_PER_BATCH = 256 };

typedef struct {
    alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
                                       CMSG_SPACE(sizeof(uint16_t))];
} control_buffer;

typedef struct {
    struct mmsghdr headers[GYRE__DATAGRAM_MAX_BATCH_SIZE];
    control_buffer controls[GYRE__DATAGRAM_MAX_BATCH_SIZE];
    struct iovec iov[MAX_DATAGRAMS_PER_BATCH]; /* one for each datagram */
    unsigned header_count, datagram_count;
} output_batch;

/* Returns null for plain bytes, which go to the socket's peer. */
static gyre_datagram *get_datagram(const gyre__segment *segment) {
    return segment->message.type == &gyre_datagram_type ? segment->message.data : nullptr;
}

static struct iovec get_payload(const gyre__segment *segment) {
    gyre_message message = segment->message;
    const gyre_buffer *data =
        message.type == &gyre_datagram_type ? ((gyre_datagram *)message.data)->data : message.data;
    return (struct iovec){data->data, data->size};
}

static bool has_same_addresses(const gyre_datagram *datagram, const gyre_datagram *other) {
    return datagram && other ? gyre__datagram_has_same_addresses(datagram, other)
                             : datagram == other;
}

/* Appends the datagrams after `first` that can share its header. Returns the next segment. */
static const gyre__segment *extend_header(output_batch *batch, struct msghdr *header,
                                          const gyre__segment *first) {
    size_t segment_size = header->msg_iov->iov_len, total_size = segment_size;
    const gyre__segment *segment = STAILQ_NEXT(first, link);
    for (size_t size = segment_size;
         segment && size == segment_size && header->msg_iovlen < MAX_DATAGRAMS_PER_HEADER &&
         batch->datagram_count < MAX_DATAGRAMS_PER_BATCH;
         segment = STAILQ_NEXT(segment, link)) {
        struct iovec payload = get_payload(segment);
        size = payload.iov_len;
        total_size += size;
        if (!size || size > segment_size || total_size > GYRE__UDP_MAX_PAYLOAD_SIZE ||
            !has_same_addresses(get_datagram(first), get_datagram(segment)))
            break;
        batch->iov[batch->datagram_count++] = payload;
        header->msg_iovlen++;
    }
    if (header->msg_iovlen > 1)
        gyre__append_cmsg(header, IPPROTO_UDP, UDP_SEGMENT, &(uint16_t){(uint16_t)segment_size},
                          sizeof(uint16_t));
    return segment;
}

static void fill_batch(output_batch *batch, const gyre__segment *segment, size_t max_segment_size) {
    batch->header_count = batch->datagram_count = 0;
    while (segment && batch->header_count < GYRE__DATAGRAM_MAX_BATCH_SIZE &&
           batch->datagram_count < MAX_DATAGRAMS_PER_BATCH) {
        struct iovec *iov = &batch->iov[batch->datagram_count++];
        struct msghdr *header = &batch->headers[batch->header_count].msg_hdr;
        *iov = get_payload(segment);
        *header = (struct msghdr){.msg_iov = iov,
                                  .msg_iovlen = 1,
                                  .msg_control = batch->controls[batch->header_count++].bytes};
        if (get_datagram(segment)) gyre__datagram_write_header(get_datagram(segment), header);
        segment = iov->iov_len <= max_segment_size ? extend_header(batch, header, segment)
                                                   : STAILQ_NEXT(segment, link);
    }
}

/* Returns the number of headers sent, or the error of the first. */
static int call_sendmmsg(int fd, output_batch *batch) {
    int sent = sendmmsg(fd, batch->headers, batch->header_count, MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

/* As call_sendmmsg. The kernel reports an earlier datagram's ICMP error once, to the next send. No
 * handler may be called here, so GYRE_WRITABLE is requested to report the error in the next turn.
 */
static int send_batch(gyre__datagram_channel *self, output_batch *batch) {
    gyre__datagram_socket *socket = &self->socket;
    int first_result = call_sendmmsg(socket->fd, batch);
    if (first_result >= 0 || first_result == -EAGAIN || !socket->is_ip) return first_result;
    bool gets_icmp_errors = gyre__udp_detect_error_queue(socket) || socket->has_peer;
    if (!gets_icmp_errors) return first_result;
    int result = call_sendmmsg(socket->fd, batch);
    if (result != first_result && !socket->has_error_queue &&
        !gyre__socket_set_interest(&self->base.channel, GYRE_WRITABLE, true))
        self->pending_error = first_result;
    return result;
}

/* After the first header has failed with `error`: sends its datagrams separately, so that each gets
 * its own result. If that succeeds, segmentation was the cause: -EIO for a route that does not
 * support it, and -EMSGSIZE or -EINVAL for datagrams that need IP fragmentation. */
static int send_without_segmentation(gyre__datagram_channel *self, output_batch *batch,
                                     const gyre__segment *first, int error) {
    fill_batch(batch, first, 0);
    int result = send_batch(self, batch);
    if (result > 0 && error == -EIO) self->socket.max_segment_size = 0;
    if (result > 0 && (error == -EMSGSIZE || error == -EINVAL))
        self->socket.max_segment_size = (uint16_t)(batch->iov[0].iov_len - 1);
    return result;
}

ssize_t gyre__datagram_send(gyre_channel *channel, const gyre__segment *first) {
    gyre__datagram_channel *self = gyre__as_datagram_channel(channel);
    output_batch batch;
    fill_batch(&batch, first, self->socket.max_segment_size);
    int result = send_batch(self, &batch);
    if (result < 0 && result != -EAGAIN && batch.headers[0].msg_hdr.msg_iovlen > 1)
        result = send_without_segmentation(self, &batch, first, result);
    /* An unconnected Unix socket is writable even when the receiver's queue is full, so waiting
     * would spin, and delay the datagrams for other peers. */
    if (result == -EAGAIN && !self->socket.is_ip && !self->socket.has_peer) return -ENOBUFS;
    if (result < 0) return gyre__socket_handle_send_result(channel, result);
    size_t sent_count = 0;
    for (int i = 0; i < result; i++) {
        gyre__channel_get_loop(channel)->stats.sent_bytes += batch.headers[i].msg_len;
        sent_count += batch.headers[i].msg_hdr.msg_iovlen;
    }
    return (ssize_t)sent_count;
}
