/* An intrusive, circular, doubly linked list. The head is a sentinel node. */
#pragma once

#include <stddef.h>

typedef struct gyre__list {
    struct gyre__list *next, *prev;
} gyre__list;

#define GYRE__LIST_EACH(node, list)                                                                \
    for (gyre__list * (node) = (list)->next; (node) != (list); (node) = (node)->next)

static inline void gyre__list_init(gyre__list *list) {
    list->next = list->prev = list;
}

static inline bool gyre__list_is_empty(const gyre__list *list) {
    return list->next == list;
}

/* Returns false if `node` is zeroed, removed or popped. */
static inline bool gyre__list_is_linked(const gyre__list *node) {
    return node->next != nullptr;
}

static inline void gyre__list_append(gyre__list *list, gyre__list *node) {
    gyre__list *last = list->prev;
    node->next = list;
    node->prev = last;
    last->next = node;
    list->prev = node;
}

static inline void gyre__list_remove(gyre__list *node) {
    gyre__list *next = node->next, *prev = node->prev;
    prev->next = next;
    next->prev = prev;
    node->next = nullptr;
}

static inline gyre__list *gyre__list_pop(gyre__list *list) {
    gyre__list *first = list->next;
    if (first == list) return nullptr;
    list->next = first->next;
    first->next->prev = list;
    first->next = nullptr;
    return first;
}

/* Moves all of `from` to the end of `list`. */
static inline void gyre__list_splice(gyre__list *list, gyre__list *from) {
    if (gyre__list_is_empty(from)) return;
    from->next->prev = list->prev;
    list->prev->next = from->next;
    from->prev->next = list;
    list->prev = from->prev;
    gyre__list_init(from);
}
