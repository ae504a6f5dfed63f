/** @file
 * A set of channels, on any loops, for broadcasts. A channel is removed when it closes, and may be
 * in several groups.
 *
 * Any thread may call these functions. Each call takes effect in a task on the members' loops, and
 * all loops see the calls in the same order: a channel receives exactly the broadcasts between its
 * add and its remove. A direct write to a channel may overtake a broadcast. */
#ifndef GYRE_CHANNEL_GROUP_H
#define GYRE_CHANNEL_GROUP_H

#include <gyre/channel.h>

/** A set of channels, from gyre_channel_group_new. */
typedef struct gyre_channel_group gyre_channel_group;

/** How a broadcast treats a slow reader: a member with more than `slow_above` bytes queued. */
typedef enum gyre_slow_reader_policy {
    GYRE_SLOW_READER_ABORT, /**< Aborts the member with GYRE_ESLOWREADER. */
    GYRE_SLOW_READER_SKIP   /**< Skips the member. For independent messages. */
} gyre_slow_reader_policy;

/** Zero selects the default of each field. */
typedef struct gyre_channel_group_options {
    /** The queued output above which a member is a slow reader, or GYRE_OFF. Default 4 MiB. */
    int64_t slow_above;
    /** Default GYRE_SLOW_READER_ABORT. */
    gyre_slow_reader_policy slow_readers;
    /** The total size of pending broadcasts above which a new broadcast is rejected, or GYRE_OFF.
     * Default 64 MiB. */
    int64_t backlog_limit;
} gyre_channel_group_options;

/** The implementation of the inline function below. `size` lets the struct grow. */
GYRE_API int gyre_channel_group_new_sized(gyre_loop *loop,
                                          const gyre_channel_group_options *options, size_t size,
                                          gyre_channel_group **group);

/** Creates an empty group. `loop` provides only the allocator and logger, and may terminate before
 * the group does. `options` may be NULL.
 * @return 0; -EINVAL, with a log line that names the option; -ENOMEM. */
static inline int gyre_channel_group_new(gyre_loop *loop, const gyre_channel_group_options *options,
                                         gyre_channel_group **group) {
    return gyre_channel_group_new_sized(loop, options, sizeof *options, group);
}

/** Frees the group, also after the loops have ended. Earlier calls still take effect, and the
 * members stay open. NULL is ignored. */
GYRE_API void gyre_channel_group_free(gyre_channel_group *group);

/** Adds a channel, unless it is a member. If the task on its loop runs out of memory, the channel
 * is aborted with -ENOMEM.
 * @return 0; GYRE_ECLOSED; as gyre_loop_submit. */
GYRE_API int gyre_channel_group_add(gyre_channel_group *group, gyre_channel *channel);

/** Removes a channel, if it is a member.
 * @return As gyre_loop_submit. */
GYRE_API int gyre_channel_group_remove(gyre_channel_group *group, gyre_channel *channel);

/** Writes `buffer` through the whole pipeline of every member other than `except`, which may be
 * NULL. Takes ownership of `buffer`, which the members share.
 * @return 0; GYRE_EQUEUEFULL at `backlog_limit`, or -ENOMEM, with nothing written. If one loop
 * rejects its task, the call still succeeds, and that loop's members are treated as slow readers at
 * its next task of this group. */
GYRE_API int gyre_channel_group_broadcast(gyre_channel_group *group, gyre_buffer *buffer,
                                          gyre_channel *except);

/** As gyre_channel_group_broadcast, for a message whose type has `keep`. `keep` is called once for
 * each member, concurrently on several loops.
 * @return Also -EINVAL if the type has no `keep`. */
GYRE_API int gyre_channel_group_broadcast_message(gyre_channel_group *group, gyre_message message,
                                                  gyre_channel *except);

/** Closes every member, as gyre_channel_close does. The group remains usable.
 * @return 0; -ENOMEM; GYRE_EQUEUEFULL if a loop refused its task. */
GYRE_API int gyre_channel_group_close_all(gyre_channel_group *group);

/** Returns the number of members. An add counts immediately, and a remove once its task has run. */
GYRE_API size_t gyre_channel_group_size(const gyre_channel_group *group);

/** Returns how many writes of broadcasts were skipped because the member was a slow reader. */
GYRE_API uint64_t gyre_channel_group_skipped(const gyre_channel_group *group);

#endif
