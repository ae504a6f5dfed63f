/** @file
 * Connecting to a server over TCP or a Unix socket.
 *
 * A host name's addresses are tried as in Happy Eyeballs (RFC 8305). Both families are looked up
 * concurrently, and an IPv4 answer waits 50 ms for the IPv6 answer. Attempts alternate between the
 * families, and start 250 ms apart or immediately after a failure. The first connection that
 * succeeds is used, and the other attempts are closed. */
#ifndef GYRE_CLIENT_H
#define GYRE_CLIENT_H

#include <gyre/pipeline.h>

/** The result of a lookup: IP addresses, best first. Their ports are unspecified. */
typedef struct gyre_address_list {
    const gyre_address *items;
    size_t count;
} gyre_address_list;

/** Resolves host names to addresses. gyre/dns.h provides a resolver. */
typedef struct gyre_resolver {
    /** Starts a lookup for `family`, which is GYRE_ADDRESS_IPV4 or GYRE_ADDRESS_IPV6. It is called
     * inside gyre_client_connect, on the caller's thread. `host` is borrowed. It returns an error,
     * or returns 0 and stores in `found` a future of `loop` whose value is a gyre_address_list.
     * gyre cancels the future when it no longer needs the answer, and releases the future. */
    int (*lookup)(void *context, gyre_loop *loop, const char *host, gyre_address_kind family,
                  gyre_future **found);
    void *context;
} gyre_resolver;

/** Set `loop` and `address`. Zero selects the default of any other field. */
typedef struct gyre_client_options {
    gyre_loop *loop;
    /** The server's address, in the format of gyre/address.h. `:80` tries 127.0.0.1 and then ::1.
     */
    const char *address;
    /** Required if `address` contains a host name. */
    gyre_resolver resolver;
    /** The timeout for the lookups and all attempts together, or GYRE_FOREVER. Time for which the
     * loop is stalled does not count. Default 30 s. */
    int64_t timeout;
    /** The IP address or Unix socket to connect from, such as `192.0.2.7:0`. Only server addresses
     * of the same family are tried. By default the kernel selects the local address. */
    const char *local_address;
} gyre_client_options;

/** Called by the inline wrapper below, which passes struct sizes for ABI compatibility. */
GYRE_API int gyre_client_connect_sized(const gyre_client_options *options, size_t size,
                                       const gyre_channel_options *channel, size_t channel_size,
                                       size_t handler_size, gyre_future **connected);

/** Starts connecting. Any thread. A graceful shutdown waits for the connect to finish.
 *
 * `connected` receives a future, which the caller releases. If `connected` is NULL, a failure is
 * logged. The future's value is the gyre_channel, whose `setup` has run. gyre_future_take transfers
 * a reference to the channel, and releasing the future does not close the channel, unless a
 * combinator has abandoned it (gyre/combine.h). After a successful cancel no connection remains,
 * and `setup` is never called. `channel` may be NULL. Its `arg` must stay valid until the future's
 * listeners run.
 *
 * The future fails with -ECONNREFUSED or another error of connect, -ETIMEDOUT, GYRE_EHOSTNOTFOUND,
 * GYRE_EDNS, the error of `setup`, or -ECANCELED if the loop terminates first.
 * @return 0; GYRE_EADDRESS, GYRE_ENORESOLVER or -EINVAL, with a log line that gives the reason; the
 * resolver's error; as gyre_loop_submit. */
static inline int gyre_client_connect(const gyre_client_options *options,
                                      const gyre_channel_options *channel,
                                      gyre_future **connected) {
    return gyre_client_connect_sized(options, sizeof *options, channel, sizeof *channel,
                                     sizeof(gyre_handler), connected);
}

/** Completes `promise` as a connect completes its future, for an operation of your own that opens
 * a channel. `channel` is borrowed. It is closed if a combinator abandons the result, or if
 * `promise` has already completed. Any thread.
 * @return 0; GYRE_ECOMPLETED; -EINVAL if `channel` is NULL. */
GYRE_API int gyre_promise_succeed_with_channel(gyre_promise *promise, gyre_channel *channel);

#endif
