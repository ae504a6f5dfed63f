#include "fuzz.h"

#include "proxy/tunnel.h"

static int set_up_channel(gyre_channel *channel, void *proxy) {
    gyre__tunnel_request request = {.proxy = proxy};
    int error = gyre_address_parse(&request.target, "target.test:80", nullptr);
    if (!error) error = gyre_promise_new(gyre_channel_loop(channel), &request.promise);
    if (!error) error = gyre__tunnel_add_handler(channel, &request);
    gyre_promise_release(request.promise);
    return error;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    const char *url = fuzz_read_byte(&input) % 2 ? "socks5://a:b@proxy" : "http://a:b@proxy";
    gyre_proxy *proxy = nullptr;
    fuzz_assert(!gyre_proxy_new(&(gyre_proxy_options){.url = url}, &proxy), "the URL is valid");
    fuzz_splits((gyre_test_options){.setup = set_up_channel, .arg = proxy, .join_reads = true},
                input);
    gyre_proxy_free(proxy);
    return 0;
}
