/* The stacks of the simulated threads, all of which run on one real thread. */
#pragma once

#include <stddef.h>

typedef struct gyre__thread_stack gyre__thread_stack;

/* The stack starts in `entry`, which must not return. Returns null if it cannot be allocated. */
gyre__thread_stack *gyre__thread_stack_new(size_t size, void (*entry)(void *));

/* Returns the object that represents the real thread's own stack. */
gyre__thread_stack *gyre__thread_stack_get_root();

/* Returns when another stack switches back. */
void gyre__thread_stack_switch(gyre__thread_stack *target);

/* Switches to `target`, and makes the current stack reusable. */
[[noreturn]] void gyre__thread_stack_exit(gyre__thread_stack *target);

/* Frees all stacks, including those that have not exited. Call it on the root stack. */
void gyre__thread_stack_free_all();
