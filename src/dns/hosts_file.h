/* A copy of /etc/hosts, for one thread. c-ares opens and parses that file once for each family,
 * which costs more than the rest of a cached lookup. The copy rules out most names with one stat.
 */
#pragma once

#include <sys/stat.h>

/* Zero is the initial state. */
typedef struct {
    char *text;         /* null if there is no copy */
    struct stat status; /* from before `text` was read */
} gyre__dns_hosts_file;

/* Returns false only if the file at `path` has no entry for `host`. `now` is CLOCK_REALTIME in
 * seconds. */
bool gyre__dns_hosts_file_may_contain(gyre__dns_hosts_file *self, const char *path,
                                      const char *host, time_t now);

void gyre__dns_hosts_file_free(gyre__dns_hosts_file *self);
