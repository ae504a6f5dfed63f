/* Runs mixed traffic on loopback, in rounds, for the number of seconds in argv[1]. See tools/soak.
 *
 * There are two deployments, each with a group of servers and a group of clients. Both have their
 * selectors rebuilt and their connections reset. `restarting` is restarted repeatedly. `persistent`
 * and some of its connections last for the whole test, because a restart would free memory that
 * accumulates in a loop or channel. After each round the traffic stops, every operation must
 * complete, no descriptor, thread or child process may be left over, and memory use is sampled. */
#include "soak/directories.h"
#include "soak/memory_samples.h"
#include "soak/server_runs.h"
#include "soak/web_call.h"
#include "soak/workload.h"
#include "support/certificates.h"
#include "support/futures.h"
#include <gyre/memory_budget.h>
#include <gyre/wall_timer.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

enum { MAX_CPU_PERCENT = 20 };
/* No session starts while more operations are pending, so that a slow machine is not overloaded. */
enum { MAX_PENDING_OPERATIONS = 300 };
/* A shorter run cannot distinguish growth from warm-up, and skips the growth check. */
enum { MIN_GROWTH_CHECK_SECONDS = 20 };
/* Threads start on demand: in soak_pool, 1 for each access log, and 4 in the default pool of each
 * client loop. */
enum { POOL_THREAD_COUNT = 2, MAX_POOL_THREAD_COUNT = POOL_THREAD_COUNT + 2 + 4 * 4 };

static constexpr int64_t THROTTLE_INTERVAL = GYRE_MS(10);
static constexpr int64_t STALL_TIMEOUT = GYRE_SECONDS(20);
/* A loop frees its cached memory after one idle second. */
static constexpr int64_t TRIM_TIME = GYRE_MS(1100);

typedef struct {
    endpoint_table endpoints;
    counting_allocator heap;
    server_set servers;
    gyre_group *clients;
    atomic_long epoch;
} deployment;

static deployment persistent = {.endpoints.name = "persistent"},
                  restarting = {.endpoints.name = "restarting"};
static char udp_address[GYRE_ADDRESS_TEXT_SIZE];
static session *persistent_sessions[ROUTE_COUNT];
static uint64_t random_state = 1;
static int duration_seconds = 1;

/* Resets and restarts cause warnings. An error indicates API misuse or a bug in gyre. */
static void on_log_line(void *, gyre_log_level level, const char *line) {
    if (level == GYRE_LOG_ERROR) soak_fail("an error in the log: %s", line);
    soak_add_to_counter(&soak_totals.log_line_count, 1);
}

static gyre_group *create_group(deployment *target) {
    gyre_group *group = nullptr;
    gyre_loop_options loop = {.name = target->endpoints.name,
                              .allocator = get_allocator_interface(&target->heap),
                              .logger = {.write = on_log_line}};
    SOAK_CHECK(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &loop}, &group));
    /* A loop has opened all its descriptors once it has run a task. */
    for (size_t i = 0; i < gyre_group_size(group); i++) flush_tasks(gyre_group_loop(group, i));
    return group;
}

/* A loop keeps the descriptor that it opens for its first wall timer. */
static gyre_group *create_client_group(deployment *target) {
    gyre_group *group = create_group(target);
    for (size_t i = 0; i < gyre_group_size(group); i++) {
        gyre_future *fired = nullptr;
        SOAK_CHECK(gyre_future_new_at_wall_time(gyre_group_loop(group, i), 0, &fired));
        SOAK_CHECK(wait_and_release(fired));
    }
    return group;
}

static void start_deployment(deployment *self) {
    self->servers = soak_start_servers(&self->endpoints, create_group(self));
    self->clients = create_client_group(self);
}

static void stop_deployment(deployment *self) {
    SOAK_CHECK(gyre_group_free(self->clients));
    soak_free_servers(&self->servers);
}

static void check_for_leaks(const deployment *self) {
    if (self->heap.live_bytes)
        soak_fail("the %s loops leaked %ld bytes", self->endpoints.name, self->heap.live_bytes);
}

static session *start_session(deployment *target, session_route *route, bool is_persistent) {
    /* A restart may drop a datagram, whose client would then never finish. */
    if (route->protocol == DATAGRAMS) target = &persistent;
    session parameters = {route, gyre_group_next(target->clients), .epoch = &target->epoch,
                          .random_state = next_random(&random_state) | 1,
                          .is_persistent = is_persistent};
    memcpy(parameters.address,
           route->protocol == DATAGRAMS ? udp_address
                                        : target->endpoints.addresses[route->listener],
           sizeof parameters.address);
    return soak_start_session(parameters);
}

