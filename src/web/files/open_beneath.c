#include "web/files/open_beneath.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's limit of symlinks in one path; see path_resolution(7). */
enum { MAX_SYMLINK_COUNT = 40, MAX_DEPTH = 128 };
enum { DIRECTORY_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC };

/* `..` returns to a directory that is still open, so a concurrent rename cannot redirect it. */
typedef struct {
    int directories[MAX_DEPTH];
    size_t depth; /* the index of the current directory; 0 is the root, which is borrowed */
    int symlink_count;
    char *rest; /* the unresolved path, at the end of `storage` */
    char storage[2 * PATH_MAX];
} path_walk;

static int call_openat2(int directory_fd, const char *path, int flags, uint64_t resolve) {
    struct open_how how = {.flags = (unsigned)flags, .resolve = resolve};
    long fd = syscall(SYS_openat2, directory_fd, path, &how, sizeof how);
    if (fd >= 0) return (int)fd;
    /* EINVAL: Linux 5.11 and earlier lack RESOLVE_CACHED. */
    return errno == ENOSYS || errno == EPERM || errno == EINVAL ? -EAGAIN : -errno;
}

static int call_openat(int directory_fd, const char *path, int flags) {
    int fd = openat(directory_fd, path, flags);
    return fd < 0 ? -errno : fd;
}

int gyre__web_open_root(const char *path, bool may_block) {
    return may_block ? call_openat(AT_FDCWD, path, DIRECTORY_FLAGS)
                     : call_openat2(AT_FDCWD, path, DIRECTORY_FLAGS, RESOLVE_CACHED);
}

int gyre__web_open_beneath(int root_fd, const char *path, int flags, bool may_block) {
    int fd =
        call_openat2(root_fd, path, flags | O_CLOEXEC,
                     RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS | (may_block ? 0 : RESOLVE_CACHED));
    /* The kernel also reports EAGAIN if any rename or mount races with a `..`. */
    return fd == -EAGAIN && may_block ? gyre__web_open_by_segments(root_fd, path, flags) : fd;
}

static int prepend_path(path_walk *walk, const char *path, size_t size) {
    if (size && *path == '/') return -EXDEV;
    if (size > (size_t)(walk->rest - walk->storage)) return -ENAMETOOLONG;
    walk->rest -= size;
    memcpy(walk->rest, path, size);
    return 0;
}

/* Resolves the first name of `rest`, and sets `*fd` if that was the last. O_NOFOLLOW fails, or
 * opens the symlink itself, if a name becomes a symlink after readlinkat. */
static int resolve_name(path_walk *walk, int flags, int *fd) {
    char name[NAME_MAX + 1] = ".", target[PATH_MAX];
    walk->rest += strspn(walk->rest, "/");
    size_t size = strcspn(walk->rest, "/");
    if (size > NAME_MAX) return -ENAMETOOLONG;
    if (size) *(char *)mempcpy(name, walk->rest, size) = '\0';
    walk->rest += size;
    int directory_fd = walk->directories[walk->depth];
    if (strcmp(name, "..") == 0) {
        if (!walk->depth) return -EXDEV;
        close(walk->directories[walk->depth--]);
        return 0;
    }
    if (strcmp(name, ".") == 0 && *walk->rest) return 0;
    ssize_t target_size = readlinkat(directory_fd, name, target, sizeof target);
    if (target_size >= 0)
        return ++walk->symlink_count > MAX_SYMLINK_COUNT
                   ? -ELOOP
                   : prepend_path(walk, target, (size_t)target_size);
    if (*walk->rest && walk->depth + 1 == MAX_DEPTH) return -ENAMETOOLONG;
    int result = call_openat(directory_fd, name,
                             (*walk->rest ? DIRECTORY_FLAGS : flags | O_CLOEXEC) | O_NOFOLLOW);
    if (result < 0) return result;
    *(*walk->rest ? &walk->directories[++walk->depth] : fd) = result;
    return 0;
}

int gyre__web_open_by_segments(int root_fd, const char *path, int flags) {
    path_walk walk = {.directories = {root_fd}};
    walk.rest = walk.storage + sizeof walk.storage - 1;
    int fd = -1, error = prepend_path(&walk, path, strlen(path));
    while (!error && fd < 0) error = resolve_name(&walk, flags, &fd);
    while (walk.depth) close(walk.directories[walk.depth--]);
    return error ? error : fd;
}
