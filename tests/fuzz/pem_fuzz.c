#include "fuzz.h"

#include <gyre/tls.h>

static void count_line(void *line_count, gyre_log_level, const char *) {
    ++*(int *)line_count;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    char *text = strndup((const char *)bytes, size);
    fuzz_assert(text, "strndup succeeds");
    int line_count = 0;
    gyre_tls *tls = nullptr;
    gyre_tls_options options = {.identity.certificate_pem = text,
                                .logger = {count_line, &line_count}};
    int error = gyre_tls_server_new(&options, &tls);
    fuzz_assert(line_count == (error != 0),
                "an error logs exactly one line, and a success logs none");
    gyre_tls_release(tls);
    free(text);
    return 0;
}
