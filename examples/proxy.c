/* A TCP proxy: `proxy --to example.com:80`. With --certificate it terminates TLS.
 * gyre_channel_forward relays the data, with back-pressure and half-close in both directions. */
#include "support/check.h"
#include "support/server.h"

#include <gyre/dns.h>
#include <gyre/tls.h>

static gyre_client_options destination;
static gyre_tls *tls;

static int set_up_pipeline(gyre_channel *client, void *) {
    int error = tls ? gyre_tls_add(client, tls, nullptr) : 0;
    return error ? error : gyre_channel_forward(client, &destination, nullptr);
}

int main(int argc, char **argv) {
    gyre_tls_options tls_options = {.logger = fatal_logger};
    gyre_tls_identity *identity = &tls_options.identity;
    const flag extra_flags[] = {
        {"--to", "HOST:PORT or unix:PATH to forward to", .text = &destination.address},
        {"--certificate", "PEM file, to accept TLS", .text = &identity->certificate_file},
        {"--key", "PEM file (default: the certificate's)", .text = &identity->key_file},
        {},
    };
    server_flags flags = parse_server_flags(argc, argv, "Forwards each connection.", extra_flags);
    parse_address("--to", destination.address);
    if (identity->certificate_file || identity->key_file)
        exit_on_error(gyre_tls_server_new(&tls_options, &tls), "load the certificate");
    gyre_dns *dns;
    exit_on_error(gyre_dns_new(nullptr, &dns), "create a resolver");
    destination.resolver = gyre_dns_resolver(dns);

    int status =
        run_server(create_group(&flags), &flags, &(gyre_channel_options){.setup = set_up_pipeline});
    gyre_dns_free(dns);
    gyre_tls_release(tls);
    return status;
}
