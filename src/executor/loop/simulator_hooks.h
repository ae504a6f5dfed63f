/* Lets the simulator, which is in another library, replace the OS and switch simulated threads. */
#pragma once

#include "base/os.h"
#include "executor/loop/thread.h"

typedef struct {
    const gyre__os_table *real;
    void (*use_system)(const gyre__os_table *os); /* sets gyre__os for the calling thread */
    gyre__thread_state (*exchange_state)(gyre__thread_state state); /* returns the previous state */
} gyre__simulator_hooks;

/* The only private symbol that is exported. Both libraries must come from the same build. */
GYRE_API const gyre__simulator_hooks *gyre__get_simulator_hooks();
