/* A request that is kept for redirects, and the rules for following one. */
#pragma once

#include <gyre/http_client.h>

typedef struct {
    /* Points into `storage`, whose `target` is the URL. */
    gyre_http_request request;
    gyre_http_message *storage;
} gyre__web_stored_request;

/* Replaces the content of `self`, into which `request` may point, with a copy of `request`, and
 * appends `added_field` unless that is NULL. Returns 0 or -ENOMEM. Any thread. */
int gyre__web_store_request(gyre__web_stored_request *self, gyre_buffer_pool *pool,
                            const gyre_http_request *request, const gyre_http_field *added_field);

/* Returns true if `response` is a redirect for which `request` can be repeated. */
bool gyre__web_is_followable(const gyre_http_request *request, const gyre_http_message *response);

/* Changes `self` into the request that follows the redirect `response`. Returns 1; 0, with no
 * change, if `has_certificate` forbids the redirect; or an error, with a log line. */
int gyre__web_apply_redirect(gyre__web_stored_request *self, gyre_loop *loop,
                             const gyre_http_message *response, bool has_certificate);
