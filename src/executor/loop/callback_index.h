/* Finds the oldest callback with a given function and argument. The index allocates nothing, so it
 * can be used under a future's lock.
 *
 * It is a digital search tree: the bits of a key's hash select the path, and every node holds an
 * entry. An operation visits about log2(n) nodes, with no rebalancing. */
#pragma once

#include "util/list.h"
#include <stdint.h>

typedef struct {
    uintptr_t fn, arg;
} gyre__callback_key;

#define GYRE__CALLBACK_KEY(fn, arg) ((gyre__callback_key){(uintptr_t)(fn), (uintptr_t)(arg)})

/* An index is a pointer to its root node, or NULL if it is empty. */
typedef struct gyre__callback_node {
    gyre__callback_key key;
    struct gyre__callback_node *children[2];
    gyre__list duplicates; /* nodes with this key; only the oldest is in the tree */
} gyre__callback_node;

void gyre__callback_index_add(gyre__callback_node **root, gyre__callback_node *node,
                              gyre__callback_key key);

/* Returns the oldest node with `key`, or NULL. */
gyre__callback_node *gyre__callback_index_find(gyre__callback_node **root, gyre__callback_key key);

/* `node` must be the oldest with its key. */
void gyre__callback_index_remove(gyre__callback_node **root, gyre__callback_node *node);
