/* The life cycle of a process. Every event leads to check_process, which decides what remains. */
#include "os/process/streams.h"
#include <gyre/loop.h>
#include <gyre/promise.h>
#include <gyre/services.h>
#include <gyre/thread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* No event reports that a group has become empty, so it is polled at a growing interval. */
static constexpr int64_t MIN_POLL_INTERVAL = GYRE_MS(1);
static constexpr int64_t MAX_POLL_INTERVAL = GYRE_MS(50);
/* `linger` is counted in steps, so that a stall of the loop uses up only one of them. */
static constexpr int LINGER_STEP_COUNT = 20;
/* A killed descendant stays in the group until its new parent reaps it, which may be never. */
static constexpr int64_t KILLED_GROUP_TIMEOUT = GYRE_MS(250);
/* A child that another thread has forked has a copy of each pipe until its exec. */
static constexpr int64_t FOREIGN_WRITER_TIMEOUT = GYRE_SECONDS(1);
/* A child in an uninterruptible wait, or of another user, may survive SIGKILL. */
static constexpr int64_t BLOCKING_REAP_TIMEOUT = GYRE_SECONDS(2);

gyre_process *gyre_process_retain(gyre_process *process) {
    gyre__refcount_increment(&process->refcount);
    return process;
}

void gyre_process_release(gyre_process *process) {
    if (!process || !gyre__refcount_decrement(&process->refcount)) return;
    gyre_loop *loop = process->loop;
    for (int i = 0; i < GYRE__STDIO_COUNT; i++) gyre_channel_release(process->streams[i].channel);
    gyre_promise_release(process->promise);
    gyre_buffer_pool_free(gyre_loop_buffers(loop), process, sizeof *process);
    gyre_loop_release_weak(loop);
}

static void stop_watching(gyre_process *self) {
    gyre_watcher_free(self->watcher);
    self->watcher = nullptr;
    if (self->pidfd >= 0) close(self->pidfd);
    self->pidfd = -1;
}

/* May free `self`. */
static void finish_process(gyre_process *self, int error) {
    self->phase = GYRE__PROCESS_FINISHED;
    stop_watching(self);
    gyre_timer_stop(&self->timeout_timer);
    gyre_timer_stop(&self->phase_timer);
    gyre_timer_stop(&self->check_timer);
    gyre_hold_free(self->hold);
    gyre_process_result *values = &self->result->values;
    values->exit_code = self->child.exit_code;
    values->signal_number = self->child.signal_number;
    values->has_succeeded =
        !values->exit_code && !values->has_timed_out && !values->is_output_truncated;
    gyre__process_result_deliver(self->result, error, self->promise);
    self->result = nullptr;
    gyre_process_release(self);
}

/* For when the loop cannot wait. May free `self`. */
static void kill_and_finish(gyre_process *self, int error) {
    gyre__child_signal_group(&self->child, SIGKILL);
    if (!gyre__child_wait(&self->child, BLOCKING_REAP_TIMEOUT))
        gyre_loop_log(self->loop, GYRE_LOG_WARNING, "process %d has not exited after SIGKILL",
                      self->child.pid);
    gyre__streams_abort(self, error);
    finish_process(self, error);
}

/* Timers fail to start, and are cancelled, only when the loop terminates. on_shutdown follows. */
static void enter_phase(gyre_process *self, gyre__process_phase phase, int64_t duration) {
    self->phase = phase;
    self->poll_interval = MIN_POLL_INTERVAL;
    gyre_timer_start(&self->phase_timer, duration);
}

void gyre__process_schedule_check(gyre_process *self) {
    if (self->phase != GYRE__PROCESS_FINISHED) gyre_timer_start(&self->check_timer, 0);
}

static void schedule_poll(gyre_process *self) {
    gyre_timer_start(&self->check_timer, self->poll_interval);
    self->poll_interval = GYRE__MIN(2 * self->poll_interval, MAX_POLL_INTERVAL);
}

static int64_t get_linger_step(const gyre_process *self) {
    return self->linger == GYRE_FOREVER ? GYRE_FOREVER : self->linger / LINGER_STEP_COUNT;
}

static void note_truncated_output(gyre_process *self) {
    bool *is_truncated = &self->result->values.is_output_truncated;
    if (*is_truncated || !gyre__streams_have_writer(self)) return;
    *is_truncated = true;
    gyre_loop_log_limited(self->loop, GYRE_LOG_WARNING,
                          "the output of process %d is truncated: a descendant still had it open "
                          "after %s",
                          self->child.pid,
                          self->linger_step_count == LINGER_STEP_COUNT
                              ? "linger had expired"
                              : "termination was requested");
}

static bool must_wait_for_group(gyre_process *self) {
    if (self->phase == GYRE__PROCESS_LINGERING && self->is_detached) return false;
    return gyre__child_has_group_members(&self->child) && self->phase < GYRE__PROCESS_COLLECTING;
}

/* For a terminated process whose group is empty. Returns whether a writer outside the group still
 * has time to close the output. That time ends with `kill_delay`, on which shutdown timeouts rely.
 */
