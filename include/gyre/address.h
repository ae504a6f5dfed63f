/** @file
 * Socket addresses and their text form. Any thread may call these functions.
 *
 * | Text | Means |
 * |---|---|
 * | `127.0.0.1:80`, `[::1]:80`, `[fe80::1%eth0]:80` | that IP address |
 * | `example.com:80`, `unix:80` | a name, still to be resolved |
 * | `:80`, `*:80` | all interfaces for a server, and the local machine for a client |
 * | `unix:/run/app.sock`, `unix:@name` | a Unix socket, in the file system or abstract | */
#ifndef GYRE_ADDRESS_H
#define GYRE_ADDRESS_H

#include <gyre/error.h>
#include <stdint.h>
#include <sys/socket.h>

typedef enum gyre_address_kind {
    GYRE_ADDRESS_NONE, /**< A zeroed address. */
    GYRE_ADDRESS_IPV4,
    GYRE_ADDRESS_IPV6,
    GYRE_ADDRESS_UNIX,
    GYRE_ADDRESS_NAME,
    GYRE_ADDRESS_ANY
} gyre_address_kind;

/** An opaque value that may be copied. */
typedef union gyre_address {
    unsigned char private_bytes[264];
    int64_t private_alignment;
} gyre_address;

/** The buffer size that fits the text of any address, including the terminator. */
#define GYRE_ADDRESS_TEXT_SIZE 264

/** Parses `text`, ignoring surrounding whitespace. If `why` is not NULL, it receives a static
 * description of the error, or NULL on success.
 * @return 0; GYRE_EADDRESS. */
GYRE_API int gyre_address_parse(gyre_address *address, const char *text, const char **why);

/** Formats `address` in the syntax of gyre_address_parse. Control characters become `?`. Returns
 * `text`. */
GYRE_API char *gyre_address_format(const gyre_address *address, char text[GYRE_ADDRESS_TEXT_SIZE]);

/** Formats only the host or path, without brackets or port. Returns `text`. */
GYRE_API char *gyre_address_host(const gyre_address *address, char text[GYRE_ADDRESS_TEXT_SIZE]);

/** Returns the kind of `address`. */
GYRE_API gyre_address_kind gyre_address_get_kind(const gyre_address *address);

/** Returns the port, or 0 if the address has none. gyre_address_set_port ignores such an address.
 */
GYRE_API uint16_t gyre_address_port(const gyre_address *address);
GYRE_API void gyre_address_set_port(gyre_address *address, uint16_t port);

/** Copies a socket address. An IPv4 address that is mapped into IPv6 becomes plain IPv4.
 * @return 0; -EAFNOSUPPORT; -EINVAL if `size` does not fit the address family. */
GYRE_API int gyre_address_from_sockaddr(gyre_address *address, const struct sockaddr *sockaddr,
                                        socklen_t size);

/** Returns the socket address, borrowed from `address`, and sets `*size`. Returns NULL unless the
 * kind is IPv4, IPv6 or Unix. */
GYRE_API const struct sockaddr *gyre_address_sockaddr(const gyre_address *address, socklen_t *size);

#endif
