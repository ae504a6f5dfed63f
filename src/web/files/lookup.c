/* The root is opened for each lookup, since a deployment may have replaced it. */
#include "web/files/lookup.h"

#include "util/math.h"
#include "web/files/content_type.h"
#include "web/files/fingerprint.h"
#include "web/files/open_beneath.h"
#include "web/files/write_protection.h"
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { STORAGE_BITS = 2, MAX_ATTEMPT_COUNT = 4 };
enum { ZFS_MAGIC = 0x2fc12fc1 };

typedef struct {
    gyre_web_files *files;
    gyre_buffer_pool *buffers;
    int root_fd;
    bool may_block;
} lookup;

gyre__web_file_version gyre__web_get_file_version(const struct stat *status) {
    return (gyre__web_file_version){
        status->st_dev,         status->st_ino,          (uint64_t)status->st_size,
        status->st_mtim.tv_sec, status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
        status->st_ctim.tv_nsec};
}

const char *gyre__web_get_variant_suffix(gyre__web_coding coding) {
    static const char *const SUFFIXES[] = {[GYRE__WEB_IDENTITY] = "",
                                           [GYRE__WEB_GZIP] = ".gz",
                                           [GYRE__WEB_BROTLI] = ".br",
                                           [GYRE__WEB_ZSTD] = ".zst"};
    return SUFFIXES[coding];
}

static gyre__web_storage classify_storage(int fd) {
    struct statfs file_system;
    if (fstatfs(fd, &file_system)) return GYRE__WEB_REMOTE_STORAGE;
    switch ((uint32_t)file_system.f_type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return GYRE__WEB_MEMORY_STORAGE;
    case OVERLAYFS_SUPER_MAGIC:
        return GYRE__WEB_OVERLAY_STORAGE;
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case SQUASHFS_MAGIC:
    case EROFS_SUPER_MAGIC_V1:
    case ZFS_MAGIC:
        return GYRE__WEB_DISK_STORAGE;
    default:
        return GYRE__WEB_REMOTE_STORAGE;
    }
}

/* fstatfs may block, so a lookup on a loop relies on what this has recorded. */
static gyre__web_storage record_storage(gyre_web_files *files, int fd, uint64_t device) {
    gyre__web_storage storage = classify_storage(fd);
    /* Relaxed: the value is a self-contained hint. */
    atomic_store_explicit(&files->local_file_system, storage ? device << STORAGE_BITS | storage : 0,
                          memory_order_relaxed);
    return storage;
}

static uint64_t get_local_file_system(gyre_web_files *files) {
    /* Relaxed: as in record_storage. */
    return atomic_load_explicit(&files->local_file_system, memory_order_relaxed);
}

int gyre__web_examine_root(gyre_web_files *files) {
    int fd = gyre__web_open_root(files->root, true);
    if (fd < 0) return fd;
    struct stat status;
    int error = fstat(fd, &status) ? -errno : 0;
    if (!error) record_storage(files, fd, status.st_dev);
    close(fd);
    return error;
}

/* Opens `path` with `flags`, if it is a regular file. */
static int open_regular_file(const lookup *self, const char *path, int flags, struct stat *status) {
    int fd = gyre__web_open_beneath(self->root_fd, path, flags, self->may_block);
    if (fd == -ENOTDIR || fd == -EXDEV || fd == -ELOOP || fd == -ENAMETOOLONG) return -ENOENT;
    if (fd < 0) return fd;
    int error = fstat(fd, status) ? -errno : 0;
    if (!error && !S_ISREG(status->st_mode)) error = S_ISDIR(status->st_mode) ? -EISDIR : -ENOENT;
    if (!error && !self->may_block &&
        status->st_dev != get_local_file_system(self->files) >> STORAGE_BITS)
        error = -EAGAIN;
    if (error) close(fd);
    return error ? error : fd;
}

