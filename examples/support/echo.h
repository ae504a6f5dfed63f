/* The pipeline of the echo example, for programs that need an echo server. */
#ifndef SUPPORT_ECHO_H
#define SUPPORT_ECHO_H

#include <gyre/channel.h>

extern const gyre_channel_options echo_channel_options;

#endif
