/* A logger that stores its lines, so that a test can search them. */
#pragma once

#include <gyre/log.h>
#include <stdatomic.h>

/* Zero-initialize. Lines that do not fit in `text` are only counted. */
typedef struct {
    atomic_long lines;
    char text[16384];
} log_capture;

gyre_logger get_logger_interface(log_capture *log);
bool log_contains(log_capture *log, const char *text);
