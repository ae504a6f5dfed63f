/* The workload of name lookups. All loops share a resolver, whose cache is small enough to evict,
 * and a name server on loopback. */
#include "dns/name_server.h"
#include "soak/workload.h"
#include <gyre/dns.h>
#include <gyre/fiber_queue.h>
#include <pthread.h>

static const name_record records[] = {{"*.soak.test", "127.0.0.7", ""}, {}};
static name_server server;
static pthread_mutex_t server_lock = PTHREAD_MUTEX_INITIALIZER;
static gyre_dns *resolver;

void soak_create_resolver() {
    server = open_name_server();
    server.records = records;
    SOAK_CHECK(gyre_dns_new(&(gyre_dns_options){.servers = server.udp.text, .cache_size = 8 << 10},
                            &resolver));
}

void soak_free_resolver() {
    gyre_dns_free(resolver);
    close_name_server(&server);
}

/* The name server has no thread, so each workload runs it while it waits. */
static int serve_until_complete(gyre_future *lookup) {
    size_t index = 0;
    int error = 0;
    do {
        pthread_mutex_lock(&server_lock);
        serve_queries(&server);
        pthread_mutex_unlock(&server_lock);
        const gyre_select_case cases[] = {gyre_select_await(lookup),
                                          gyre_select_sleep_until(gyre_now() + GYRE_MS(1))};
        error = gyre_fiber_select(cases, COUNT_OF(cases), &index);
    } while (!error && index == 1);
    return error;
}

int soak_look_up_name(workload *self) {
    char host[32], text[GYRE_ADDRESS_TEXT_SIZE];
    /* Half of the names are new. */
    snprintf(host, sizeof host, "%u.soak.test.", soak_draw_number(self, 2) ? self->id : 0);
    SOAK_OWNED(gyre_future) lookup = nullptr;
    SOAK_TRY(gyre_dns_lookup(resolver, self->loop, host, GYRE_ADDRESS_ANY, &lookup));
    SOAK_TRY(serve_until_complete(lookup));
    const gyre_address_list *list = gyre_future_value(lookup);
    SOAK_ASSERT(list->count == 1);
    SOAK_ASSERT(strcmp(gyre_address_format(&list->items[0], text), "127.0.0.7:0") == 0);
    return 0;
}
