/* Pipelines Redis commands with hiredis on a loop, and prints the replies:
 * `hiredis_client 127.0.0.1:6379 'SET a 1' 'INCR a'`. Spaces separate a command's arguments. Exits
 * with 1 if a command or the connection fails. */
#include "hiredis/adapter.h"
#include "support/check.h"
#include "support/flags.h"

#include <gyre/gyre.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { MAX_ARGUMENT_COUNT = 64 };

typedef struct {
    gyre_loop *loop;
    int pending_count;
    bool has_failed;
} client_state;

// NOLINTNEXTLINE(misc-no-recursion): hiredis limits the depth of a reply.
static void print_reply(const redisReply *reply) {
    if (reply->type == REDIS_REPLY_INTEGER) printf("%lld\n", reply->integer);
    if (reply->type == REDIS_REPLY_NIL) puts("(nil)");
    if (reply->str) printf("%.*s\n", (int)reply->len, reply->str);
    for (size_t i = 0; i < reply->elements; i++) print_reply(reply->element[i]);
}

/* Terminating the loop frees the connection. */
static void on_reply(redisAsyncContext *connection, void *result, void *arg) {
    client_state *self = arg;
    const redisReply *reply = result;
    if (reply)
        print_reply(reply);
    else
        (void)fprintf(stderr, "no reply: %s\n", connection->c.errstr);
    self->has_failed |= !reply || reply->type == REDIS_REPLY_ERROR;
    if (!--self->pending_count) gyre_loop_shutdown(self->loop, 0, GYRE_SECONDS(1), nullptr);
}

static void send_command(client_state *self, redisAsyncContext *connection, char *command) {
    const char *arguments[MAX_ARGUMENT_COUNT];
    int count = 0;
    for (const char *word; (word = strsep(&command, " "));) {
        if (count == MAX_ARGUMENT_COUNT)
            exit_with_error(2, "a command has more than %d words", MAX_ARGUMENT_COUNT);
        if (*word) arguments[count++] = word;
    }
    if (!count) exit_with_error(2, "a command is empty");
    if (redisAsyncCommandArgv(connection, on_reply, self, count, arguments, nullptr))
        exit_with_error(1, "cannot send %s", arguments[0]);
}

int main(int argc, char **argv) {
    if (argc < 3) exit_with_error(2, "usage: hiredis_client IP:PORT COMMAND...");
    char host[GYRE_ADDRESS_TEXT_SIZE];
    const gyre_address address = parse_address("IP:PORT", argv[1]);
    client_state self = {.pending_count = argc - 2};
    (void)signal(SIGPIPE, SIG_IGN); /* hiredis writes without MSG_NOSIGNAL. */
    exit_on_error(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &self.loop),
                  "create a loop");
    redisAsyncContext *connection =
        redisAsyncConnect(gyre_address_host(&address, host), gyre_address_port(&address));
    if (!connection || connection->err)
        exit_with_error(1, "cannot connect: %s", connection ? connection->errstr : "out of memory");
    exit_on_error(hiredis_adapter_attach(connection, self.loop), "watch the connection");
    for (int i = 2; i < argc; i++) send_command(&self, connection, argv[i]);
    exit_on_error(gyre_loop_run(self.loop), "run the loop");
    exit_on_error(gyre_loop_free(self.loop), "free the loop");
    return self.has_failed;
}
