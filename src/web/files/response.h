/* The response to the result of a lookup. */
#pragma once

#include "web/files/conditions.h"
#include "web/files/lookup.h"

/* It points into itself and into the file, so neither may move. */
typedef struct {
    /* Complete, unless `ranges.count` is set. */
    gyre_http_response head;
    /* The parts of the file that remain to be sent as the body. */
    gyre__web_ranges ranges;
    /* Separates those parts, if there are several. */
    uint64_t boundary;

    gyre_http_field fields[8];
    char text[80]; /* Content-Range, or the type of a multipart body */
    gyre_buffer *location;
} gyre__web_file_response;

/* Fills in `self` for a file that was found. */
void gyre__web_prepare_file_response(gyre__web_file_response *self, const gyre_web_files *files,
                                     const gyre__web_file *file, const gyre_http_message *request);

/* Fills in `self` for the `error` of a lookup, and logs an unexpected one. -EISDIR redirects to
 * the path with a trailing slash, and -EROFS stands for a method other than GET and HEAD. Release
 * `location` afterwards. */
void gyre__web_prepare_error_response(gyre__web_file_response *self, gyre_loop *loop,
                                      const gyre_http_message *request, int error);

/* Formats what precedes range `index` of a multipart body, or follows the last range if `index` is
 * their number. Returns NULL if memory runs out. */
gyre_buffer *gyre__web_format_part_head(gyre_buffer_pool *buffers,
                                        const gyre__web_file_response *response,
                                        const gyre__web_file *file, size_t index);
