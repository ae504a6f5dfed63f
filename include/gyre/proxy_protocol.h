/** @file
 * The receiving side of HAProxy's PROXY protocol, versions 1 and 2, with which a load balancer
 * reports the client's address. Any peer can claim any address, so use it only on a port that only
 * the load balancer can reach. */
#ifndef GYRE_PROXY_PROTOCOL_H
#define GYRE_PROXY_PROTOCOL_H

#include <gyre/pipeline.h>

/** Zero selects the default of each field. */
typedef struct gyre_proxy_protocol_options {
    /** How long after this call the header must be complete, or GYRE_FOREVER. Default 10 s. */
    int64_t timeout;
    /** Accepts only this version, 1 or 2. Default: both. */
    int version;
} gyre_proxy_protocol_options;

/** The implementation of the inline API below. `size` lets the struct grow. */
GYRE_API int gyre_proxy_protocol_add_sized(gyre_channel *channel,
                                           const gyre_proxy_protocol_options *options, size_t size);

/** Inserts a handler at the start of the pipeline that requires the header. The handler delays
 * `active` until it has set the channel's addresses, and then removes itself. A header without
 * addresses (LOCAL, UNKNOWN or UNSPEC) leaves them unchanged, and TLVs are skipped. A bad header
 * fails the channel with GYRE_EMALFORMED, GYRE_ETRUNCATED or GYRE_EFRAMETIMEOUT. If the peer closes
 * without sending a byte, as a health check does, the channel closes cleanly. Loop only. `options`
 * may be NULL.
 * @return As gyre_pipeline_add; -EINVAL, with a log line that names the option. */
static inline int gyre_proxy_protocol_add(gyre_channel *channel,
                                          const gyre_proxy_protocol_options *options) {
    return gyre_proxy_protocol_add_sized(channel, options, sizeof *options);
}

#endif
