/* Fetches URLs concurrently with libcurl on a loop: `libcurl_fetch URL...`. Prints the status and
 * body size of each as it completes, and exits with 1 if a transfer fails. */
#include "libcurl/adapter.h"
#include "support/check.h"

#include <gyre/gyre.h>
#include <stdio.h>

enum { STALL_TIMEOUT_SECONDS = 60, MAX_HOST_CONNECTIONS = 16 };

typedef struct {
    gyre_loop *loop;
    int pending_count;
    bool has_failed;
} fetch_state;

static size_t discard_body(char *, size_t, size_t size, void *) {
    return size;
}

static void on_done(void *arg, CURL *transfer, CURLcode result) {
    fetch_state *self = arg;
    char *url = nullptr;
    long status = 0;
    curl_off_t size = 0;
    curl_easy_getinfo(transfer, CURLINFO_PRIVATE, &url);
    curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(transfer, CURLINFO_SIZE_DOWNLOAD_T, &size);
    if (result)
        (void)fprintf(stderr, "%s: %s\n", url, curl_easy_strerror(result));
    else
        printf("%s: %ld, %" CURL_FORMAT_CURL_OFF_T " bytes\n", url, status, size);
    self->has_failed |= result != CURLE_OK;
    curl_easy_cleanup(transfer);
    if (!--self->pending_count) gyre_loop_shutdown(self->loop, 0, GYRE_SECONDS(1), nullptr);
}

static void start_transfer(CURLM *multi, char *url) {
    CURL *transfer = curl_easy_init();
    if (!transfer) exit_with_error(1, "out of memory");
    curl_easy_setopt(transfer, CURLOPT_URL, url);
    curl_easy_setopt(transfer, CURLOPT_PRIVATE, url);
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, discard_body);
    curl_easy_setopt(transfer, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(transfer, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(transfer, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(transfer, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_SECONDS);
    CURLMcode code = curl_multi_add_handle(multi, transfer);
    if (code) exit_with_error(1, "cannot fetch %s: %s", url, curl_multi_strerror(code));
}

int main(int argc, char **argv) {
    if (argc < 2 || argv[1][0] == '-') exit_with_error(2, "usage: libcurl_fetch URL...");
    if (curl_global_init(CURL_GLOBAL_DEFAULT)) exit_with_error(1, "cannot initialize libcurl");
    fetch_state self = {.pending_count = argc - 1};
    libcurl_adapter adapter;
    exit_on_error(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &self.loop),
                  "create a loop");
    libcurl_adapter_init(&adapter, self.loop, on_done, &self);
    curl_multi_setopt(adapter.multi, CURLMOPT_MAX_HOST_CONNECTIONS, (long)MAX_HOST_CONNECTIONS);
    for (int i = 1; i < argc; i++) start_transfer(adapter.multi, argv[i]);
    exit_on_error(gyre_loop_run(self.loop), "run the loop");

    libcurl_adapter_destroy(&adapter);
    exit_on_error(gyre_loop_free(self.loop), "free the loop");
    curl_global_cleanup();
    return self.has_failed;
}
