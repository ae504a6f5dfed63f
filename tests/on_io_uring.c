/* Runs a test where io_uring is available, and otherwise exits with CTest's code for a skipped
 * test. */
#include <gyre/gyre.h>
#include <stdio.h>
#include <unistd.h>

enum { SKIPPED = 77 };

int main(int argc, char **argv) {
    gyre_loop *loop = nullptr;
    if (argc < 2) return 2;
    /* gyre_loop_new logs the reason. */
    if (gyre_loop_new(&(gyre_loop_options){.backend = GYRE_BACKEND_IO_URING}, &loop))
        return SKIPPED;
    gyre_loop_free(loop);
    execv(argv[1], argv + 1);
    perror(argv[1]);
    return 1;
}
