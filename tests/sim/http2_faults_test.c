/* gyre's HTTP/2 client and server, with transfers that stream in both directions at once. */
#include "sim/chaos.h"
#include "sim/http_transfer.h"

enum { TRANSFERS_PER_CLIENT = 6, SIZE_BITS = 19 };

static gyre_http_service service;

/* Small limits make streams wait for windows and for each other. */
static gyre_http2_options draw_http2_options() {
    return (gyre_http2_options){.max_streams = sim_one_in(3) ? 1 + (int64_t)gyre_sim_random(3) : 0,
                                .initial_window = sim_one_in(2) ? 65535 : 0};
}

static int set_up_server_channel(gyre_channel *channel, void *) {
    gyre_http2_options options = draw_http2_options();
    return gyre_http2_serve_with_options(channel, &service, &options);
}

static gyre_http_client *create_client(gyre_http_client_options options) {
    gyre_http2_options connection = draw_http2_options();
    gyre_http2_client_options http2 = {.prior_knowledge = true, .connection = &connection};
    gyre_http_client *client = nullptr;
    options.max_connections = 1 + (int64_t)gyre_sim_random(2);
    while (chaos_should_retry(gyre_http2_client_new(&options, &http2, &client))) continue;
    return client;
}

static http_transfer *draw_transfer(gyre_http_client *client) {
    http_transfer *transfer =
        create_transfer(client, sim_draw_size(SIZE_BITS), sim_draw_size(SIZE_BITS));
    transfer->client.declares_size = sim_one_in(2);
    transfer->server.declares_size = sim_one_in(2);
    transfer->client.max_pause = sim_one_in(2) ? (int64_t)sim_draw_size(30) : 0;
    transfer->server.max_pause = sim_one_in(2) ? (int64_t)sim_draw_size(30) : 0;
    return transfer;
}

/* With every fault, each transfer completes once, with its own bytes or with an error. */

static struct {
    gyre_http_client *client;
    http_transfer *transfers[TRANSFERS_PER_CLIENT];
    size_t transfer_count;
} clients[MAX_CLIENTS];

static void complete_operation(http_transfer *transfer) {
    chaos_complete_operation(transfer->arg);
}

static void add_transfer(size_t index) {
    http_transfer *transfer = draw_transfer(clients[index].client);
    clients[index].transfers[clients[index].transfer_count++] = transfer;
    transfer->on_done = complete_operation;
    transfer->arg = chaos_begin_operation("a transfer");
    chaos_record_submission(transfer->arg, start_transfer(transfer));
}

static void start_client(size_t index) {
    clients[index].client = create_client(
        (gyre_http_client_options){.loop = gyre_group_next(chaos_state.client_group)});
    clients[index].transfer_count = 0;
    do add_transfer(index);
    while (clients[index].transfer_count < TRANSFERS_PER_CLIENT && !sim_one_in(3));
}

static void inject_random_operation(size_t index) {
    size_t count = clients[index].transfer_count;
    if (count < TRANSFERS_PER_CLIENT && sim_one_in(2))
        add_transfer(index);
    else if (sim_one_in(2))
        cancel_transfer(clients[index].transfers[gyre_sim_random(count)]);
    else
        fail_transfer(clients[index].transfers[gyre_sim_random(count)]);
}

static bool finish_client(size_t index) {
    bool has_succeeded = true;
    for (size_t i = 0; i < clients[index].transfer_count; i++) {
        GYRE_SIM_CHECK(!clients[index].transfers[i]->exchange);
        has_succeeded &= has_transfer_succeeded(clients[index].transfers[i]);
    }
    gyre_http_client_free(clients[index].client);
    return has_succeeded;
}

static void transfers_survive_faults(void **) {
    service = TRANSFER_SERVICE;
    chaos_assert_seeds_pass("http2",
                            (chaos_scenario){.set_up = reset_transfers,
                                             .set_up_server_channel = set_up_server_channel,
                                             .start_client = start_client,
                                             .inject_random_operation = inject_random_operation,
                                             .finish_client = finish_client});
}

/* Without a fault that breaks connections, a restart fails only the refused requests whose bodies
 * are too large to repeat, and a cancellation fails no other call. */

static constexpr size_t MAX_REPEATABLE_SIZE = 64 << 10;

/* The address of the latest server. */
static const char *server_address;

static gyre_loop *create_loop(const char *name) {
    gyre_loop *loop = nullptr;
    GYRE_SIM_CHECK(!gyre_loop_new(&(gyre_loop_options){.name = name}, &loop));
    return loop;
}