static void start_sessions() {
    static unsigned call_count;
    /* TLS handshakes would otherwise take most of the CPU time. */
    bool with_tls = call_count++ % 3 == 0;
    for (session_route *route = soak_routes; route < soak_routes + ROUTE_COUNT; route++) {
        if (!with_tls && (route->listener == LISTENER_TLS || route->listener == LISTENER_HTTPS ||
                          route->listener == LISTENER_WEB_TLS))
            continue;
        start_session(&persistent, route, false);
        start_session(&restarting, route, false);
    }
    soak_extend_session(persistent_sessions[next_random(&random_state) % ROUTE_COUNT]);
}

static void start_workloads(deployment *target) {
    soak_start_workloads((workload){.group = target->clients,
                                    .endpoints = &target->endpoints,
                                    .epoch = &target->epoch,
                                    .random_state = next_random(&random_state) | 1});
}

static void rebuild_random_selector() {
    gyre_group *groups[] = {persistent.clients, persistent.servers.group, restarting.clients,
                            restarting.servers.group};
    gyre_group *group = groups[next_random(&random_state) % COUNT_OF(groups)];
    gyre_future *done = nullptr;
    SOAK_CHECK(gyre_loop_rebuild(gyre_group_loop(group, next_random(&random_state) % 2), &done));
    SOAK_CHECK(wait_and_release(done));
    soak_totals.rebuild_count++;
}

static void restart_servers(bool abruptly) {
    server_set old_servers = restarting.servers;
    restarting.servers = soak_start_servers(&restarting.endpoints, create_group(&restarting));
    SOAK_CHECK(gyre_future_wait(gyre_handover_replaced(old_servers.handover), STALL_TIMEOUT));
    if (abruptly) gyre_group_shutdown_now(old_servers.group);
    soak_free_servers(&old_servers);
    ++*(abruptly ? &soak_totals.abrupt_handover_count : &soak_totals.handover_count);
}

static void restart_clients(bool abruptly) {
    if (abruptly) gyre_group_shutdown_now(restarting.clients);
    SOAK_CHECK(gyre_group_free(restarting.clients));
    restarting.clients = create_client_group(&restarting);
    soak_totals.client_restart_count++;
}

/* Waits up to 5 ms first, so that it interrupts new sessions at any stage. */
static void inject_rebuild_or_restart() {
    static unsigned call_count;
    sleep_for(GYRE_US((int64_t)(next_random(&random_state) % 5000)));
    rebuild_random_selector();
    if (call_count++ % 4) return;
    restarting.epoch++;
    (call_count / 4 % 2 ? restart_clients : restart_servers)(call_count / 8 % 2);
    restarting.epoch++;
}

/* Includes the child processes that have exited. */
static int64_t get_cpu_time() {
    struct timespec now;
    struct rusage children;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    getrusage(RUSAGE_CHILDREN, &children);
    return GYRE_SECONDS(now.tv_sec + children.ru_utime.tv_sec + children.ru_stime.tv_sec) +
           GYRE_US(children.ru_utime.tv_usec + children.ru_stime.tv_usec) + now.tv_nsec;
}

static void run_traffic_until(int64_t deadline) {
    int64_t start_time = gyre_now(), start_cpu_time = get_cpu_time();
    do {
        start_sessions();
        start_workloads(&persistent);
        start_workloads(&restarting);
        inject_rebuild_or_restart();
        soak_run_server(gyre_group_next(persistent.clients), (gyre_logger){.write = on_log_line});
        while (gyre_now() < deadline && (soak_count_pending_operations() > MAX_PENDING_OPERATIONS ||
                                         (get_cpu_time() - start_cpu_time) * 100 >
                                             (gyre_now() - start_time) * MAX_CPU_PERCENT))
            sleep_for(THROTTLE_INTERVAL);
    } while (gyre_now() < deadline);
}

/* What may remain while the traffic is stopped. */
typedef struct {
    long operation_count;
    int max_fd_count, max_thread_count;
} idle_state;

