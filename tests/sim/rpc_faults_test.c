/* Framed remote calls whose work runs on a pool. Each call runs at most once, and its future
 * completes once, with its own reply or an error. */
#include "sim/chaos.h"

enum { MAX_CALLS = 6, SIZE_BITS = 15 };

/* A request is the call's index, followed by the test pattern starting at that index. The reply
 * echoes the request. */
typedef struct {
    gyre_promise *promise;
    gyre_future *future, *timeout_future;
    gyre_buffer *request; /* owned by the server */
    chaos_operation *job_operation;
    size_t size;
    int run_count;
} rpc_call;

typedef struct {
    rpc_call *calls;
    size_t call_count, pending_call_count;
    gyre_channel *channel;
} rpc_client;

static rpc_call calls[MAX_CLIENTS * MAX_CALLS];
static rpc_client clients[MAX_CLIENTS];
static gyre_pool *pool;
static const gyre_framing framing = {.kind = GYRE_FRAMING_LENGTH};

static rpc_call *parse_request(const gyre_buffer *frame) {
    const uint8_t *bytes = gyre_buffer_data(frame);
    GYRE_SIM_CHECK(gyre_buffer_size(frame) > 0 && bytes[0] < COUNT_OF(calls));
    GYRE_SIM_CHECK(gyre_buffer_size(frame) == 1 + calls[bytes[0]].size);
    GYRE_SIM_CHECK(matches_pattern(bytes + 1, bytes[0], calls[bytes[0]].size));
    return &calls[bytes[0]];
}

static int run_job(void *arg, gyre_value *) {
    GYRE_SIM_CHECK(((rpc_call *)arg)->run_count++ == 0);
    gyre_sim_sleep((int64_t)sim_draw_size(chaos_state.is_recovery_phase ? 20 : 33));
    return 0;
}

static void send_reply(void *arg, gyre_channel *channel, gyre_future *job) {
    rpc_call *self = arg;
    chaos_complete_operation(self->job_operation);
    if (gyre_future_status(job) == 0)
        gyre_channel_write_buffer(channel, gyre_buffer_retain(self->request));
    gyre_buffer_release(self->request);
}

static void on_request(gyre_context *context, gyre_buffer *frame) {
    rpc_call *self = parse_request(frame);
    gyre_channel *channel = gyre_context_channel(context);
    self->request = gyre_buffer_keep(frame);
    self->job_operation = chaos_begin_operation("work on the pool");
    int error =
        self->request ? gyre_channel_offload(channel, pool, run_job, send_reply, self) : -ENOMEM;
    if (!chaos_record_submission(self->job_operation, error)) return;
    gyre_buffer_release(self->request);
    gyre_channel_abort(channel, error);
}

static int set_up_server_channel(gyre_channel *channel, void *arg) {
    static const gyre_handler handler = {.read = on_request};
    int error = gyre_framing_add(channel, &framing);
    return error ? error : gyre_pipeline_add(channel, &handler, arg);
}

static void fail_calls(const rpc_client *self, int error) {
    for (size_t i = 0; i < self->call_count; i++) gyre_promise_fail(self->calls[i].promise, error);
}

static void on_active(gyre_context *context) {
    static uint8_t request[1 + (1 << SIZE_BITS)];
    const rpc_client *self = gyre_context_arg(context);
    for (const rpc_call *call = self->calls; call < self->calls + self->call_count; call++) {
        request[0] = (uint8_t)(call - calls);
        fill_pattern(request + 1, request[0], call->size);
        gyre_context_write(context, request, 1 + call->size);
    }
    if (!self->pending_call_count) gyre_channel_close(self->channel);
}

static void on_reply(gyre_context *context, gyre_buffer *frame) {
    const rpc_client *self = gyre_context_arg(context);
    rpc_call *call = parse_request(frame);
    GYRE_SIM_CHECK(call >= self->calls && call < self->calls + self->call_count);
    GYRE_SIM_CHECK(call->run_count == 1);
    gyre_promise_succeed(call->promise, call, nullptr);
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    fail_calls(gyre_context_arg(context), error ? error : GYRE_ECLOSED);
}

