/* A directory is watched before it is scanned, so an entry is found by the scan, by an event, or by
 * both. A watch descriptor identifies a file: unlike an inode number, it is not soon reused. */
#include "os/file/memory.h"
#include "os/file/syscalls.h"
#include "os/watch/resolve.h"
#include "util/compiler.h"
#include <gyre/services.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

enum {
    /* These bound one step, and so the callbacks that it causes in one turn of the loop. */
    EVENT_BUFFER_SIZE = 8 << 10,
    MAX_SCAN_COUNT = 256,
    /* Each removal queues an event. A step must read more than that, or removing a large tree
     * would overflow the queue. */
    MAX_REMOVAL_COUNT = EVENT_BUFFER_SIZE / sizeof(struct inotify_event) / 4
};

static void mark_dirty(gyre__tracker *tracker, gyre__watch_target *target) {
    if (!gyre__list_is_linked(&target->dirty_link))
        gyre__list_append(&tracker->dirty_targets, &target->dirty_link);
}

/* Discards what is known about the target, and builds it again. */
static void restore_target(gyre__tracker *tracker, gyre__watch_target *target) {
    if (target->root) gyre__watch_node_retire(tracker, target->root);
    target->is_restoring = true;
    target->needs_resolution = true;
    mark_dirty(tracker, target);
}

void gyre__tracker_add(gyre__tracker *tracker, gyre__watch_target *target) {
    gyre__list_init(&target->components);
    gyre__list_init(&target->unscanned_nodes);
    gyre__list_append(&tracker->targets, &target->link);
    restore_target(tracker, target);
}

void gyre__tracker_remove(gyre__tracker *tracker, gyre__watch_target *target) {
    if (!gyre__list_is_linked(&target->link)) return;
    gyre__list_remove(&target->link);
    if (gyre__list_is_linked(&target->dirty_link)) gyre__list_remove(&target->dirty_link);
    if (target->root) gyre__watch_node_retire(tracker, target->root);
    gyre__watch_retire_components(tracker, target);
}

static void fail_target(gyre__tracker *tracker, gyre__watch_target *target, int error) {
    gyre__tracker_remove(tracker, target);
    target->failure = (gyre__watch_record){.target = target, .status = error};
    gyre__list_append(&tracker->records, &target->failure.link);
}

/* The functions below that return an error leave it to their caller to fail the target. */

/* Reports entry `name` of `directory`, or the target itself if both are NULL. */
static int report_event(gyre__tracker *tracker, gyre__watch_target *target,
                        const gyre__watch_node *directory, const char *name,
                        gyre_file_event event) {
    if (target->is_restoring) return 0;
    size_t path_size = gyre__watch_format_path(nullptr, 0, target->path, directory, name);
    gyre__watch_record *record = gyre__fs_allocate(tracker->loop, sizeof *record + path_size);
    if (!record) return -ENOMEM;
    char *path = (char *)(record + 1);
    gyre__watch_format_path(path, path_size, target->path, directory, name);
    event.path = path;
    *record = (gyre__watch_record){.target = target, .event = event};
    gyre__list_append(&tracker->records, &record->link);
    return 0;
}

static int report_entry(gyre__tracker *tracker, const gyre__watch_node *directory, const char *name,
                        gyre_file_event_type type, bool is_directory) {
    return report_event(tracker, directory->target, directory, name,
                        (gyre_file_event){.type = type, .is_directory = is_directory});
}

static int report_target(gyre__tracker *tracker, gyre__watch_target *target,
                         gyre_file_event_type type) {
    return report_event(tracker, target, nullptr, nullptr,
                        (gyre_file_event){.type = type, .is_directory = target->is_directory});
}

static int format_absolute_path(char path[PATH_MAX], const gyre__watch_node *directory,
                                const char *name) {
    const char *prefix = directory->target->absolute_path;
    return gyre__watch_format_path(path, PATH_MAX, prefix, directory, name) > PATH_MAX
               ? -ENAMETOOLONG
               : 0;
}

static bool is_missing(int error) {
    return error == -ENOENT || error == -ENOTDIR;
}