/* Includes zombies, which it does not reap. */
static bool has_child_process() {
    return waitid(P_ALL, 0, &(siginfo_t){}, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* Each completion restarts the timeout, so a slow machine is not a stall. */
static void wait_until_idle(idle_state expected) {
    long completion_count = soak_totals.operation_count;
    for (int64_t deadline = gyre_now() + STALL_TIMEOUT; gyre_now() < deadline;
         sleep_for(GYRE_MS(1))) {
        if (soak_count_pending_operations() == expected.operation_count &&
            count_descriptors() <= expected.max_fd_count &&
            count_threads() <= expected.max_thread_count && !has_child_process())
            return;
        if (completion_count != soak_totals.operation_count) deadline = gyre_now() + STALL_TIMEOUT;
        completion_count = soak_totals.operation_count;
    }
    if (soak_count_pending_operations() != expected.operation_count) {
        soak_print_pending_operations();
        soak_fail("timeout: %ld operations have not completed",
                  soak_count_pending_operations() - expected.operation_count);
    }
    if (has_child_process()) soak_fail("a child process is still running, or has not been reaped");
    soak_fail("%d descriptors and %d threads remain; expected at most %d and %d",
              count_descriptors(), count_threads(), expected.max_fd_count,
              expected.max_thread_count);
}

static void wait_for_operations(long idle_operation_count) {
    wait_until_idle((idle_state){idle_operation_count, INT_MAX, INT_MAX});
}

/* Returns the number of operations that stay pending while the sessions are idle: one for each
 * tracked channel. */
static long start_persistent_sessions() {
    static const long tracked_channel_counts[] = {[STREAM] = 2,    [HTTP] = 0,
                                                  [WEBSOCKET] = 2, [DATAGRAMS] = 1,
                                                  [WEB] = 0,       [WEB_PRIOR_KNOWLEDGE] = 0};
    long operation_count = 0;
    for (int i = 0; i < ROUTE_COUNT; i++) {
        persistent_sessions[i] = start_session(&persistent, &soak_routes[i], true);
        operation_count += tracked_channel_counts[soak_routes[i].protocol];
    }
    return operation_count;
}

static int count_pipe_descriptors() {
    int count = 0;
    struct stat status;
    for (int fd = 0; fd < 1024; fd++) count += !fstat(fd, &status) && S_ISFIFO(status.st_mode);
    return count;
}

static void normalize_caches() {
    sleep_for(TRIM_TIME);
    soak_normalize_caches(persistent.clients);
    soak_normalize_caches(persistent.servers.group);
}

static void set_up_test() {
    static test_certificate certificate;
    /* The web client verifies the address of LISTENER_WEB_TLS. */
    char names[64];
    snprintf(names, sizeof names, "DNS:soak.test,IP:127.0.0.%d", LISTENER_WEB_TLS + 1);
    certificate = create_certificate((certificate_request){"soak", .names = names});
    soak_certificate_pem = certificate.certificate;
    gyre_tls_identity identity = {.certificate_pem = certificate.certificate,
                                  .key_pem = certificate.key};
    SOAK_CHECK(gyre_tls_server_new(&(gyre_tls_options){.identity = identity}, &soak_server_tls));
    SOAK_CHECK(gyre_tls_client_new(&(gyre_tls_options){.ca_pem = certificate.certificate},
                                   &soak_client_tls));
    SOAK_CHECK(gyre_pool_new(&(gyre_pool_options){.threads = POOL_THREAD_COUNT}, &soak_pool));
    soak_fill_payload_pool(&random_state);
    soak_create_directories();
    soak_create_web_resources();
    soak_create_resolver();
    start_deployment(&persistent);
    start_deployment(&restarting);
    soak_open_udp_server(gyre_group_next(persistent.servers.group), udp_address);
    soak_start_persistent_watch(gyre_group_next(persistent.clients));
}

static void tear_down_test() {
    for (int i = 0; i < ROUTE_COUNT; i++) soak_close_session(persistent_sessions[i]);
    wait_for_operations(0);
    stop_deployment(&persistent);
    stop_deployment(&restarting);
    /* The pool must outlive the exchanges, including those of cancelled calls. */
    SOAK_CHECK(gyre_pool_free(soak_pool));
    soak_free_resolver();
    soak_free_web_resources();
    soak_remove_directories();
    check_for_leaks(&persistent);
    check_for_leaks(&restarting);
    gyre_memory_budget_stats budget;
    gyre_memory_budget_get_stats(&budget);
    assert_int_equal(budget.used_bytes, 0);
    gyre_tls_release(soak_client_tls);
    gyre_tls_release(soak_server_tls);
}

static void print_totals() {
    printf("soak: sessions completed:");
    for (int i = 0; i < ROUTE_COUNT; i++)
        printf(" %s %ld", soak_routes[i].name, soak_routes[i].session_count);
    printf("\nsoak: web calls completed:");
    for (int i = 0; i < HANDLER_COUNT; i++)
        printf(" %s %ld", soak_handler_names[i], soak_handler_counts[i]);
    printf("\nsoak: the same by coding:");
    for (int i = 0; i < CODING_COUNT; i++)
        printf(" %s %ld", soak_coding_names[i], soak_coding_counts[i]);
    printf("\nsoak: workloads completed:");
    for (int i = 0; i < WORKLOAD_TYPE_COUNT; i++)
        printf(" %s %ld", soak_workload_types[i].name, soak_workload_types[i].completed_count);
    printf("\nsoak: %ld workloads interrupted, %ld file events, %ld run calls",
           soak_totals.interrupted_workload_count, soak_totals.file_event_count,
           soak_totals.server_run_count);
    printf("\nsoak: web calls cancelled %ld, aborted by the server %ld",
           soak_totals.cancelled_call_count, soak_totals.aborted_call_count);
    printf("\nsoak: reset by the client %ld, by the server %ld, interrupted by a restart %ld\n",
           soak_totals.client_reset_count, soak_totals.server_reset_count,
           soak_totals.interrupted_count);
    printf("soak: checked %ld messages, %ld MiB, %ld completions\n", soak_totals.message_count,
           soak_totals.byte_count >> 20, soak_totals.operation_count);
    printf("soak: %ld rebuilds, %ld graceful and %ld abrupt handovers, %ld restarts of clients\n",
           soak_totals.rebuild_count, soak_totals.handover_count, soak_totals.abrupt_handover_count,
           soak_totals.client_restart_count);
    printf("soak: %ld warnings logged, %.1f s of CPU\n", soak_totals.log_line_count,
           (double)get_cpu_time() / 1e9);
}

static void traffic_arrives_intact_and_nothing_grows(void **) {
    bool checks_growth = duration_seconds >= MIN_GROWTH_CHECK_SECONDS;
    int round_count = !checks_growth ? 2 : duration_seconds < 80 ? 8 : duration_seconds / 10;
    int64_t trim_time = checks_growth ? TRIM_TIME : 0;
    memory_sample *samples = soak_allocate_zeroed((size_t)round_count * sizeof *samples);
    /* ThreadSanitizer starts a thread of its own with the first thread of the program. */
    const idle_state initial = {.max_fd_count = count_descriptors(),
                                .max_thread_count =
                                    count_threads() + __has_feature(thread_sanitizer)};
    int initial_pipe_fd_count = count_pipe_descriptors();

    set_up_test();
    const char *backend =
        gyre_backend_name(gyre_loop_backend(gyre_group_next(persistent.clients), nullptr));
    idle_state idle = {.max_thread_count = count_threads() + MAX_POOL_THREAD_COUNT};
    idle.operation_count = start_persistent_sessions();
    wait_for_operations(idle.operation_count);
    /* The persistent proxy session opens a pipe for splice at its first large read, which may be
     * in any round. */
    idle.max_fd_count = count_descriptors() - count_pipe_descriptors() + initial_pipe_fd_count + 2;
    if (checks_growth) {
        soak_configure_malloc();
        soak_fill_task_queues(persistent.clients);
        soak_fill_task_queues(persistent.servers.group);
    }

    int64_t start_time = gyre_now();
    for (int round = 0; round < round_count; round++) {
        run_traffic_until(start_time + GYRE_SECONDS(duration_seconds) / round_count * (round + 1) -
                          trim_time);
        /* Keeps the persistent sessions from reaching an idle timeout. */
        for (int i = 0; i < ROUTE_COUNT; i++) soak_extend_session(persistent_sessions[i]);
        wait_until_idle(idle);
        soak_remove_workload_files();
        if (checks_growth) normalize_caches();
        samples[round] = soak_sample_memory(&persistent.heap, &restarting.heap);
        printf("soak: %s, %4d s: %d descriptors, %d threads; KiB: gyre %ld, other heap %ld, "
               "resident %ld\n",
               backend, (int)((gyre_now() - start_time) / GYRE_SECONDS(1)), count_descriptors(),
               count_threads(), samples[round].bytes[GYRE_BYTES] >> 10,
               samples[round].bytes[HEAP_BYTES] >> 10, samples[round].bytes[RESIDENT_BYTES] >> 10);
    }
    tear_down_test();
    wait_until_idle(initial);
    print_totals();
    if (checks_growth) soak_assert_no_growth(samples, round_count);
    free(samples);
}

int main(int argc, char **argv) {
    if (argc > 1) duration_seconds = (int)strtol(argv[1], nullptr, 10);
    if (duration_seconds < 1) return 2;
    setvbuf(stdout, nullptr, _IOLBF, 0);
    const struct CMUnitTest tests[] = {cmocka_unit_test(traffic_arrives_intact_and_nothing_grows)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
