#include "transport/pipe/pipe_channel.h"

#include "channel/transport_events.h"
#include "executor/loop/completion_queue.h"
#include "executor/loop/time_slice.h"
#include "transport/stream/file_region.h"
#include <fcntl.h>
#include <gyre/pipe.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

/* The default capacity of a pipe. */
enum { READ_SIZE = 64 << 10 };
enum { MAX_READS_PER_EVENT = 8 };
/* A write on a worker copies its bytes, because an abort frees the outbound buffer at once. */
enum { MAX_FILE_WRITE_SIZE = 256 << 10 };

static bool is_file(const gyre__pipe_end *end) {
    return end->descriptor.kind == GYRE__DESCRIPTOR_FILE;
}

static void close_end_if_idle(gyre__pipe_end *end) {
    if (!end->job.channel) gyre__descriptor_close(&end->descriptor);
}

static int start_job(gyre__pipe_channel *self, gyre__pipe_end *end, gyre_buffer *buffer,
                     typeof(end->job.on_done) on_done) {
    end->job = (gyre__file_job){.channel = &self->base.channel,
                                .buffer = buffer,
                                .fd = end->descriptor.fd,
                                .is_write = end == &self->output,
                                .on_done = on_done};
    return gyre__file_job_start(&end->job);
}

/* Input. */

static int update_read_interest(gyre__pipe_channel *self) {
    bool is_enabled = self->is_reading && !self->input.job.channel;
    return gyre__registration_set_interest(gyre__channel_get_loop(&self->base.channel),
                                           &self->input_registration,
                                           is_enabled ? GYRE_READABLE : 0);
}

static int set_reading(gyre_channel *channel, bool is_reading) {
    gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    if (self->input.descriptor.fd < 0) return 0;
    /* A close discards input, to unblock the writer. But the rest of a file, and what the user has
     * typed, belong to the next reader. */
    bool is_discarding =
        channel->flags & GYRE__CHANNEL_CLOSING && channel->flags & GYRE__CHANNEL_END_OUTPUT_QUEUED;
    bool has_next_reader =
        is_file(&self->input) || (self->input.descriptor.is_terminal && !self->is_owner);
    self->is_reading = is_reading && !(is_discarding && has_next_reader);
    return update_read_interest(self);
}

static bool is_input_finished(const gyre_channel *channel) {
    return channel->flags & (GYRE__CHANNEL_EOF_RECEIVED | GYRE__CHANNEL_TERMINATED);
}

static void end_input_if_due(gyre__pipe_channel *self) {
    if (self->is_input_ending && !self->remaining_input_size && !self->input.job.channel &&
        !is_input_finished(&self->base.channel))
        gyre__channel_on_input_closed(&self->base.channel, 0);
}

static ssize_t send_bytes(gyre_channel *channel, const struct iovec *iov, size_t iov_count,
                          gyre__send_flags);

/* `result` is the number of bytes in `buffer`, 0 for EOF, or an error. */
static void deliver_input(gyre__pipe_channel *self, gyre_buffer *buffer, ssize_t result) {
    if (result > 0) {
        buffer->size = (size_t)result;
        self->remaining_input_size -= GYRE__MIN(buffer->size, self->remaining_input_size);
        gyre__channel_on_received(&self->base.channel, buffer, send_bytes);
        end_input_if_due(self);
    } else {
        gyre__channel_on_input_closed(&self->base.channel, (int)result);
    }
}

static void on_file_read(gyre_channel *channel, gyre_buffer *buffer, ssize_t result) {
    gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    if (channel->flags & GYRE__CHANNEL_CLOSED) close_end_if_idle(&self->input);
    if (is_input_finished(channel)) return;
    int error = update_read_interest(self);
    deliver_input(self, buffer, error ? error : result);
}

/* Returns whether the read filled its buffer. */
static bool read_input(gyre__pipe_channel *self) {
    gyre_channel *channel = &self->base.channel;
    end_input_if_due(self);
    if (is_input_finished(channel)) return false;
    size_t size = self->is_input_ending ? GYRE__MIN(self->remaining_input_size, READ_SIZE)
                                        : (size_t)READ_SIZE;
    gyre_buffer *buffer = gyre_buffer_new(gyre__channel_get_pool(channel), READ_SIZE);
    ssize_t result =
        buffer ? gyre__descriptor_read(&self->input.descriptor, buffer->data, size) : -ENOMEM;
    if (result == -EAGAIN && is_file(&self->input)) {
        buffer->size = size;
        int error = start_job(self, &self->input, buffer, on_file_read);
        if (!error) error = update_read_interest(self);
        if (error) gyre__channel_fail(channel, error);
        return false;
    }
    if (result != -EAGAIN) deliver_input(self, buffer, result);
    gyre_buffer_release(buffer);
    return result == READ_SIZE;
}