/* O_PATH has no effect on a device or a FIFO, as a real open would. */
static int get_status(const lookup *self, const char *path, struct stat *status) {
    int fd = open_regular_file(self, path, O_PATH, status);
    if (fd >= 0) close(fd);
    return GYRE__MIN(fd, 0);
}

/* O_NONBLOCK and O_NOCTTY are for a file that was replaced after get_status. */
static int open_for_reading(const lookup *self, const char *path, struct stat *status) {
    return open_regular_file(self, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, status);
}

/* The brotli command copies the time of the original without its nanoseconds. */
static bool is_outdated(struct timespec variant, struct timespec original) {
    if (variant.tv_sec != original.tv_sec) return variant.tv_sec < original.tv_sec;
    return variant.tv_nsec && variant.tv_nsec < original.tv_nsec;
}

/* Opens the best variant that is up to date, and sets `coding` and `status`. */
static int open_variant(const lookup *self, const char *path, gyre__web_accepted_codings accepted,
                        gyre__web_coding *coding, struct stat *status) {
    char variant_path[PATH_MAX + sizeof ".zst"];
    struct timespec original_time = status->st_mtim;
    while ((*coding = gyre__web_take_best_coding(&accepted, GYRE__WEB_BROTLI))) {
        stpcpy(stpcpy(variant_path, path), gyre__web_get_variant_suffix(*coding));
        int result = get_status(self, variant_path, status);
        if (!result && is_outdated(status->st_mtim, original_time)) continue;
        if (!result) result = open_for_reading(self, variant_path, status);
        if (result >= 0 || (result == -EAGAIN && !self->may_block)) return result;
    }
    return -ENOENT;
}

/* Timestamps come from a coarse clock, so a second change within its tick may leave them as they
 * are. Returns whether any later change gets another `change_time`. */
static bool has_timestamp_passed(struct timespec change_time) {
    enum { MAX_GRANULARITY_SECONDS = 2 };
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    /* The clock has been set back. */
    if (change_time.tv_sec > now.tv_sec + MAX_GRANULARITY_SECONDS) return true;
    if (!change_time.tv_nsec) return now.tv_sec >= change_time.tv_sec + MAX_GRANULARITY_SECONDS;
    return now.tv_sec == change_time.tv_sec ? now.tv_nsec > change_time.tv_nsec
                                            : now.tv_sec > change_time.tv_sec;
}

static void wait_for_clock_tick(struct timespec change_time) {
    enum { MAX_WAIT_MILLISECONDS = 20 }; /* two ticks at the lowest rate */
    for (int count = 0; count < MAX_WAIT_MILLISECONDS && !has_timestamp_passed(change_time);
         count++)
        nanosleep(&(struct timespec){.tv_nsec = GYRE_MS(1)}, nullptr);
}

ssize_t gyre__web_read_file(const gyre__web_file *file, void *bytes, size_t size, uint64_t offset,
                            bool may_block) {
    /* tmpfs refuses RWF_NOWAIT, but its pages are memory. */
    if (may_block || file->snapshot || file->storage == GYRE__WEB_MEMORY_STORAGE) {
        int fd = file->snapshot ? file->snapshot->fd : file->fd;
        ssize_t result = TEMP_FAILURE_RETRY(pread(fd, bytes, size, (off_t)offset));
        return result > 0 ? result : result ? -errno : GYRE_ETRUNCATED;
    }
    if (file->storage == GYRE__WEB_REMOTE_STORAGE) return -EAGAIN;
    /* The flag may be unsupported, and Linux 5.9 and 5.10 can report a false end of file. */
    ssize_t result = preadv2(file->fd, &(struct iovec){bytes, size}, 1, (off_t)offset, RWF_NOWAIT);
    return result > 0 ? result : -EAGAIN;
}

int gyre__web_read_exactly(const gyre__web_file *file, uint8_t *bytes, size_t size, uint64_t offset,
                           bool may_block) {
    for (size_t position = 0; position < size;) {
        ssize_t result = gyre__web_read_file(file, bytes + position, size - position,
                                             offset + position, may_block);
        if (result < 0) return result == GYRE_ETRUNCATED ? -ESTALE : (int)result;
        position += (size_t)result;
    }
    return 0;
}

