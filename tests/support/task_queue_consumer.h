/* Dequeues single tasks from a task queue that has no loop. */
#pragma once

#include "executor/task/task_queue.h"

/* Returns a zeroed task if the queue is empty or its first task is not yet published. */
static inline gyre_task take_task(gyre__task_queue *queue) {
    gyre_task task = {};
    return !gyre__queue_is_empty(queue) && gyre__queue_try_pop(queue, &task) ? task : (gyre_task){};
}
