#include "executor/loop/thread.h"
#include <gyre/services.h>

int gyre_loop_check_thread(const gyre_loop *loop, const char *function) {
    return gyre__loop_check_thread(loop, function);
}
