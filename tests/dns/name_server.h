/* A name server on loopback that answers from a table when the test calls serve_queries. */
#pragma once

#include "support/plain_socket.h"
#include "support/socket_pair.h"
#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <resolv.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* Each answer is a list of addresses separated by spaces, which may be empty, or else NXDOMAIN,
 * SERVFAIL, REFUSED or DROP. An item `>name` is a CNAME record, whose target owns the later items.
 * A PTR query gets the names in `ipv4_answer`. A name that begins with `*` matches any prefix. A
 * table ends with a null name; other names get NXDOMAIN. */
typedef struct {
    const char *name, *ipv4_answer, *ipv6_answer;
} name_record;

typedef struct {
    const name_record *records;
    plain_socket udp;
    int listener_fd, connection_fd;
    bool truncates_udp;
    uint32_t ttl, cname_ttl;
    const char *soa_zone; /* if set, each response has an SOA record */
    uint32_t soa_ttl, soa_minimum;
    int query_count, response_count;
} name_server;

static inline name_server open_name_server() {
    for (;;) {
        name_server server = {
            .udp = open_plain_socket("127.0.0.1:0", SOCK_DGRAM), .connection_fd = -1, .ttl = 5};
        server.listener_fd = bind_plain_socket(&server.udp.address, SOCK_STREAM);
        if (server.listener_fd >= 0 && listen(server.listener_fd, 1) == 0) return server;
        close(server.listener_fd);
        close(server.udp.fd);
    }
}

static inline void close_name_server(const name_server *server) {
    close(server->udp.fd);
    close(server->listener_fd);
    if (server->connection_fd >= 0) close(server->connection_fd);
}

static inline bool matches_name(const char *pattern, const char *name) {
    if (*pattern != '*') return strcasecmp(pattern, name) == 0;
    size_t length = strlen(name), suffix_length = strlen(pattern + 1);
    return length >= suffix_length && strcasecmp(pattern + 1, name + length - suffix_length) == 0;
}

static inline const char *find_answer(const name_server *server, const char *name, int type) {
    for (const name_record *record = server->records; record && record->name; record++)
        if (matches_name(record->name, name))
            return type == ns_t_aaaa ? record->ipv6_answer : record->ipv4_answer;
    return "NXDOMAIN";
}

/* The append functions return the new end. */

static inline uint8_t *append_uint(uint8_t *end, size_t value, int width) {
    while (width--) *end++ = (uint8_t)(value >> 8 * width);
    return end;
}

static inline uint8_t *append_name(uint8_t *end, const char *name) {
    int size = dn_comp(name, end, NS_MAXCDNAME, nullptr, nullptr);
    assert_true(size > 0);
    return end + size;
}

/* Appends all of a record but its owner. `text` is an address or a name. */
static inline uint8_t *append_record(uint8_t *end, uint8_t type, uint32_t ttl, const char *text) {
    uint8_t *data = end + NS_RRFIXEDSZ, *data_end = nullptr;
    if (type == ns_t_a || type == ns_t_aaaa) {
        assert_int_equal(inet_pton(type == ns_t_a ? AF_INET : AF_INET6, text, data), 1);
        data_end = data + (type == ns_t_a ? NS_INADDRSZ : NS_IN6ADDRSZ);
    } else {
        data_end = append_name(data, text);
    }
    end = append_uint(append_uint(append_uint(end, type, 2), ns_c_in, 2), ttl, 4);
    append_uint(end, (size_t)(data_end - data), 2);
    return data_end;
}

static inline uint8_t *append_answers(const name_server *server, uint8_t *packet, uint8_t *end,
                                      uint8_t type, const char *list) {
    char item[NS_MAXCDNAME];
    for (size_t owner_offset = NS_HFIXEDSZ; *list; packet[7]++) {
        int length = (int)strcspn(list, " ");
        (void)snprintf(item, sizeof item, "%.*s", length, list);
        list += length + (list[length] == ' ');
        end = append_uint(end, NS_CMPRSFLGS << 8 | owner_offset, 2);
        if (*item == '>') owner_offset = (size_t)(end - packet) + NS_RRFIXEDSZ;
        end = *item == '>' ? append_record(end, ns_t_cname, server->cname_ttl, item + 1)
                           : append_record(end, type, server->ttl, item);
    }
    return end;
}

