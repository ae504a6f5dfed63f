/* An in-memory server for the Redis protocol. Try it with `redis-cli -p 8080`.
 *
 * kv/decoder.c splits the input into requests, kv/commands.c executes them, and kv/store.c stores
 * the keys. The channel coalesces the replies to pipelined requests into one send. */
#include "kv/commands.h"
#include "kv/decoder.h"
#include "kv/prefetch.h"
#include "support/check.h"
#include "support/server.h"

/* Limits how long remove_expired_keys holds the store's lock. */
static constexpr size_t MAX_EXPIRED_PER_TICK = 10000;

static void on_request(gyre_context *context, gyre_buffer *frame) {
    kv_request request = request_from_frame(gyre_buffer_data(frame));
    run_command(context, gyre_context_arg(context), &request);
}

static int set_up_pipeline(gyre_channel *channel, void *store) {
    static const gyre_handler command_handler = {.name = "commands", .read = on_request};
    int error = gyre_pipeline_add(channel, &prefetch_handler, store);
    if (!error) error = gyre_pipeline_add(channel, &request_decoder, nullptr);
    return error ? error : gyre_pipeline_add(channel, &command_handler, store);
}

/* Frees expired keys that no command accesses. */
static int remove_expired_keys(void *store, gyre_value *) {
    store_lock(store, gyre_now());
    store_remove_expired(store, MAX_EXPIRED_PER_TICK);
    store_unlock(store);
    return 0;
}

int main(int argc, char **argv) {
    server_flags flags = parse_server_flags(argc, argv, "Stores keys for Redis clients.", nullptr);
    kv_store *store;
    exit_on_error(store_new(&store), "create the store");
    gyre_group *group = create_group(&flags);
    exit_on_error(gyre_group_schedule_fixed_delay(group, 0, GYRE_MS(100), remove_expired_keys,
                                                  store, nullptr),
                  "schedule");

    /* Redis clients write long pipelines before they read, and would deadlock with a server that
     * had stopped reading. write_limit exceeds pause_reading_above by more than the largest
     * reply. */
    const gyre_channel_options channel_options = {
        .setup = set_up_pipeline,
        .arg = store,
        .pause_reading_above = 128 << 20,
        .write_limit = 256 << 20,
    };
    int status = run_server(group, &flags, &channel_options);
    store_free(store);
    return status;
}