/* A full read wakes the writer, which has usually filled the pipe again by the end of the delivery.
 */
static void on_readable(gyre__io *io, unsigned) {
    gyre__pipe_channel *self = GYRE__CONTAINER(io, gyre__pipe_channel, input_registration.io);
    gyre_loop *loop = gyre__channel_get_loop(&self->base.channel);
    for (int count = 1; read_input(self) && count < MAX_READS_PER_EVENT && self->is_reading &&
                        !gyre__io_slice_is_over(loop);
         count++)
        continue;
}

static void on_input_unregistered(gyre__io *io, int error) {
    gyre__pipe_channel *self = GYRE__CONTAINER(io, gyre__pipe_channel, input_registration.io);
    gyre__channel_fail(&self->base.channel, error);
}

/* Bytes in a pipe outlive their writer, so output needs no acknowledgement. A file has no queue. */
static size_t get_queue_size(gyre_channel *channel, gyre__socket_queue queue) {
    const gyre__pipe_end *input = &gyre__as_pipe_channel(channel)->input;
    return queue == GYRE__SOCKET_UNREAD && input->descriptor.fd >= 0 && !is_file(input)
               ? gyre__linux.get_queued_bytes(input->descriptor.fd, FIONREAD)
               : 0;
}

static int peek_input(gyre_channel *channel) {
    const gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    /* A filter whose reader has gone must not wait for the end of its input, which may be endless.
     */
    if (is_file(&self->input) || (channel->has_output_failed && !self->is_owner)) return 0;
    return gyre__descriptor_poll(self->input.descriptor.fd, POLLIN) != 0;
}

static void on_end_of_input(gyre__completion *completion) {
    gyre__pipe_channel *self = GYRE__CONTAINER(completion, gyre__pipe_channel, end_of_input);
    gyre__loop_refresh_now(gyre__channel_get_loop(&self->base.channel));
    gyre__io_slice_begin(gyre__channel_get_loop(&self->base.channel));
    end_input_if_due(self);
    gyre_channel_release(&self->base.channel);
}

int gyre_pipe_end_input(gyre_channel *channel) {
    int error = gyre__channel_check_thread(channel, __func__);
    if (error) return error;
    if (channel->config->transport != &gyre__pipe_transport) return -EINVAL;
    if (channel->flags & GYRE__CHANNEL_TERMINATED) return GYRE_ECLOSED;
    gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    if (self->input.descriptor.fd < 0) return -EINVAL;
    if (self->is_input_ending) return 0;
    self->is_input_ending = true;
    self->remaining_input_size = get_queue_size(channel, GYRE__SOCKET_UNREAD);
    self->end_of_input.run = on_end_of_input;
    gyre_channel_retain(channel);
    gyre__completion_post(gyre__channel_get_loop(channel), &self->end_of_input);
    return 0;
}

/* Output. */

static void on_file_written(gyre_channel *channel, gyre_buffer *, ssize_t result) {
    if (channel->flags & GYRE__CHANNEL_CLOSED)
        close_end_if_idle(&gyre__as_pipe_channel(channel)->output);
    else
        gyre__channel_on_sent(channel, result && result != -EAGAIN ? result : -EIO);
}

static ssize_t start_file_write(gyre__pipe_channel *self, const struct iovec *iov,
                                size_t iov_count) {
    size_t size = 0;
    for (size_t i = 0; i < iov_count; i++) size += iov[i].iov_len;
    size = GYRE__MIN(size, MAX_FILE_WRITE_SIZE);
    gyre_buffer *copy = gyre_buffer_new(gyre__channel_get_pool(&self->base.channel), size);
    if (copy) copy->size = gyre__gather_iov(copy->data, size, iov, iov_count);
    int error = start_job(self, &self->output, copy, on_file_written);
    return error ? error : -EINPROGRESS;
}

static ssize_t send_bytes(gyre_channel *channel, const struct iovec *iov, size_t iov_count,
                          gyre__send_flags) {
    gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    if (self->output.descriptor.fd < 0) return -EBADF;
    ssize_t result = gyre__descriptor_write(&self->output.descriptor, iov, iov_count);
    return result == -EAGAIN && is_file(&self->output)
               ? start_file_write(self, iov, iov_count)
               : gyre__socket_handle_send_result(channel, result);
}

/* sendfile could block on a shared description, so the region is copied. */
static ssize_t send_file_region(gyre_channel *channel, const gyre__segment *segment) {
    gyre_file_region unsent = *(const gyre_file_region *)segment->message.data;
    unsent.offset += segment->sent_length;
    unsent.size = segment->length - segment->sent_length;
    gyre_buffer *bytes = nullptr;
    int error = gyre_file_region_read(&unsent, gyre__channel_get_pool(channel), READ_SIZE, &bytes);
    if (error) return error;
    ssize_t result =
        send_bytes(channel, &(struct iovec){bytes->data, bytes->size}, 1, GYRE__SEND_DEFAULT);
    gyre_buffer_release(bytes);
    return result;
}

