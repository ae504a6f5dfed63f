/* Counts the resources of this process in /proc. */
#pragma once

#include <sys/resource.h>

int count_descriptors();

/* Returns the RLIMIT_NOFILE under which exactly `count` more descriptors can be opened. */
rlim_t get_descriptor_limit(int count);

/* A thread may still be counted shortly after it has been joined. */
int count_threads();
