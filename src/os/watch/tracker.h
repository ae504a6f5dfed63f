/* A tracker turns the events of one inotify instance into the events of its targets, which are the
 * watched paths. Its functions block, and one thread at a time calls them. */
#pragma once

#include "util/list.h"
#include <dirent.h>
#include <gyre/file_watch.h>

typedef struct gyre__watch_node gyre__watch_node;
typedef struct gyre__watch_target gyre__watch_target;

/* An event or a failure, for the loop to deliver. */
typedef struct {
    gyre__list link;
    gyre__watch_target *target;
    int status; /* if 0, the receiver frees the record with gyre_fs_free_result */
    gyre_file_event event;
} gyre__watch_record;

/* The owner zeroes a target, and sets the first three fields. */
struct gyre__watch_target {
    const char *path, *absolute_path;
    bool is_recursive;

    gyre__list link, dirty_link;
    gyre__list components;
    gyre__watch_node *root; /* NULL while the path does not exist */
    bool is_directory;      /* of the last root */
    gyre__list unscanned_nodes;
    DIR *scan_stream; /* of the first of `unscanned_nodes`, or NULL */

    bool needs_resolution, is_modified;
    uint32_t
        path_events; /* the inotify bits, other than modifications, since the last resolution */
    /* While a target is restored it reports nothing. READY or OVERFLOW follows. */
    bool is_restoring, is_ready;
    gyre__watch_record failure;
};

typedef struct {
    gyre_loop *loop; /* for memory and the log */
    int fd;
    gyre__list targets, dirty_targets;
    gyre__list records;
    gyre__list retired_nodes;
    gyre__list *buckets;
    size_t bucket_count, node_count;
} gyre__tracker;

/* Does not block. Returns 0, or an error, which it logs. */
int gyre__tracker_init(gyre__tracker *tracker, gyre_loop *loop);

/* Every target must have been removed, and every record freed. */
void gyre__tracker_destroy(gyre__tracker *tracker);

void gyre__tracker_add(gyre__tracker *tracker, gyre__watch_target *target);

/* Does nothing if `target` has failed or was never added. */
void gyre__tracker_remove(gyre__tracker *tracker, gyre__watch_target *target);

/* Does a bounded amount of work, and appends to `records`. */
void gyre__tracker_run_step(gyre__tracker *tracker);

/* Returns whether another step is needed even if `fd` is not readable. */
bool gyre__tracker_has_work(const gyre__tracker *tracker);
