/* The header of one part of a multipart form (RFC 7578). */
#pragma once

#include <gyre/web_multipart.h>

/* Parses `size` bytes that end with an empty line. The strings of `part` are decoded in place.
 * Returns 0, GYRE_EMALFORMED or -EMEDIUMTYPE. */
[[nodiscard]] int gyre__web_parse_part_header(char *header, size_t size, gyre_web_part *part);
