/* The environment variables of sd_notify(3) and sd_watchdog_enabled(3). */
#pragma once

#include "util/validator.h"
#include <sys/socket.h>
#include <sys/un.h>

typedef struct {
    struct sockaddr_un address;
    socklen_t address_size;   /* 0 if NOTIFY_SOCKET is unset */
    int64_t watchdog_timeout; /* 0 if WATCHDOG_USEC is unset */
    bool is_watchdog_for_other_process;
} gyre__systemd_environment;

/* A malformed variable fails the validation. */
gyre__systemd_environment gyre__systemd_read_environment(gyre__validator *validator);
