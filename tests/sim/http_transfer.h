/* An HTTP call whose request and response stream the test pattern at the same time, with
 * back-pressure and trailers. A wrong byte, a false end, a second delivery of the request or input
 * during a pause fails the run. */
#pragma once

#include "sim/scenario.h"
#include <gyre/http2_client.h>
#include <gyre/http2_server.h>

enum { MAX_TRANSFERS = 40 };

/* The client or the server of a transfer. */
typedef struct {
    /* The size of the body that this side sends. */
    size_t size;
    /* The limit on this side's random pauses. 0 means none, and GYRE_FOREVER one without end. */
    int64_t max_pause;

    size_t sent_bytes, received_bytes;
    bool declares_size, is_paused, has_sent_end, has_received_end;
    gyre_timer resume_timer;
} transfer_side;

typedef struct http_transfer {
    transfer_side client, server;
    /* Optional. Called after `error` is set. */
    void (*on_done)(struct http_transfer *);
    void *arg;

    gyre_http_client *http_client;
    gyre_http_call *call;         /* NULL unless the call is in progress. */
    gyre_http_exchange *exchange; /* NULL unless the exchange is in progress. */
    gyre_loop *server_loop;       /* NULL until the server has received the request. */
    bool is_done, was_sent;
    int status, error;
} http_transfer;

/* Serves the transfers. It has the default timeouts. */
extern const gyre_http_service TRANSFER_SERVICE;

/* Call it at the start of each run. */
void reset_transfers();

http_transfer *create_transfer(gyre_http_client *client, size_t upload_size, size_t download_size);

/* Returns as gyre_loop_submit. */
int start_transfer(http_transfer *transfer);

/* Cancels the call, or fails the exchange, if that is in progress. */
void cancel_transfer(http_transfer *transfer);
void fail_transfer(http_transfer *transfer);

bool has_transfer_succeeded(const http_transfer *transfer);
