#include <fcntl.h>
#include <gyre/handover.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_FD = 3 };

/* Returns the variable's value, -ENOENT or -EINVAL. */
static int parse_number_variable(const char *variable) {
    const char *text = secure_getenv(variable);
    if (!text) return -ENOENT;
    if (!*text || text[strspn(text, "0123456789")]) return -EINVAL;
    unsigned long value = strtoul(text, nullptr, 10);
    return value > INT_MAX - FIRST_FD ? -EINVAL : (int)value;
}

static int count_names(const char *names) {
    int count = 1;
    for (; *names; names++) count += *names == ':';
    return count;
}

/* Returns whether the first name in `*names` equals `expected_name`, which may be null to match any
 * name, and advances `*names`. */
static bool match_next_name(const char **names, const char *expected_name) {
    const char *name = *names ? *names : "unknown";
    size_t length = strcspn(name, ":");
    if (*names) *names += length + (name[length] == ':');
    return !expected_name ||
           (strlen(expected_name) == length && memcmp(name, expected_name, length) == 0);
}

int gyre_systemd_socket(const char *name, size_t index) {
    int pid = parse_number_variable("LISTEN_PID");
    if (pid != getpid()) return pid < 0 ? pid : -ENOENT;
    int count = parse_number_variable("LISTEN_FDS");
    if (count <= 0) return count ? count : -ENOENT;
    const char *names = secure_getenv("LISTEN_FDNAMES");
    if ((names && count_names(names) != count) || count > sysconf(_SC_OPEN_MAX)) return -EINVAL;
    int matched_fd = -ENOENT;
    size_t match_count = 0;
    for (int fd = FIRST_FD; fd < FIRST_FD + count; fd++) {
        int result = fcntl(fd, F_SETFD, FD_CLOEXEC) ? -errno : fd;
        if (match_next_name(&names, name) && match_count++ == index) matched_fd = result;
    }
    return matched_fd;
}
