/* An open file.
 *
 * Concurrency: an ordered operation is a job whose key is the file's address, so the pool runs one
 * at a time. A read is unordered if no ordered operation is pending, and it either completes inside
 * the call or the file is read-only. Unordered reads run concurrently, and `fd_user_count` keeps
 * the descriptor open for them. */
#pragma once

#include <gyre/file.h>

/* gyre_file_read_at and gyre_file_write, with a future that belongs to `loop`. */
int gyre__file_read_at(gyre_file *file, gyre_loop *loop, int64_t offset, size_t size,
                       gyre_future **future);
int gyre__file_write(gyre_file *file, gyre_loop *loop, gyre_buffer *data, gyre_future **future);

/* As gyre__file_read_at, but always on the pool, and into `buffer`, whose size is that of the read.
 * Takes ownership of `buffer`, which must not be shared. */
int gyre__file_read_on_pool(gyre_file *file, gyre_loop *loop, int64_t offset, gyre_buffer *buffer,
                            gyre_future **future);

/* Returns 0, or -EBADF if `file` is closed or does not allow `access`: O_RDONLY or O_WRONLY. */
int gyre__file_check_access(const gyre_file *file, int access);
