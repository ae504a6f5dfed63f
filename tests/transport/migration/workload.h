/* An echo of numbered lines, with broadcasts, while both ends of each connection migrate between
 * three loops without a pause. It starts no thread of its own, so it also runs in a simulation. */
#pragma once

#include <gyre/gyre.h>
#include <gyre/tls.h>

typedef struct {
    gyre_loop_options loop_options;
    gyre_tls *server_tls, *client_tls; /* both null for plain channels */
    const char *address;
    unsigned line_count; /* for each connection */
    /* Optional. The main thread calls it between writes. It may end the run early. */
    void (*inject_operation)(gyre_group *group, gyre_server *server);
} migration_workload;

typedef struct {
    unsigned
        misordered_count;    /* lines and completions that were lost, repeated or on a wrong loop */
    unsigned complete_count; /* connections that received all their lines and broadcasts */
    unsigned move_count;
} migration_workload_result;

enum { WORKLOAD_CONNECTION_COUNT = 3 };

migration_workload_result run_migration_workload(const migration_workload *workload);
