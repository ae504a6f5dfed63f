/* The limits that cgroups v1 and v2 put on this process. Each is the smallest between the process's
 * cgroup and the root of its mount, and is not cached: each call opens several files. */
#pragma once

#include <stdint.h>

/* In bytes, or INT64_MAX if there is no limit or it cannot be read. */
int64_t gyre__cgroup_get_memory_limit();

/* The CPU quota in whole CPUs, rounded up, or INT64_MAX if there is none or it cannot be read. */
int64_t gyre__cgroup_get_cpu_limit();

/* The prefix of every path that these functions read. It is "", except in tests that supply a fake
 * tree. */
extern const char *gyre__cgroup_path_prefix;