static gyre_server *create_server(gyre_loop *loop, const char *address,
                                  const gyre_channel_options *channels) {
    gyre_server *server = nullptr;
    gyre_server_options options = {.loop = loop, .address = address};
    server_address = address;
    GYRE_SIM_CHECK(!gyre_server_new(&options, channels, &server));
    return server;
}

/* `settings` is a gyre_channel_options whose timeout and buffer sizes replace the client's. */
static int connect_with_settings(void *settings, const gyre_client_options *options,
                                 const gyre_channel_options *channel, gyre_future **connected) {
    const gyre_channel_options *source = settings;
    gyre_channel_options copy = *channel;
    copy.stall_timeout = source->stall_timeout;
    copy.send_buffer = source->send_buffer;
    copy.receive_buffer = source->receive_buffer;
    gyre_client_options target = *options;
    target.address = server_address;
    return gyre_client_connect(&target, &copy, connected);
}

static void wait_for_transfer(const http_transfer *transfer) {
    for (int64_t delay = GYRE_MS(1); !transfer->is_done; delay += delay / 16) gyre_sim_sleep(delay);
}

static int restart_under_load(void *) {
    enum { TRANSFER_COUNT = 10 };
    reset_transfers();
    gyre_sim_allow(0);
    gyre_loop *server_loop = create_loop("server"), *client_loop = create_loop("client");
    gyre_channel_options channels = {.setup = set_up_server_channel, .stall_timeout = GYRE_FOREVER};
    gyre_server *server = create_server(server_loop, ADDRESS, &channels);
    gyre_http2_client_options http2 = {.prior_knowledge = true, .ping_timeout = GYRE_OFF};
    gyre_http_client_options options = {.loop = client_loop,
                                        .max_connections = 1,
                                        .connect_timeout = GYRE_FOREVER,
                                        .idle_timeout = GYRE_FOREVER,
                                        .stall_timeout = GYRE_FOREVER,
                                        .pool_timeout = GYRE_FOREVER,
                                        .connector = {connect_with_settings, &channels}};
    gyre_http_client *client = nullptr;
    GYRE_SIM_CHECK(!gyre_http2_client_new(&options, &http2, &client));
    http_transfer *transfers[TRANSFER_COUNT] = {create_transfer(client, 0, 0)};
    GYRE_SIM_CHECK(!start_transfer(transfers[0]));
    wait_for_transfer(transfers[0]);

    gyre_sim_allow(GYRE_SIM_ALL);
    gyre_server *next_server = nullptr;
    size_t drain_index = 1 + gyre_sim_random(TRANSFER_COUNT - 1);
    size_t cancelled_index = 1 + gyre_sim_random(TRANSFER_COUNT - 1);
    for (size_t i = 1; i < TRANSFER_COUNT; i++) {
        transfers[i] = draw_transfer(client);
        GYRE_SIM_CHECK(!start_transfer(transfers[i]));
        if (i == drain_index) {
            next_server = create_server(server_loop, "10.0.0.1:81", &channels);
            gyre_server_drain(server, GYRE_HOURS(20));
        }
        gyre_sim_sleep((int64_t)sim_draw_size(28));
        if (i == cancelled_index) cancel_transfer(transfers[i]);
    }
    for (size_t i = 0; i < TRANSFER_COUNT; i++) {
        wait_for_transfer(transfers[i]);
        bool is_unrepeatable = transfers[i]->error == GYRE_ESTREAMREFUSED &&
                               !transfers[i]->was_sent &&
                               transfers[i]->client.sent_bytes > MAX_REPEATABLE_SIZE;
        if (i != cancelled_index && !is_unrepeatable && !has_transfer_succeeded(transfers[i]))
            gyre_sim_fail("transfer %zu was lost: %s", i, gyre_errname(transfers[i]->error));
    }
    int64_t start_time = gyre_now();
    gyre_future_wait(gyre_server_closed(server), GYRE_FOREVER);
    GYRE_SIM_CHECK(gyre_now() - start_time < GYRE_HOURS(1));
    gyre_http_client_free(client);
    gyre_server_free(next_server);
    gyre_server_free(server);
    return gyre_loop_free(client_loop) | gyre_loop_free(server_loop);
}

static void a_restart_loses_no_request(void **) {
    /* A peer's stall may exceed the default timeouts. */
    service = TRANSFER_SERVICE;
    service.head_timeout = service.idle_timeout = service.response_timeout = GYRE_FOREVER;
    sim_assert_seeds_pass("http2 restart", GYRE_SIM_TIMING | GYRE_SIM_DELAYS | GYRE_SIM_SHORT_IO,
                          restart_under_load, nullptr);
}

