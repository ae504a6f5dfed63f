/* For tls_test.py. `server CERTIFICATE KEY` echoes the first read of each connection and closes,
 * until SIGTERM. `client CA_FILE ADDRESS` sends a line on each of two connections, and prints the
 * replies. */
#include <gyre/client.h>
#include <gyre/gyre.h>
#include <gyre/server.h>
#include <gyre/tls.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static gyre_tls *tls;
static sigset_t termination_signals;

static void on_read(gyre_context *context, gyre_buffer *data) {
    gyre_channel *channel = gyre_context_channel(context);
    gyre_tls_info info;
    if (!gyre_context_arg(context))
        gyre_context_write_buffer(context, gyre_buffer_retain(data));
    else if (!gyre_tls_get_info(channel, &info))
        printf("%s %.*s", info.resumed ? "resumed" : "new", (int)gyre_buffer_size(data),
               (const char *)gyre_buffer_data(data));
    gyre_channel_close(channel);
}

/* `host` is null on the server. */
static int set_up_channel(gyre_channel *channel, void *host) {
    static const gyre_handler handler = {.name = "peer", .read = on_read};
    int error = gyre_tls_add(channel, tls, host);
    if (!error) error = gyre_pipeline_add(channel, &handler, host);
    return error || !host ? error : gyre_channel_write(channel, "hello\n", 6);
}

static int run_server(gyre_loop *loop, const char *certificate, const char *key) {
    gyre_tls_options options = {.identity = {.certificate_file = certificate, .key_file = key},
                                .protocols = "echo"};
    gyre_server *server = nullptr;
    int error = gyre_tls_server_new(&options, &tls);
    if (!error)
        error = gyre_server_new(&(gyre_server_options){.loop = loop, .address = "127.0.0.1:0"},
                                &(gyre_channel_options){.setup = set_up_channel}, &server);
    if (error) return error;
    printf("listening on 127.0.0.1:%d\n", gyre_address_port(gyre_server_address(server)));
    (void)fflush(stdout);
    sigwait(&termination_signals, &(int){});
    gyre_server_free(server);
    return 0;
}

static gyre_future *closed_future;

static int set_up_client(gyre_channel *channel, void *host) {
    int error = gyre_channel_closed(channel, &closed_future);
    return error ? error : set_up_channel(channel, host);
}

static int run_client(gyre_loop *loop, const char *ca_file, char *address) {
    int error = gyre_tls_client_new(&(gyre_tls_options){.ca_file = ca_file}, &tls);
    for (int i = 0; i < 2 && !error; i++) {
        gyre_future *connect_future = nullptr;
        closed_future = nullptr;
        error = gyre_client_connect(&(gyre_client_options){.loop = loop, .address = address},
                                    &(gyre_channel_options){.setup = set_up_client, .arg = address},
                                    &connect_future);
        if (!error) error = gyre_future_wait(connect_future, GYRE_FOREVER);
        if (!error) error = gyre_future_wait(closed_future, GYRE_FOREVER);
        gyre_future_release(connect_future);
        gyre_future_release(closed_future);
    }
    return error;
}

int main(int argc, char **argv) {
    gyre_loop *loop = nullptr;
    bool is_server = argc == 4 && !strcmp(argv[1], "server");
    sigemptyset(&termination_signals);
    sigaddset(&termination_signals, SIGTERM);
    /* Before the loop is created, since its thread inherits the mask. */
    if (is_server) sigprocmask(SIG_BLOCK, &termination_signals, nullptr);
    int error = argc == 4 ? gyre_loop_new(nullptr, &loop) : -EINVAL;
    if (!error && is_server)
        error = run_server(loop, argv[2], argv[3]);
    else if (!error)
        error = run_client(loop, argv[2], argv[3]);
    gyre_loop_free(loop);
    gyre_tls_release(tls);
    if (error) puts(gyre_errname(error));
    return error != 0;
}
