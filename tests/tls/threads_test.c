/* Loops on several threads share the session cache and the ticket keys during reloads. */
#include "tls/pair.h"

#include <pthread.h>

enum { THREAD_COUNT = 3, CONNECTION_COUNT = 8 };

typedef struct {
    pthread_t thread;
    tls_pair pair;
    int handshake_count;
} client_thread;

static int open_without_assertions(tls_endpoint *self, bool is_accepted) {
    gyre_test_options options = {
        .setup = tls_add_handler, .arg = self, .accepted = is_accepted, .record = true};
    return gyre_test_channel_new(&options, &self->test);
}

static void *run_handshakes(void *arg) {
    client_thread *self = arg;
    tls_pair *pair = &self->pair;
    for (int i = 0; i < CONNECTION_COUNT; i++) {
        int error = open_without_assertions(&pair->server, true);
        if (!error) error = open_without_assertions(&pair->client, false);
        if (!error && i % 4 == 2) error = gyre_tls_reload(pair->server.tls, &pair->server_options);
        if (!error) tls_pair_exchange(pair);
        self->handshake_count +=
            !error && !strcmp(gyre_test_channel_events(pair->server.test), HANDSHAKE_EVENTS);
        tls_endpoint_close(&pair->client);
        tls_endpoint_close(&pair->server);
    }
    return nullptr;
}

static void every_handshake_succeeds_during_reloads(void **state) {
    tls_pair *pair = *state;
    assert_ok(gyre_tls_client_new(&pair->client_options, &pair->client.tls));
    assert_ok(gyre_tls_server_new(&pair->server_options, &pair->server.tls));
    static client_thread threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++) {
        threads[i].pair = *pair;
        assert_int_equal(pthread_create(&threads[i].thread, nullptr, run_handshakes, &threads[i]),
                         0);
    }
    for (int i = 0; i < THREAD_COUNT; i++) pthread_join(threads[i].thread, nullptr);
    for (int i = 0; i < THREAD_COUNT; i++)
        assert_int_equal(threads[i].handshake_count, CONNECTION_COUNT);
}

int main() {
    const struct CMUnitTest tests[] = {tls_pair_test(every_handshake_succeeds_during_reloads)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
