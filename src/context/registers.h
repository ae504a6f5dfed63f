/* Saving and restoring the registers of a stack. This is the only part that depends on the CPU. */
#pragma once

#include <stddef.h>

/* Prepares the `size` bytes at `stack` so that resuming the result calls `entry(arg)`, which must
 * not return. `stack + size` is aligned to 16 bytes. */
void *gyre__registers_prepare(char *stack, size_t size, void (*entry)(void *arg), void *arg);

/* Saves the caller's registers on its stack, stores their address in `*saved`, and resumes
 * `target`, whose own swap returns `result`. The floating-point environment and the signal mask
 * belong to the thread. */
[[gnu::visibility("hidden")]] int gyre__registers_swap(void **saved, void *target, int result);

/* The same, for a tail call, after which `target` usually continues in a different function. The
 * CPU predicts a return to the caller's own return address, so this resumes with a jump. */
[[gnu::visibility("hidden")]] int gyre__registers_swap_by_jump(void **saved, void *target,
                                                               int result);

/* Returns `result`, with a jump as above. For the tail call of a function that has been resumed and
 * had more work to do. */
[[gnu::visibility("hidden")]] int gyre__registers_return_by_jump(int result);

/* As backtrace(3), for the suspended stack of `saved`. The first frame is this function's. Finds no
 * frame where ucontext is used. */
[[gnu::visibility("hidden")]] int gyre__registers_backtrace(void **frames, int max_count,
                                                            const void *saved);
