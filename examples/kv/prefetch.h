/* A handler, placed before the decoder, that prefetches the keys of pipelined requests. In a large
 * store, two cache misses take most of a command's time, and prefetching overlaps the misses of
 * several commands. It is only a hint, so input that starts inside a request needs no handling. */
#ifndef KV_PREFETCH_H
#define KV_PREFETCH_H

#include <gyre/pipeline.h>

/* The handler's argument is the kv_store. */
extern const gyre_handler prefetch_handler;

#endif
