/** @file
 * A handler that logs the data and events that pass it in both directions, without changing them.
 */
#ifndef GYRE_HEX_DUMP_H
#define GYRE_HEX_DUMP_H

#include <gyre/pipeline.h>

/** Zero selects the default of each field. */
typedef struct gyre_hex_dump_options {
    /** The prefix of each log line, truncated to 63 bytes and copied. Default: the peer's address.
     */
    const char *label;
    /** The most bytes shown of each read or write, or GYRE_OFF to show none. Default 256. */
    int64_t max_bytes;
} gyre_hex_dump_options;

/** The implementation of the inline function below. `size` lets the struct grow. */
GYRE_API int gyre_hex_dump_add_sized(gyre_channel *channel, const gyre_hex_dump_options *options,
                                     size_t size, gyre_context **added);

/** Adds the handler at the end of the pipeline. It writes to the loop's log at GYRE_LOG_INFO, with
 * no limit on the rate. `options` may be NULL. `added`, unless NULL, receives its context. Loop
 * only.
 * @return As gyre_pipeline_add; -EINVAL, with a log line that names the option. */
static inline int gyre_hex_dump_add(gyre_channel *channel, const gyre_hex_dump_options *options,
                                    gyre_context **added) {
    return gyre_hex_dump_add_sized(channel, options, sizeof *options, added);
}

#endif
