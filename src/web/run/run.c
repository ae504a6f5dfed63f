/* gyre_web_run: gyre_server_run with the pipeline of a web service, and with systemd's
 * notifications. */
#include "util/validator.h"
#include <gyre/group.h>
#include <gyre/http2_server.h>
#include <gyre/http_protocol.h>
#include <gyre/systemd.h>
#include <gyre/web_run.h>
#include <unistd.h>

typedef struct {
    gyre_web_run_options options;
    gyre_http_service service;
    gyre_http2_options http2;
    gyre_server_options server;
    gyre_channel_options channels; /* the caller's */
    size_t handler_size;

    gyre_tls *tls; /* a reference, or null */
    gyre_systemd_notifier *notifier;
} web_run;

static int set_up_pipeline(gyre_channel *channel, void *arg) {
    const web_run *self = arg;
    int error = gyre_pipeline_set_up_sized(channel, &self->channels, self->handler_size);
    if (!error && self->tls) error = gyre_tls_add(channel, self->tls, nullptr);
    return error ? error : gyre_http2_serve_with_options(channel, &self->service, &self->http2);
}

static int prepare_socket(int fd, void *arg) {
    const web_run *self = arg;
    return self->channels.prepare_socket(fd, self->channels.arg);
}

static int prepare_server(void *arg, gyre_group *group, gyre_handover *handover) {
    web_run *self = arg;
    int error = gyre_systemd_notifier_new(
        &(gyre_systemd_options){.group = group, .handover = handover}, &self->notifier);
    if (error || !self->options.prepare) return error;
    return self->options.prepare(self->options.arg, group, handover);
}

/* An old process is draining by now, so a failed notification must not end this one too. */
static int report_readiness(void *arg, gyre_server *server) {
    const web_run *self = arg;
    int error = gyre_systemd_notify_ready(self->notifier);
    if (error)
        gyre_log(self->options.logger, "gyre", GYRE_LOG_WARNING, "cannot notify systemd: %s",
                 gyre_strerror(error));
    if (self->options.ready) return self->options.ready(self->options.arg, server);
    char address[GYRE_ADDRESS_TEXT_SIZE];
    gyre_log(self->options.logger, "gyre", GYRE_LOG_INFO, "listening on %s",
             gyre_address_format(gyre_server_address(server), address));
    return 0;
}

static int load_certificate(web_run *self) {
    const gyre_web_run_options *options = &self->options;
    if (options->tls) self->tls = gyre_tls_retain(options->tls);
    if (!options->certificate_file) return 0;
    const gyre_tls_options tls_options = {
        .identity = {.certificate_file = options->certificate_file, .key_file = options->key_file},
        .protocols = "http/1.1,http/1.0",
        .logger = options->logger};
    return gyre_tls_server_new(&tls_options, &self->tls);
}

static void validate_options(gyre__validator *validator, const web_run *self, bool has_router) {
    if (!has_router && !self->service.request && !self->service.head)
        gyre__validator_fail(validator, "router is NULL, and service has neither request nor head");
    if (self->options.key_file && !self->options.certificate_file)
        gyre__validator_fail(validator, "key_file is set, but certificate_file is NULL");
    if (self->options.tls && self->options.certificate_file)
        gyre__validator_fail(validator, "tls and certificate_file are both set; expected one");
}

/* Validates what each connection would, so that a faulty process replaces no old one. */
static int build_service(web_run *self, gyre_web_router *router) {
    const gyre_logger logger = self->options.logger;
    int error = router ? gyre_web_router_build(router, &self->service) : 0;
    if (error)
        gyre_log(logger, "gyre", GYRE_LOG_ERROR, "cannot build the service: %s",
                 gyre_strerror(error));
    else
        error = gyre_http_validate_service(&self->service, sizeof self->service, logger,
                                           "gyre_web_run");
    return error ? error : gyre_http2_validate_options(&self->http2, logger);
}

static int run_server(web_run *self) {
    gyre_channel_options channels = self->channels;
    channels.setup = set_up_pipeline;
    channels.handler = nullptr;
    channels.prepare_socket = channels.prepare_socket ? prepare_socket : nullptr;
    channels.arg = self;
    return gyre_server_run(&self->server, &channels,
                           &(gyre_run_options){.handover = self->options.handover,
                                               .drain_timeout = self->options.drain_timeout,
                                               .prepare = prepare_server,
                                               .ready = report_readiness,
                                               .arg = self,
                                               .logger = self->options.logger});
}

/* Leaves the caller's group and descriptor as gyre_server_run does after an error. */
static void release_server_options(const gyre_server_options *server) {
    if (server->fd > 0) close(server->fd - 1);
    if (!server->group || gyre_loop_current()) return;
    gyre_group_shutdown(server->group, 0, GYRE_DEFAULT_SHUTDOWN_TIMEOUT, nullptr);
    gyre_future_wait(gyre_group_termination(server->group), GYRE_FOREVER);
}

int gyre_web_run_sized(gyre_web_router *router, const gyre_web_run_options *options,
                       size_t options_size, size_t service_size, size_t http2_size,
                       size_t server_size, size_t channels_size, size_t handler_size) {
    web_run self = {.handler_size = handler_size};
    gyre__validator validator = {.function = "gyre_web_run"};
    gyre__copy_options(&validator, &self.options, sizeof self.options, options, options_size);
    options = &self.options;
    gyre__copy_options(&validator, &self.service, sizeof self.service, options->service,
                       service_size);
    gyre__copy_options(&validator, &self.http2, sizeof self.http2, options->http2, http2_size);
    gyre__copy_options(&validator, &self.server, sizeof self.server, options->server, server_size);
    gyre__copy_options(&validator, &self.channels, sizeof self.channels, options->channels,
                       channels_size);
    if (options->address) self.server.address = options->address;
    if (options->group) self.server.group = options->group;
    validate_options(&validator, &self, router);

    int error = gyre__validator_report_to_logger(&validator, options->logger, "gyre");
    if (!error) error = build_service(&self, router);
    if (!error) error = load_certificate(&self);
    if (error)
        release_server_options(&self.server);
    else
        error = run_server(&self);
    gyre_systemd_notifier_free(self.notifier);
    gyre_tls_release(self.tls);
    gyre_web_router_free(router);
    return error;
}
