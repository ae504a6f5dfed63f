/* The checks of a path's text. open_beneath.h confines a path whatever these accept. */
#pragma once

#include <gyre/http_message.h>

/* Checks a decoded path without a leading slash, which may be empty or end with a slash.
 * Returns 0; GYRE_EMALFORMED for a dot segment or an empty one; -ENOENT for a hidden name. */
[[nodiscard]] int gyre__web_check_file_path(const char *path, bool allows_dotfiles);

/* Decodes a request's path, which starts with a slash, into `path` without that slash.
 * Returns the length; as gyre__web_check_file_path; GYRE_EMALFORMED for an invalid escape, or an
 * encoded slash or NUL; -ENAMETOOLONG. */
[[nodiscard]] int gyre__web_decode_file_path(gyre_http_text encoded, bool allows_dotfiles,
                                             char *path, size_t capacity);
