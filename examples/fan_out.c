/* Sends a line to three servers at once, and prints their replies. The first failure or the
 * timeout cancels the other requests. Start `echo`, and try `fan_out hi :8080 :8080 :8080`. */
#include <gyre/fiber_stream.h>
#include <gyre/fiber_sync.h>
#include <stdio.h>

typedef struct {
    const char *address, *text;
    char reply[256];
} request;

static int send_request(void *arg, gyre_value *) {
    request *self = arg;
    gyre_stream *stream = nullptr;
    int64_t attempt_count = 0;
    int error = 0;
    do error = gyre_stream_connect(&(gyre_client_options){.address = self->address}, NULL, &stream);
    while (gyre_fiber_retry(&error, &attempt_count, nullptr));
    if (!error) error = gyre_stream_write_format(stream, "%s\n", self->text);
    ssize_t length = error ? error : gyre_stream_read_line(stream, self->reply, sizeof self->reply);
    gyre_stream_free(stream);
    return length < 0 ? (int)length : 0;
}

static int fan_out(void *arg, gyre_value *) {
    char **argv = arg;
    request requests[] = {{argv[2], argv[1], ""}, {argv[3], argv[1], ""}, {argv[4], argv[1], ""}};
    GYRE_SCOPE(scope, GYRE_SECONDS(2));
    for (int i = 0; i < 3; i++) gyre_scope_spawn(&scope, send_request, &requests[i], NULL, NULL);
    int error = gyre_scope_end(&scope, 0);
    for (int i = 0; i < 3 && !error; i++) printf("%s %s\n", requests[i].address, requests[i].reply);
    return error;
}

int main(int argc, char **argv) {
    if (argc != 5) {
        (void)fputs("usage: fan_out TEXT ADDRESS ADDRESS ADDRESS\n", stderr);
        return 2;
    }
    gyre_fiber_enable_overflow_report();
    int error = gyre_fiber_run(fan_out, argv, nullptr);
    if (error) (void)fprintf(stderr, "fan_out: %s\n", gyre_strerror(error));
    return error != 0;
}
