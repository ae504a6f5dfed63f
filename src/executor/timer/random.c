/* The random numbers for the jitter of delays. */
#include "base/os.h"
#include <gyre/services.h>

uint64_t gyre_get_random(uint64_t bound) {
    return gyre__os->get_random(bound);
}
