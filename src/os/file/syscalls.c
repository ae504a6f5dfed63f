#include "os/file/syscalls.h"

#include "os/file/memory.h"
#include <stdckdint.h>
#include <string.h>
#include <unistd.h>

/* The unit of st_blocks. */
enum { STAT_BLOCK_SIZE = 512 };

int gyre__fs_open(const char *path, int flags, unsigned mode) {
    flags |= O_CLOEXEC | O_NOCTTY;
    int fd = (int)TEMP_FAILURE_RETRY(open(path, flags | O_NONBLOCK, mode));
    /* Another process has a lease on the file. The kernel limits the wait for its release. */
    if (fd < 0 && errno == EWOULDBLOCK)
        fd = (int)TEMP_FAILURE_RETRY(open(path, flags & ~O_NONBLOCK, mode));
    return fd < 0 ? -errno : fd;
}

int gyre__fs_write_all(int fd, const uint8_t *bytes, size_t size, int64_t offset) {
    for (size_t written_size = 0; written_size < size;) {
        const uint8_t *rest = bytes + written_size;
        ssize_t result = offset == GYRE__FS_CURRENT_OFFSET
                             ? write(fd, rest, size - written_size)
                             : pwrite(fd, rest, size - written_size, offset + (off_t)written_size);
        if (result < 0 && errno == EINTR) continue;
        if (result <= 0) return result ? -errno : -EIO;
        written_size += (size_t)result;
    }
    return 0;
}

int gyre__fs_close(int fd) {
    /* Linux frees the descriptor even if it returns EINTR. */
    return close(fd) && errno != EINTR ? -errno : 0;
}

static gyre_file_type get_file_type(mode_t mode) {
    switch (mode & S_IFMT) {
    case S_IFREG:
        return GYRE_FILE_TYPE_REGULAR;
    case S_IFDIR:
        return GYRE_FILE_TYPE_DIRECTORY;
    case S_IFLNK:
        return GYRE_FILE_TYPE_SYMLINK;
    case S_IFIFO:
        return GYRE_FILE_TYPE_FIFO;
    case S_IFSOCK:
        return GYRE_FILE_TYPE_SOCKET;
    case S_IFCHR:
        return GYRE_FILE_TYPE_CHARACTER_DEVICE;
    case S_IFBLK:
        return GYRE_FILE_TYPE_BLOCK_DEVICE;
    default:
        return GYRE_FILE_TYPE_UNKNOWN;
    }
}

static int64_t convert_to_nanoseconds(struct timespec time) {
    int64_t result = 0;
    if (ckd_mul(&result, time.tv_sec, GYRE_SECONDS(1)) || ckd_add(&result, result, time.tv_nsec))
        return time.tv_sec < 0 ? INT64_MIN : INT64_MAX;
    return result;
}

int gyre__fs_stat(gyre_loop *loop, int fd, const char *path, int flags, gyre_value *result) {
    struct stat status;
    if (TEMP_FAILURE_RETRY(fstatat(fd, path, &status, flags))) return -errno;
    gyre_file_info *info = gyre__fs_allocate(loop, sizeof *info);
    if (!info) return -ENOMEM;
    *info = (gyre_file_info){.type = get_file_type(status.st_mode),
                             .mode = status.st_mode & ALLPERMS,
                             .user_id = status.st_uid,
                             .group_id = status.st_gid,
                             .size = status.st_size,
                             .allocated_size = status.st_blocks * STAT_BLOCK_SIZE,
                             .device = status.st_dev,
                             .inode = status.st_ino,
                             .link_count = status.st_nlink,
                             .access_time = convert_to_nanoseconds(status.st_atim),
                             .modification_time = convert_to_nanoseconds(status.st_mtim),
                             .change_time = convert_to_nanoseconds(status.st_ctim)};
    *result = (gyre_value){info, gyre_fs_free_result};
    return 0;
}

int gyre__fs_read_entry(DIR *directory, const struct dirent **entry) {
    do {
        errno = 0;
        *entry = readdir(directory);
        if (!*entry) return -errno;
    } while (strcmp((*entry)->d_name, ".") == 0 || strcmp((*entry)->d_name, "..") == 0);
    return 0;
}

gyre_file_type gyre__fs_get_entry_type(DIR *directory, const struct dirent *entry) {
    if (entry->d_type != DT_UNKNOWN) return get_file_type((mode_t)DTTOIF(entry->d_type));
    /* Some file systems do not store the type in the directory. */
    struct stat status;
    int fd = dirfd(directory);
    return fd < 0 || fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW)
               ? GYRE_FILE_TYPE_UNKNOWN
               : get_file_type(status.st_mode);
}
