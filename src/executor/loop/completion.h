/* A completion is an internal callback that is embedded in the object that it serves. Posting one
 * needs no allocation and is not subject to the task limit, so it cannot fail. */
#pragma once

#include <gyre/services.h>

typedef gyre_deferred gyre__completion;

/* A FIFO list. Unlike a STAILQ, it is valid when zeroed and can be copied. */
typedef struct {
    gyre__completion *first, *last;
} gyre__completion_list;

/* Appends the chain from `first` to `last`. */
static inline void gyre__completion_list_append(gyre__completion_list *list,
                                                gyre__completion *first, gyre__completion *last) {
    *(list->first ? &list->last->next : &list->first) = first;
    list->last = last;
    last->next = nullptr;
}

/* `list` must not be empty, here and below. */
static inline gyre__completion *gyre__completion_list_pop(gyre__completion_list *list) {
    gyre__completion *completion = list->first;
    list->first = completion->next;
    return completion;
}

static inline void gyre__completion_list_run_first(gyre__completion_list *list) {
    gyre__completion *completion = gyre__completion_list_pop(list);
    completion->run(completion);
}
