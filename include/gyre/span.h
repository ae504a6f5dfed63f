/** @file
 * A span names a section of code for the watchdog and for traces. gyre creates a span for each
 * callback of a loop or a pipeline. A library can create spans for the callbacks that it invokes.
 */
#ifndef GYRE_SPAN_H
#define GYRE_SPAN_H

#include <gyre/api.h>
#include <gyre/types.h>
#include <stddef.h>
#include <stdint.h>

/** Any function can be cast to this type. */
typedef void (*gyre_function)();

typedef struct gyre_span {
    gyre_loop *loop; /**< Private. */
} gyre_span;

/** Begins a span with a `label`, a `function`, or both. Up to 31 bytes of `label` are copied. Does
 * nothing outside a loop's callbacks, or if the loop has no watchdog and no trace. Any thread. */
GYRE_API gyre_span gyre_span_begin(const char *label, gyre_function function);

/** Returns whether `span` is being recorded. If not, a hot path can skip the spans inside it. */
static inline bool gyre_span_is_recorded(gyre_span span) {
    return span.loop != nullptr;
}

/** Ends the innermost span. Call it in the callback that began the span. */
GYRE_API void gyre_span_end(gyre_span span);

/** Writes the name and location of the code at `address` to `text`, such as
 * "serve (server+0x1a2b)", truncated to `size` bytes. Static functions are named too, unless their
 * file has been stripped. Reads that file, and allocates nothing. Any thread. */
GYRE_API void gyre_format_symbol(uintptr_t address, char *text, size_t size);

#endif
