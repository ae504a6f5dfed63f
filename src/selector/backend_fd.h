/* The backend descriptor (libuv's uv_backend_fd): an epoll set that is readable whenever the
 * selector's descriptor is. A host loop registers it once, and it stays valid when the selector is
 * replaced. */
#pragma once

#include "selector/selector.h"

/* Returns the descriptor, or an error. */
int gyre__backend_fd_open(gyre__selector *selector);

/* On failure, `backend_fd` keeps watching `from`. */
int gyre__backend_fd_switch(int backend_fd, gyre__selector *from, gyre__selector *to);
