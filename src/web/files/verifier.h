/* Ensures that a response that is copied from a descriptor has one version of its file, in one of
 * two ways:
 *
 * - A file that is being written, or can change silently, is digested first. The last part is sent
 *   only if the copied parts have the same digest, which an append leaves intact.
 * - Otherwise each part is followed by a check of the version. A new change time alone can mean a
 *   deletion, or a rewrite that restored the modification time. A second read then decides.
 *
 * One thread at a time. */
#pragma once

#include "web/files/response.h"

typedef struct {
    gyre_web_files *files;
    gyre__web_file *file;
    gyre__web_file_response *response;
    uint64_t expected_digest; /* of all ranges, if the file `needs_digest` */
    uint64_t digest;          /* of the parts so far */
    bool is_retry;            /* The file has changed during the first digest. */
    bool is_file_linked;      /* as of the last part, if that is the end of the body */
    _Atomic bool is_cancelled;
} gyre__web_verifier;

/* For a file that `needs_digest`. Prepares the response to `request`, and digests its body or
 * clears `needs_digest`. May set or clear the validators. Blocks. Returns -ESTALE if the file has
 * changed; the caller then looks it up again and repeats the call once. */
[[nodiscard]] int gyre__web_verifier_digest_body(gyre__web_verifier *self,
                                                 const gyre_http_message *request);

/* Returns 0 if the next part, in `bytes`, may be sent; -ESTALE if the file was modified; -EAGAIN
 * unless `may_block`, if the call must be repeated with it. */
[[nodiscard]] int gyre__web_verifier_check_part(gyre__web_verifier *self, const uint8_t *bytes,
                                                size_t size, bool is_last_part, bool may_block);

/* Records that a change has aborted the response, so that a retry is digested. */
void gyre__web_verifier_record_abort(gyre__web_verifier *self);

/* Any thread. Makes a call that blocks fail soon, with -ECANCELED. */
void gyre__web_verifier_cancel(gyre__web_verifier *self);
