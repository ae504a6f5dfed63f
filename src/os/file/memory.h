/* Blocks that store their own size and pool, so that a value's destructor can free them. */
#pragma once

#include <gyre/file.h>

/* Returns uninitialized memory from the buffer pool of `loop`, or NULL. gyre_fs_free_result frees
 * it, also after the loop has been freed. Any thread. */
void *gyre__fs_allocate(gyre_loop *loop, size_t size);
