/* Parses GYRE_SEED, and builds the shell command that replays one seed. */
#pragma once

#include "testing/sim/state.h"

/* Sets the seeds in `options` from `text`, the value of GYRE_SEED, unless that is blank. Returns
 * false if `text` is malformed. Sets `*is_replay` if `text` is a single seed. */
[[nodiscard]] bool gyre__sim_parse_seeds(const char *text, gyre_sim_options *options,
                                         bool *is_replay);

/* While the handlers are installed, a crash or exit() writes the replay command to standard
 * error. */
void gyre__sim_install_crash_handlers();
void gyre__sim_remove_crash_handlers();

/* Returns the replay command for `seed`, and stores it for the crash handlers, which must be
 * installed. */
const char *gyre__sim_prepare_replay_command(uint64_t seed);
