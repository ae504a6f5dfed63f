/** @file
 * Streaming a file to or from a channel, with back-pressure. Link with gyre::os.
 *
 * A transfer is a temporary handler, so it works behind any other handlers, such as TLS. It holds
 * the channel, so a drain waits for it. Both functions are loop only. They retain `file`,
 * so the caller may release it at once, but gyre_file_close would fail the transfer.
 *
 * `future`, unless NULL, receives a reference for the caller to release. Its value is an int64_t,
 * the number of bytes transferred. A transfer that fails or is cancelled aborts the channel, so
 * that the peer cannot mistake a part for the whole. If the channel closes first, the future fails
 * with the channel's error, or with GYRE_ECLOSED. */
#ifndef GYRE_FILE_STREAM_H
#define GYRE_FILE_STREAM_H

#include <gyre/file.h>
#include <gyre/pipeline.h>

/** The `size` of a transfer that continues to the end of the file, or of the channel's input. */
#define GYRE_FILE_TO_END INT64_C(-1)

/** Writes `size` bytes of `file`, from `offset` on, through the channel's whole pipeline. Later
 * calls of gyre_channel_write, gyre_file_send and gyre_channel_close take effect after the file. So
 * do the writes of a fiber's stream, and of any handler after the last one with a `write` callback.
 * The future succeeds when the kernel has the last byte. It fails with GYRE_ETRUNCATED if the file
 * ends before `size` bytes.
 * @return 0; -EINVAL, with a log line; -EBADF if `file` is closed or write-only; GYRE_ECLOSED;
 * -ENOMEM; GYRE_ESHUTDOWN; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_file_send(gyre_file *file, gyre_channel *channel, int64_t offset, int64_t size,
                            gyre_future **future);

/** Zero selects the default of each field. */
typedef struct gyre_file_receive_options {
    /** The transfer takes the bytes that would reach this handler. Default: it takes those that
     * reach the end of the pipeline, so set this if a handler consumes the input. */
    gyre_context *before;
    /** With GYRE_FILE_TO_END, the transfer fails with -EFBIG above this many bytes, unless this is
     * GYRE_OFF. Default 1 GiB. */
    int64_t max_size;
    /** The transfer fails with GYRE_EREADTIMEOUT after this long without input, unless this is
     * GYRE_FOREVER. Waiting for the disk does not count. Default 5 minutes. */
    int64_t timeout;
} gyre_file_receive_options;

/** The implementation of gyre_file_receive. `options_size` lets later versions extend the options.
 */
GYRE_API int gyre_file_receive_sized(gyre_file *file, gyre_channel *channel, int64_t size,
                                     const gyre_file_receive_options *options, size_t options_size,
                                     gyre_future **future);

/** Writes the next `size` bytes of the channel's input to `file`, as gyre_file_write does, and
 * pauses the channel while the disk is behind. `options` may be NULL. The future succeeds when
 * every byte is written, and further input is passed on after its listeners have run. It fails with
 * GYRE_ETRUNCATED if the input ends before `size` bytes.
 * @return As gyre_file_send, with -EBADF if `file` is closed or read-only, and -EINVAL if `channel`
 * has a gyre_stream or its placeholder. */
static inline int gyre_file_receive(gyre_file *file, gyre_channel *channel, int64_t size,
                                    const gyre_file_receive_options *options,
                                    gyre_future **future) {
    return gyre_file_receive_sized(file, channel, size, options, sizeof *options, future);
}

#endif
