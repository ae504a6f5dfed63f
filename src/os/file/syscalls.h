/* Wrappers of system calls that may block. Each returns a negated errno on failure. */
#pragma once

#include <dirent.h>
#include <gyre/file.h>
#include <sys/stat.h>

/* The `offset` of gyre__fs_write_all that means the descriptor's own offset. */
enum { GYRE__FS_CURRENT_OFFSET = -1 };

/* Converts the result of a system call that returns 0 or -1. */
static inline int gyre__fs_get_error(long result) {
    return result < 0 ? -errno : 0;
}

/* Returns a non-blocking descriptor. It does not wait for the other end of a FIFO. */
int gyre__fs_open(const char *path, int flags, unsigned mode);

/* Continues after a short write or a signal. */
int gyre__fs_write_all(int fd, const uint8_t *bytes, size_t size, int64_t offset);

int gyre__fs_close(int fd);

/* Calls fstatat, and sets `result` to a gyre_file_info. */
int gyre__fs_stat(gyre_loop *loop, int fd, const char *path, int flags, gyre_value *result);

/* Sets `*entry` to the next entry other than "." and "..", or to NULL after the last. */
int gyre__fs_read_entry(DIR *directory, const struct dirent **entry);

gyre_file_type gyre__fs_get_entry_type(DIR *directory, const struct dirent *entry);

/* FNV-1a. */
static inline uint64_t gyre__fs_hash_name(const char *name) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *name; name++) hash = (hash ^ (uint8_t)*name) * UINT64_C(0x100000001b3);
    return hash;
}
