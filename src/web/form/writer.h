/* Writes a form's uploads on its pool. One job runs at a time, and the bytes that arrive meanwhile
 * form the next job's batch. A job keeps the form alive, so the writer can be cleared at any time.
 * Loop only. */
#pragma once

#include "web/form/form.h"

/* A zeroed writer is empty. */
typedef struct {
    struct gyre__web_write_batch *batch; /* not submitted yet, or null */
    gyre_future *job;                    /* null if none is running */
    size_t job_size;
} gyre__web_writer;

/* Queues a copy of `bytes` for `upload`, which then is complete if `is_last` is set. */
[[nodiscard]] int gyre__web_writer_append(gyre__web_writer *writer, gyre_web_form *form,
                                          gyre__web_upload *upload, gyre_http_text bytes,
                                          bool is_last);

/* Collects a completed job, and then submits the batch. Afterwards all is written if `job` is null.
 * Returns 0, or the error of a job or of the pool. */
[[nodiscard]] int gyre__web_writer_update(gyre__web_writer *writer, gyre_loop *loop, bool syncs);

/* Returns true if the caller should wait for `job` before it appends more. */
bool gyre__web_writer_is_full(const gyre__web_writer *writer);

size_t gyre__web_writer_get_memory_size(const gyre__web_writer *writer);

void gyre__web_writer_clear(gyre__web_writer *writer);
