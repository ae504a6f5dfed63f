#pragma once

#include "util/refcount.h"
#include <gyre/web_files.h>

static constexpr size_t GYRE__WEB_PROTECTED_VERSION_COUNT = 1 << 15;
static constexpr size_t GYRE__WEB_MODIFIED_INODE_COUNT = 61;

struct gyre_web_files {
    gyre__refcount ref_count;               /* the owner, and each transfer */
    uint64_t id;                            /* unique in the process, for the caches */
    gyre_pool *pool;                        /* a weak reference */
    char *root;                             /* absolute */
    char *index, *fallback, *cache_control; /* empty if there is none */
    gyre_http_field *content_types;
    size_t content_type_count;
    int64_t max_staleness;
    bool serves_precompressed, serves_dotfiles, assumes_no_overwrites, trusts_modification_time;
    /* The file system that the last blocking lookup found, as lookup.c encodes it. */
    _Atomic uint64_t local_file_system;
    /* The inodes whose change has aborted a response, for verifier.c. A collision evicts. */
    _Atomic uint64_t modified_inodes[GYRE__WEB_MODIFIED_INODE_COUNT];
    /* The hashes of versions, for write_protection.c. A collision costs another writeback. */
    _Atomic uint64_t protected_versions[];
};