static bool must_wait_for_writer(gyre_process *self) {
    if ((self->phase != GYRE__PROCESS_TERMINATING && self->phase != GYRE__PROCESS_AWAITING_EOF) ||
        self->result->values.is_output_truncated || !gyre__streams_have_writer(self))
        return false;
    if (self->phase == GYRE__PROCESS_AWAITING_EOF) return true;
    int64_t elapsed_time = gyre_loop_now(self->loop) - self->termination_time;
    enter_phase(self, GYRE__PROCESS_AWAITING_EOF,
                GYRE__MIN(self->kill_delay - elapsed_time, FOREIGN_WRITER_TIMEOUT));
    return true;
}

/* May free `self`. */
static void check_process(gyre_process *self) {
    if (!gyre__child_try_reap(&self->child)) {
        if (!self->watcher) schedule_poll(self);
        return;
    }
    stop_watching(self);
    if (self->phase == GYRE__PROCESS_RUNNING)
        enter_phase(self, GYRE__PROCESS_LINGERING, get_linger_step(self));
    if (must_wait_for_group(self) || must_wait_for_writer(self)) {
        schedule_poll(self);
        return;
    }
    /* A writer that remains has left the group, and may never close the pipe. */
    if (self->phase >= GYRE__PROCESS_TERMINATING) {
        note_truncated_output(self);
        gyre__streams_end_outputs(self);
    }
    if (gyre__streams_try_finish(self)) finish_process(self, self->child.error);
}

static void begin_termination(gyre_process *self) {
    if (self->phase >= GYRE__PROCESS_TERMINATING) return;
    /* A writer either has used up `linger`, or is taken to be a descendant that SIGTERM ends. */
    if (gyre__child_try_reap(&self->child) && (self->linger_step_count == LINGER_STEP_COUNT ||
                                               gyre__child_has_group_members(&self->child)))
        note_truncated_output(self);
    gyre__child_signal_group(&self->child, SIGTERM);
    gyre__child_signal_group(&self->child, SIGCONT); /* A stopped process handles no signal. */
    self->termination_time = gyre_loop_now(self->loop);
    enter_phase(self, GYRE__PROCESS_TERMINATING, self->kill_delay);
    gyre__process_schedule_check(self);
}

/* Starts the next step of `linger`, or returns false after the last one. */
static bool continue_lingering(gyre_process *self) {
    /* A descendant that is blocked on a full pipe gets more time. One whose output is being read
     * does not, even if back-pressure pauses it, or a flood would never end. */
    bool is_blocked = !self->has_read_output && gyre__streams_have_paused_output(self);
    self->has_read_output = false;
    if (!is_blocked && ++self->linger_step_count == LINGER_STEP_COUNT) return false;
    gyre_timer_start(&self->phase_timer,
                     GYRE__MAX(get_linger_step(self), is_blocked ? MAX_POLL_INTERVAL : 0));
    return true;
}

static void on_phase_timer(void *arg, int status) {
    gyre_process *self = arg;
    if (status) return;
    bool is_lingering = self->phase == GYRE__PROCESS_LINGERING;
    if (is_lingering && continue_lingering(self)) return;
    if (is_lingering && !self->is_detached) {
        begin_termination(self);
    } else if (self->phase == GYRE__PROCESS_TERMINATING) {
        gyre__child_signal_group(&self->child, SIGKILL);
        enter_phase(self, GYRE__PROCESS_KILLING, KILLED_GROUP_TIMEOUT);
    } else {
        self->phase = GYRE__PROCESS_COLLECTING;
    }
    check_process(self);
}

static void on_check_timer(void *process, int status) {
    if (!status) check_process(process);
}

static void on_timeout(void *arg, int status) {
    gyre_process *self = arg;
    if (status || self->phase >= GYRE__PROCESS_TERMINATING) return;
    /* If the loop is late, the child may have exited in time. */
    self->result->values.has_timed_out = !gyre__child_try_reap(&self->child);
    begin_termination(self);
}

/* The pidfd stays readable while a debugger delays the exit status, so polling takes over. */
static void on_pidfd_ready(void *process, int, unsigned) {
    stop_watching(process);
    check_process(process);
}

static void on_shutdown(void *arg, int status) {
    gyre_process *self = arg;
    if (!status && self->finishes_on_drain) return;
    if (self->is_detached && (status || self->phase < GYRE__PROCESS_TERMINATING)) {
        gyre__child_try_reap(&self->child);
        gyre__streams_abort(self, -ECANCELED);
        finish_process(self, -ECANCELED);
    } else if (status) {
        kill_and_finish(self, status);
    } else {
        begin_termination(self);
    }
}

/* Unless the process is finished, the future was cancelled. */
static void on_future_complete(void *process, gyre_future *) {
    begin_termination(process);
    gyre_process_release(process);
}

