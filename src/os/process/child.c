#include "os/process/child.h"

#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* As in a shell's `$?`. */
enum { SIGNAL_EXIT_CODE_BASE = 128 };

bool gyre__child_try_reap(gyre__child *self) {
    if (self->is_reaped) return true;
    siginfo_t info = {};
    self->error = waitid(P_PID, (id_t)self->pid, &info, WEXITED | WNOHANG) ? -errno : 0;
    self->is_reaped = self->error || info.si_pid;
    self->signal_number = info.si_code == CLD_EXITED ? 0 : info.si_status;
    self->exit_code = info.si_status + (self->signal_number ? SIGNAL_EXIT_CODE_BASE : 0);
    return self->is_reaped;
}

bool gyre__child_wait(gyre__child *self, int64_t timeout) {
    for (int64_t deadline = gyre_now() + timeout;
         !gyre__child_try_reap(self) && gyre_now() < deadline;)
        nanosleep(&(struct timespec){.tv_nsec = GYRE_US(100)}, nullptr);
    return self->is_reaped;
}

int gyre__child_signal(const gyre__child *self, int signal_number) {
    if (self->is_reaped) return -ESRCH;
    return kill(self->pid, signal_number) ? -errno : 0;
}

int gyre__child_signal_group(gyre__child *self, int signal_number) {
    if (self->is_reaped && !gyre__child_has_group_members(self)) return -ESRCH;
    int error = self->has_group && kill(-self->pid, signal_number) ? -errno : 0;
    /* A child can leave the group that it leads. */
    if (!self->is_reaped && (!self->has_group || getpgid(self->pid) != self->pid))
        error = gyre__child_signal(self, signal_number);
    return error;
}

static bool process_exists(pid_t pid) {
    return kill(pid, 0) == 0 || errno != ESRCH;
}

/* The kernel reuses the number only after the group has become empty. So if a process has the
 * reaped child's number, a group with that number is a different one. */
bool gyre__child_has_group_members(gyre__child *self) {
    self->has_group = self->has_group && process_exists(-self->pid) && !process_exists(self->pid);
    if (!self->has_group) return false;
    /* A zombie is still a member. Orphans become this program's if it is init or a subreaper. */
    while (waitpid(-self->pid, nullptr, WNOHANG) > 0) continue;
    return self->has_group = process_exists(-self->pid);
}
