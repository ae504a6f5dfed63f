/* Compiler extensions and layout helpers that C23 does not provide. */
#pragma once

#include <stddef.h>

#define GYRE__LIKELY(condition) __builtin_expect(!!(condition), 1)
#define GYRE__UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Prevents inlining of a slow path, so that the caller's fast path saves no registers. */
#define GYRE__SLOW_PATH __attribute__((noinline))

/* For a function on a hot path that also has a cold caller. */
#define GYRE__ALWAYS_INLINE inline __attribute__((always_inline))

/* The initial-exec model avoids a call to __tls_get_addr in the shared library. */
#define GYRE__THREAD_LOCAL thread_local __attribute__((tls_model("initial-exec")))

/* Returns the `type` object whose `member` is at `pointer`. */
#define GYRE__CONTAINER(pointer, type, member)                                                     \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

/* Prevents false sharing between fields that different threads write. It spans two cache lines,
 * because CPUs prefetch adjacent pairs. alignas would need more than an allocator guarantees. */
typedef struct {
    char unused[128];
} gyre__cache_padding;

#if __has_feature(address_sanitizer)
#define GYRE__ASAN
#endif
