/** @file
 * Channels on pipes, FIFOs, terminals and the standard streams.
 *
 * A channel reads from one descriptor and writes to another, and either may be -1. A descriptor may
 * also be a stream socket, a device such as /dev/null, or a regular file, so a program need not
 * know how its standard streams were redirected. A file is read or written at its current offset,
 * on a worker thread of the loop unless the page cache can answer. gyre never changes a
 * descriptor's status flags, which other processes may share, and raises no SIGPIPE.
 *
 * These channels differ from a socket's as follows:
 * - `stall_timeout` defaults to GYRE_FOREVER, because the reader may be a pager. `linger` defaults
 *   to GYRE_OFF. The socket options are ignored, and the address functions return -ENOTSOCK.
 * - A write after the reader has gone closes the channel with -ECONNRESET. An abort cannot signal a
 *   failure to the reader, which sees EOF.
 * - A write to a channel without `output_fd` fails the channel with -EBADF. A channel without
 *   `input_fd` closes when its output has ended.
 * - gyre_channel_fd returns a descriptor for the input, or for the output if there is no input. */
#ifndef GYRE_PIPE_H
#define GYRE_PIPE_H

#include <gyre/pipeline.h>

/** Called by the inline wrappers below, which pass struct sizes for ABI compatibility. */
GYRE_API int gyre_pipe_open_sized(gyre_loop *loop, int input_fd, int output_fd,
                                  const gyre_channel_options *options, size_t size,
                                  size_t handler_size, gyre_channel **channel);
GYRE_API int gyre_pipe_adopt_sized(gyre_loop *loop, int input_fd, int output_fd,
                                   const gyre_channel_options *options, size_t size,
                                   size_t handler_size, gyre_channel **channel);

/** Creates a channel on descriptors that the caller keeps, such as STDIN_FILENO and STDOUT_FILENO.
 * The channel uses its own copies, so the reader sees EOF only after the caller has closed
 * `output_fd` too. `pause_reading_above` has the default of a server's channels.
 *
 * `options` may be NULL. `setup` runs inside this call, and the `active` event follows later.
 * `channel`, unless NULL, receives a reference, which the caller releases. Loop only.
 * @return 0; -EINVAL, with a log line that names the option; -EBADF if both descriptors are
 * negative, one is not open in its direction, or a standard stream was closed and a loop's own
 * descriptor has its number; -EISDIR; -EPROTOTYPE for a socket that is not a stream; the error of
 * `setup`; -EMFILE; -ENOMEM; GYRE_ESHUTDOWN; GYRE_EWRONGTHREAD. */
static inline int gyre_pipe_open(gyre_loop *loop, int input_fd, int output_fd,
                                 const gyre_channel_options *options, gyre_channel **channel) {
    return gyre_pipe_open_sized(loop, input_fd, output_fd, options, sizeof *options,
                                sizeof(gyre_handler), channel);
}

/** As gyre_pipe_open, but takes ownership of the descriptors, on failure too, so the reader sees
 * EOF when the output ends. They may be equal. A standard stream is replaced by /dev/null, so that
 * no other file gets its number. `pause_reading_above` defaults to GYRE_OFF. */
static inline int gyre_pipe_adopt(gyre_loop *loop, int input_fd, int output_fd,
                                  const gyre_channel_options *options, gyre_channel **channel) {
    return gyre_pipe_adopt_sized(loop, input_fd, output_fd, options, sizeof *options,
                                 sizeof(gyre_handler), channel);
}

/** Ends the input after the bytes that the pipe contains now, as if every writer had closed it. So
 * a decoder still delivers an unterminated last line. A file is read no further. Loop only.
 * @return 0, also if the input has ended; -EINVAL unless `channel` is from this header and has an
 * input; GYRE_ECLOSED; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_pipe_end_input(gyre_channel *channel);

#endif
