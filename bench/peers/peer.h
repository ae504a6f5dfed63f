/* Error checks and the command line of the C and C++ peers and load generators. Any failure ends
 * the program, so that a faulty run produces no result. */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include "../measure.h"
#include "../rotation.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static inline void require_true(bool condition, const char *error_message) {
    if (condition) return;
    (void)fprintf(stderr, "%s\n", error_message);
    _exit(1);
}

/* For functions that return a negated errno value, as those of libuv and liburing do. */
static inline int check_result(int result, const char *function_name) {
    if (result >= 0) return result;
    (void)fprintf(stderr, "%s: %s\n", function_name, strerror(-result));
    _exit(1);
}

static inline int check_errno(int result, const char *function_name) {
    return check_result(result < 0 ? -errno : result, function_name);
}

static inline void *check_allocation(void *memory) {
    require_true(memory != nullptr, "out of memory");
    return memory;
}

static inline int parse_positive(const char *name, const char *text, int max_value) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end == '\0' && value > 0 && value <= max_value) return (int)value;
    (void)fprintf(stderr, "%s is '%s'; expected a number from 1 to %d\n", name, text, max_value);
    _exit(1);
}

/* SIZE from the command line, or 0. */
static int size_argument;

static inline int get_size(int default_size) {
    return size_argument ? size_argument : default_size;
}

typedef struct workload {
    const char *name;
    double (*measure)();
} workload;

/* Runs the workload that `argv` names, and prints its result. The last entry of `workloads` has a
 * null name. Exits without running destructors, because the loops' threads are still running. */
[[noreturn]] static inline void run_workload(int argc, char **argv, const workload *workloads) {
    require_true(argc == 2, "expected one argument, WORKLOAD[=SIZE]");
    size_argument = split_size_argument(argv[1]);
    require_true(size_argument >= 0, "SIZE is invalid; expected a number from 1 to 100000000");
    for (const workload *entry = workloads; entry->name; entry++) {
        if (strcmp(argv[1], entry->name) != 0) continue;
        printf("%.1f\n", entry->measure());
        _exit(fflush(stdout) == 0 ? 0 : 1);
    }
    (void)fprintf(stderr, "unknown workload '%s'\n", argv[1]);
    _exit(1);
}

#endif
