/* Prints the back end that a loop with default options gets, and the reason. */
#include <gyre/gyre.h>
#include <stdio.h>

int main() {
    gyre_loop *loop = nullptr;
    const char *reason = nullptr;
    if (gyre_loop_new(nullptr, &loop)) return 1;
    gyre_backend backend = gyre_loop_backend(loop, &reason);
    printf("%s, because %s\n", gyre_backend_name(backend), reason);
    return gyre_loop_free(loop) != 0;
}
