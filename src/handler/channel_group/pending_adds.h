/* For each channel, the newest add that neither its shard nor a transfer has applied. Later adds
 * and removes of the channel go to the same shard, even if the channel has left that loop, so that
 * they cannot overtake the add. All functions require the group's lock. */
#pragma once

#include "handler/channel_group/group.h"

/* Returns the shard that has an add of `channel`, or null. */
group_shard *gyre__group_find_pending_add(gyre_channel_group *group, const gyre_channel *channel);

/* `command` has one task, and replaces any earlier add of its channel. */
void gyre__group_insert_pending_add(group_command *command);

/* Does nothing if `command` has been replaced or removed. */
void gyre__group_remove_pending_add(const group_command *command);
