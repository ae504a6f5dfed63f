/* The watchdog pings, and the detection of a loop's shutdown. Any thread. */
#pragma once

#include "os/systemd/notifier.h"

[[nodiscard]] int gyre__loop_monitor_start(gyre__loop_monitor *monitor);

/* Stops the monitor on its loop. If that request fails, the loop's shutdown stops it. */
void gyre__loop_monitor_request_stop(gyre__loop_monitor *monitor);
