#pragma once

#include "util/validator.h"
#include <gyre/http2.h>

/* Validates `options`, a struct of `size` bytes or null, and copies it to `resolved` with every
 * default filled in. GYRE_OFF becomes INT64_MAX. */
void gyre__http2_resolve_options(gyre__validator *validator, const gyre_http2_options *options,
                                 size_t size, gyre_http2_options *resolved);
