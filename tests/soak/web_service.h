/* The soak test's gyre::web service. A path is /CODING/HANDLER. Each handler echoes the request's
 * message, except `file`, which serves /CODING/file/INDEX.txt. The routes below /forms
 * are for web_workloads.c. */
#pragma once

#include "soak/writer.h"
#include <gyre/web.h>

/* The coding of PLAIN is none. BROTLI and ZSTD fall back to gzip if gyre was built without them. */
typedef enum { PLAIN, GZIP, BROTLI, ZSTD, CODING_COUNT } web_coding;

/* Both proxies forward to a FIBER handler. */
typedef enum { CALLBACK, FIBER, STATIC_FILE, HTTP1_PROXY, HTTP2_PROXY, HANDLER_COUNT } web_handler;

enum { FILE_COUNT = 4 };

extern const char *const soak_coding_names[CODING_COUNT], *const soak_handler_names[HANDLER_COUNT];

/* The topic of /forms/events, which all server sets share. */
extern gyre_web_topic *soak_topic;

/* Creates the static files and soak_topic, and opens the access log. */
void soak_create_web_resources();

void soak_free_web_resources();

gyre_http_text soak_get_file_contents(size_t index);

/* Fills in `service`, and returns its router. `echo` is the CALLBACK handler. */
gyre_web_router *soak_create_router(gyre_http_request_fn echo, const char *upstream_address,
                                    gyre_http_service *service);

/* The FIBER handler without a router. */
void soak_spawn_echo_fiber(void *, gyre_http_exchange *exchange, const gyre_http_message *request);