static int set_up_client(gyre_channel *channel, void *arg) {
    static const gyre_handler handler = {
        .active = on_active, .read = on_reply, .closed = on_closed};
    ((rpc_client *)arg)->channel = gyre_channel_retain(channel);
    int error = gyre_framing_add(channel, &framing);
    return error ? error : gyre_pipeline_add(channel, &handler, arg);
}

static int on_call_timeout(void *self, gyre_value *) {
    gyre_promise_fail(((rpc_call *)self)->promise, -ETIMEDOUT);
    return 0;
}

static void on_call_completed(void *operation, gyre_future *future) {
    rpc_call *self = calls;
    while (self->future != future) self++;
    rpc_client *owner = &clients[(self - calls) / MAX_CALLS];
    chaos_complete_operation(operation);
    gyre_future_cancel(self->timeout_future);
    if (!--owner->pending_call_count && owner->channel) gyre_channel_close(owner->channel);
}

static void on_connected(void *self, gyre_future *connecting) {
    if (gyre_future_status(connecting)) fail_calls(self, gyre_future_status(connecting));
}

static void start_client(size_t index) {
    gyre_loop *loop = gyre_group_next(chaos_state.client_group);
    rpc_client *self = &clients[index];
    *self = (rpc_client){.calls = &calls[index * MAX_CALLS]};
    self->call_count = self->pending_call_count = 1 + gyre_sim_random(MAX_CALLS);
    for (rpc_call *call = self->calls; call < self->calls + self->call_count; call++) {
        int64_t timeout =
            chaos_state.is_recovery_phase ? GYRE_MINUTES(1) : GYRE_MS(1) << gyre_sim_random(20);
        call->size = sim_draw_size(SIZE_BITS);
        while (chaos_should_retry(gyre_promise_new(loop, &call->promise))) continue;
        while (chaos_should_retry(
            gyre_loop_schedule(loop, timeout, on_call_timeout, call, &call->timeout_future)))
            continue;
        call->future = gyre_future_retain(gyre_promise_future(call->promise));
        GYRE_SIM_CHECK(gyre_future_listen(call->future, on_call_completed,
                                          chaos_begin_operation("a call")) == 0);
    }
    gyre_future *connecting = nullptr;
    gyre_channel_options channel = chaos_draw_channel_options(set_up_client, self);
    gyre_client_options options = {.loop = loop, .address = ADDRESS};
    while (chaos_should_retry(gyre_client_connect(&options, &channel, &connecting))) continue;
    GYRE_SIM_CHECK(gyre_future_listen(connecting, on_connected, self) == 0);
    gyre_future_release(connecting);
}

static void inject_random_operation(size_t index) {
    const rpc_client *self = &clients[index];
    gyre_future *future = self->calls[gyre_sim_random(self->call_count)].future;
    if (sim_one_in(2))
        gyre_future_cancel(future);
    else
        gyre_future_wait(future, (int64_t)sim_draw_size(32));
}

static bool finish_client(size_t index) {
    const rpc_client *self = &clients[index];
    bool has_succeeded = true;
    for (rpc_call *call = self->calls; call < self->calls + self->call_count; call++) {
        has_succeeded &= gyre_future_value(call->future) == call;
        gyre_future_release(call->future);
        gyre_future_release(call->timeout_future);
        gyre_promise_release(call->promise);
    }
    gyre_channel_release(self->channel);
    return has_succeeded;
}

static void start_pool() {
    gyre_pool_options options = {.threads = 1 + gyre_sim_random(3)};
    memset(calls, 0, sizeof calls);
    while (chaos_should_retry(gyre_pool_new(&options, &pool))) continue;
}

static void free_pool() {
    GYRE_SIM_CHECK(gyre_pool_free(pool) == 0);
}

static void calls_survive_faults(void **) {
    chaos_assert_seeds_pass("rpc",
                            (chaos_scenario){.set_up = start_pool,
                                             .tear_down = free_pool,
                                             .set_up_server_channel = set_up_server_channel,
                                             .start_client = start_client,
                                             .inject_random_operation = inject_random_operation,
                                             .finish_client = finish_client});
}

int main() {
    const struct CMUnitTest tests[] = {cmocka_unit_test(calls_survive_faults)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
