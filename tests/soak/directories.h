/* The soak test's temporary directories. */
#pragma once

#include "soak/operations.h"
#include <limits.h>

enum { MAX_DIRECTORY_SIZE = PATH_MAX / 2 };

extern char soak_static_directory[MAX_DIRECTORY_SIZE], soak_upload_directory[MAX_DIRECTORY_SIZE],
    soak_workload_directory[MAX_DIRECTORY_SIZE];

void soak_create_directories();

/* Watches soak_workload_directory recursively until `loop` terminates. */
void soak_start_persistent_watch(gyre_loop *loop);

/* Removes what interrupted workloads have left. No workload may be running. */
void soak_remove_workload_files();

/* Call it after the loops and pools have ended. Fails the test if an upload remains. */
void soak_remove_directories();