static void on_writable(gyre__io *io, unsigned events) {
    gyre_channel *channel = gyre__io_get_channel(io);
    gyre__socket_on_writable(io, events);
    /* A pseudo-terminal whose other end is closed stays full, and never fails a write. */
    if (events & GYRE_HANGUP && gyre__channel_is_waiting_for_writable(channel))
        gyre__channel_on_sent(channel, -EPIPE);
}

static int end_output(gyre_channel *channel) {
    gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    gyre__descriptor *output = &self->output.descriptor;
    gyre__socket_stop(channel);
    /* Makes a running on_writable leave the stopped registration alone. */
    self->base.registration.io.interest = 0;
    /* A shutdown affects every process that has the socket. */
    if (self->is_owner && output->kind == GYRE__DESCRIPTOR_SOCKET) shutdown(output->fd, SHUT_WR);
    close_end_if_idle(&self->output);
    if (self->input.descriptor.fd < 0) gyre__channel_begin_close(channel, 0);
    return 0;
}

/* Both directions. */

static void stop_channel(gyre_channel *channel) {
    gyre__socket_stop(channel);
    gyre__registration_stop(gyre__channel_get_loop(channel),
                            &gyre__as_pipe_channel(channel)->input_registration);
}

static void close_channel(gyre_channel *channel, bool) {
    gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    int ready_fd = self->input_registration.io.fd;
    if (is_file(&self->input) && ready_fd >= 0) close(ready_fd);
    close_end_if_idle(&self->input);
    close_end_if_idle(&self->output);
}

static int get_address(gyre_channel *, bool, gyre_address *) {
    return -ENOTSOCK;
}

static int get_fd(gyre_channel *channel) {
    const gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    int fd =
        self->input.descriptor.fd >= 0 ? self->input.descriptor.fd : self->output.descriptor.fd;
    return fd < 0 ? GYRE_ECLOSED : fd;
}

const gyre__transport gyre__pipe_transport = {
    .channel_size = sizeof(gyre__pipe_channel),
    .is_stream = true,
    .set_reading = set_reading,
    .send_bytes = send_bytes,
    .send_messages = send_file_region,
    .measure_segment = gyre__file_region_measure,
    .end_output = end_output,
    .get_queue_size = get_queue_size,
    .peek_input = peek_input,
    .stop = stop_channel,
    .close = close_channel,
    .get_address = get_address,
    .get_fd = get_fd,
};

/* Only the selector can tell whether a device can be polled. If not, it is treated as a file. */
static int attach_end(gyre_loop *loop, gyre__pipe_end *end, gyre__registration *registration,
                      int fd, int access_mode, bool is_owner) {
    int error = gyre__descriptor_open(&end->descriptor, fd, access_mode, is_owner);
    if (error || is_file(end)) return error;
    registration->io.fd = end->descriptor.fd;
    error = gyre__registration_start(loop, registration);
    if (error != -EPERM) return error;
    end->descriptor.kind = GYRE__DESCRIPTOR_FILE;
    registration->io.fd = -1;
    return 0;
}

int gyre__pipe_channel_attach(gyre_channel *channel, int input_fd, int output_fd, bool is_owner) {
    static const gyre__io_callbacks input_callbacks = {.on_ready = on_readable,
                                                       .on_unregistered = on_input_unregistered};
    static const gyre__io_callbacks output_callbacks = {
        .on_ready = on_writable, .on_unregistered = gyre__socket_on_unregistered};
    gyre__pipe_channel *self = gyre__as_pipe_channel(channel);
    gyre_loop *loop = gyre__channel_get_loop(channel);
    gyre__registration *input = &self->input_registration, *output = &self->base.registration;
    input->io = (gyre__io){.callbacks = &input_callbacks, .fd = -1};
    output->io = (gyre__io){.callbacks = &output_callbacks, .fd = -1};
    self->input.descriptor.fd = self->output.descriptor.fd = -1;
    self->is_owner = is_owner;
    int error = 0;
    if (output_fd >= 0)
        error = attach_end(loop, &self->output, output, output_fd, O_WRONLY, is_owner);
    if (input_fd >= 0 && !error)
        error = attach_end(loop, &self->input, input, input_fd, O_RDONLY, is_owner);
    if (error || !is_file(&self->input)) return error;
    input->io.fd = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    return input->io.fd < 0 ? -errno : gyre__registration_start(loop, input);
}
