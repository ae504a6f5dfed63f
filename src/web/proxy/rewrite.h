/* What the proxy changes in a message: its fields and its target. */
#pragma once

#include "web/proxy/proxy.h"

/* Fields that borrow their text from a received message, or from `text`. */
typedef struct {
    gyre_http_fields fields;
    gyre_http_field *items;
    char *text;
    gyre_buffer_pool *pool;
    size_t allocated_size; /* 0 if `items` is `storage` */
    gyre_http_field storage[40];
} gyre__web_field_list;

/* Each of these three returns 0 or -ENOMEM, and `list` needs gyre__web_field_list_destroy only
 * after 0. The first two return GYRE_EHEADERSTOOLARGE if `Connection` lists over 32 options. */

/* The first field of the result is `Host`, with the client's value. */
int gyre__web_rewrite_request_fields(gyre__web_field_list *list, const gyre_web_proxy *proxy,
                                     gyre_channel *client, const gyre_http_message *request,
                                     gyre_http_fields replacements);

int gyre__web_rewrite_response_fields(gyre__web_field_list *list, gyre_buffer_pool *pool,
                                      const gyre__web_upstream *upstream, gyre_http_fields fields);

/* Also removes the fields that are named in `replacements`. */
int gyre__web_rewrite_request_trailers(gyre__web_field_list *list, gyre_buffer_pool *pool,
                                       gyre_http_fields trailers, gyre_http_fields replacements);

static inline void gyre__web_field_list_destroy(const gyre__web_field_list *list) {
    if (list->allocated_size) gyre_buffer_pool_free(list->pool, list->items, list->allocated_size);
}

/* Returns true if an upstream could resolve a segment of `path` to its parent. */
bool gyre__web_has_parent_segment(gyre_http_text path);

/* Includes the terminator. */
static inline size_t gyre__web_get_max_target_size(const gyre__web_upstream *upstream,
                                                   const gyre_http_message *request) {
    return upstream->path.size + request->path.size + request->query.size + sizeof "/?";
}

/* Writes the target for `upstream` as a string. */
void gyre__web_write_target(char *target, const gyre__web_upstream *upstream,
                            const gyre_http_message *request);
