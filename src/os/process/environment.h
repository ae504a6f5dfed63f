/* The environment of a child. Any thread, while no thread changes the program's environment. */
#pragma once

#include <gyre/process.h>

typedef struct {
    char **variables;      /* ends with null; the strings are borrowed */
    size_t allocated_size; /* 0 if `variables` is the program's own */
    gyre_buffer_pool *pool;
} gyre__environment;

[[nodiscard]] int gyre__environment_init(gyre__environment *self, gyre_buffer_pool *pool,
                                         const gyre_process_options *options);
void gyre__environment_destroy(gyre__environment *self);

/* Returns the directories in which to search for the program, separated by colons. */
const char *gyre__environment_get_search_path(const gyre__environment *self);
