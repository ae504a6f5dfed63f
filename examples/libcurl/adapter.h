/* Drives libcurl's multi interface on a loop. Loop only. */
#ifndef LIBCURL_ADAPTER_H
#define LIBCURL_ADAPTER_H

#include <curl/curl.h>
#include <gyre/timer.h>

/* Called when a transfer has ended. `transfer` is no longer in the multi handle. */
typedef void (*libcurl_done_fn)(void *arg, CURL *transfer, CURLcode result);

typedef struct libcurl_adapter {
    CURLM *multi; /* Start a transfer with curl_multi_add_handle. */
    gyre_loop *loop;
    gyre_timer timer;
    libcurl_done_fn on_done;
    void *arg;
} libcurl_adapter;

/* `self` must not move afterwards. */
void libcurl_adapter_init(libcurl_adapter *self, gyre_loop *loop, libcurl_done_fn on_done,
                          void *arg);

/* Remove any unfinished transfers first. Must not be called from `on_done`. */
void libcurl_adapter_destroy(libcurl_adapter *self);

#endif
