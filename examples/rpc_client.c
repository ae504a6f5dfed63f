/* Sends calls to rpc_server all at once, on one connection, and prints each reply as it arrives:
 * `rpc_client --method primes --argument 1000000 --calls 8`. */
#include "rpc/protocol.h"
#include "support/check.h"
#include "support/flags.h"

#include <gyre/dns.h>
#include <gyre/gyre.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static constexpr int MAX_CALLS = 100000;

typedef struct call_batch {
    rpc_method method;
    int argument, call_count;
    int reply_count, success_count;
    bool is_pending[MAX_CALLS]; /* Indexed by call ID. */
} call_batch;

static void send_calls(gyre_context *context) {
    call_batch *self = gyre_context_arg(context);
    for (uint32_t id = 0; id < (uint32_t)self->call_count; id++) {
        self->is_pending[id] = true;
        rpc_write_frame(gyre_context_channel(context),
                        (rpc_frame){id, (uint8_t)self->method, (uint64_t)self->argument});
    }
}

static void on_reply(gyre_context *context, gyre_buffer *data) {
    static const char *const status_messages[] = {[RPC_NO_SUCH_METHOD] = "no such method",
                                                  [RPC_BAD_ARGUMENT] = "bad argument",
                                                  [RPC_UNAVAILABLE] = "unavailable"};
    call_batch *self = gyre_context_arg(context);
    if (gyre_buffer_size(data) == 0) { /* GOAWAY. All calls are already written. */
        gyre_channel_end_output(gyre_context_channel(context));
        return;
    }
    rpc_frame reply;
    if (!rpc_parse_frame(context, data, &reply)) return;
    if (reply.id >= MAX_CALLS || !self->is_pending[reply.id] || reply.code > RPC_UNAVAILABLE) {
        gyre_context_fail(context, GYRE_EMALFORMED);
        return;
    }
    self->is_pending[reply.id] = false;
    self->success_count += reply.code == RPC_OK;
    if (reply.code == RPC_OK)
        printf("call %" PRIu32 ": %" PRIu64 "\n", reply.id, reply.value);
    else
        printf("call %" PRIu32 ": %s\n", reply.id, status_messages[reply.code]);
    if (++self->reply_count == self->call_count) gyre_channel_close(gyre_context_channel(context));
}

static int set_up_pipeline(gyre_channel *channel, void *arg) {
    static const gyre_handler client_handler = {
        .name = "rpc", .active = send_calls, .read = on_reply};
    int error = rpc_add_framing(channel);
    return error ? error : gyre_pipeline_add(channel, &client_handler, arg);
}

static void run_batch(call_batch *self, const char *address, int64_t timeout) {
    gyre_loop *loop;
    gyre_dns *dns;
    exit_on_error(gyre_loop_new(nullptr, &loop), "create a loop");
    exit_on_error(gyre_dns_new(nullptr, &dns), "create a resolver");

    gyre_future *connected;
    const gyre_client_options options = {
        .loop = loop, .address = address, .resolver = gyre_dns_resolver(dns), .timeout = timeout};
    exit_on_error(
        gyre_client_connect(
            &options, &(gyre_channel_options){.setup = set_up_pipeline, .arg = self}, &connected),
        "connect");
    exit_on_error(gyre_future_wait(connected, GYRE_FOREVER), "connect");

    gyre_future *closed;
    exit_on_error(gyre_channel_closed(gyre_future_value(connected), &closed),
                  "wait for the replies");
    int status = gyre_future_wait(closed, timeout);
    exit_on_error(status == GYRE_EPENDING ? -ETIMEDOUT : status, "get the replies");

    gyre_future_release(closed);
    gyre_future_release(connected);
    gyre_dns_free(dns);
    exit_on_error(gyre_loop_free(loop), "free the loop");
}

int main(int argc, char **argv) {
    static call_batch self = {.argument = 1000, .call_count = 1};
    const char *address = "127.0.0.1:8080";
    const char *method = "primes";
    int timeout_seconds = 30;
    const flag flags[] = {
        {"--to", "server address (default 127.0.0.1:8080)", .text = &address},
        {"--method", "primes or sleep (default primes)", .text = &method},
        {"--argument", "limit for primes, or milliseconds for sleep (default 1000)",
         .number = &self.argument, .max = INT32_MAX},
        {"--calls", "number of calls (default 1)", .number = &self.call_count, .min = 1,
         .max = MAX_CALLS},
        {"--timeout", "seconds to wait for the replies (default 30)", .number = &timeout_seconds,
         .min = 1, .max = INT32_MAX},
        {},
    };
    parse_flags(argc, argv, "Calls rpc_server.", flags, nullptr);
    parse_address("--to", address);
    self.method = strcmp(method, "sleep") == 0 ? RPC_SLEEP : RPC_PRIMES;
    if (self.method == RPC_PRIMES && strcmp(method, "primes") != 0)
        exit_with_error(2, "--method takes primes or sleep, not '%s'", method);

    run_batch(&self, address, GYRE_SECONDS(timeout_seconds));
    if (self.success_count < self.call_count)
        exit_with_error(1, "%d of %d calls did not succeed", self.call_count - self.success_count,
                        self.call_count);
    return 0;
}
