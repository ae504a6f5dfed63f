/* Opens paths that cannot leave a directory. Each function returns a descriptor or an error. Unless
 * `may_block` is set, the error is -EAGAIN if the path is not in the kernel's cache, or if the
 * kernel cannot tell. */
#pragma once

/* Opens the directory `path` with O_PATH, following any symlinks. */
[[nodiscard]] int gyre__web_open_root(const char *path, bool may_block);

/* Opens `path` with `flags`. Fails with -EXDEV at an absolute symlink, and at a `..` that would
 * leave `root_fd`. */
[[nodiscard]] int gyre__web_open_beneath(int root_fd, const char *path, int flags, bool may_block);

/* The same without openat2, which Linux 5.5, Valgrind and some seccomp filters lack. Blocks. */
[[nodiscard]] int gyre__web_open_by_segments(int root_fd, const char *path, int flags);
