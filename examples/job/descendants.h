/* A descendant that has left the job's process group gets none of the group's signals. As a
 * subreaper, this program becomes its parent when it is orphaned, and so can find it. */
#ifndef JOB_DESCENDANTS_H
#define JOB_DESCENDANTS_H

#include <sys/types.h>

void adopt_orphans();

/* Reaps the children that have exited, except `job_pid`, whose status gyre needs. */
void reap_orphans(pid_t job_pid);

/* Kills and reaps every descendant that this program may signal. */
void kill_descendants();

#endif
