#include "descendants.h"

#include "support/check.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* The shell's `> >(tee log)` starts a child of this program that is no part of the job. */
static pid_t inherited_children[256];
static size_t inherited_count;

/* Also true for a zombie. */
static bool has_child(idtype_t type, pid_t pid) {
    return waitid(type, (id_t)pid, &(siginfo_t){}, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* Returns whether any call of `visit` returned true. */
static bool visit_children(bool (*visit)(pid_t pid)) {
    DIR *processes = has_child(P_ALL, 0) ? opendir("/proc") : nullptr;
    if (!processes) return false;
    bool result = false;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, nullptr, 10);
        if (pid > 0 && has_child(P_PID, pid)) result |= visit(pid);
    }
    closedir(processes);
    return result;
}

static bool record_child(pid_t pid) {
    if (inherited_count == sizeof inherited_children / sizeof pid) return false;
    inherited_children[inherited_count++] = pid;
    return true;
}

void adopt_orphans() {
    visit_children(record_child);
    check_system(prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
}

void reap_orphans(pid_t job_pid) {
    for (siginfo_t info = {}; waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
                              info.si_pid && info.si_pid != job_pid;)
        waitpid(info.si_pid, nullptr, 0);
}

static bool kill_child(pid_t pid) {
    for (size_t i = 0; i < inherited_count; i++)
        if (inherited_children[i] == pid) return false;
    return kill(pid, SIGKILL) == 0 && waitpid(pid, nullptr, 0) == pid;
}

/* The children of each killed child become this program's, so each pass goes deeper. */
void kill_descendants() {
    while (visit_children(kill_child)) continue;
}
