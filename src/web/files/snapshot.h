/* A private copy of a file in memory (memfd). sendfile queues references to pages, so only a copy
 * that nobody writes can be sent to its end without being copied again. Any thread. */
#pragma once

#include "util/refcount.h"
#include <stdint.h>

typedef struct {
    gyre__refcount ref_count;
    int fd;
    uint64_t size;   /* of its memory */
    uint64_t digest; /* of its content, which the caller extends from 0 */
} gyre__web_snapshot;

/* Returns whether gyre__web_snapshot_new is likely to succeed. */
bool gyre__web_has_snapshot_capacity(uint64_t size);

/* Returns an empty snapshot, to which the caller writes `size` bytes, or null. */
gyre__web_snapshot *gyre__web_snapshot_new(uint64_t size);

void gyre__web_snapshot_release(gyre__web_snapshot *snapshot);
