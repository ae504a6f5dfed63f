/* Writes the lines of all loops to a descriptor, on a thread of its own.
 *
 * A loop appends to one buffer under a mutex, while the thread writes the other. No system call is
 * made under the mutex. Every line is either written or counted in a report to the logger. */
#pragma once

#include <gyre/web_middleware.h>

typedef struct gyre__web_log_writer gyre__web_log_writer;

/* `options` has its defaults filled in. Returns 0 or -ENOMEM. */
int gyre__web_log_writer_new(const gyre_web_access_log_options *options, gyre_logger logger,
                             gyre__web_log_writer **writer);

/* Blocks until the remaining lines are written, or `close_timeout` passes without progress. */
void gyre__web_log_writer_free(gyre__web_log_writer *writer);

/* `line` ends with a newline. NULL counts a line for which there was no memory. Any thread. */
void gyre__web_log_writer_append(gyre__web_log_writer *writer, const char *line, size_t size);
