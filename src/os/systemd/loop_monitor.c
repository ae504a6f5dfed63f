#include "os/systemd/loop_monitor.h"

#include "os/systemd/sender.h"

/* Requires `lock`. The last loop to respond sends the ping, so one stalled loop stops all pings. */
static int mark_responsive(gyre__loop_monitor *self) {
    gyre_systemd_notifier *notifier = self->notifier;
    notifier->responsive_count += !self->is_responsive;
    self->is_responsive = true;
    if (notifier->responsive_count < notifier->monitor_count || self->is_stopped) return 0;
    notifier->responsive_count = 0;
    for (size_t i = 0; i < notifier->monitor_count; i++) {
        notifier->monitors[i].is_responsive = notifier->monitors[i].is_stopped;
        notifier->responsive_count += notifier->monitors[i].is_stopped;
    }
    return notifier->is_enabled && notifier->may_ping
               ? gyre__notifier_try_send(notifier, "WATCHDOG=1")
               : 0;
}

static void stop_monitor(gyre__loop_monitor *self) {
    gyre_systemd_notifier *notifier = self->notifier;
    if (self->is_stopped) return;
    gyre_timer_stop(&self->timer);
    gyre_hold_free(self->hold);
    pthread_mutex_lock(&notifier->lock);
    self->is_stopped = true;
    mark_responsive(self);
    pthread_mutex_unlock(&notifier->lock);
    gyre__notifier_release(notifier);
}

static void on_timer(void *arg, int status) {
    gyre__loop_monitor *self = arg;
    if (status) {
        gyre__notifier_on_shutdown(self->notifier);
        stop_monitor(self);
        return;
    }
    pthread_mutex_lock(&self->notifier->lock);
    int error = mark_responsive(self);
    pthread_mutex_unlock(&self->notifier->lock);
    if (error)
        gyre_loop_log_limited(self->loop, GYRE_LOG_WARNING, "could not send WATCHDOG=1: %s",
                              gyre_strerror(error));
}

/* The pings continue during the drain, until the shutdown cancels the timer. */
static void on_shutdown(void *arg, int) {
    gyre__loop_monitor *self = arg;
    gyre__notifier_on_shutdown(self->notifier);
    gyre_hold_free(self->hold);
    self->hold = nullptr;
    if (!gyre_timer_is_active(&self->timer)) stop_monitor(self);
}

static void start_on_loop(void *arg, int status) {
    gyre__loop_monitor *self = arg;
    int64_t interval = self->notifier->ping_interval;
    int error = status ? status : gyre_hold_new(self->loop, on_shutdown, self, &self->hold);
    if (error == -ENOMEM)
        gyre_loop_log(self->loop, GYRE_LOG_WARNING, "will not send STOPPING=1 at shutdown: %s",
                      gyre_strerror(error));
    else if (error)
        gyre__notifier_on_shutdown(self->notifier);
    bool has_timer =
        !status && interval && gyre_timer_start_fixed_delay(&self->timer, 0, interval) == 0;
    if (error && !has_timer) stop_monitor(self);
}

int gyre__loop_monitor_start(gyre__loop_monitor *monitor) {
    gyre_timer_init(&monitor->timer, monitor->loop, on_timer, monitor);
    gyre__refcount_increment(&monitor->notifier->refcount);
    int error = gyre_loop_try_submit(monitor->loop, start_on_loop, monitor);
    if (error) gyre__notifier_release(monitor->notifier);
    return error;
}

static void stop_on_loop(void *arg, int) {
    gyre__loop_monitor *self = arg;
    gyre_systemd_notifier *notifier = self->notifier;
    stop_monitor(self);
    gyre__notifier_release(notifier);
}

void gyre__loop_monitor_request_stop(gyre__loop_monitor *monitor) {
    gyre__refcount_increment(&monitor->notifier->refcount);
    if (gyre_loop_try_submit(monitor->loop, stop_on_loop, monitor))
        gyre__notifier_release(monitor->notifier);
}
