#include "soak/server_runs.h"

#include "soak/servers.h"
#include <gyre/web_run.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

typedef enum { BY_DRAIN, BY_SIGNAL, BY_HANDOVER, STOP_MODE_COUNT } stop_mode;

typedef struct server_run {
    gyre_loop *client_loop;
    gyre_logger logger;
    unsigned id;
    bool is_web, has_own_group;
    stop_mode stop_mode;
    struct server_run *successor; /* for BY_HANDOVER */
    pthread_t successor_thread;
} server_run;

static void respond_with_id(void *arg, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_http_respond_format(exchange, 200, "%u", ((const server_run *)arg)->id);
}

static int serve_http(gyre_channel *channel, void *service) {
    return gyre_http_serve(channel, service);
}

static unsigned fetch_id(const server_run *self, const gyre_server *server) {
    char address[GYRE_ADDRESS_TEXT_SIZE], url[2 * GYRE_ADDRESS_TEXT_SIZE], body[16];
    snprintf(url, sizeof url, "http://%s/id",
             gyre_address_format(gyre_server_address(server), address));
    gyre_http_client *client = nullptr;
    gyre_future *future = nullptr;
    SOAK_CHECK(
        gyre_http_client_new(&(gyre_http_client_options){.loop = self->client_loop}, &client));
    SOAK_CHECK(gyre_http_fetch(client, &(gyre_http_request){.url = url}, &future));
    SOAK_CHECK(gyre_future_wait(future, TEST_TIMEOUT));
    const gyre_http_message *response = gyre_future_value(future);
    snprintf(body, sizeof body, "%.*s", (int)response->body.size, response->body.data);
    gyre_future_release(future);
    gyre_http_client_free(client);
    return (unsigned)strtoul(body, nullptr, 10);
}

static void *run_server(void *arg);

static int check_and_stop(void *arg, gyre_server *server) {
    server_run *self = arg;
    unsigned id = fetch_id(self, server);
    if (id != self->id) soak_fail("run %u received the response of run %u", self->id, id);
    if (self->stop_mode == BY_DRAIN) gyre_server_drain(server, TEST_TIMEOUT);
    if (self->stop_mode == BY_SIGNAL) SOAK_CHECK(raise(SIGTERM));
    if (self->stop_mode == BY_HANDOVER)
        SOAK_CHECK(-pthread_create(&self->successor_thread, nullptr, run_server, self->successor));
    return 0;
}

static int call_server_run(server_run *self, const gyre_server_options *server,
                           const char *handover) {
    gyre_http_service service = {.request = respond_with_id, .arg = self};
    const gyre_run_options options = {
        .handover = handover, .ready = check_and_stop, .arg = self, .logger = self->logger};
    return gyre_server_run(server, &(gyre_channel_options){.setup = serve_http, .arg = &service},
                           &options);
}

static int call_web_run(server_run *self, const gyre_server_options *server, const char *handover) {
    gyre_web_router *router = nullptr;
    SOAK_CHECK(gyre_web_router_new(nullptr, &router));
    gyre_web_router_add(router, "GET /id",
                        &(gyre_web_route){.request = respond_with_id, .arg = self});
    return gyre_web_run(router, &(gyre_web_run_options){.server = server,
                                                        .handover = handover,
                                                        .ready = check_and_stop,
                                                        .arg = self,
                                                        .logger = self->logger});
}

static void *run_server(void *arg) {
    server_run *self = arg;
    char handover[GYRE_ADDRESS_TEXT_SIZE];
    snprintf(handover, sizeof handover, "unix:@gyre-soak-%d-run", getpid());
    counting_allocator heap = {};
    gyre_loop_options loop = {.allocator = get_allocator_interface(&heap), .logger = self->logger};
    gyre_server_options server = {.address = "127.0.0.1:0"};
    if (self->has_own_group)
        SOAK_CHECK(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &loop}, &server.group));
    SOAK_CHECK((self->is_web ? call_web_run : call_server_run)(self, &server, handover));
    SOAK_CHECK(gyre_group_free(server.group));
    if (heap.live_bytes) soak_fail("run %u leaked %ld bytes", self->id, heap.live_bytes);
    soak_add_to_counter(&soak_totals.server_run_count, 1);
    return nullptr;
}

void soak_run_server(gyre_loop *client_loop, gyre_logger logger) {
    static unsigned call_count;
    server_run self = {.client_loop = client_loop,
                       .logger = logger,
                       .id = call_count + 1,
                       .is_web = call_count % 2,
                       .has_own_group = call_count % 4 < 2};
    /* The successor has the same id, because either server may accept its request. */
    server_run successor = self;
    self.stop_mode = (stop_mode)(call_count++ % STOP_MODE_COUNT);
    self.successor = &successor;
    run_server(&self);
    if (self.stop_mode == BY_HANDOVER) SOAK_CHECK(-pthread_join(self.successor_thread, nullptr));
}
