/* Checks that the functions of gyre/unix.h share. */
#pragma once

#include <gyre/unix.h>

/* Returns the channel's descriptor if it is a real Unix socket. Otherwise returns -EAFNOSUPPORT,
 * -ENOTSUP or the error of gyre_channel_fd. */
int gyre__unix_get_fd(gyre_channel *channel);