/* Returns 0 for an error that concerns only one file, after logging it unless the file is gone. */
static int tolerate_error(gyre__tracker *tracker, const gyre__watch_target *target,
                          const gyre__watch_node *directory, const char *name, int error) {
    if (is_missing(error)) return 0;
    if (error != -EACCES && error != -ELOOP && error != -ENAMETOOLONG) return error;
    char path[PATH_MAX];
    if (gyre__watch_format_path(path, sizeof path, target->path, directory, name) > sizeof path)
        strcpy(path, "a directory whose path exceeds PATH_MAX");
    gyre_loop_log(tracker->loop, GYRE_LOG_WARNING, "gyre_file_watch: cannot watch %s: %s", path,
                  gyre_strerror(error));
    return 0;
}

static void request_scan(gyre__tracker *tracker, gyre__watch_node *node) {
    gyre__list_append(&node->target->unscanned_nodes, &node->scan_link);
    mark_dirty(tracker, node->target);
}

/* `*is_known` is set if that same directory already had a node. */
static int watch_subdirectory(gyre__tracker *tracker, gyre__watch_node *parent, const char *name,
                              bool *is_known) {
    char path[PATH_MAX];
    int wd = format_absolute_path(path, parent, name);
    if (!wd) wd = gyre__watch_add(tracker, path, GYRE__WATCH_DIRECTORY);
    gyre__watch_node *node = gyre__watch_find_child(tracker, parent, name);
    *is_known = node && node->wd == wd;
    if (*is_known) return 0;
    if (node) gyre__watch_node_retire(tracker, node);
    if (wd < 0) return tolerate_error(tracker, parent->target, parent, name, wd);
    node = gyre__watch_node_new(tracker, parent->target, GYRE__WATCH_DIRECTORY, wd, parent, name);
    if (!node) return -ENOMEM;
    request_scan(tracker, node);
    return 0;
}

static int add_entry(gyre__tracker *tracker, gyre__watch_node *directory, const char *name,
                     bool is_directory) {
    bool is_known = false;
    int error = is_directory && directory->target->is_recursive
                    ? watch_subdirectory(tracker, directory, name, &is_known)
                    : 0;
    if (error || is_known) return error;
    return report_entry(tracker, directory, name, GYRE_FILE_CREATED, is_directory);
}

static int add_entry_if_present(gyre__tracker *tracker, gyre__watch_node *directory,
                                const char *name) {
    char path[PATH_MAX];
    struct stat status = {};
    int error = format_absolute_path(path, directory, name);
    if (!error) error = gyre__fs_get_error(lstat(path, &status));
    if (error) return tolerate_error(tracker, directory->target, directory, name, error);
    return add_entry(tracker, directory, name, S_ISDIR(status.st_mode));
}

/* Events. */

static int handle_entry_event(gyre__tracker *tracker, gyre__watch_node *directory,
                              const struct inotify_event *event) {
    const char *name = event->name;
    bool is_directory = event->mask & IN_ISDIR;
    if (event->mask & (IN_CREATE | IN_MOVED_TO))
        return add_entry(tracker, directory, name, is_directory);
    gyre__watch_node *child = gyre__watch_find_child(tracker, directory, name);
    if (event->mask & (IN_DELETE | IN_MOVED_FROM)) {
        if (child) gyre__watch_node_retire(tracker, child);
        int error = report_entry(tracker, directory, name, GYRE_FILE_REMOVED, is_directory);
        /* With RENAME_EXCHANGE, the name's IN_MOVED_TO comes before its IN_MOVED_FROM. */
        return error || event->mask & IN_DELETE ? error
                                                : add_entry_if_present(tracker, directory, name);
    }
    int error = report_entry(tracker, directory, name, GYRE_FILE_MODIFIED, is_directory);
    if (error || child || !is_directory || !directory->target->is_recursive) return error;
    /* The directory may have become readable. */
    return watch_subdirectory(tracker, directory, name, &(bool){});
}

/* The event concerns the target itself or the way to it. update_target reports the outcome, so the
 * steps of an editor's save often become one event. */
static void handle_path_event(gyre__tracker *tracker, const gyre__watch_node *node, uint32_t mask) {
    gyre__watch_target *target = node->target;
    bool is_modification = mask & (IN_MODIFY | IN_ATTRIB);
    target->is_modified |= is_modification && node == target->root;
    if (!is_modification) target->path_events |= mask;
    target->needs_resolution |= !(mask & IN_MODIFY);
    mark_dirty(tracker, target);
}

static int handle_event(gyre__tracker *tracker, gyre__watch_node *node,
                        const struct inotify_event *event) {
    if (event->len && node->type == GYRE__WATCH_DIRECTORY)
        return handle_entry_event(tracker, node, event);
    if (!node->parent) {
        handle_path_event(tracker, node, event->mask);
    } else if (event->mask & IN_UNMOUNT) {
        restore_target(tracker, node->target);
    }
    /* The parent reports every other change of a subdirectory. */
    return 0;
}

