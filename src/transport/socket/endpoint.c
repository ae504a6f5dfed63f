#include "transport/socket/endpoint.h"

#include "base/os.h"
#include <netinet/in.h>

enum { PERMISSION_BITS = 0777 };

void gyre__endpoint_validate(gyre__validator *validator, const gyre__endpoint_options *options) {
    if (options->bind.file_mode > PERMISSION_BITS)
        gyre__validator_fail(validator, "file_mode is %#o; expected a value up to %#o",
                             options->bind.file_mode, (unsigned)PERMISSION_BITS);
    if (!options->address && (options->bind.file_mode || options->bind.ipv6_only))
        gyre__validator_fail(validator, "%s is set, and address is NULL; expected an address",
                             options->bind.file_mode ? "file_mode" : "ipv6_only");
}

/* Ignoring either option would admit clients that the caller means to exclude. */
static int parse_address(const gyre__endpoint_options *options, gyre_address *address) {
    int error = gyre__parse_address_option(options->loop, options->function, "address",
                                           options->address, address);
    if (error) return error;
    gyre__validator validator = {.function = options->function};
    gyre_address_kind kind = gyre_address_get_kind(address);
    if (options->bind.file_mode && !gyre__address_has_file(address))
        gyre__validator_fail(&validator,
                             "file_mode is set, and address is \"%.120s\"; expected a Unix socket "
                             "in the file system",
                             options->address);
    if (options->bind.ipv6_only && kind != GYRE_ADDRESS_IPV6 && kind != GYRE_ADDRESS_ANY)
        gyre__validator_fail(&validator,
                             "ipv6_only is set, and address is \"%.120s\"; expected an IPv6 "
                             "address or only a port",
                             options->address);
    return gyre__validator_report(&validator, options->loop);
}

static int take_inherited_socket(const gyre__endpoint_options *options,
                                 const gyre_channel_options *channel_options) {
    int fd = options->inherited->fd;
    gyre__validator validator = {.function = options->function};
    /* The option cannot be set after the bind. */
    if (options->bind.ipv6_only && gyre__socket_get_option(fd, IPPROTO_IPV6, IPV6_V6ONLY) != 1)
        gyre__validator_fail(&validator,
                             "ipv6_only is set, but the old process's socket for \"%.120s\" "
                             "accepts IPv4; expected a restart without a handover",
                             options->address);
    int error = gyre__validator_report(&validator, options->loop);
    if (!error) error = gyre__socket_adopt(fd, options->bind.type, channel_options);
    if (error) return error;
    options->inherited->fd = -1;
    return fd;
}

int gyre__endpoint_open(const gyre__endpoint_options *options,
                        const gyre_channel_options *channel_options, gyre__socket_file *file) {
    gyre_address address;
    int error = parse_address(options, &address);
    if (error) return error;
    bool is_inherited = options->inherited && options->inherited->fd >= 0;
    int fd = is_inherited ? take_inherited_socket(options, channel_options)
                          : gyre__socket_bind(&address, options->bind, channel_options);
    if (fd < 0) return fd;
    atomic_store(&file->keep_count, (unsigned)is_inherited + (unsigned)options->keep_file);
    /* A simulated socket has no file. */
    if (!gyre__address_has_file(&address) || gyre__os != &gyre__linux) return fd;
    gyre__socket_file_init(file, &address, is_inherited ? &options->inherited->file_id : nullptr);
    /* If the handover fails, the old process's clients must still be able to connect. */
    if (is_inherited) {
        file->deferred_mode = options->bind.file_mode;
        return fd;
    }
    /* The bind has applied the umask to `file_mode`. */
    error = options->bind.file_mode ? gyre__socket_file_set_mode(file, options->bind.file_mode) : 0;
    if (error) gyre__endpoint_close(fd, file);
    return error ? error : fd;
}

void gyre__endpoint_close(int fd, const gyre__socket_file *file) {
    gyre__socket_file_remove(file);
    gyre__os->close(fd);
}
