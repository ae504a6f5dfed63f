/* The storage of a form. Its strings are in one buffer, which moves as it grows, so a field has
 * offsets until gyre__web_form_seal. */
#pragma once

#include "util/refcount.h"
#include "web/form/upload.h"
#include <gyre/pool.h>
#include <gyre/web_form.h>
#include <gyre/web_multipart.h>

struct gyre_web_form {
    gyre__refcount ref_count;
    gyre_buffer_pool *buffers;
    gyre_buffer *strings;
    gyre_buffer *entries;
    size_t max_memory_size;
    gyre__web_upload *uploads; /* the newest first */
    gyre_pool *pool;           /* weak; null if files stay in memory */
    gyre_pool_cleanup cleanup;
    char directory[];
};

/* `options` are resolved. Returns null if memory runs out. */
gyre_web_form *gyre__web_form_new(gyre_buffer_pool *buffers, const gyre_web_form_options *options);

/* Returns the bytes that the fields occupy. */
size_t gyre__web_form_get_memory_size(const gyre_web_form *form);

/* The functions below return 0, -ENOMEM or the error of a limit. After an error, the form can only
 * be released. */

/* Adds all fields of a URL-encoded text. Also GYRE_EMALFORMED. */
[[nodiscard]] int gyre__web_form_add_encoded(gyre_web_form *form, gyre_http_text text,
                                             int64_t max_fields);

/* Begins a field. `*upload` receives its file, owned by the form, or null if it stays in memory. */
[[nodiscard]] int gyre__web_form_begin_field(gyre_web_form *form, const gyre_web_part *part,
                                             gyre__web_upload **upload);

/* Appends to the value of the last field, which is in memory. */
[[nodiscard]] int gyre__web_form_append_value(gyre_web_form *form, gyre_http_text bytes);

/* Ends the last field, whose content has `size` bytes. */
[[nodiscard]] int gyre__web_form_end_field(gyre_web_form *form, uint64_t size);

/* Sets the fields' pointers. No field can be added afterwards. */
void gyre__web_form_seal(gyre_web_form *form);
