/* The routes as a tree with one level for each segment. A node finds its literal children in a hash
 * table, so the cost of a match does not depend on the number of routes. A match visits each node
 * at most twice, and only reads. */
#pragma once

#include "web/router/pattern.h"

/* A member of the caller's route or middleware. */
typedef struct gyre__web_leaf {
    gyre__web_pattern *pattern;
    struct gyre__web_leaf *next; /* with the same path and another method */
    uint64_t method_tail;        /* as `tail` in gyre__web_node */
} gyre__web_leaf;

/* A zeroed node is an empty tree. */
typedef struct gyre__web_node {
    gyre_http_text literal; /* borrowed from a pattern */
    uint64_t tail;          /* the last bytes of `literal`, which decide most comparisons */
    struct gyre__web_node **literals; /* `mask` + 1 slots, at most a quarter full; or NULL */
    size_t mask, literal_count;
    struct gyre__web_node *parameter;
    gyre__web_leaf *leaves, *wildcard_leaves;
} gyre__web_node;

/* The pattern must outlive the tree, unless the result is -EEXIST. `conflict` then receives the
 * equivalent leaf. Returns 0, -EEXIST or -ENOMEM. */
int gyre__web_tree_insert(gyre__web_node *root, gyre__web_leaf *leaf,
                          const gyre__web_leaf **conflict);

/* Returns the leaf that precedes all others that match, or NULL. */
const gyre__web_leaf *gyre__web_tree_match(const gyre__web_node *root, gyre_http_text method,
                                           const gyre__web_path *path);

/* Selects the leaves whose paths can start with the first `length` segments of `pattern`. */
typedef struct {
    const gyre__web_pattern *pattern;
    size_t length;
    bool includes_longer_paths;
    void (*visit)(void *arg, gyre__web_leaf *leaf);
    void *arg;
} gyre__web_tree_visitor;

/* Calls `visit` once for each of those leaves, and possibly for some others. */
void gyre__web_tree_visit(const gyre__web_node *root, const gyre__web_tree_visitor *visitor);

/* For a tree of prefixes instead of routes. Adds `leaf` for the first `length` segments of its
 * pattern, which must outlive the tree. Returns 0 or -ENOMEM. */
int gyre__web_tree_insert_prefix(gyre__web_node *root, gyre__web_leaf *leaf, size_t length);

/* Calls `visit` for each leaf of such a tree whose prefix `path` has, in no particular order. */
void gyre__web_tree_visit_prefixes(const gyre__web_node *root, const gyre__web_path *path,
                                   void (*visit)(void *arg, gyre__web_leaf *leaf), void *arg);

/* Frees the descendants of `root`, and no leaf. */
void gyre__web_tree_clear(gyre__web_node *root);
