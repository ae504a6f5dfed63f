/* Helpers for the fuzz targets. A target aborts when it finds a bug. */
#pragma once

#include <gyre/framing.h>
#include <gyre/testing.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static inline void fuzz_assert(bool condition, const char *invariant) {
    if (condition) return;
    fprintf(stderr, "invariant violated: %s\n", invariant);
    abort();
}

/* Consumes and returns the next byte, or 0 at the end of `input`. */
static inline int fuzz_read_byte(gyre_cursor *input) {
    return (int)gyre_cursor_uint(input, 1, GYRE_BIG_ENDIAN);
}

void fuzz_discard_log_line(void *, gyre_log_level, const char *);

/* Consumes one byte as a seed, and feeds the rest twice: whole, and in chunks with pauses that the
 * seed determines. Both runs must produce the same events and output. */
void fuzz_splits(gyre_test_options options, gyre_cursor input);

/* Consumes one byte for `max_size`, and runs fuzz_splits on a pipeline that echoes each frame. */
void fuzz_framing(gyre_framing framing, gyre_cursor input);
