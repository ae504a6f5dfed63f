/** @file
 * The HTTP server and client. Link with gyre::http. */
#ifndef GYRE_HTTP_H
#define GYRE_HTTP_H

#include <gyre/http_client.h>
#include <gyre/http_filter.h>
#include <gyre/http_message.h>
#include <gyre/http_metrics.h>
#include <gyre/http_server.h>
#include <gyre/url.h>

#endif
