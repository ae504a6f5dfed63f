#include "web/files/verifier.h"

#include "util/math.h"
#include "web/files/fingerprint.h"
#include <string.h>

/* Bounds the delay of a response that a check of the version can protect instead, unless the file
 * is known to keep changing. */
static constexpr uint64_t MAX_DIGESTED_SIZE = 1 << 30;

/* The atomic accesses in this file are relaxed, since each value is a self-contained hint. */

void gyre__web_verifier_cancel(gyre__web_verifier *self) {
    atomic_store_explicit(&self->is_cancelled, true, memory_order_relaxed);
}

static _Atomic uint64_t *get_inode_slot(const gyre__web_verifier *self) {
    return &self->files
                ->modified_inodes[self->file->version.inode % GYRE__WEB_MODIFIED_INODE_COUNT];
}

void gyre__web_verifier_record_abort(gyre__web_verifier *self) {
    atomic_store_explicit(get_inode_slot(self), self->file->version.inode, memory_order_relaxed);
}

static bool has_aborted_response(const gyre__web_verifier *self) {
    return atomic_load_explicit(get_inode_slot(self), memory_order_relaxed) ==
           self->file->version.inode;
}

/* Extends `*digest` by `range`. A first digest fails with -ESTALE as soon as the version differs.
 */
static int digest_range(gyre__web_verifier *self, gyre__web_range range, uint64_t *digest) {
    static constexpr uint64_t SLICE_SIZE = 64 * GYRE__WEB_PART_SIZE;
    bool checks_version = self->file->needs_digest && !self->is_retry;
    int error = 0;
    for (uint64_t position = 0; !error && position < range.size; position += SLICE_SIZE) {
        if (atomic_load_explicit(&self->is_cancelled, memory_order_relaxed)) return -ECANCELED;
        gyre__web_range slice = {range.offset + position,
                                 GYRE__MIN(range.size - position, SLICE_SIZE)};
        error = gyre__web_digest_range(self->file, slice, -1, digest);
        if (!error && checks_version) error = gyre__web_check_version(self->file);
    }
    return error;
}

static int digest_file(gyre__web_verifier *self, uint64_t *digest) {
    *digest = 0;
    return digest_range(self, (gyre__web_range){0, self->file->version.size}, digest);
}

/* Returns -ESTALE unless the whole file has the digest `expected`. */
static int confirm_file_digest(gyre__web_verifier *self, uint64_t expected) {
    uint64_t digest;
    int error = digest_file(self, &digest);
    return error ? error : digest == expected ? 0 : -ESTALE;
}

/* Sets `expected_digest` for the ranges of `response`. */
static int digest_ranges(gyre__web_verifier *self) {
    const gyre__web_ranges *ranges = &self->response->ranges;
    self->expected_digest = 0;
    int error = 0;
    for (size_t index = 0; !error && index < ranges->count; index++)
        error = digest_range(self, ranges->items[index], &self->expected_digest);
    return error;
}

/* Sets `expected_digest` for the response to `request`, or clears `needs_digest`. */
static int digest_body(gyre__web_verifier *self, const gyre_http_message *request) {
    gyre__web_prepare_file_response(self->response, self->files, self->file, request);
    self->file->needs_digest = self->file->changes_silently || self->is_retry ||
                               self->response->head.size <= MAX_DIGESTED_SIZE ||
                               has_aborted_response(self);
    return self->file->needs_digest ? digest_ranges(self) : 0;
}

/* As digest_body, but first sets `etag` to the digest of the whole file, as for a snapshot. */
static int digest_file_and_body(gyre__web_verifier *self, const gyre_http_message *request) {
    uint64_t digest;
    int error = digest_file(self, &digest);
    if (error) return error;
    gyre__web_set_etag(self->file, digest);
    gyre__web_prepare_file_response(self->response, self->files, self->file, request);
    self->expected_digest = digest;
    if (self->response->head.status != 206) return 0;
    /* The ranges belong to `etag` if the file is the same before and after their digest. */
    error = digest_ranges(self);
    return error ? error : confirm_file_digest(self, digest);
}

/* Returns whether the whole file is sent, or the status depends on its ETag. */
static bool needs_file_digest(const gyre_http_message *request) {
    gyre_http_fields fields = request->fields;
    return (!gyre_http_is(request->method, "HEAD") && !gyre_http_find(fields, "range").data) ||
           gyre_http_find(fields, "if-match").data || gyre_http_find(fields, "if-range").data ||
           gyre_http_find(fields, "if-none-match").data;
}

int gyre__web_verifier_digest_body(gyre__web_verifier *self, const gyre_http_message *request) {
    if (self->is_retry) {
        /* If the file keeps changing, no validator describes it. */
        *self->file->etag = *self->file->last_modified = '\0';
        return digest_body(self, request);
    }
    int error = self->file->changes_silently && needs_file_digest(request)
                    ? digest_file_and_body(self, request)
                    : digest_body(self, request);
    if (!error) error = gyre__web_check_version(self->file);
    self->is_retry = error == -ESTALE;
    return error;
}

/* A second read cannot vouch for the bytes that a client has from another response. */
static bool sends_whole_file(const gyre__web_verifier *self) {
    return self->response->ranges.items[0].size == self->file->version.size;
}

static bool differs_beyond_change_time(gyre__web_file_version version,
                                       const gyre__web_file_version *expected) {
    version.change_seconds = expected->change_seconds;
    version.change_nanoseconds = expected->change_nanoseconds;
    return memcmp(&version, expected, sizeof version) != 0;
}

int gyre__web_verifier_check_part(gyre__web_verifier *self, const uint8_t *bytes, size_t size,
                                  bool is_last_part, bool may_block) {
    struct stat status;
    if (fstat(self->file->fd, &status)) return -errno;
    self->is_file_linked = is_last_part && status.st_nlink;
    if (self->files->assumes_no_overwrites) return 0;
    uint64_t digest = gyre__web_digest_part(self->digest, bytes, size);
    gyre__web_file_version version = gyre__web_get_file_version(&status);
    if (self->file->needs_digest) {
        if (is_last_part && digest != self->expected_digest) return -ESTALE;
    } else if (memcmp(&version, &self->file->version, sizeof version) != 0) {
        if (differs_beyond_change_time(version, &self->file->version) || !sends_whole_file(self))
            return -ESTALE;
        if (is_last_part) return may_block ? confirm_file_digest(self, digest) : -EAGAIN;
    }
    self->digest = digest;
    return 0;
}
