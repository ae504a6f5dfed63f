#pragma once

#include <gyre/group.h>

/* Returns an array of gyre_group_size(group) loops. */
gyre_loop *const *gyre__group_get_loops(const gyre_group *group);
