/** @file
 * A link joins two channels, so that the input of each is the output of the other, as in a proxy.
 */
#ifndef GYRE_LINK_H
#define GYRE_LINK_H

#include <gyre/client.h>

/** Links two stream channels of one loop, by appending a handler to each. Loop only.
 *
 * Both channels are resumed. So a channel that must wait for the other can be paused until the link
 * exists, and loses no bytes. Each channel stops reading while the other is not writable. An EOF on
 * one channel, even an EOF from before the link, shuts down the other's output. Both channels close
 * when both have received an EOF. Until then the link holds them, so a drain waits.
 *
 * During bulk transfers, if no earlier handler reads or writes, the kernel moves the bytes with
 * splice. This needs two descriptors for each loop. If those are unavailable, the link copies.
 *
 * If one channel is closed, the other is closed too. If one fails or is reset, the other is aborted
 * with the same error, as soon as its peer has received the forwarded bytes or has read nothing for
 * `stall_timeout`.
 * @return 0. An error changes nothing: -EINVAL unless the arguments are two different channels of
 * one loop; -EPROTOTYPE unless both are streams; -EALREADY if either is already linked;
 * GYRE_ECLOSED; -ENOMEM; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_channel_link(gyre_channel *first, gyre_channel *second);

/** Called by the inline wrapper below, which passes struct sizes for ABI compatibility. */
GYRE_API int gyre_channel_forward_sized(gyre_channel *channel, const gyre_client_options *target,
                                        size_t target_size, const gyre_channel_options *options,
                                        size_t options_size, size_t handler_size);

/** Connects to `target` as gyre_client_connect does, and links the new channel with `channel`. Loop
 * only.
 *
 * This appends a handler. If it is called in `setup`, the connect starts when the `active` event
 * reaches that handler, which is after any TLS handshake. If it is called later, the connect starts
 * at once. Input is paused until the link exists. If the connect fails, the error is logged and
 * `channel` is aborted with it. If `channel` closes first, the connect is cancelled.
 *
 * `target->loop` may be NULL. `options` is for the new channel, and may be NULL. Both structs are
 * copied, but the resolver's context and `options->arg` must stay valid until the link exists or
 * `channel` has closed. `options->handler` precedes the link, and must pass on the input that is to
 * be forwarded.
 * @return As gyre_pipeline_add; GYRE_EADDRESS, or -EINVAL if `target->loop` is another loop, both
 * with a log line. */
static inline int gyre_channel_forward(gyre_channel *channel, const gyre_client_options *target,
                                       const gyre_channel_options *options) {
    return gyre_channel_forward_sized(channel, target, sizeof *target, options, sizeof *options,
                                      sizeof(gyre_handler));
}

#endif