/* Nothing here can fail: without a pidfd, which a sandbox may refuse, the child is polled. */
static void start_watching(gyre_process *self, int64_t timeout) {
    self->pidfd = (int)syscall(SYS_pidfd_open, self->child.pid, 0);
    if (self->pidfd < 0 || gyre_watcher_new(self->loop, self->pidfd, GYRE_READABLE, on_pidfd_ready,
                                            self, &self->watcher))
        schedule_poll(self);
    if (timeout != GYRE_FOREVER) gyre_timer_start(&self->timeout_timer, timeout);
    gyre_future_attach(gyre_process_get_exit(self), &self->cancellation_listener,
                       on_future_complete, gyre_process_retain(self));
}

static int create_process(gyre_loop *loop, const gyre_process_options *options,
                          gyre_process **process) {
    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    gyre_process *self = gyre_buffer_pool_allocate(pool, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre_process){.loop = gyre_loop_retain_weak(loop),
                           .child.has_group = options->group != GYRE_PROCESS_SAME_GROUP,
                           .on_line = options->on_line,
                           .arg = options->arg,
                           .max_line_size = options->max_output_size,
                           .kill_delay = options->kill_delay,
                           .linger = options->linger,
                           .poll_interval = MIN_POLL_INTERVAL,
                           .is_detached = options->detached,
                           .finishes_on_drain = options->finish_on_drain,
                           .pidfd = -1};
    gyre__refcount_init(&self->refcount, 1);
    gyre_timer_init(&self->timeout_timer, loop, on_timeout, self);
    gyre_timer_init(&self->phase_timer, loop, on_phase_timer, self);
    gyre_timer_init(&self->check_timer, loop, on_check_timer, self);
    int error = gyre_hold_new(loop, on_shutdown, self, &self->hold);
    if (!error) error = gyre_promise_new(loop, &self->promise);
    if (!error) self->result = gyre__process_result_new(pool);
    if (self->result) {
        *process = self;
        return 0;
    }
    gyre_hold_free(self->hold);
    gyre_process_release(self);
    return error ? error : -ENOMEM;
}

/* Returns the child's process ID or an error. */
static pid_t start_child(gyre_process *self, gyre__process_options *options) {
    int child_fds[GYRE__STDIO_COUNT];
    int error = gyre__streams_open(self, options, child_fds);
    pid_t pid = error ? error : gyre__process_launch(self->loop, &options->values, child_fds);
    gyre__streams_close_child_fds(&options->values, child_fds);
    return pid;
}

int gyre__process_spawn(gyre_loop *loop, gyre__process_options *options, gyre_process **process) {
    if (gyre_thread_is_simulated()) {
        gyre_loop_log(loop, GYRE_LOG_ERROR,
                      "cannot execute \"%.300s\": child processes are not simulated",
                      options->values.program);
        return -ENOTSUP;
    }
    gyre_process *self = nullptr;
    int error = create_process(loop, &options->values, &self);
    if (!self) return error;
    pid_t pid = start_child(self, options);
    if (pid < 0) {
        gyre__streams_abort(self, pid);
        finish_process(self, pid);
        return pid;
    }
    self->child.pid = pid;
    error = gyre__streams_set_up(self, options);
    if (error) {
        kill_and_finish(self, error);
        return error;
    }
    start_watching(self, options->values.timeout);
    if (process) *process = gyre_process_retain(self);
    return 0;
}

int gyre_process_spawn_sized(gyre_loop *loop, const gyre_process_options *user_options, size_t size,
                             size_t channel_size, size_t handler_size, gyre_process **process) {
    if (process) *process = nullptr;
    gyre__validator validator = {.function = "gyre_process_spawn"};
    gyre__process_options options;
    gyre__process_copy_options(&validator, &options, user_options, size, channel_size,
                               handler_size);
    gyre__process_resolve_options(&validator, &options);
    int error = gyre_loop_check_thread(loop, validator.function);
    if (!error) error = gyre__validator_report(&validator, loop);
    return error ? error : gyre__process_spawn(loop, &options, process);
}

pid_t gyre_process_get_pid(const gyre_process *process) {
    return process->child.pid;
}

gyre_future *gyre_process_get_exit(const gyre_process *process) {
    return gyre_promise_future(process->promise);
}

gyre_channel *gyre_process_get_channel(const gyre_process *process, int child_fd) {
    return child_fd >= 0 && child_fd < GYRE__STDIO_COUNT ? process->streams[child_fd].channel
                                                         : nullptr;
}

/* Returns -ESRCH if the process is finished. */
static int check_access(const gyre_process *self, const char *function) {
    int error = gyre_loop_check_thread(self->loop, function);
    bool is_finished = error ? error == GYRE_ESHUTDOWN : self->phase == GYRE__PROCESS_FINISHED;
    return is_finished ? -ESRCH : error;
}

int gyre_process_signal(gyre_process *process, int signal_number) {
    int error = check_access(process, __func__);
    return error ? error : gyre__child_signal(&process->child, signal_number);
}

int gyre_process_signal_group(gyre_process *process, int signal_number) {
    int error = check_access(process, __func__);
    return error ? error : gyre__child_signal_group(&process->child, signal_number);
}

int gyre_process_terminate(gyre_process *process) {
    int error = check_access(process, __func__);
    if (!error) begin_termination(process);
    return error == -ESRCH ? 0 : error;
}
