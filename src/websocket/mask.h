/* Masking (RFC 6455, section 5.3), which is its own inverse. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* `destination` equals `source`, or does not overlap it. Returns `key`, rotated for the bytes that
 * follow. */
uint32_t gyre__ws_mask(uint8_t *destination, const uint8_t *source, size_t size, uint32_t key);

/* As gyre__ws_mask, without vector instructions. */
uint32_t gyre__ws_mask_scalar(uint8_t *destination, const uint8_t *source, size_t size,
                              uint32_t key);
