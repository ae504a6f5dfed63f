#include "transport/datagram/receive.h"

#include "buffer/buffer_pool.h"
#include "channel/pipeline/inbound.h"
#include "executor/loop/time_slice.h"
#include "util/math.h"
#include <linux/errqueue.h>
#include <string.h>

/* UDP_GRO merges datagrams up to the size of one IP packet. */
enum { GRO_SLOT_SIZE = 64 << 10 };

/* An IPv4 datagram on an IPv6 socket has two PKTINFO messages. The remaining space in `control` is
 * for UDP_GRO, and for control messages that the user's socket options enable. */
typedef struct {
    gyre_datagram datagram;
    struct iovec iov;
    alignas(struct cmsghdr) char control[256];
} input_slot;

typedef struct {
    struct mmsghdr headers[GYRE__DATAGRAM_MAX_BATCH_SIZE];
    input_slot slots[GYRE__DATAGRAM_MAX_BATCH_SIZE];
    size_t delivered_count;
} input_batch;

/* The data of an event of gyre_datagram_error_type, which is documented as an `int`. */
typedef struct {
    int error;
    const gyre_datagram *datagram;
} error_event;

void gyre__datagram_report_error(gyre_channel *channel, int error, const gyre_datagram *datagram) {
    gyre_context *target = gyre__context_find_next(channel, nullptr, GYRE__CALLBACK(event));
    gyre_message event = {&gyre_datagram_error_type, &(error_event){error, datagram}};
    if (target)
        GYRE__INVOKE_HANDLER(event, target, &event);
    else
        gyre__channel_log(channel, "lost a datagram", gyre_strerror(error));
}

void gyre_datagram_error_get_peer(const gyre_message *event, gyre_address *peer) {
    const error_event *data = event->type == &gyre_datagram_error_type ? event->data : nullptr;
    *peer = (gyre_address){};
    if (data && data->datagram) gyre_datagram_peer(data->datagram, peer);
}

static struct msghdr make_header(const gyre__datagram_socket *socket, input_slot *slot) {
    return (struct msghdr){.msg_name = &slot->datagram.peer,
                           .msg_namelen = sizeof slot->datagram.peer,
                           .msg_iov = &slot->iov,
                           .msg_iovlen = 1,
                           .msg_control = slot->control,
                           /* No SCM_RIGHTS from a Unix peer, to prevent EMFILE. */
                           .msg_controllen = socket->is_ip ? sizeof slot->control : 0};
}

/* Allocates a receive block for each slot of `batch`. Returns the number of slots. */
static unsigned prepare_batch(gyre__datagram_channel *self, input_batch *batch) {
    gyre_buffer_pool *pool = gyre__channel_get_pool(&self->base.channel);
    size_t slot_size = self->socket.has_gro ? GRO_SLOT_SIZE : self->socket.max_size;
    unsigned count = 0;
    for (void *block = nullptr;
         count < self->batch_size && (block = gyre__block_acquire(pool, slot_size)); count++) {
        batch->slots[count].iov = (struct iovec){block, slot_size};
        batch->headers[count].msg_hdr = make_header(&self->socket, &batch->slots[count]);
    }
    batch->delivered_count = 0;
    return count;
}

/* Copies the payload, so that retaining a datagram does not retain a whole slot. */
static void deliver_datagram(gyre_channel *channel, gyre_datagram *datagram, const uint8_t *payload,
                             size_t size) {
    if (size > gyre__as_datagram_channel(channel)->socket.max_size) {
        gyre__datagram_report_error(channel, GYRE_ETRUNCATED, datagram);
        return;
    }
    gyre__channel_get_loop(channel)->stats.received_bytes += size;
    datagram->data = gyre_buffer_copy(datagram->pool, payload, size);
    if (datagram->data)
        gyre__inbound_message(channel, nullptr, &(gyre_message){&gyre_datagram_type, datagram});
    else
        gyre__datagram_report_error(channel, -ENOMEM, datagram);
    gyre_buffer_release(datagram->data);
}