/* Throughput in virtual time, with the default options. */

static constexpr int64_t ROUND_TRIP = GYRE_MS(40);

typedef struct {
    size_t upload_size, download_size;
    int major_version;
    /* Transfers on the same connection whose receivers never resume. */
    size_t stalled_count;
    int64_t duration;
} throughput_run;

static void record_end_time(http_transfer *transfer) {
    ((throughput_run *)transfer->arg)->duration += gyre_now();
}

static int measure_transfer(void *arg) {
    throughput_run *run = arg;
    reset_transfers();
    gyre_sim_set_round_trip(PORT, ROUND_TRIP);
    gyre_loop *server_loop = create_loop("server"), *client_loop = create_loop("client");
    /* The kernel doubles these sizes, to the default maximum of a send buffer. */
    gyre_channel_options channels = {.setup = gyre_http2_serve,
                                     .arg = &service,
                                     .send_buffer = 2 << 20,
                                     .receive_buffer = 2 << 20};
    gyre_server *server = create_server(server_loop, ADDRESS, &channels);
    gyre_http_client *client = nullptr;
    GYRE_SIM_CHECK(!gyre_http2_client_new(
        &(gyre_http_client_options){.loop = client_loop,
                                    .max_connections = 1,
                                    .connector = {connect_with_settings, &channels}},
        &(gyre_http2_client_options){.prior_knowledge = run->major_version == 2}, &client));
    http_transfer *stalled[MAX_TRANSFERS];
    for (size_t i = 0; i < run->stalled_count; i++) {
        stalled[i] = create_transfer(client, SIZE_MAX, SIZE_MAX);
        stalled[i]->client.max_pause = stalled[i]->server.max_pause = GYRE_FOREVER;
        GYRE_SIM_CHECK(!start_transfer(stalled[i]));
    }
    gyre_sim_sleep(GYRE_SECONDS(2));

    http_transfer *transfer = create_transfer(client, run->upload_size, run->download_size);
    transfer->on_done = record_end_time;
    transfer->arg = run;
    run->duration = -gyre_now();
    GYRE_SIM_CHECK(!start_transfer(transfer));
    wait_for_transfer(transfer);
    GYRE_SIM_CHECK(has_transfer_succeeded(transfer));
    for (size_t i = 0; i < run->stalled_count; i++) {
        GYRE_SIM_CHECK(!stalled[i]->is_done && stalled[i]->client.is_paused);
        GYRE_SIM_CHECK(stalled[i]->client.sent_bytes + stalled[i]->server.sent_bytes < 2 << 20);
        cancel_transfer(stalled[i]);
    }
    gyre_http_client_free(client);
    gyre_server_free(server);
    return gyre_loop_free(client_loop) | gyre_loop_free(server_loop);
}

static int64_t measure_round_trips(throughput_run run) {
    gyre_sim_options options = {.name = "http2 throughput", .faults = GYRE_OFF};
    assert_ok(gyre_sim_run(&options, measure_transfer, &run, nullptr));
    print_message("HTTP/%d, %zu MiB up, %zu MiB down, %zu stalled streams: %lld ms\n",
                  run.major_version, run.upload_size >> 20, run.download_size >> 20,
                  run.stalled_count, (long long)(run.duration / GYRE_MS(1)));
    return run.duration / ROUND_TRIP;
}

/* The simulator has no slow start, during which a real connection's windows would grow. */
static void a_large_transfer_is_as_fast_as_over_http_1(void **) {
    enum { SIZE = 16 << 20, GROWTH_ROUND_TRIPS = 5 };
    if (getenv("GYRE_SEED")) skip(); /* Each seed would repeat the same measurement. */
    service = TRANSFER_SERVICE;
    const throughput_run runs[] = {{.upload_size = SIZE}, {.download_size = SIZE}};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        throughput_run run = runs[i];
        run.major_version = 1;
        int64_t limit = measure_round_trips(run) + GROWTH_ROUND_TRIPS;
        run.major_version = 2;
        assert_in_range(measure_round_trips(run), 1, limit);
        run.upload_size = run.download_size = SIZE;
        run.stalled_count = 20 * i;
        assert_in_range(measure_round_trips(run), 1, limit + GROWTH_ROUND_TRIPS);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(transfers_survive_faults),
        cmocka_unit_test(a_restart_loses_no_request),
        cmocka_unit_test(a_large_transfer_is_as_fast_as_over_http_1),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
