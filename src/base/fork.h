/* Detects objects that a child process inherited through fork. Their threads do not exist in the
 * child, their locks may be held, and their descriptors still serve the parent. */
#pragma once

#include "base/log.h"
#include "util/compiler.h"
#include <gyre/error.h>

/* The number of forks between the creation of the first loop or pool and this process. Not atomic:
 * it changes only in a new child, which has one thread. */
[[gnu::visibility("hidden")]] extern unsigned gyre__fork_generation;

static inline bool gyre__is_inherited(unsigned generation) {
    return GYRE__UNLIKELY(generation != gyre__fork_generation);
}

/* Logs the use of an inherited object, and returns GYRE_EFORKED. */
[[gnu::cold]] int gyre__report_use_after_fork(const gyre__log *log);
