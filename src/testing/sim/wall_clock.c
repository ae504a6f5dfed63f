#include "testing/sim/wall_clock.h"

#include "testing/sim/event_queue.h"
#include "testing/sim/net/fd_table.h"
#include "testing/sim/net/selector.h"

#include <inttypes.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static constexpr int64_t INITIAL_OFFSET = GYRE_SIM_WALL_EPOCH - GYRE__SIM_EPOCH;
/* 2200-01-01, which leaves 62 years before a wall time overflows. */
static constexpr int64_t MAX_WALL_TIME = INT64_C(7258118400000000000);

/* The descriptor is a real eventfd, which the timer's expiry makes readable. */
typedef struct {
    gyre__list node;
    int fd;
    int64_t wall_time; /* GYRE_FOREVER unless the timer is running */
    gyre__sim_event expiry;
} sim_wall_timer;

static gyre__list timers = {&timers, &timers};
static int64_t wall_offset = INITIAL_OFFSET, suspended_time;

int64_t gyre__sim_get_time(clockid_t clock) {
    if (clock == CLOCK_REALTIME) return gyre__sim.now + wall_offset;
    return gyre__sim.now + (clock == CLOCK_BOOTTIME ? suspended_time : 0);
}

static sim_wall_timer *find_timer(int fd) {
    GYRE__LIST_EACH (node, &timers)
        if (GYRE__CONTAINER(node, sim_wall_timer, node)->fd == fd)
            return GYRE__CONTAINER(node, sim_wall_timer, node);
    gyre_sim_fail("descriptor %d is not a wall timer", fd);
}

static void on_expiry(gyre__sim_event *event) {
    sim_wall_timer *timer = GYRE__CONTAINER(event, sim_wall_timer, expiry);
    timer->wall_time = GYRE_FOREVER;
    eventfd_write(timer->fd, 1);
    gyre__sim_poll_real_fds();
}

static void schedule_expiry(sim_wall_timer *timer) {
    int64_t delay = gyre__get_remaining_time(timer->wall_time, gyre__sim_get_time(CLOCK_REALTIME));
    gyre__sim_event_schedule(&timer->expiry, timer->wall_time == GYRE_FOREVER
                                                 ? GYRE_FOREVER
                                                 : gyre_time_after(gyre__sim.now, delay));
}

static int open_timer() {
    if (gyre__sim_should_inject_emfile()) return -EMFILE;
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) return -errno;
    sim_wall_timer *timer = gyre__sim_check_allocation(malloc(sizeof *timer));
    *timer = (sim_wall_timer){.fd = fd, .wall_time = GYRE_FOREVER, .expiry.callback = on_expiry};
    gyre__list_append(&timers, &timer->node);
    return fd;
}

static int set_timer(int fd, int64_t wall_time) {
    sim_wall_timer *timer = find_timer(fd);
    eventfd_t expiry_count = 0;
    eventfd_read(fd, &expiry_count);
    timer->wall_time = wall_time;
    schedule_expiry(timer);
    return 0;
}

static void free_timer(sim_wall_timer *timer) {
    close(timer->fd);
    free(timer);
}

static int close_timer(int fd) {
    sim_wall_timer *timer = find_timer(fd);
    gyre__sim_event_cancel(&timer->expiry);
    gyre__list_remove(&timer->node);
    free_timer(timer);
    return 0;
}

static void step_clock(const char *function, int64_t change) {
    int64_t wall_time = 0;
    if (ckd_add(&wall_time, gyre__sim_get_time(CLOCK_REALTIME), change) || wall_time < 0 ||
        wall_time > MAX_WALL_TIME)
        gyre_sim_fail("%s: the change is %" PRId64 "; expected a resulting time from 1970 to 2200",
                      function, change);
    wall_offset += change;
    GYRE__LIST_EACH (node, &timers) schedule_expiry(GYRE__CONTAINER(node, sim_wall_timer, node));
}

void gyre_sim_step_wall_clock(int64_t change) {
    gyre__sim_require_run(__func__);
    step_clock(__func__, change);
    gyre_sim_note("the wall clock steps by %g s", gyre__sim_to_seconds(change));
}

void gyre_sim_suspend(int64_t duration) {
    gyre__sim_require_run(__func__);
    if (duration < 0)
        gyre_sim_fail("%s: duration is %" PRId64 "; expected a value >= 0", __func__, duration);
    step_clock(__func__, duration);
    suspended_time = GYRE__MIN(gyre_time_after(suspended_time, duration), MAX_WALL_TIME);
    gyre_sim_note("the system is suspended for %g s", gyre__sim_to_seconds(duration));
}

void gyre__sim_install_wall_clock(gyre__os_table *system) {
    system->open_wall_timer = open_timer;
    system->set_wall_timer = set_timer;
    system->close_wall_timer = close_timer;
}

void gyre__sim_reset_wall_clock() {
    for (gyre__list *node = nullptr; (node = gyre__list_pop(&timers));)
        free_timer(GYRE__CONTAINER(node, sim_wall_timer, node));
    wall_offset = INITIAL_OFFSET;
    suspended_time = 0;
}
