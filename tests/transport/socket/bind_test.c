/* Concurrent binds of one Unix path. flock treats two threads as it treats two processes. */
#include "support/plain_socket.h"
#include "transport/socket/socket.h"
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    char directory[32], text[64];
    const char *path;
    gyre_address address;
    bool binds_before_unlink;
    int competitor_result;
} bind_fixture;

static int bind_path(int type) {
    return gyre__socket_bind(&bind_fixture.address, (gyre__bind_options){.type = type},
                             &(gyre_channel_options){});
}

/* Replaces the C library's function, to run a second bind between a probe and its unlink. */
int unlink(const char *name) {
    if (bind_fixture.binds_before_unlink && strcmp(name, bind_fixture.path) == 0) {
        bind_fixture.binds_before_unlink = false;
        bind_fixture.competitor_result = bind_path(SOCK_STREAM);
    }
    return unlinkat(AT_FDCWD, name, 0);
}

static int create_directory(void **) {
    (void)snprintf(bind_fixture.directory, sizeof bind_fixture.directory, P_tmpdir "/gyre-XXXXXX");
    assert_non_null(mkdtemp(bind_fixture.directory));
    (void)snprintf(bind_fixture.text, sizeof bind_fixture.text, "unix:%s/socket",
                   bind_fixture.directory);
    bind_fixture.path = bind_fixture.text + strlen("unix:");
    return gyre_address_parse(&bind_fixture.address, bind_fixture.text, nullptr);
}

/* Fails if a lock file remains. */
static int remove_directory(void **) {
    return unlink(bind_fixture.path) || rmdir(bind_fixture.directory);
}

static void a_socket_that_does_not_listen_yet_keeps_its_path(void **) {
    static const int types[] = {SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        int fd = bind_path(types[i]);
        assert_true(fd >= 0);
        for (size_t j = 0; j < COUNT_OF(types); j++)
            assert_status(bind_path(types[j]), -EADDRINUSE);
        close(fd);
    }
}

static void a_failed_bind_does_not_connect_to_the_listener(void **) {
    plain_socket listener = open_plain_socket(bind_fixture.text, SOCK_STREAM);
    assert_ok(listen(listener.fd, 1));
    assert_status(bind_path(SOCK_STREAM), -EADDRINUSE);
    assert_int_equal(accept(listener.fd, nullptr, nullptr), -1);
    close(listener.fd);
}

static void a_bind_fails_while_another_replaces_the_stale_file(void **) {
    close(bind_path(SOCK_STREAM));
    bind_fixture.binds_before_unlink = true;
    int fd = bind_path(SOCK_STREAM);
    assert_true(fd >= 0);
    assert_status(bind_fixture.competitor_result, -EADDRINUSE);
    close(fd);
}

static pthread_barrier_t start_barrier;

static void *bind_after_barrier(void *result) {
    pthread_barrier_wait(&start_barrier);
    *(int *)result = bind_path(SOCK_STREAM);
    return nullptr;
}

static void exactly_one_of_several_concurrent_binds_succeeds(void **) {
    enum { THREAD_COUNT = 4, ROUND_COUNT = 50 };
    assert_ok(pthread_barrier_init(&start_barrier, nullptr, THREAD_COUNT));
    for (int round = 0; round < ROUND_COUNT; round++) {
        pthread_t threads[THREAD_COUNT];
        int results[THREAD_COUNT], success_count = 0;
        for (int i = 0; i < THREAD_COUNT; i++)
            assert_ok(pthread_create(&threads[i], nullptr, bind_after_barrier, &results[i]));
        for (int i = 0; i < THREAD_COUNT; i++) assert_ok(pthread_join(threads[i], nullptr));
        for (int i = 0; i < THREAD_COUNT; i++) {
            if (results[i] == -EADDRINUSE) continue;
            assert_ok(close(results[i]));
            success_count++;
        }
        assert_int_equal(success_count, 1);
    }
    pthread_barrier_destroy(&start_barrier);
}

#define bind_test(function)                                                                        \
    cmocka_unit_test_setup_teardown(function, create_directory, remove_directory)

int main() {
    const struct CMUnitTest tests[] = {
        bind_test(a_socket_that_does_not_listen_yet_keeps_its_path),
        bind_test(a_failed_bind_does_not_connect_to_the_listener),
        bind_test(a_bind_fails_while_another_replaces_the_stale_file),
        bind_test(exactly_one_of_several_concurrent_binds_succeeds),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