static void dispatch_event(gyre__tracker *tracker, const struct inotify_event *event) {
    if (event->mask & IN_Q_OVERFLOW) {
        gyre_loop_log(tracker->loop, GYRE_LOG_WARNING,
                      "gyre_file_watch: events were lost at the sysctl limit "
                      "fs.inotify.max_queued_events");
        GYRE__LIST_EACH (link, &tracker->targets)
            restore_target(tracker, GYRE__CONTAINER(link, gyre__watch_target, link));
        return;
    }
    const char *name = event->len ? event->name : nullptr;
    for (gyre__watch_node *node = nullptr;
         (node = gyre__watch_find_affected(tracker, event->wd, name, node));) {
        gyre__watch_target *target = node->target;
        int error = target ? handle_event(tracker, node, event) : 0;
        if (error) fail_target(tracker, target, error);
    }
}

static void read_events(gyre__tracker *tracker) {
    alignas(struct inotify_event) char buffer[EVENT_BUFFER_SIZE];
    ssize_t size = read(tracker->fd, buffer, sizeof buffer);
    for (ssize_t offset = 0; offset < size;) {
        const struct inotify_event *event = (const void *)(buffer + offset);
        dispatch_event(tracker, event);
        offset += (ssize_t)(sizeof *event + event->len);
    }
}

/* Resolving and scanning. */

static int replace_root(gyre__tracker *tracker, gyre__watch_target *target, int wd,
                        gyre__watch_node_type type) {
    bool had_root = target->root != nullptr;
    if (had_root) gyre__watch_node_retire(tracker, target->root);
    if (wd >= 0) {
        target->root = gyre__watch_node_new(tracker, target, type, wd, nullptr, "");
        if (!target->root) return -ENOMEM;
    }
    target->is_modified = false;
    int error = had_root && (wd < 0 || target->is_directory)
                    ? report_target(tracker, target, GYRE_FILE_REMOVED)
                    : 0;
    target->is_directory = wd >= 0 && type == GYRE__WATCH_DIRECTORY;
    if (error || wd < 0) return error;
    if (target->is_directory && (target->is_recursive || !target->is_restoring))
        request_scan(tracker, target->root);
    return report_target(tracker, target, GYRE_FILE_CREATED);
}

/* The path leads where it did before `path_events`. It may have led elsewhere meanwhile, and the
 * owner may have read it then. */
static int report_undone_change(gyre__tracker *tracker, gyre__watch_target *target,
                                uint32_t path_events) {
    if (!target->root)
        return path_events & (IN_DELETE | IN_MOVED_FROM)
                   ? report_target(tracker, target, GYRE_FILE_REMOVED)
                   : 0;
    /* IN_MOVE_SELF alone can be the end of the rename that brought the file here. */
    bool has_entry_changed = path_events & (IN_CREATE | IN_DELETE | IN_MOVE);
    if (!target->is_directory)
        return has_entry_changed ? report_target(tracker, target, GYRE_FILE_CREATED) : 0;
    /* While the path led elsewhere, a new subdirectory could not be found. */
    if (has_entry_changed || (path_events && target->is_recursive)) restore_target(tracker, target);
    return 0;
}

static int resolve_target(gyre__tracker *tracker, gyre__watch_target *target,
                          gyre__watch_prefix_cache *cache) {
    uint32_t path_events = target->path_events;
    target->needs_resolution = false;
    target->path_events = 0;
    gyre__watch_node_type type = GYRE__WATCH_FILE;
    int wd = gyre__watch_resolve(tracker, target, cache, &type);
    if (wd < 0 && !is_missing(wd)) {
        /* Once the watch is ready, an inaccessible file counts as missing until that changes. */
        int error = target->is_ready ? tolerate_error(tracker, target, nullptr, nullptr, wd) : wd;
        if (error) return error;
    }
    bool is_unchanged =
        target->root ? target->root->wd == wd && target->root->type == type : wd < 0;
    return is_unchanged ? report_undone_change(tracker, target, path_events)
                        : replace_root(tracker, target, wd, type);
}