/* Returns 0 if a second read has the `expected` digest. The file then had that content at some
 * instant between the two reads. Blocks. */
static int confirm_content(const gyre__web_file *file, uint64_t expected) {
    uint64_t digest = 0;
    int error = gyre__web_digest_range(file, (gyre__web_range){0, file->version.size}, -1, &digest);
    return error ? error : digest == expected ? 0 : -ESTALE;
}

/* Returns -ESTALE if the file has changed since it was opened, unless `accepts_append`. */
static int read_content(const lookup *self, gyre__web_file *file, bool accepts_append) {
    size_t size = file->version.size;
    uint8_t *bytes = nullptr;
    file->content = gyre_buffer_new(self->buffers, size);
    int error = gyre_buffer_extend(file->content, size, &bytes);
    if (!error) error = gyre__web_read_exactly(file, bytes, size, 0, self->may_block);
    if (error) return error;
    error = gyre__web_check_version(file);
    bool needs_second_read = error ? error == -ESTALE && accepts_append : file->changes_silently;
    if (!needs_second_read) return error;
    return confirm_content(file, size ? gyre__web_digest_part(0, bytes, size) : 0);
}

/* Leaves `snapshot` null if there is no room for it. */
static int take_snapshot(const lookup *self, gyre__web_file *file) {
    if (!self->may_block) return gyre__web_has_snapshot_capacity(file->version.size) ? -EAGAIN : 0;
    gyre__web_snapshot *snapshot = gyre__web_snapshot_new(file->version.size);
    if (!snapshot) return 0;
    int error = gyre__web_digest_range(file, (gyre__web_range){0, file->version.size}, snapshot->fd,
                                       &snapshot->digest);
    /* A store through a mapping, or a direct write, may have been in progress all along. */
    if (!error && file->needs_digest) error = confirm_content(file, snapshot->digest);
    if (!error) error = gyre__web_check_version(file);
    if (error) {
        gyre__web_snapshot_release(snapshot);
        return error == -ESTALE ? error : 0;
    }
    file->snapshot = snapshot;
    return 0;
}

/* Such a file may be a log, or have a write in progress. */
static bool is_recently_written(const struct stat *status) {
    enum { MAX_AGE_SECONDS = 10 };
    time_t now = time(nullptr);
    return status->st_mtime >= now - MAX_AGE_SECONDS && status->st_mtime <= now + MAX_AGE_SECONDS;
}

/* A write sets the timestamps, and so the validators, before it copies its bytes. It holds the
 * inode's lock until its end. SEEK_DATA takes that lock, which a read on ext4 or tmpfs does not. */
static void wait_for_write_in_progress(int fd) {
    (void)lseek(fd, 0, SEEK_DATA);
}

static int open_best_file(const lookup *self, const char *path, gyre__web_accepted_codings accepted,
                          gyre__web_file *file, struct stat *status) {
    int error = get_status(self, path, status);
    if (error) return error;
    file->original_version = gyre__web_get_file_version(status);
    int fd = open_variant(self, path, accepted, &file->coding, status);
    if (fd == -ENOENT) fd = open_for_reading(self, path, status);
    if (fd < 0) return fd;
    file->fd = fd;
    file->version = gyre__web_get_file_version(status);
    if (!file->coding) file->original_version = file->version;
    if (self->may_block) {
        file->storage = record_storage(self->files, fd, status->st_dev);
        return 0;
    }
    uint64_t file_system = get_local_file_system(self->files);
    file->storage = file_system & ((1 << STORAGE_BITS) - 1);
    return file_system >> STORAGE_BITS == status->st_dev ? 0 : -EAGAIN;
}

/* Sets `changes_silently`. Returns -EAGAIN if that needs to block. */
static int prevent_silent_changes(const lookup *self, gyre__web_file *file) {
    if (self->files->assumes_no_overwrites || self->files->trusts_modification_time) return 0;
    int error = gyre__web_write_protect_file(self->files, file, self->may_block);
    file->changes_silently = error;
    return error == -EAGAIN && !self->may_block ? error : 0;
}

