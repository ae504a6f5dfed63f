#include "support/log_capture.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void append_line(void *context, gyre_log_level, const char *line) {
    log_capture *log = context;
    pthread_mutex_lock(&lock);
    size_t used = strlen(log->text);
    (void)snprintf(log->text + used, sizeof log->text - used, "%s\n", line);
    log->lines++;
    pthread_mutex_unlock(&lock);
}

gyre_logger get_logger_interface(log_capture *log) {
    return (gyre_logger){append_line, log};
}

bool log_contains(log_capture *log, const char *text) {
    pthread_mutex_lock(&lock);
    bool found = strstr(log->text, text) != nullptr;
    pthread_mutex_unlock(&lock);
    return found;
}
