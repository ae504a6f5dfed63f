/* gyre_future_new_delayed. */
#include <gyre/combine.h>
#include <gyre/schedule.h>

static int return_success(void *, gyre_value *) {
    return 0;
}

int gyre_future_new_delayed(gyre_loop *loop, int64_t delay, gyre_future **future) {
    return gyre_loop_schedule(loop, delay, return_success, nullptr, future);
}