static int load_file(const lookup *self, const gyre__web_file_query *query, bool is_retry,
                     gyre__web_file *file) {
    struct stat status;
    int error = open_best_file(self, query->path, query->accepted_codings, file, &status);
    if (error) return error;
    /* A file that changes all the time would change during each wait. */
    if (self->may_block && !is_retry) wait_for_clock_tick(status.st_ctim);
    bool is_version_reliable = !is_retry && has_timestamp_passed(status.st_ctim);
    if (!is_version_reliable && !self->may_block) return -EAGAIN;
    file->changes_silently = !is_version_reliable;
    if (is_version_reliable && prevent_silent_changes(self, file)) return -EAGAIN;
    if (file->version.size <= GYRE__WEB_MAX_CONTENT_SIZE) {
        error = read_content(self, file, is_retry);
    } else if (!self->files->assumes_no_overwrites) {
        file->needs_digest = file->changes_silently || is_recently_written(&status);
        if (file->needs_digest && self->may_block) wait_for_write_in_progress(file->fd);
        /* After a silent change, only the digest of a snapshot gives another ETag. */
        bool needs_snapshot = query->creates_snapshot || file->changes_silently;
        if (needs_snapshot && is_version_reliable && file->storage)
            error = take_snapshot(self, file);
    }
    if (error) return error;
    if (file->content || file->snapshot) {
        close(file->fd);
        file->fd = -1;
        file->needs_digest = false;
        file->is_cacheable = is_version_reliable && file->storage;
    }
    if (file->needs_digest && !self->may_block) return -EAGAIN;
    if (is_version_reliable) gyre__web_set_validators(file, self->files->trusts_modification_time);
    file->content_type = gyre__web_get_content_type(
        query->path,
        (gyre_http_fields){self->files->content_types, self->files->content_type_count});
    return 0;
}

static int load_unchanged_file(const lookup *self, const gyre__web_file_query *query,
                               gyre__web_file *file) {
    int error = -ESTALE;
    for (int attempt = 0; error == -ESTALE && attempt < MAX_ATTEMPT_COUNT; attempt++) {
        *file = (gyre__web_file){.fd = -1};
        error = load_file(self, query, attempt > 0, file);
        if (error) gyre__web_close_file(file);
    }
    return error;
}

int gyre__web_look_up_file(gyre_web_files *files, const gyre__web_file_query *query,
                           gyre_buffer_pool *buffers, bool may_block, gyre__web_file *file) {
    *file = (gyre__web_file){.fd = -1};
    if (!may_block && !get_local_file_system(files)) return -EAGAIN;
    const lookup self = {files, buffers, gyre__web_open_root(files->root, may_block), may_block};
    if (self.root_fd < 0) return self.root_fd == -ENOTDIR ? -ENOENT : self.root_fd;
    int error = load_unchanged_file(&self, query, file);
    if (error == -EISDIR && !query->redirects_directory) error = -ENOENT;
    if (error == -ENOENT && query->uses_fallback) {
        const gyre__web_file_query fallback = {.path = files->fallback,
                                               .accepted_codings = query->accepted_codings};
        error = load_unchanged_file(&self, &fallback, file);
        if (error == -EISDIR) error = -ENOENT;
        file->is_cacheable = false;
    }
    close(self.root_fd);
    return error;
}

void gyre__web_retain_file(const gyre__web_file *file) {
    if (file->content) gyre_buffer_retain(file->content);
    if (file->snapshot) gyre__refcount_increment(&file->snapshot->ref_count);
}

void gyre__web_close_file(gyre__web_file *file) {
    if (file->fd >= 0) close(file->fd);
    gyre_buffer_release(file->content);
    if (file->snapshot) gyre__web_snapshot_release(file->snapshot);
    file->fd = -1;
    file->content = nullptr;
    file->snapshot = nullptr;
}
