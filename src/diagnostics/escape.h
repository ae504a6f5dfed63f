/* Escapes a name for use between double quotes, both in JSON and in a Prometheus label. */
#pragma once

#include <stddef.h>

/* The buffer size for the escaped form of a string that fits in `size` bytes. */
#define GYRE__ESCAPED_SIZE(size) (2 * (size))

/* Escapes quotes, backslashes and newlines, which are the escapes that both formats have. Other
 * control characters, and bytes that are not UTF-8, become '?'. Returns `escaped`. */
const char *gyre__escape_string(const char *name, char *escaped);
