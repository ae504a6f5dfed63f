#include "base/fork.h"

unsigned gyre__fork_generation;

int gyre__report_use_after_fork(const gyre__log *log) {
    gyre__log_write(log, GYRE_LOG_ERROR,
                    "a child process used a loop or pool that its parent created; "
                    "create it after fork() or daemon()");
    return GYRE_EFORKED;
}
