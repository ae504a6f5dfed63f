/* The protocol of rpc_server and rpc_client. Each frame has a 4-byte length prefix, and all
 * integers are big-endian. Replies can arrive in any order.
 *
 *     request:  id (4 bytes)  method (1)  argument (8)
 *     reply:    id (4 bytes)  status (1)  result (8)
 *
 * An empty frame from the server is a GOAWAY notice. The client then shuts down its output, reads
 * the remaining replies, and makes further calls on a new connection. */
#ifndef RPC_PROTOCOL_H
#define RPC_PROTOCOL_H

#include <gyre/pipeline.h>

typedef enum rpc_method {
    RPC_PRIMES, /* Counts the primes below the argument, which is at most 10,000,000. */
    RPC_SLEEP   /* Returns the argument after that many milliseconds, at most 3,000. */
} rpc_method;

typedef enum rpc_status {
    RPC_OK,
    RPC_NO_SUCH_METHOD,
    RPC_BAD_ARGUMENT,
    RPC_UNAVAILABLE
} rpc_status;

/* A request or a reply. */
typedef struct rpc_frame {
    uint32_t id;
    uint8_t code;   /* The method or the status. */
    uint64_t value; /* The argument or the result. */
} rpc_frame;

/* Adds the handler that decodes and encodes the length prefix. */
int rpc_add_framing(gyre_channel *channel);

/* Parses `data` into `frame`. If `data` is too short, fails the channel and returns false. */
bool rpc_parse_frame(gyre_context *context, const gyre_buffer *data, rpc_frame *frame);

/* A failed write closes the channel. */
void rpc_write_frame(gyre_channel *channel, rpc_frame frame);

#endif
