/* Runs functions concurrently on separate threads, to provoke races between them. */
#pragma once

#include "support/test.h"
#include <stdlib.h>

typedef void (*race_fn)(void *arg);

/* Runs each of `functions` with `arg` on its own thread, and joins the threads. Each call staggers
 * the starts differently, so that successive rounds interleave differently. */
void race_run(const race_fn *functions, size_t function_count, void *arg);

/* Returns whether to run `round`: up to `max_round_count` rounds, but for at most about 1 s. */
bool race_should_continue(int round, int max_round_count);
