/* Finding a bug by simulation. A client sends deposits, and retries when it gets no response. That
 * passes every test on loopback, but the response to a successful deposit can be lost or late.
 *
 *     retry_bug                finds a seed with which a deposit is applied twice
 *     GYRE_SEED=N retry_bug    prints the event log of seed N
 *     retry_bug --ids 1        enables the fix: the bank ignores duplicate deposit IDs */
#include "support/flags.h"

#include <gyre/gyre.h>
#include <gyre/sim.h>
#include <stdio.h>

static constexpr char BANK_ADDRESS[] = "10.0.0.1:7000";
enum { DEPOSIT_COUNT = 3, SEED_COUNT = 1000 };

/* The code under test, which does not depend on the simulator. A request is one byte: the deposit
 * ID. */

typedef struct {
    bool deduplicate;
    int balance, last_id;
} bank;

static void on_request(gyre_context *context, gyre_buffer *request) {
    bank *self = gyre_context_arg(context);
    int id = gyre_buffer_data(request)[0];
    if (!self->deduplicate || id > self->last_id) {
        self->last_id = id;
        self->balance++;
        gyre_loop_log(gyre_context_loop(context), GYRE_LOG_INFO, "deposit %d is paid in", id);
    }
    gyre_context_write(context, "!", 1);
}

static const gyre_handler server_handler = {.read = on_request};

static void on_response(gyre_context *context, gyre_buffer *) {
    gyre_promise_succeed(gyre_context_arg(context), nullptr, nullptr);
}

static const gyre_handler client_handler = {.read = on_response};

static int try_deposit(gyre_loop *loop, uint8_t id) {
    gyre_promise *response;
    gyre_future *connected = nullptr, *closed = nullptr;
    int error = gyre_promise_new(loop, &response);
    if (error) return error;
    error = gyre_client_connect(
        &(gyre_client_options){.loop = loop, .address = BANK_ADDRESS},
        &(gyre_channel_options){.handler = &client_handler, .arg = response}, &connected);
    if (!error) error = gyre_future_wait(connected, GYRE_FOREVER);
    if (!error) {
        gyre_channel *channel = gyre_future_value(connected);
        gyre_channel_write(channel, &id, 1);
        error = gyre_future_wait(gyre_promise_future(response), GYRE_SECONDS(2));
        gyre_channel_abort(channel, 0);
        /* client_handler can use `response` until the channel has closed. */
        if (gyre_channel_closed(channel, &closed) == 0) gyre_future_wait(closed, GYRE_FOREVER);
    }
    gyre_future_release(closed);
    gyre_future_release(connected);
    gyre_promise_release(response);
    return error;
}

static void deposit_with_retry(gyre_loop *loop, uint8_t id) {
    while (try_deposit(loop, id))
        gyre_loop_log(loop, GYRE_LOG_INFO, "no answer to deposit %d; trying again", id);
}

/* The test. */

static int test_deposits(void *deduplicate) {
    bank account = {.deduplicate = *(int *)deduplicate};
    gyre_loop *server_loop, *client_loop;
    gyre_server *server;
    GYRE_SIM_CHECK(gyre_loop_new(&(gyre_loop_options){.name = "bank"}, &server_loop) == 0);
    GYRE_SIM_CHECK(gyre_loop_new(&(gyre_loop_options){.name = "client"}, &client_loop) == 0);
    GYRE_SIM_CHECK(
        gyre_server_new(&(gyre_server_options){.loop = server_loop, .address = BANK_ADDRESS},
                        &(gyre_channel_options){.handler = &server_handler, .arg = &account},
                        &server) == 0);
    for (int id = 1; id <= DEPOSIT_COUNT; id++) deposit_with_retry(client_loop, (uint8_t)id);
    gyre_server_free(server);
    gyre_loop_free(client_loop);
    gyre_loop_free(server_loop);
    if (account.balance != DEPOSIT_COUNT)
        gyre_sim_fail("%d deposits left a balance of %d", DEPOSIT_COUNT, account.balance);
    return 0;
}

int main(int argc, char **argv) {
    int deduplicate = 0;
    const flag extra_flags[] = {{"--ids", "1 makes the bank ignore duplicate deposit IDs",
                                 .number = &deduplicate, .max = 1},
                                {}};
    parse_flags(argc, argv, "Looks for a bug in a client that retries.", nullptr, extra_flags);
    gyre_sim_report report;
    if (gyre_sim_run(&(gyre_sim_options){.name = "deposits", .seeds = SEED_COUNT}, test_deposits,
                     &deduplicate, &report))
        return 1;
    printf("%llu seeds passed\n", (unsigned long long)report.runs);
    return 0;
}
