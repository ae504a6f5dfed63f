#include "os/process/result.h"

#include <gyre/promise.h>

gyre__process_result *gyre__process_result_new(gyre_buffer_pool *pool) {
    gyre__process_result *result = gyre_buffer_pool_allocate(pool, sizeof *result);
    if (result)
        *result =
            (gyre__process_result){.values = {.output = "", .error_output = ""}, .pool = pool};
    return result;
}

static void destroy_result(void *value) {
    gyre__process_result *result = value;
    if (!result) return;
    gyre_buffer_release(result->output);
    gyre_buffer_release(result->error_output);
    gyre_buffer_pool_free(result->pool, result, sizeof *result);
}

void gyre_process_result_free(gyre_process_result *result) {
    destroy_result(result);
}

void gyre__process_result_deliver(gyre__process_result *result, int error, gyre_promise *promise) {
    if (error) {
        destroy_result(result);
        gyre_promise_fail(promise, error);
    } else {
        gyre_promise_succeed(promise, result, destroy_result);
    }
}