/* Delivers each of the datagrams that the kernel has merged into the slot at `index`. */
static void deliver_slot(gyre_channel *channel, input_batch *batch, unsigned index) {
    struct mmsghdr *received = &batch->headers[index];
    gyre_datagram *datagram = &batch->slots[index].datagram;
    const uint8_t *payload = batch->slots[index].iov.iov_base;
    datagram->pool = gyre__channel_get_pool(channel);
    size_t segment_size = gyre__datagram_read_header(datagram, &received->msg_hdr);
    if (received->msg_hdr.msg_flags & MSG_TRUNC) {
        gyre__datagram_report_error(channel, GYRE_ETRUNCATED, datagram);
        return;
    }
    size_t offset = 0;
    do {
        /* The remaining datagrams are then buffered, as during a pause. */
        if (!(channel->flags & GYRE__CHANNEL_INPUT_BLOCKED) &&
            gyre__io_slice_is_over_after(gyre__channel_get_loop(channel), batch->delivered_count++))
            gyre__inbound_yield(channel, channel->first);
        size_t size = GYRE__MIN(received->msg_len - offset, segment_size);
        deliver_datagram(channel, datagram, payload + offset, size);
        offset += size;
    } while (offset < received->msg_len && !(channel->flags & GYRE__CHANNEL_TERMINATED));
}

/* Returns the number of slots filled, or an error. */
static int receive_batch(int fd, input_batch *batch, unsigned slot_count) {
    /* Without memory, drop a datagram. Otherwise the socket stays readable and the loop spins. */
    if (!slot_count) return recv(fd, nullptr, 0, 0) < 0 ? -errno : -ENOMEM;
    int count = recvmmsg(fd, batch->headers, slot_count, 0, nullptr);
    return count < 0 ? -errno : count;
}

void gyre__datagram_receive(gyre__datagram_channel *self) {
    gyre_channel *channel = &self->base.channel;
    input_batch batch;
    unsigned slot_count = prepare_batch(self, &batch);
    int count = receive_batch(self->socket.fd, &batch, slot_count);
    /* An ICMP error is also in the error queue, with its address. */
    if (count < 0 && count != -EAGAIN && (count == -ENOMEM || !self->socket.has_error_queue))
        gyre__datagram_report_error(channel, count, nullptr);
    for (unsigned i = 0;
         i < slot_count && (int)i < count && !(channel->flags & GYRE__CHANNEL_TERMINATED); i++)
        deliver_slot(channel, &batch, i);
    for (unsigned i = slot_count; i--;)
        gyre__block_release(gyre__channel_get_pool(channel), batch.slots[i].iov.iov_base,
                            batch.slots[i].iov.iov_len);
    self->batch_size =
        (uint8_t)GYRE__MIN(GYRE__MAX(2 * (int64_t)count, GYRE__DATAGRAM_MIN_BATCH_SIZE),
                           GYRE__DATAGRAM_MAX_BATCH_SIZE);
}

/* Returns 0 for other entries of the error queue: the send has already returned a local error. */
static int get_icmp_error(struct msghdr *header) {
    for (struct cmsghdr *cmsg = CMSG_FIRSTHDR(header); cmsg; cmsg = CMSG_NXTHDR(header, cmsg)) {
        struct sock_extended_err error;
        bool is_error = (cmsg->cmsg_level == IPPROTO_IP && cmsg->cmsg_type == IP_RECVERR) ||
                        (cmsg->cmsg_level == IPPROTO_IPV6 && cmsg->cmsg_type == IPV6_RECVERR);
        if (!is_error || cmsg->cmsg_len < CMSG_LEN(sizeof error)) continue;
        memcpy(&error, CMSG_DATA(cmsg), sizeof error);
        if (error.ee_origin == SO_EE_ORIGIN_ICMP || error.ee_origin == SO_EE_ORIGIN_ICMP6)
            return -(int)error.ee_errno;
    }
    return 0;
}

void gyre__datagram_receive_errors(gyre__datagram_channel *self) {
    for (int i = 0; i < GYRE__DATAGRAM_MAX_BATCH_SIZE; i++) {
        input_slot slot = {};
        struct msghdr header = make_header(&self->socket, &slot);
        if (recvmsg(self->socket.fd, &header, MSG_ERRQUEUE) < 0) return;
        slot.datagram.peer_size = header.msg_namelen;
        int error = get_icmp_error(&header);
        if (error) gyre__datagram_report_error(&self->base.channel, error, &slot.datagram);
    }
}
