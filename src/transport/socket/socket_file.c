#include "transport/socket/socket_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define LOCK_SUFFIX ".gyre-lock"

static const char *get_path(const struct sockaddr *name) {
    return ((const struct sockaddr_un *)(const void *)name)->sun_path;
}

/* Probes with a datagram socket. A stream connect is also refused by a socket that is bound but not
 * yet listening, whereas a datagram connect gets ECONNREFUSED only if no socket is bound to the
 * file. */
static bool is_stale(const struct sockaddr *name, socklen_t size) {
    struct stat status;
    if (lstat(get_path(name), &status) || !S_ISSOCK(status.st_mode)) return false;
    int probe_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe_fd < 0) return false;
    bool is_refused = connect(probe_fd, name, size) && errno == ECONNREFUSED;
    close(probe_fd);
    return is_refused;
}

static bool is_same_file(int fd, const char *path) {
    struct stat fd_status, path_status;
    return !fstat(fd, &fd_status) && !lstat(path, &path_status) &&
           fd_status.st_dev == path_status.st_dev && fd_status.st_ino == path_status.st_ino;
}

/* Returns the locked descriptor, or an error. Never waits, because a process that holds the lock or
 * has just unlinked it either binds the address or finds the address in use. */
static int acquire_lock(const char *lock_path) {
    int fd = open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0) return errno == EACCES || errno == EROFS ? -EADDRINUSE : -errno;
    int error = flock(fd, LOCK_EX | LOCK_NB) ? -errno : 0;
    if (!error && is_same_file(fd, lock_path)) return fd;
    close(fd);
    return error && error != -EWOULDBLOCK ? error : -EADDRINUSE;
}

/* The first bind waits for any concurrent bind that has created the file, so the probe cannot
 * mistake that file for a stale one. */
static int replace_under_lock(int fd, const struct sockaddr *name, socklen_t size) {
    if (bind(fd, name, size) == 0) return 0;
    if (!is_stale(name, size) || unlink(get_path(name))) return -EADDRINUSE;
    return bind(fd, name, size) ? -errno : 0;
}

int gyre__socket_file_replace(int fd, const struct sockaddr *name, socklen_t size) {
    if (!*get_path(name) || !is_stale(name, size)) return -EADDRINUSE;
    char lock_path[sizeof(struct sockaddr_un) + sizeof LOCK_SUFFIX];
    (void)snprintf(lock_path, sizeof lock_path, "%s" LOCK_SUFFIX, get_path(name));
    int lock_fd = acquire_lock(lock_path);
    if (lock_fd < 0) return lock_fd;
    int error = replace_under_lock(fd, name, size);
    unlink(lock_path);
    close(lock_fd);
    return error;
}

bool gyre__address_has_file(const gyre_address *address) {
    return gyre_address_get_kind(address) == GYRE_ADDRESS_UNIX &&
           *get_path(gyre_address_sockaddr(address, &(socklen_t){}));
}

/* Returns zero unless `path` is a socket file. */
static gyre__file_id get_file_id(const char *path) {
    struct stat status;
    if (lstat(path, &status) || !S_ISSOCK(status.st_mode)) return (gyre__file_id){};
    return (gyre__file_id){status.st_dev, status.st_ino};
}

void gyre__socket_file_init(gyre__socket_file *file, const gyre_address *address,
                            const gyre__file_id *id) {
    const char *path = get_path(gyre_address_sockaddr(address, &(socklen_t){}));
    char directory[sizeof file->path - sizeof(struct sockaddr_un)] = "";
    bool has_directory = *path != '/' && getcwd(directory, sizeof directory);
    (void)snprintf(file->path, sizeof file->path, "%s%s%s", has_directory ? directory : "",
                   has_directory ? "/" : "", path);
    file->id = id ? *id : get_file_id(file->path);
}

static bool is_unchanged(const gyre__socket_file *file) {
    gyre__file_id id = get_file_id(file->path);
    return id.inode == file->id.inode && id.device == file->id.device;
}

int gyre__socket_file_set_mode(const gyre__socket_file *file, mode_t mode) {
    struct stat status;
    if (lstat(file->path, &status)) return errno == ENOENT ? 0 : -errno;
    /* The id is unknown after a handover from a version of gyre that does not send it. */
    if (!S_ISSOCK(status.st_mode) || (status.st_mode & ALLPERMS) == mode ||
        (file->id.inode && !is_unchanged(file)))
        return 0;
    return fchmodat(AT_FDCWD, file->path, mode, AT_SYMLINK_NOFOLLOW) ? -errno : 0;
}

void gyre__socket_file_remove(const gyre__socket_file *file) {
    if (file->id.inode && !atomic_load(&file->keep_count) && is_unchanged(file)) unlink(file->path);
}
