#include "dns/hosts_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Two writes within one tick of the file system's clock can leave the same status, so a file is
 * copied only if its last change is at least this old. */
enum { MIN_AGE_SECONDS = 2 };

static bool is_unchanged(const struct stat *before, const struct stat *after) {
    return before->st_dev == after->st_dev && before->st_ino == after->st_ino &&
           before->st_size == after->st_size && before->st_ctim.tv_sec == after->st_ctim.tv_sec &&
           before->st_ctim.tv_nsec == after->st_ctim.tv_nsec;
}

/* Returns null unless the file is a string of exactly `size` bytes. */
static char *read_text(const char *path, size_t size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return nullptr;
    char *text = calloc(1, size + 2);
    bool is_complete = text && read(fd, text, size + 1) == (ssize_t)size && strlen(text) == size;
    close(fd);
    if (is_complete) return text;
    free(text);
    return nullptr;
}

bool gyre__dns_hosts_file_may_contain(gyre__dns_hosts_file *self, const char *path,
                                      const char *host, time_t now) {
    struct stat status;
    if (stat(path, &status)) return true;
    if (!self->text || !is_unchanged(&self->status, &status)) {
        gyre__dns_hosts_file_free(self);
        self->status = status;
        if (now - status.st_ctim.tv_sec >= MIN_AGE_SECONDS)
            self->text = read_text(path, (size_t)status.st_size);
    }
    return !self->text || strcasestr(self->text, host);
}

void gyre__dns_hosts_file_free(gyre__dns_hosts_file *self) {
    free(self->text);
    self->text = nullptr;
}
