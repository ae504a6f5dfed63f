/* The search for a multipart delimiter, in which a large upload spends its parsing time. */
#pragma once

#include <gyre/http_message.h>

/* Returns the index of the first `delimiter` in `input`, or of a prefix of it that ends `input`, or
 * else the size of `input`. `delimiter` has at least 5 bytes, and only its first is CR. */
size_t gyre__web_find_delimiter(gyre_http_text input, gyre_http_text delimiter);
