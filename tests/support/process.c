#include "support/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>

static int count_entries(const char *path) {
    DIR *directory = opendir(path);
    if (!directory) abort();
    int count = 0;
    for (const struct dirent *entry = nullptr; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

int count_descriptors() {
    return count_entries("/proc/self/fd") - 1; /* minus the descriptor that opendir uses */
}

int count_threads() {
    return count_entries("/proc/self/task");
}

rlim_t get_descriptor_limit(int count) {
    int fd = 0;
    while (fcntl(fd, F_GETFD) >= 0 || count-- > 0) fd++;
    return (rlim_t)fd;
}
