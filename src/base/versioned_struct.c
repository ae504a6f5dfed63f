/* Structs that cross the API with their size, because the caller's headers may be older or newer
 * than the library. */
#include "util/validator.h"
#include <string.h>

bool gyre_options_copy(void *to, size_t to_size, const void *from, size_t from_size) {
    memset(to, 0, to_size);
    if (!from) return true;
    memcpy(to, from, GYRE__MIN(from_size, to_size));
    for (size_t i = to_size; i < from_size; i++)
        if (((const unsigned char *)from)[i]) return false;
    return true;
}
