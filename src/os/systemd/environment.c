#include "os/systemd/environment.h"

#include <gyre/thread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns 0 if the variable is unset or invalid. A large value saturates. */
static int64_t read_positive_number(gyre__validator *validator, const char *variable) {
    const char *text = secure_getenv(variable);
    if (!text) return 0;
    int64_t value = text[strspn(text, "0123456789")] ? 0 : strtoll(text, nullptr, 10);
    if (!value)
        gyre__validator_fail(validator, "%s is \"%.40s\"; expected a positive integer", variable,
                             text);
    return value;
}

gyre__systemd_environment gyre__systemd_read_environment(gyre__validator *validator) {
    gyre__systemd_environment result = {.address.sun_family = AF_UNIX};
    const char *path = secure_getenv("NOTIFY_SOCKET");
    if (!path || !*path || gyre_thread_is_simulated()) return result;
    size_t length = strlen(path);
    if ((*path != '/' && *path != '@') || length < 2 || length >= sizeof result.address.sun_path) {
        gyre__validator_fail(validator,
                             "NOTIFY_SOCKET is \"%.120s\"; expected an absolute path or @name of "
                             "at most 107 bytes",
                             path);
        return result;
    }
    memcpy(result.address.sun_path, path, length);
    if (*path == '@') result.address.sun_path[0] = '\0';
    result.address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    int64_t microseconds = read_positive_number(validator, "WATCHDOG_USEC");
    result.watchdog_timeout = GYRE_US(GYRE__MIN(microseconds, INT64_MAX / GYRE_US(1)));
    int64_t pid = microseconds ? read_positive_number(validator, "WATCHDOG_PID") : 0;
    result.is_watchdog_for_other_process = pid && pid != getpid();
    return result;
}
