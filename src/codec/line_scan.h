/* Finds the ends of many short lines at once. A memchr for each line mispredicts a branch for most
 * lines, and cannot start until the previous one has returned. */
#pragma once

#include <gyre/decoder.h>

enum { GYRE__LINE_SCAN_SIZE = 2048 };

/* Whether the CPU has the vector instructions that gyre__find_line_feeds requires. */
bool gyre__can_scan_lines();

/* Stores the offsets of the LFs in a prefix of `bytes`, and returns their count. The prefix has at
 * most GYRE__LINE_SCAN_SIZE bytes, and may be empty. */
size_t gyre__find_line_feeds(const uint8_t *bytes, size_t size,
                             uint16_t offsets[static GYRE__LINE_SCAN_SIZE]);

/* Declares that the decode function of `context` passes on each line without its LF or CRLF, so
 * that the decoder may do so itself. The next gyre_decoder_configure undoes this. */
void gyre__decoder_enable_line_scan(gyre_context *context);
