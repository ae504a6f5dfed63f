/* A fixed-size ring buffer for the tasks that a loop submits to itself, which then need no atomic
 * read-modify-write. Part of gyre__task_queue. Other threads read only `head` and `tail`. */
#pragma once

#include "executor/loop/counter.h"
#include <gyre/task.h>

enum { GYRE__LOCAL_QUEUE_CAPACITY = 4096 };

typedef struct {
    gyre__counter head, tail; /* the total numbers of tasks popped and pushed */
    uint64_t insert_index;    /* these tasks run just before this index of the shared queue */
    gyre_task *tasks;         /* null until first used */
} gyre__local_queue;

static inline bool gyre__local_queue_is_empty(const gyre__local_queue *queue) {
    return gyre__counter_get(&queue->head) == gyre__counter_get(&queue->tail);
}

/* Returns false if `queue` is full. */
static inline bool gyre__local_queue_try_push(gyre__local_queue *queue, gyre_task task) {
    uint64_t tail = gyre__counter_get(&queue->tail);
    if (tail - gyre__counter_get(&queue->head) == GYRE__LOCAL_QUEUE_CAPACITY) return false;
    queue->tasks[tail % GYRE__LOCAL_QUEUE_CAPACITY] = task;
    gyre__counter_set(&queue->tail, tail + 1);
    return true;
}

/* Returns false if `queue` is empty. */
static inline bool gyre__local_queue_try_pop(gyre__local_queue *queue, gyre_task *task) {
    uint64_t head = gyre__counter_get(&queue->head);
    if (head == gyre__counter_get(&queue->tail)) return false;
    *task = queue->tasks[head % GYRE__LOCAL_QUEUE_CAPACITY];
    gyre__counter_set(&queue->head, head + 1);
    return true;
}
