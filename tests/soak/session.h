/* The soak test's clients. A session connects, sends messages, expects each to be echoed in order,
 * and ends in the close_mode that it drew at the start. Any other outcome fails the test, unless a
 * restart overlapped the session. A session runs on one loop, and its outcome is checked when its
 * last operation completes. */
#pragma once

#include "soak/servers.h"

/* For the last two, see web_call.h. WEB uses gyre_web_client_new, and so HTTP/2 only under TLS. */
typedef enum { STREAM, HTTP, WEBSOCKET, DATAGRAMS, WEB, WEB_PRIOR_KNOWLEDGE } session_protocol;

typedef struct {
    const char *name; /* for HTTP and WebSocket, the URL's scheme */
    session_protocol protocol;
    listener_type listener;
    atomic_long session_count;
} session_route;

enum { ROUTE_COUNT = 12 };

extern session_route soak_routes[ROUTE_COUNT];

typedef enum { CLOSE, HALF_CLOSE, CLIENT_RESET, SERVER_RESET, CLOSE_MODE_COUNT } close_mode;

typedef struct {
    /* Parameters, set before the session starts. */
    session_route *route;
    gyre_loop *loop;
    char address[GYRE_ADDRESS_TEXT_SIZE];
    uint32_t id, planned_count, max_in_flight;
    write_mode request_mode, reply_mode;
    close_mode close_mode;
    uint64_t random_state;
    /* A counter that is odd while the session's servers or loop are being restarted. */
    const atomic_long *epoch;
    long first_epoch;
    /* A persistent session stays open after a burst of messages, and waits for the next burst. */
    bool is_persistent;

    int ref_count;
    void *burst_operation_id; /* pending until all planned replies arrive */
    uint32_t sent_count, received_count;
    bool is_stopped;
    int error;
    gyre_channel *channel;
    gyre_http_client *http;
    gyre_future *last_fetch;
    gyre_timer pause_timer;
    void *pause_operation_id;
    int64_t pause_deadline;
} session;

extern gyre_tls *soak_client_tls;
extern const char *soak_certificate_pem;

/* Draws the remaining parameters, and starts the session on its loop. The result of a persistent
 * session stays valid until soak_close_session. */
session *soak_start_session(session parameters);

/* Makes a persistent session send another burst, unless a burst is in progress. */
void soak_extend_session(session *self);

bool soak_overlaps_restart(const session *self);

/* Counts a call of web_call.h as answered, or stops the session with `error`. */
void soak_finish_web_call(session *self, int error);

/* Closes a persistent session, which must be idle. */
void soak_close_session(session *self);
