/* System calls for the hottest paths. In a program with threads, the C library's recv and send
 * switch thread cancellation on and off around each call, with two atomic operations. */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Any further arguments are zero. Returns a negated errno value on failure. */
static inline long gyre__syscall(long number, long a, long b, long c, long d) {
#if defined __x86_64__ && !defined __ILP32__
    /* The registers are those that syscall(2) lists. */
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = 0, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    long result = syscall(number, a, b, c, d, 0L, 0L);
    return result < 0 ? -errno : result;
#endif
}
