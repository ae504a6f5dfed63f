/* A Unix socket pair with a watcher on `local_fd`. */
#pragma once

#include "support/spy.h"

typedef struct {
    int local_fd, peer;    /* non-blocking; -1 once the test has closed one */
    gyre_watcher *watcher; /* null once the test has freed it */
    spy seen;
    long bytes_read;
} socket_pair;

void pair_open(socket_pair *pair);

/* Opens the pair and watches `local_fd`. The argument of `fn` is `pair`. */
void pair_watch(socket_pair *pair, gyre_loop *loop, unsigned interest, gyre_watcher_fn fn);

/* Both record the call in `seen`. pair_read also reads the available bytes. */
void pair_record_event(void *pair, int status, unsigned events);
void pair_read(void *pair, int status, unsigned events);

/* Sends a byte from `peer` to `local_fd`. */
void pair_send(const socket_pair *pair);

void pair_unwatch(socket_pair *pair);
void pair_close(socket_pair *pair);

bool is_readable(int fd);
