#include "executor/loop/callback_index.h"

#include "util/compiler.h"

/* 2^64 divided by the golden ratio. The high bits of a product depend on every bit of the key. */
static constexpr uint64_t HASH_MULTIPLIER = 0x9e3779b97f4a7c15;

/* Returns the link to the node with `key`, or the null link where it belongs. */
static gyre__callback_node **find_link(gyre__callback_node **link, gyre__callback_key key) {
    uint64_t path = (key.fn * HASH_MULTIPLIER + key.arg) * HASH_MULTIPLIER;
    for (; *link && ((*link)->key.fn != key.fn || (*link)->key.arg != key.arg); path <<= 1)
        link = &(*link)->children[path >> 63];
    return link;
}

void gyre__callback_index_add(gyre__callback_node **root, gyre__callback_node *node,
                              gyre__callback_key key) {
    gyre__callback_node **link = find_link(root, key);
    *node = (gyre__callback_node){.key = key};
    gyre__list_init(&node->duplicates);
    if (*link)
        gyre__list_append(&(*link)->duplicates, &node->duplicates);
    else
        *link = node;
}

gyre__callback_node *gyre__callback_index_find(gyre__callback_node **root, gyre__callback_key key) {
    return *find_link(root, key);
}

/* Detaches a leaf of the subtree at `link`, which may be `root` itself. */
static gyre__callback_node *detach_leaf(gyre__callback_node **link, gyre__callback_node *root) {
    gyre__callback_node *leaf = root;
    while (leaf->children[0] || leaf->children[1]) {
        link = &leaf->children[!leaf->children[0]];
        leaf = leaf->children[0] ? leaf->children[0] : leaf->children[1];
    }
    *link = nullptr;
    return leaf;
}

void gyre__callback_index_remove(gyre__callback_node **root, gyre__callback_node *node) {
    gyre__callback_node **link = find_link(root, node->key);
    /* The path of a duplicate or of a descendant also passes through this position. */
    gyre__callback_node *replacement =
        gyre__list_is_empty(&node->duplicates)
            ? detach_leaf(link, node)
            : GYRE__CONTAINER(node->duplicates.next, gyre__callback_node, duplicates);
    gyre__list_remove(&node->duplicates);
    if (replacement == node) return;
    replacement->children[0] = node->children[0];
    replacement->children[1] = node->children[1];
    *link = replacement;
}
