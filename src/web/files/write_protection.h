/* A store through a shared mapping updates a file's timestamps only if it causes a page fault. A
 * dirty page causes none, until writeback makes it read-only again. So a version identifies the
 * content only after a writeback that is later than its change time. Any thread. */
#pragma once

#include "web/files/lookup.h"

/* Makes each later store change the version of `file`, whose change time must have passed.
 * Returns 0; -EAGAIN unless `may_block`, if that is not known to be done; -EOPNOTSUPP on tmpfs,
 * which has no writeback, also below an overlay; the error of the writeback. */
[[nodiscard]] int gyre__web_write_protect_file(gyre_web_files *files, const gyre__web_file *file,
                                               bool may_block);