static inline uint8_t *append_authority(const name_server *server, uint8_t *packet, uint8_t *end) {
    if (!server->soa_zone) return end;
    packet[9]++;
    end = append_name(end, server->soa_zone);
    uint8_t *data = end + NS_RRFIXEDSZ;
    end = append_name(append_record(end, ns_t_soa, server->soa_ttl, "ns.test"), "owner.test");
    for (int i = 0; i < 4; i++) end = append_uint(end, 1, 4); /* SERIAL to EXPIRE */
    end = append_uint(end, server->soa_minimum, 4);
    append_uint(data - 2, (size_t)(end - data), 2);
    return end;
}

/* Turns the query in `packet` into its response. Returns the size, or 0 to drop the query. */
static inline size_t build_response(name_server *server, uint8_t *packet, bool is_truncated) {
    char name[NS_MAXDNAME] = "";
    size_t size = NS_HFIXEDSZ;
    for (; packet[size]; size += packet[size] + 1U)
        (void)snprintf(name + strlen(name), NS_MAXLABEL + 2, "%s%.*s", *name ? "." : "",
                       packet[size], packet + size + 1);
    uint8_t type = packet[size + 2];
    size += 1 + NS_QFIXEDSZ;
    const char *answer = find_answer(server, name, type);
    server->query_count++;
    if (strcmp(answer, "DROP") == 0) return 0;
    uint8_t response_code = strcmp(answer, "NXDOMAIN") == 0   ? ns_r_nxdomain
                            : strcmp(answer, "SERVFAIL") == 0 ? ns_r_servfail
                            : strcmp(answer, "REFUSED") == 0  ? ns_r_refused
                                                              : ns_r_noerror;
    packet[2] = is_truncated ? 0x83 : 0x81;
    packet[3] = 0x80 | response_code;
    memset(packet + 6, 0, 6);
    server->response_count++;
    if (is_truncated) return size;
    uint8_t *end = append_answers(server, packet, packet + size, type, response_code ? "" : answer);
    return (size_t)(append_authority(server, packet, end) - packet);
}

static inline void serve_udp_queries(name_server *server) {
    uint8_t packet[NS_PACKETSZ];
    struct sockaddr_in peer;
    while (recvfrom(server->udp.fd, packet, sizeof packet, 0, (struct sockaddr *)&peer,
                    &(socklen_t){sizeof peer}) > 0) {
        size_t size = build_response(server, packet, server->truncates_udp);
        if (size) sendto(server->udp.fd, packet, size, 0, (struct sockaddr *)&peer, sizeof peer);
    }
}

static inline void serve_tcp_queries(name_server *server) {
    uint8_t frame[2 + NS_PACKETSZ];
    int fd = accept4(server->listener_fd, nullptr, nullptr, SOCK_CLOEXEC);
    if (fd >= 0 && server->connection_fd >= 0) close(server->connection_fd);
    if (fd >= 0) server->connection_fd = fd;
    fd = server->connection_fd;
    while (fd >= 0 && is_readable(fd) && recv(fd, frame, 2, MSG_WAITALL) == 2 &&
           recv(fd, frame + 2, frame[1], MSG_WAITALL) > 0) {
        frame[1] = (uint8_t)build_response(server, frame + 2, false);
        if (frame[1]) send(fd, frame, 2U + frame[1], MSG_NOSIGNAL);
    }
}

/* Answers the queries that have arrived, and returns the total number of responses. */
static inline int serve_queries(name_server *server) {
    serve_udp_queries(server);
    serve_tcp_queries(server);
    return server->response_count;
}
