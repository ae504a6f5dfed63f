/** @file
 * A file region is a message that refers to part of a file. A socket channel sends it with
 * sendfile, or by copying if the file system or the kernel does not support sendfile. */
#ifndef GYRE_FILE_REGION_H
#define GYRE_FILE_REGION_H

#include <gyre/channel.h>

/** The data of a message of gyre_file_region_type. The message owns `fd`. Handlers may advance
 * `offset` and reduce `size`. */
typedef struct gyre_file_region {
    int fd;
    uint64_t offset, size;
} gyre_file_region;

/** The type of a message whose data is a gyre_file_region. */
GYRE_API const gyre_message_type gyre_file_region_type;

/** Creates a file region message, which the caller writes or destroys. Takes ownership of `fd`, on
 * failure too. Any thread.
 * @return 0; -EBADF; -EINVAL if `fd` is not a regular file; -ERANGE if the region extends past the
 * end of the file; -ENOMEM. */
GYRE_API int gyre_file_region_new(gyre_buffer_pool *pool, int fd, uint64_t offset, uint64_t size,
                                  gyre_message *message);

/** Writes part of a regular file, as gyre_channel_write_message does. Takes ownership of `fd`, on
 * failure too. The file's bytes use no memory, so a region counts as at most 64 KiB of queued
 * output. If the file is truncated before the region is sent, the channel fails with
 * GYRE_ETRUNCATED.
 * @return As gyre_channel_write_message, or an error of gyre_file_region_new, which also fails the
 * channel. */
GYRE_API int gyre_channel_write_file(gyre_channel *channel, int fd, uint64_t offset, uint64_t size,
                                     gyre_task_fn done, void *arg);

/** Reads up to `limit` bytes from the start of `region` into a new buffer, which the caller
 * releases, and advances `region`. This is for handlers that must process the bytes. Any thread.
 * @return 0; GYRE_ETRUNCATED; -ENOMEM; the error of pread. */
GYRE_API int gyre_file_region_read(gyre_file_region *region, gyre_buffer_pool *pool, size_t limit,
                                   gyre_buffer **bytes);

#endif
