#include "web/router/tree.h"

#include "util/compiler.h"
#include <stdlib.h>

static inline uint64_t load_word(const char *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

/* Returns the last 8 bytes of `text`, or all the bytes of a shorter one, some of them twice. */
static inline uint64_t load_tail(gyre_http_text text) {
    const char *data = text.data;
    size_t size = text.size;
    if (size >= 8) return load_word(data + size - 8, 8);
    if (size >= 4) return load_word(data, 4) << 32 | load_word(data + size - 4, 4);
    if (!size) return 0;
    return (uint64_t)(uint8_t)data[0] << 16 | (uint64_t)(uint8_t)data[size / 2] << 8 |
           (uint8_t)data[size - 1];
}

/* Compares the bytes before the tails of two texts of the same size. */
static inline bool has_equal_words(gyre_http_text a, gyre_http_text b) {
    for (size_t i = 8; i < b.size; i += 8)
        if (load_word(a.data + i - 8, 8) != load_word(b.data + i - 8, 8)) return false;
    return true;
}

/* Returns the slot of `text`, or the empty one for it. The hash needs no secret, since a client
 * cannot add keys. */
static GYRE__ALWAYS_INLINE gyre__web_node **find_slot(const gyre__web_node *node,
                                                      gyre_http_text text) {
    constexpr uint64_t MULTIPLIER = 0x9e3779b97f4a7c15;
    uint64_t tail = load_tail(text), hash = tail + text.size;
    for (size_t i = 0; i + 8 < text.size; i += 8)
        hash = hash * MULTIPLIER ^ load_word(text.data + i, 8);
    for (size_t index = (hash ^ hash >> 32) * MULTIPLIER >> 32;; index++) {
        gyre__web_node **slot = &node->literals[index & node->mask], *child = *slot;
        if (!child || (child->tail == tail && child->literal.size == text.size &&
                       has_equal_words(child->literal, text)))
            return slot;
    }
}

static int grow_literals(gyre__web_node *node) {
    gyre__web_node **old_literals = node->literals;
    size_t old_capacity = old_literals ? node->mask + 1 : 0;
    size_t capacity = old_capacity ? 2 * old_capacity : 4;
    gyre__web_node **literals = (gyre__web_node **)calloc(capacity, sizeof *literals);
    if (!literals) return -ENOMEM;
    node->literals = literals;
    node->mask = capacity - 1;
    for (size_t i = 0; i < old_capacity; i++)
        if (old_literals[i]) *find_slot(node, old_literals[i]->literal) = old_literals[i];
    free((void *)old_literals);
    return 0;
}

static gyre__web_node *get_or_add_child(gyre__web_node *node, const gyre__web_segment *segment) {
    if (segment->kind == GYRE__WEB_PARAMETER) {
        if (!node->parameter) node->parameter = calloc(1, sizeof *node);
        return node->parameter;
    }
    if ((!node->literals || 4 * node->literal_count > node->mask) && grow_literals(node))
        return nullptr;
    gyre__web_node **slot = find_slot(node, segment->text);
    if (!*slot && (*slot = calloc(1, sizeof *node))) {
        (*slot)->literal = segment->text;
        (*slot)->tail = load_tail(segment->text);
        node->literal_count++;
    }
    return *slot;
}

int gyre__web_tree_insert(gyre__web_node *root, gyre__web_leaf *leaf,
                          const gyre__web_leaf **conflict) {
    const gyre__web_pattern *pattern = leaf->pattern;
    bool has_wildcard = pattern->segments[pattern->count - 1].kind == GYRE__WEB_WILDCARD;
    gyre__web_node *node = root;
    for (size_t i = 0; i < pattern->count - has_wildcard; i++)
        if (!(node = get_or_add_child(node, &pattern->segments[i]))) return -ENOMEM;
    gyre__web_leaf **link = has_wildcard ? &node->wildcard_leaves : &node->leaves;
    for (; *link; link = &(*link)->next) {
        *conflict = *link;
        if (gyre__web_is_equal((*link)->pattern->method, pattern->method)) return -EEXIST;
    }
    leaf->method_tail = load_tail(pattern->method);
    *link = leaf;
    return 0;
}

static inline const gyre__web_leaf *find_method(const gyre__web_leaf *leaf, gyre_http_text method) {
    uint64_t tail = load_tail(method);
    while (leaf && (leaf->method_tail != tail || leaf->pattern->method.size != method.size ||
                    !has_equal_words(leaf->pattern->method, method)))
        leaf = leaf->next;
    return leaf;
}

static const gyre__web_leaf *select_leaf(const gyre__web_leaf *leaves, gyre_http_text method) {
    if (!leaves) return nullptr;
    const gyre__web_leaf *leaf = find_method(leaves, method);
    if (!leaf && gyre_http_is(method, "HEAD"))
        leaf = find_method(leaves, (gyre_http_text){"GET", 3});
    return leaf ? leaf : find_method(leaves, (gyre_http_text){"", 0});
}

/* Not inlined, so that its buffer is not in each frame of the recursion. */
GYRE__SLOW_PATH static const gyre__web_node *
find_literal(const gyre__web_node *node, const gyre__web_path *path, size_t index) {
    char buffer[GYRE__WEB_MAX_LITERAL_SIZE + 1];
    gyre_http_text segment = path->segments[index];
    if (path->has_escapes) segment = gyre__web_decode_segment(segment, buffer);
    return segment.data ? *find_slot(node, segment) : nullptr;
}

/* Tries the alternatives in their order of precedence. */
// NOLINTNEXTLINE(misc-no-recursion): the depth is at most GYRE__WEB_MAX_SEGMENTS
GYRE__SLOW_PATH static const gyre__web_leaf *search_tree(const gyre__web_node *node,
                                                         gyre_http_text method,
                                                         const gyre__web_path *path, size_t index) {
    const gyre__web_leaf *leaf = nullptr;
    if (index == path->count) {
        leaf = select_leaf(node->leaves, method);
    } else {
        const gyre__web_node *literal = node->literals ? find_literal(node, path, index) : nullptr;
        if (literal) leaf = search_tree(literal, method, path, index + 1);
        if (!leaf && node->parameter && path->segments[index].size)
            leaf = search_tree(node->parameter, method, path, index + 1);
    }
    return leaf ? leaf : select_leaf(node->wildcard_leaves, method);
}

/* Follows the alternative that search_tree tries first, which is usually the result. */
const gyre__web_leaf *gyre__web_tree_match(const gyre__web_node *root, gyre_http_text method,
                                           const gyre__web_path *path) {
    if (path->has_escapes) return search_tree(root, method, path, 0);
    const gyre__web_node *node = root;
    const gyre_http_text *segment = path->segments, *end = segment + path->count;
    for (; segment < end; segment++) {
        const gyre__web_node *child = node->literals ? *find_slot(node, *segment) : nullptr;
        if (!child && segment->size) child = node->parameter;
        if (!child) break;
        node = child;
    }
    const gyre__web_leaf *leaves = segment == end ? node->leaves : node->wildcard_leaves;
    const gyre__web_leaf *leaf = find_method(leaves, method);
    if (!leaf) leaf = select_leaf(leaves, method);
    return leaf ? leaf : search_tree(root, method, path, 0);
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is at most GYRE__WEB_MAX_SEGMENTS
static void visit_node(const gyre__web_node *node, const gyre__web_tree_visitor *visitor,
                       size_t index) {
    if (!node) return;
    for (gyre__web_leaf *leaf = node->wildcard_leaves; leaf; leaf = leaf->next)
        visitor->visit(visitor->arg, leaf);
    const gyre__web_segment *segment =
        index < visitor->length ? &visitor->pattern->segments[index] : nullptr;
    for (gyre__web_leaf *leaf = node->leaves; leaf && !segment; leaf = leaf->next)
        visitor->visit(visitor->arg, leaf);
    if (!segment && !visitor->includes_longer_paths) return;
    visit_node(node->parameter, visitor, index + 1);
    if (!node->literals) return;
    if (segment && segment->kind == GYRE__WEB_LITERAL)
        visit_node(*find_slot(node, segment->text), visitor, index + 1);
    else
        for (size_t i = 0; i <= node->mask; i++) visit_node(node->literals[i], visitor, index + 1);
}

void gyre__web_tree_visit(const gyre__web_node *root, const gyre__web_tree_visitor *visitor) {
    visit_node(root, visitor, 0);
}

int gyre__web_tree_insert_prefix(gyre__web_node *root, gyre__web_leaf *leaf, size_t length) {
    gyre__web_node *node = root;
    for (size_t i = 0; i < length; i++)
        if (!(node = get_or_add_child(node, &leaf->pattern->segments[i]))) return -ENOMEM;
    leaf->next = node->wildcard_leaves;
    node->wildcard_leaves = leaf;
    return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is at most GYRE__WEB_MAX_SEGMENTS
static void visit_prefix_node(const gyre__web_node *node, const gyre__web_path *path, size_t index,
                              void (*visit)(void *arg, gyre__web_leaf *leaf), void *arg) {
    if (!node) return;
    for (gyre__web_leaf *leaf = node->wildcard_leaves; leaf; leaf = leaf->next) visit(arg, leaf);
    if (index == path->count) return;
    if (node->literals)
        visit_prefix_node(find_literal(node, path, index), path, index + 1, visit, arg);
    if (path->segments[index].size) visit_prefix_node(node->parameter, path, index + 1, visit, arg);
}

void gyre__web_tree_visit_prefixes(const gyre__web_node *root, const gyre__web_path *path,
                                   void (*visit)(void *arg, gyre__web_leaf *leaf), void *arg) {
    visit_prefix_node(root, path, 0, visit, arg);
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is at most GYRE__WEB_MAX_SEGMENTS
void gyre__web_tree_clear(gyre__web_node *root) {
    if (!root) return;
    for (size_t i = 0; root->literals && i <= root->mask; i++) {
        gyre__web_tree_clear(root->literals[i]);
        free(root->literals[i]);
    }
    gyre__web_tree_clear(root->parameter);
    free(root->parameter);
    free((void *)root->literals);
}
