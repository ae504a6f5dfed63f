/* Restarts with real processes: this program executes itself as each instance of an echo server. */
#include "support/plain_socket.h"
#include "support/test_connection.h"
#include <fcntl.h>
#include <gyre/handover.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { RESTART_COUNT = 100, CLIENT_COUNT = 3, REPLIES_PER_PROCESS = 10 };

/* Writes its address to standard output once it is ready, and serves until it is replaced. */
static int run_server_process(const char *handover_address) {
    gyre_group *group = nullptr;
    gyre_handover *handover = nullptr;
    gyre_server *server = nullptr;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (gyre_group_new(&(gyre_group_options){.loops = 2}, &group)) return 1;
    gyre_handover_options options = {.loop = gyre_group_next(group), .address = handover_address};
    if (gyre_handover_new(&options, &handover) ||
        gyre_handover_server(handover,
                             &(gyre_server_options){.group = group, .address = "127.0.0.1:0"},
                             &(gyre_channel_options){.setup = set_up_echo}, &server) ||
        gyre_handover_ready(handover) ||
        write(STDOUT_FILENO, gyre_server_address(server), sizeof(gyre_address)) < 0)
        return 2;
    int error = gyre_future_wait(gyre_handover_replaced(handover), TEST_TIMEOUT);
    gyre_handover_free(handover);
    gyre_server_free(server);
    return gyre_group_free(group) || error ? 3 : 0;
}

static pid_t spawn_server_process(const char *handover_address, gyre_address *address) {
    int fds[2];
    pid_t pid = 0;
    posix_spawn_file_actions_t actions;
    assert_ok(pipe2(fds, O_CLOEXEC));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fds[1], STDOUT_FILENO);
    char *arguments[] = {program_invocation_name, (char *)handover_address, nullptr};
    assert_ok(posix_spawnp(&pid, arguments[0], &actions, nullptr, arguments, environ));
    posix_spawn_file_actions_destroy(&actions);
    close(fds[1]);
    assert_int_equal(read(fds[0], address, sizeof *address), sizeof *address);
    close(fds[0]);
    return pid;
}

static struct {
    gyre_address address;
    atomic_bool must_stop;
    atomic_long reply_count, refused_count, lost_count;
} load;

static void *send_requests(void *arg) {
    for (long request = 0; !load.must_stop && !load.refused_count; request++) {
        peer_socket client;
        long reply = -1;
        if (peer_connect(&client, &load.address)) {
            load.refused_count++;
            break;
        }
        fcntl(client.fd, F_SETFL, 0);
        send(client.fd, &request, sizeof request, MSG_NOSIGNAL);
        recv(client.fd, &reply, sizeof reply, MSG_WAITALL);
        ++*(reply == request ? &load.reply_count : &load.lost_count);
        /* A reset leaves no TIME_WAIT, which would use up the ports. */
        setsockopt(client.fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
        peer_close(&client);
    }
    return arg;
}

static void a_hundred_restarts_refuse_no_connection_and_lose_no_reply(void **state) {
    const char *handover_address = create_unix_address();
    pid_t pids[RESTART_COUNT + 1] = {spawn_server_process(handover_address, &load.address)};
    pthread_t clients[CLIENT_COUNT];
    for (int i = 0; i < CLIENT_COUNT; i++)
        assert_ok(pthread_create(&clients[i], nullptr, send_requests, nullptr));
    for (int i = 1; i <= RESTART_COUNT; i++) {
        long min_reply_count = load.reply_count + REPLIES_PER_PROCESS;
        wait_until(load.reply_count >= min_reply_count || load.refused_count);
        gyre_address address;
        pids[i] = spawn_server_process(handover_address, &address);
        assert_int_equal(gyre_address_port(&address), gyre_address_port(&load.address));
    }
    load.must_stop = true;
    for (int i = 0; i < CLIENT_COUNT; i++) pthread_join(clients[i], nullptr);
    assert_int_equal(load.refused_count, 0);
    assert_int_equal(load.lost_count, 0);

    /* A final handover without servers makes the last process exit. */
    gyre_handover *last_handover = nullptr;
    gyre_handover_options options = {.loop = start_loop(*state, (gyre_loop_options){}),
                                     .address = handover_address};
    assert_ok(gyre_handover_new(&options, &last_handover));
    assert_ok(gyre_handover_ready(last_handover));
    gyre_handover_free(last_handover);
    for (int i = 0, status = 0; i <= RESTART_COUNT; i++) {
        assert_int_equal(waitpid(pids[i], &status, 0), pids[i]);
        assert_int_equal(status, 0);
    }
}

int main(int argc, char **argv) {
    if (argc == 2) return run_server_process(argv[1]);
    const struct CMUnitTest tests[] = {
        loop_test(a_hundred_restarts_refuse_no_connection_and_lose_no_reply),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
