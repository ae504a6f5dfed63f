/* A digital search tree on the hash of the channel's address. It allocates no memory. */
#include "handler/channel_group/pending_adds.h"

/* Returns the link to the add of `channel`, or the null link at which it belongs. */
static group_command **find_link(gyre_channel_group *group, const gyre_channel *channel) {
    group_command **link = &group->pending_adds;
    for (uint64_t hash = (uintptr_t)channel * UINT64_C(0x9e3779b97f4a7c15);
         *link && (*link)->args.channel != channel; hash <<= 1)
        link = &(*link)->children[hash >> 63];
    return link;
}

static void replace_node(group_command **link, group_command *command) {
    for (size_t i = 0; i < 2; i++) command->children[i] = *link ? (*link)->children[i] : nullptr;
    *link = command;
}

group_shard *gyre__group_find_pending_add(gyre_channel_group *group, const gyre_channel *channel) {
    const group_command *command = *find_link(group, channel);
    return command ? command->tasks[0].shard : nullptr;
}

void gyre__group_insert_pending_add(group_command *command) {
    replace_node(find_link(command->group, command->args.channel), command);
}

void gyre__group_remove_pending_add(const group_command *command) {
    group_command **link = find_link(command->group, command->args.channel), **leaf_link = link;
    if (!*link || *link != command) return;
    /* Any leaf below the node has the same hash prefix, and so can replace it. */
    while ((*leaf_link)->children[0] || (*leaf_link)->children[1])
        leaf_link = &(*leaf_link)->children[!(*leaf_link)->children[0]];
    group_command *leaf = *leaf_link;
    *leaf_link = nullptr;
    if (leaf != command) replace_node(link, leaf);
}