static int open_scan_stream(gyre__watch_node *node) {
    char path[PATH_MAX];
    int fd = format_absolute_path(path, node, nullptr);
    if (!fd) fd = gyre__fs_open(path, O_RDONLY | O_DIRECTORY | (node->parent ? O_NOFOLLOW : 0), 0);
    if (fd < 0) return fd;
    node->target->scan_stream = fdopendir(fd);
    if (node->target->scan_stream) return 0;
    close(fd);
    return -ENOMEM;
}

static int scan_next_entry(gyre__tracker *tracker, gyre__watch_target *target) {
    gyre__watch_node *node =
        GYRE__CONTAINER(target->unscanned_nodes.next, gyre__watch_node, scan_link);
    const struct dirent *entry = nullptr;
    int error = target->scan_stream ? 0 : open_scan_stream(node);
    if (!error) error = gyre__fs_read_entry(target->scan_stream, &entry);
    if (!entry) {
        if (target->scan_stream) closedir(target->scan_stream);
        target->scan_stream = nullptr;
        gyre__list_remove(&node->scan_link);
        return tolerate_error(tracker, target, node, nullptr, error);
    }
    /* readdir buffers entries, so an earlier step may have reported this one as removed. */
    if (!target->is_restoring) return add_entry_if_present(tracker, node, entry->d_name);
    gyre_file_type type = gyre__fs_get_entry_type(target->scan_stream, entry);
    return add_entry(tracker, node, entry->d_name, type == GYRE_FILE_TYPE_DIRECTORY);
}

/* Does one unit of the target's work, and removes it from `dirty_targets` after the last. */
static int update_target(gyre__tracker *tracker, gyre__watch_target *target,
                         gyre__watch_prefix_cache *cache) {
    int error = gyre__watch_resize_index(tracker);
    if (error) return error;
    if (target->needs_resolution) return resolve_target(tracker, target, cache);
    if (target->is_modified) {
        target->is_modified = false;
        return report_target(tracker, target, GYRE_FILE_MODIFIED);
    }
    if (!gyre__list_is_empty(&target->unscanned_nodes)) return scan_next_entry(tracker, target);
    gyre__list_remove(&target->dirty_link);
    if (!target->is_restoring) return 0;
    gyre_file_event_type type = target->is_ready ? GYRE_FILE_WATCH_OVERFLOW : GYRE_FILE_WATCH_READY;
    target->is_restoring = false;
    target->is_ready = true;
    return report_target(tracker, target, type);
}

void gyre__tracker_run_step(gyre__tracker *tracker) {
    if (tracker->buckets) read_events(tracker);
    gyre__watch_prefix_cache cache = {};
    gyre__list *dirty_targets = &tracker->dirty_targets;
    for (int i = 0; i < MAX_SCAN_COUNT && !gyre__list_is_empty(dirty_targets); i++) {
        gyre__watch_target *target =
            GYRE__CONTAINER(dirty_targets->next, gyre__watch_target, dirty_link);
        int error = update_target(tracker, target, &cache);
        if (error) fail_target(tracker, target, error);
    }
    /* Round-robin, so that a long scan does not delay the other targets. */
    gyre__list *unfinished = gyre__list_pop(dirty_targets);
    if (unfinished) gyre__list_append(dirty_targets, unfinished);
    gyre__watch_free_retired_nodes(tracker, MAX_REMOVAL_COUNT);
}

bool gyre__tracker_has_work(const gyre__tracker *tracker) {
    return !gyre__list_is_empty(&tracker->dirty_targets) ||
           !gyre__list_is_empty(&tracker->retired_nodes);
}

int gyre__tracker_init(gyre__tracker *tracker, gyre_loop *loop) {
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0) {
        int error = -errno;
        gyre_loop_log_limited(
            loop, GYRE_LOG_ERROR, "gyre_file_watch_new: inotify_init1 failed: %s",
            error == -EMFILE ? "the user has reached the sysctl limit fs.inotify.max_user_instances"
                               ", or the process has reached RLIMIT_NOFILE"
                             : gyre_strerror(error));
        return error;
    }
    *tracker = (gyre__tracker){.loop = loop, .fd = fd};
    gyre__list_init(&tracker->targets);
    gyre__list_init(&tracker->dirty_targets);
    gyre__list_init(&tracker->records);
    gyre__list_init(&tracker->retired_nodes);
    return 0;
}

void gyre__tracker_destroy(gyre__tracker *tracker) {
    close(tracker->fd);
    tracker->fd = -1;
    gyre__watch_free_retired_nodes(tracker, SIZE_MAX);
    gyre_fs_free_result(tracker->buckets);
}
