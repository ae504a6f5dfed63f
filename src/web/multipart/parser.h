/* The multipart parser's constructor, for a caller that has its own options and allocator. */
#pragma once

#include "util/validator.h"
#include <gyre/web_multipart.h>

/* Validates `options`, and replaces each field with its effective value. */
void gyre__web_multipart_resolve_options(gyre__validator *validator,
                                         gyre_web_multipart_options *options);

/* As gyre_web_multipart_new, with resolved `options`. */
[[nodiscard]] int gyre__web_multipart_new(gyre_buffer_pool *pool, const gyre_http_message *request,
                                          const gyre_web_multipart_options *options,
                                          gyre_web_multipart **parser);
