/* A user's program, valid as C and as C++, that computes a value on a loop's thread. */
#include <gyre/gyre.h>
#include <stdio.h>

static void compute_value(void *arg, int status) {
    *(int *)arg = status == 0 && gyre_loop_current() ? 42 : -1;
}

int main() {
    int value = 0;
    gyre_loop *loop;
    if (gyre_loop_new(nullptr, &loop) != 0) return 1;
    int submit_status = gyre_loop_submit(loop, compute_value, &value);
    if (gyre_loop_free(loop) != 0 || submit_status != 0) return 1;
    printf("%d\n", value);
    return 0;
}
