/* Shared by all fault-injection tests: random choices, and running a scenario's seeds. */
#pragma once

#include "support/peer_socket.h"
#include <gyre/sim.h>

#define ADDRESS "10.0.0.1:80"
enum { PORT = 80, DEFAULT_SEED_COUNT = 300 };

bool sim_one_in(uint64_t denominator);

/* Returns a size below 2^`bits`, with a roughly log-uniform distribution. */
uint64_t sim_draw_size(unsigned bits);

/* Returns a uniform duration in [min, max). */
int64_t sim_draw_duration(int64_t min, int64_t max);

/* Runs DEFAULT_SEED_COUNT seeds, unless GYRE_SEED selects others. */
void sim_assert_seeds_pass(const char *name, int faults, gyre_sim_scenario scenario, void *arg);
