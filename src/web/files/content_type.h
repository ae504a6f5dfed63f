#pragma once

#include <gyre/http_message.h>

/* Returns the type for the extension of `path`, in any case. `overrides` maps extensions to types,
 * and its values are NUL-terminated. */
const char *gyre__web_get_content_type(const char *path, gyre_http_fields overrides);
