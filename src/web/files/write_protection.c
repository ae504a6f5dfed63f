#include "web/files/write_protection.h"

#include "web/files/fingerprint.h"
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

/* The kernel's own writeback begins after 30 s, or after 10 minutes in laptop mode. */
static constexpr int64_t MAX_DIRTY_SECONDS = 3600;

/* An overlay reports the statistics of its upper layer, except for the type. tmpfs and ramfs have
 * blocks of one page and reserve none, unlike ZFS, which has no FIEMAP either. */
static bool has_upper_layer_in_memory(int fd) {
    struct statfs layer;
    return fstatfs(fd, &layer) ||
           (layer.f_bsize == sysconf(_SC_PAGESIZE) && layer.f_bfree == layer.f_bavail);
}

/* FIEMAP writes only the dirty pages. fdatasync also flushes the journal and the device's cache,
 * and does nothing on a volatile overlay. sync_file_range does nothing on any overlay. */
static int write_dirty_pages(int fd, bool is_overlay) {
    if (!ioctl(fd, FS_IOC_FIEMAP, &(struct fiemap){.fm_length = 1, .fm_flags = FIEMAP_FLAG_SYNC}))
        return 0;
    if (is_overlay && has_upper_layer_in_memory(fd)) return -EOPNOTSUPP;
    /* A read-only file system, such as squashfs, has neither. */
    return fdatasync(fd) && errno != EINVAL && errno != EROFS ? -errno : 0;
}

int gyre__web_write_protect_file(gyre_web_files *files, const gyre__web_file *file,
                                 bool may_block) {
    if (file->storage == GYRE__WEB_MEMORY_STORAGE) return -EOPNOTSUPP;
    bool is_overlay = file->storage == GYRE__WEB_OVERLAY_STORAGE;
    if (!is_overlay && file->version.change_seconds < time(nullptr) - MAX_DIRTY_SECONDS) return 0;
    uint64_t hash = gyre__web_digest_part(0, (const uint8_t *)&file->version, sizeof file->version);
    _Atomic uint64_t *slot = &files->protected_versions[hash % GYRE__WEB_PROTECTED_VERSION_COUNT];
    /* Acquire, and release below: the caller's reads of the file follow the writeback. */
    if (atomic_load_explicit(slot, memory_order_acquire) == hash) return 0;
    if (!may_block) return -EAGAIN;
    int error = write_dirty_pages(file->fd, is_overlay);
    if (!error) atomic_store_explicit(slot, hash, memory_order_release);
    return error;
}
