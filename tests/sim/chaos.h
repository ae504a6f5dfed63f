/* Runs a server and its clients with every fault enabled, while the main thread applies random
 * operations: cancellations, selector rebuilds, restarts and shutdowns. Then, with faults disabled,
 * one more client must succeed. Every accepted operation must complete exactly once. */
#pragma once

#include "sim/scenario.h"
#include <stdlib.h>
#include <string.h>

enum { MAX_CLIENTS = 4, MAX_OPERATIONS = 256 };

typedef struct {
    const char *name;
    bool is_accepted;
    int completion_count;
} chaos_operation;

typedef struct {
    /* Optional. They create and free any resources that the server needs besides its group. */
    void (*set_up)();
    void (*tear_down)();
    int (*set_up_server_channel)(gyre_channel *channel, void *arg);
    void *arg;
    /* The main thread calls both. `index` identifies a client. */
    void (*start_client)(size_t index);
    void (*inject_random_operation)(size_t index);
    /* Frees the client at the end of the run, and returns whether all its requests succeeded. */
    bool (*finish_client)(size_t index);
} chaos_scenario;

typedef struct {
    gyre_group *server_group, *client_group;
    gyre_server *server;
    bool has_drained;       /* so a channel may have closed early without an error */
    bool is_recovery_phase; /* faults are disabled, for the last client */
    chaos_operation operations[MAX_OPERATIONS];
    size_t operation_count;
} chaos_run_state;

extern chaos_run_state chaos_state;

/* The operation counts as accepted until chaos_record_submission receives an error. */
chaos_operation *chaos_begin_operation(const char *name);

/* Records `error`, the result of submitting `operation`, and returns it. */
int chaos_record_submission(chaos_operation *operation, int error);

void chaos_complete_operation(chaos_operation *operation);

/* Returns whether `error` is an injected -ENOMEM or -EMFILE. Any other error fails the run. */
bool chaos_should_retry(int error);

gyre_channel_options chaos_draw_channel_options(int (*setup)(gyre_channel *, void *), void *arg);

gyre_server *chaos_create_server(const char *address, int (*setup)(gyre_channel *, void *),
                                 void *arg);

void chaos_on_future_complete(void *operation, gyre_future *future);

void chaos_assert_seeds_pass(const char *name, chaos_scenario scenario);
