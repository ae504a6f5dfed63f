/* The bound socket of a server, a datagram channel or a handover, from the user's options. Any
 * thread. */
#pragma once

#include "transport/socket/socket.h"
#include "transport/socket/socket_file.h"
#include "util/validator.h"

/* A bound socket of the old process in a handover. */
typedef struct {
    int fd; /* -1 if there is none, or once it has been taken */
    gyre__file_id file_id;
} gyre__inherited_socket;

typedef struct {
    gyre_loop *loop;      /* for the log */
    const char *function; /* the public function that log lines name */
    const char *address;
    gyre__bind_options bind;
    bool keep_file;
    gyre__inherited_socket *inherited; /* or null */
} gyre__endpoint_options;

/* Fails the validation if an option that only applies to a bind is set without an address. */
void gyre__endpoint_validate(gyre__validator *validator, const gyre__endpoint_options *options);

/* Takes the inherited socket if there is one, and otherwise binds a new socket. Returns the socket,
 * or an error. `file` must be zeroed. The `keep_count` of an inherited socket's file includes 1 for
 * the old process. */
[[nodiscard]] int gyre__endpoint_open(const gyre__endpoint_options *options,
                                      const gyre_channel_options *channel_options,
                                      gyre__socket_file *file);

/* Removes `file` as gyre__socket_file_remove does, and closes `fd`. */
void gyre__endpoint_close(int fd, const gyre__socket_file *file);
