/* Responses from memory over HTTP/1.1 and HTTP/2, on libh2o's own event loop. */
#define H2O_USE_LIBUV 0
#include "listen.h"

#include <h2o.h>
#include <signal.h>

static h2o_accept_ctx_t accept_context;
static char bulk_body[1 << 20];

static int on_request(h2o_handler_t *, h2o_req_t *request) {
    static h2o_generator_t generator;
    h2o_iovec_t body = h2o_iovec_init(H2O_STRLIT("Hello, World!"));
    if (h2o_memis(request->path.base, request->path.len, H2O_STRLIT("/bulk")))
        body = h2o_iovec_init(bulk_body, sizeof bulk_body);
    request->res.status = 200;
    request->res.reason = "OK";
    request->res.content_length = body.len;
    h2o_add_header(&request->pool, &request->res.headers, H2O_TOKEN_CONTENT_TYPE, nullptr,
                   H2O_STRLIT("text/plain"));
    h2o_start_response(request, &generator);
    h2o_send(request, &body, 1, H2O_SEND_STATE_FINAL);
    return 0;
}

static void on_accept(h2o_socket_t *listener, const char *error) {
    require_true(!error, error);
    h2o_socket_t *client;
    while ((client = h2o_evloop_socket_accept(listener))) h2o_accept(&accept_context, client);
}

static SSL_CTX *create_tls_context(const char *pem_file) {
    SSL_CTX *tls = check_allocation(SSL_CTX_new(TLS_server_method()));
    require_true(SSL_CTX_use_certificate_chain_file(tls, pem_file) == 1 &&
                     SSL_CTX_use_PrivateKey_file(tls, pem_file, SSL_FILETYPE_PEM) == 1,
                 "cannot load PEM_FILE");
    h2o_ssl_register_alpn_protocols(tls, h2o_http2_alpn_protocols);
    return tls;
}

int main(int argc, char **argv) {
    static h2o_globalconf_t config;
    static h2o_context_t context;
    require_true(argc == 3 || argc == 4, "usage: h2o_http http|http2 [PEM_FILE] PORT");
    require_true(signal(SIGPIPE, SIG_IGN) != SIG_ERR, "cannot ignore SIGPIPE");

    memset(bulk_body, 'x', sizeof bulk_body);
    h2o_config_init(&config);
    config.http2.idle_timeout = 60'000; /* In milliseconds, as long as gyre's. */
    h2o_hostconf_t *host =
        h2o_config_register_host(&config, h2o_iovec_init(H2O_STRLIT("default")), 65535);
    h2o_pathconf_t *path = h2o_config_register_path(host, "/", 0);
    h2o_create_handler(path, sizeof(h2o_handler_t))->on_req = on_request;
    h2o_context_init(&context, h2o_evloop_create(), &config);
    accept_context.ctx = &context;
    accept_context.hosts = config.hosts;
    if (argc == 4) accept_context.ssl_ctx = create_tls_context(argv[2]);

    h2o_socket_t *listener = h2o_evloop_socket_create(
        context.loop, create_listener(argv[argc - 1], 0), H2O_SOCKET_FLAG_DONT_READ);
    h2o_socket_read_start(listener, on_accept);
    for (;;)
        require_true(h2o_evloop_run(context.loop, INT32_MAX) == 0 || errno == EINTR,
                     "h2o_evloop_run failed");
}
