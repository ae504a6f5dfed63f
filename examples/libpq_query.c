/* Runs SQL queries in order with libpq on a loop, and prints their rows with tabs between the
 * columns: `libpq_query 'host=127.0.0.1 user=me' 'SELECT 1'`. Exits with 1 if a query or the
 * connection fails. */
#include "libpq/adapter.h"
#include "support/check.h"

#include <gyre/gyre.h>
#include <stdio.h>
#include <string.h>

static constexpr int64_t CONNECT_TIMEOUT = GYRE_SECONDS(30);

typedef struct {
    gyre_loop *loop;
    libpq_adapter adapter;
    char **queries; /* those not sent yet, up to a null pointer */
    bool has_failed;
} query_state;

static void report_error(query_state *self, const char *message) {
    (void)fprintf(stderr, "%s%s", message, strchr(message, '\n') ? "" : "\n");
    self->has_failed = true;
}

static void on_result(void *self, const PGresult *result) {
    if (PQresultStatus(result) == PGRES_FATAL_ERROR)
        report_error(self, PQresultErrorMessage(result));
    int column_count = PQnfields(result);
    for (int row = 0; row < PQntuples(result); row++)
        for (int column = 0; column < column_count; column++)
            printf("%s%c", PQgetvalue(result, row, column),
                   column + 1 < column_count ? '\t' : '\n');
}

static void on_done(void *arg, const char *error) {
    query_state *self = arg;
    bool has_query = !error && *self->queries;
    if (has_query) error = libpq_adapter_send_query(&self->adapter, *self->queries++);
    if (error) report_error(self, error);
    if (error || !has_query) gyre_loop_shutdown(self->loop, 0, GYRE_SECONDS(1), nullptr);
}

int main(int argc, char **argv) {
    if (argc < 3) exit_with_error(2, "usage: libpq_query PARAMETERS QUERY...");
    query_state self = {.adapter = {.on_result = on_result, .on_done = on_done, .arg = &self},
                        .queries = argv + 2};
    exit_on_error(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &self.loop),
                  "create a loop");
    const char *error = libpq_adapter_connect(&self.adapter, self.loop, argv[1], CONNECT_TIMEOUT);
    if (error) on_done(&self, error);
    exit_on_error(gyre_loop_run(self.loop), "run the loop");
    libpq_adapter_destroy(&self.adapter);
    exit_on_error(gyre_loop_free(self.loop), "free the loop");
    return self.has_failed;
}
