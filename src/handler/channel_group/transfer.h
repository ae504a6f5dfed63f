/* The membership of a channel that is migrating between loops, and so is in no shard.
 *
 * A transfer collects the commands that the old shard had not executed, and then each new command.
 * On the new loop it applies them in order and joins that loop's shard, whose earlier tasks skip
 * the member. So the channel receives each broadcast once. A transfer also takes the channel's
 * later adds, so a channel has at most one in a group. The group's lock guards a transfer. */
#pragma once

#include "handler/channel_group/group.h"

typedef struct member_transfer member_transfer;

/* The `migrate` callback of a member. */
int gyre__group_member_migrate(gyre_context *context, gyre_migration *migration);

/* For an add whose channel has left the loop of `task`. Returns whether the add continues. */
bool gyre__group_transfer_add(const shard_task *task);

/* Requires the lock. Appends a new command to the transfers to which it applies. */
void gyre__group_record_command(group_command *command);

/* If the member has a transfer, applies its commands, and joins the shard or removes the member. */
void gyre__group_transfer_finish(gyre_context *context);

void gyre__group_transfer_free(member_transfer *self);
