/* Finds the file for a path, and reads it if it is small. */
#pragma once

#include "web/compression/coding.h"
#include "web/files/date.h"
#include "web/files/files.h"
#include "web/files/snapshot.h"
#include <sys/stat.h>

/* A larger file is sent from a snapshot, or from its descriptor. */
static constexpr size_t GYRE__WEB_MAX_CONTENT_SIZE = 64 << 10;

/* Differs after any change of a file. It has no padding. */
typedef struct {
    uint64_t device, inode, size;
    int64_t modification_seconds, modification_nanoseconds, change_seconds, change_nanoseconds;
} gyre__web_file_version;

typedef enum : uint8_t {
    GYRE__WEB_REMOTE_STORAGE,  /* Any call may block. Also for an unknown file system. */
    GYRE__WEB_DISK_STORAGE,    /* Only a miss of the kernel's caches blocks. */
    GYRE__WEB_OVERLAY_STORAGE, /* The same, but its upper layer may be in memory. */
    GYRE__WEB_MEMORY_STORAGE
} gyre__web_storage;

typedef struct {
    const char *path; /* below the root */
    gyre__web_accepted_codings accepted_codings;
    bool uses_fallback, redirects_directory;
    bool creates_snapshot; /* The whole body will probably be sent. */
} gyre__web_file_query;

typedef struct {
    /* Exactly one of these three is set. An unset `fd` is -1. */
    int fd;
    gyre_buffer *content;
    gyre__web_snapshot *snapshot;
    gyre__web_coding coding; /* of a precompressed variant */
    gyre__web_storage storage;
    bool is_cacheable;
    bool needs_digest; /* `fd` may be being written, so `version` does not identify its content. */
    bool changes_silently; /* A store through a mapping may leave `version` as it is. */
    gyre__web_file_version version, original_version; /* equal, unless this is a variant */
    const char *content_type;                         /* valid as long as the gyre_web_files */
    int64_t modification_time;                        /* in seconds; set with `last_modified` */
    /* Each is empty if it could be the same for other content. */
    char etag[sizeof "\"0123456789abcdef\""], last_modified[GYRE__DATE_TEXT_SIZE];
} gyre__web_file;

gyre__web_file_version gyre__web_get_file_version(const struct stat *status);

/* Returns the suffix of a precompressed variant's name, or "" for identity. */
const char *gyre__web_get_variant_suffix(gyre__web_coding coding);

/* Checks that the root is a directory, and records its file system. Blocks. */
[[nodiscard]] int gyre__web_examine_root(gyre_web_files *files);

/* Returns 0 and fills in `file`, which the caller closes; -EISDIR if `redirects_directory`; -ENOENT
 * for anything else that is not a regular file below the root; -EAGAIN unless `may_block`, if the
 * lookup needs to. */
[[nodiscard]] int gyre__web_look_up_file(gyre_web_files *files, const gyre__web_file_query *query,
                                         gyre_buffer_pool *buffers, bool may_block,
                                         gyre__web_file *file);

/* Adds a reference to the `content` or `snapshot` of a file that has no `fd`. */
void gyre__web_retain_file(const gyre__web_file *file);

void gyre__web_close_file(gyre__web_file *file);

/* Reads 1 to `size` bytes. Returns their number; GYRE_ETRUNCATED at the end of the file; -EAGAIN
 * unless `may_block`, if they are not in the page cache; the error of the read. */
ssize_t gyre__web_read_file(const gyre__web_file *file, void *bytes, size_t size, uint64_t offset,
                            bool may_block);

/* As gyre__web_read_file, but reads all `size` bytes. Returns 0, or -ESTALE at the end of the file.
 */
[[nodiscard]] int gyre__web_read_exactly(const gyre__web_file *file, uint8_t *bytes, size_t size,
                                         uint64_t offset, bool may_block);
