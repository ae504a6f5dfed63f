#include "base/sigpipe.h"

#include <pthread.h>

static sigset_t create_sigpipe_set() {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

void gyre__sigpipe_block(gyre__sigpipe_guard *guard) {
    sigset_t sigpipe = create_sigpipe_set(), pending;
    pthread_sigmask(SIG_BLOCK, &sigpipe, &guard->old_mask);
    /* Only a blocked signal can have stayed pending, so the usual case saves a system call. */
    guard->was_pending = sigismember(&guard->old_mask, SIGPIPE) && sigpending(&pending) == 0 &&
                         sigismember(&pending, SIGPIPE);
}

void gyre__sigpipe_restore(const gyre__sigpipe_guard *guard, bool raised) {
    sigset_t sigpipe = create_sigpipe_set();
    /* A SIGPIPE that was already pending belongs to the program, and must stay pending. */
    if (raised && !guard->was_pending) sigtimedwait(&sigpipe, nullptr, &(struct timespec){});
    pthread_sigmask(SIG_SETMASK, &guard->old_mask, nullptr);
}
