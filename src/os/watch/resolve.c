/* Follows path_resolution(7). Each directory is watched before its entry is examined, so a
 * concurrent change is either seen or reported. */
#include "os/watch/resolve.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_SYMLINK_COUNT = 40 };

typedef struct {
    char resolved[PATH_MAX]; /* has no symlinks, and is empty for the root directory */
    size_t resolved_length;
    char remaining[PATH_MAX];
    char *next; /* in `remaining` */
    int symlink_count;
    bool is_directory;
    gyre__watch_prefix_cache *cache;
} path_walk;

static const char *get_resolved_path(const path_walk *walk) {
    return walk->resolved_length ? walk->resolved : "/";
}

static void truncate_resolved_path(path_walk *walk, size_t length) {
    walk->resolved_length = length;
    walk->resolved[length] = '\0';
    walk->is_directory = true;
}

static void remove_last_component(path_walk *walk) {
    const char *slash = strrchr(walk->resolved, '/');
    truncate_resolved_path(walk, slash ? (size_t)(slash - walk->resolved) : 0);
}

static bool is_cached_directory(const path_walk *walk) {
    const char *path = walk->cache->path;
    size_t length = walk->resolved_length;
    return walk->cache->has_path && strncmp(path, walk->resolved, length) == 0 &&
           (path[length] == '/' || !path[length]);
}

/* The walk has passed through each parent of `resolved`, so the cache has their results. */
static void cache_directory(const path_walk *walk, int result) {
    memcpy(walk->cache->path, walk->resolved, walk->resolved_length + 1);
    walk->cache->results[walk->resolved_length / 2] = result;
    walk->cache->has_path = true;
}

static int watch_component(gyre__tracker *tracker, gyre__watch_target *target,
                           const path_walk *walk, const char *name) {
    bool is_cached = is_cached_directory(walk);
    int wd = is_cached ? walk->cache->results[walk->resolved_length / 2]
                       : gyre__watch_add(tracker, get_resolved_path(walk), GYRE__WATCH_COMPONENT);
    /* A directory can be searchable and not readable. IN_MOVE_SELF of its entry partly covers it.
     */
    if (wd < 0 && wd != -EACCES) return wd;
    if (wd >= 0 && !gyre__watch_node_new(tracker, target, GYRE__WATCH_COMPONENT, wd, nullptr, name))
        return -ENOMEM;
    if (!is_cached) cache_directory(walk, wd);
    return 0;
}

static int expand_symlink(path_walk *walk) {
    if (++walk->symlink_count > MAX_SYMLINK_COUNT) return -ELOOP;
    char content[PATH_MAX];
    ssize_t length = readlink(walk->resolved, content, sizeof content);
    /* EINVAL: the symlink has just been replaced, and an event for that follows. */
    if (length < 0) return errno == EINVAL ? -ENOENT : -errno;
    size_t rest_size = strlen(walk->next) + 1;
    if ((size_t)length + 1 + rest_size > PATH_MAX) return -ENAMETOOLONG;
    memmove(walk->remaining + length + 1, walk->next, rest_size);
    memcpy(walk->remaining, content, (size_t)length);
    walk->remaining[length] = '/';
    walk->next = walk->remaining;
    if (content[0] == '/')
        truncate_resolved_path(walk, 0);
    else
        remove_last_component(walk);
    return 0;
}

static int enter_component(path_walk *walk, const char *name) {
    size_t room = PATH_MAX - walk->resolved_length;
    size_t length = (size_t)snprintf(walk->resolved + walk->resolved_length, room, "/%s", name);
    if (length >= room) return -ENAMETOOLONG;
    walk->resolved_length += length;
    if (is_cached_directory(walk)) return 0;
    struct stat status;
    if (lstat(walk->resolved, &status)) return -errno;
    walk->is_directory = S_ISDIR(status.st_mode);
    return S_ISLNK(status.st_mode) ? expand_symlink(walk) : 0;
}

/* Returns the next name, or NULL after the last. */
static const char *take_name(path_walk *walk) {
    char *name = walk->next + strspn(walk->next, "/");
    walk->next = strchrnul(name, '/');
    if (*walk->next) *walk->next++ = '\0';
    return *name ? name : nullptr;
}

int gyre__watch_resolve(gyre__tracker *tracker, gyre__watch_target *target,
                        gyre__watch_prefix_cache *cache, gyre__watch_node_type *type) {
    gyre__watch_retire_components(tracker, target);
    path_walk walk = {.is_directory = true, .cache = cache};
    walk.next = walk.remaining;
    if (snprintf(walk.remaining, PATH_MAX, "%s", target->absolute_path) >= PATH_MAX)
        return -ENAMETOOLONG;
    for (const char *name = nullptr; (name = take_name(&walk));) {
        if (!walk.is_directory) return -ENOTDIR;
        if (strcmp(name, "..") == 0) {
            remove_last_component(&walk);
        } else if (strcmp(name, ".") != 0) {
            int error = watch_component(tracker, target, &walk, name);
            if (!error) error = enter_component(&walk, name);
            if (error) return error;
        }
    }
    *type = walk.is_directory ? GYRE__WATCH_DIRECTORY : GYRE__WATCH_FILE;
    return gyre__watch_add(tracker, get_resolved_path(&walk), *type);
}
