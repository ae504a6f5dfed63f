/* Recognizes the content of a file: for its validators, and to detect a write. */
#pragma once

#include "web/files/conditions.h"
#include "web/files/lookup.h"

/* A digest covers a range in parts of this size, of which the last may be smaller. */
static constexpr size_t GYRE__WEB_PART_SIZE = 128 << 10;

/* Returns `digest`, which starts at 0, extended by one part. It is not cryptographic. */
uint64_t gyre__web_digest_part(uint64_t digest, const uint8_t *bytes, size_t size);

/* Extends `*digest` by `range`, and writes the bytes to `output_fd` unless that is -1. Blocks.
 * Fails as gyre__web_read_exactly, with -ENOMEM, or with -ENOSPC if a write fails. */
[[nodiscard]] int gyre__web_digest_range(const gyre__web_file *file, gyre__web_range range,
                                         int output_fd, uint64_t *digest);

/* Returns -ESTALE if `fd` may have been written since `version`. */
[[nodiscard]] int gyre__web_check_version(const gyre__web_file *file);

/* Sets `etag` to the text of `hash`. */
void gyre__web_set_etag(gyre__web_file *file, uint64_t hash);

/* Sets those of `etag`, `modification_time` and `last_modified` that identify the content. */
void gyre__web_set_validators(gyre__web_file *file, bool trusts_modification_time);
