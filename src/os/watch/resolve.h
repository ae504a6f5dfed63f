/* Path resolution that watches each directory entry that the result depends on. */
#pragma once

#include "os/watch/node.h"

/* The directories on the last path that was resolved, so that targets with a common prefix share
 * its system calls. A change to those directories queues an event for every target that used them,
 * so a cache is valid until the tracker reads events or removes watches. It starts zeroed. */
typedef struct {
    bool has_path;
    char path[PATH_MAX]; /* has no symlinks, and is empty for the root directory */
    /* The result of gyre__watch_add for each prefix of `path`, at half of the prefix's length. */
    int results[PATH_MAX / 2];
} gyre__watch_prefix_cache;

/* Replaces the components of `target`, and watches the file at its path.
 * @return That file's watch descriptor, with `*type` set; -ENOENT or -ENOTDIR if there is no such
 * file; another error. */
int gyre__watch_resolve(gyre__tracker *tracker, gyre__watch_target *target,
                        gyre__watch_prefix_cache *cache, gyre__watch_node_type *type);
