#include "dns/query.h"

#include "dns/response.h"
#include "util/compiler.h"
#include <arpa/inet.h>
#include <gyre/services.h>
#include <netdb.h>
#include <search.h>
#include <string.h>

/* Each request takes one of the 65,536 query ids, and c-ares spins if no id is free. */
enum { MAX_REQUEST_COUNT = 49152 };
enum { MAX_RESEND_COUNT = 4 };
enum { MAX_NAME_SIZE = GYRE_ADDRESS_TEXT_SIZE + 1 };

/* A call of c-ares, with its retransmission and failover. c-ares cannot cancel a single call, so
 * the request lives until its callback, even if no query remains. */
typedef struct {
    gyre__dns_question question; /* first, so that the tree's key is the request */
    gyre__ares_driver *driver;
    gyre__list queries;
    gyre__dns_time send_time;
    int resend_count;
    bool is_shareable; /* it is in the driver's `shareable_requests` */
    char name[MAX_NAME_SIZE];
} dns_request;

typedef struct {
    gyre__dns_query_state state;
    int error;
    gyre__dns_record_set *records; /* may be null */
} query_outcome;

static query_outcome get_answer_outcome(gyre__dns_record_set *records) {
    if (records->record_count) return (query_outcome){GYRE__DNS_FOUND, 0, records};
    return (query_outcome){records->is_nxdomain ? GYRE__DNS_NXDOMAIN : GYRE__DNS_NODATA,
                           GYRE_EHOSTNOTFOUND, records};
}

static query_outcome get_failure_outcome(const gyre__ares_driver *driver, int status) {
    /* Older c-ares gives SERVFAIL and REFUSED the status of an unreachable server. */
    if (status == ARES_ECONNREFUSED && driver->has_received_refusal) status = ARES_EREFUSED;
    switch (status) {
    case ARES_ENOTFOUND:
    case ARES_EBADNAME:
        return (query_outcome){.state = GYRE__DNS_NXDOMAIN, .error = GYRE_EHOSTNOTFOUND};
    case ARES_SUCCESS:
    case ARES_ENODATA:
        return (query_outcome){.state = GYRE__DNS_NODATA, .error = GYRE_EHOSTNOTFOUND};
    case ARES_EREFUSED:
    case ARES_ENOTIMP:
    case ARES_EFORMERR:
    case ARES_ETIMEOUT:
        return (query_outcome){.state = GYRE__DNS_REFUSED, .error = GYRE_EDNS};
    case ARES_ENOMEM:
        return (query_outcome){.state = GYRE__DNS_ABORTED, .error = -ENOMEM};
    case ARES_ESERVFAIL:
    case ARES_ECONNREFUSED:
        if (!driver->system_error)
            return (query_outcome){.state = GYRE__DNS_SERVFAIL, .error = GYRE_EDNS};
        [[fallthrough]];
    default:
        return (query_outcome){.state = GYRE__DNS_ABORTED,
                               .error = driver->system_error ? driver->system_error : GYRE_EDNS};
    }
}

static void complete_query(gyre__dns_query *query, query_outcome outcome) {
    query->state = outcome.state;
    query->error = outcome.error;
    if (!outcome.error) query->result = gyre__dns_record_set_retain(outcome.records);
    query->on_completed(query->arg);
}

static void stop_sharing(dns_request *request) {
    if (request->is_shareable)
        tdelete(request, &request->driver->shareable_requests, gyre__dns_compare_questions);
    request->is_shareable = false;
}

/* Releases `outcome.records`. A query's callback may reset the other queries, and send new ones. */
static void complete_request(dns_request *request, query_outcome outcome) {
    stop_sharing(request);
    request->driver->request_count--;
    for (gyre__list *link; (link = gyre__list_pop(&request->queries));)
        complete_query(GYRE__CONTAINER(link, gyre__dns_query, link), outcome);
    gyre__dns_record_set_release(outcome.records);
    gyre_buffer_pool_free(gyre_loop_buffers(request->driver->loop), request, sizeof *request);
}

static void attach_query(dns_request *request, gyre__dns_query *query) {
    query->state = GYRE__DNS_PENDING;
    gyre__list_append(&request->queries, &query->link);
}

/* Returns null after failing `query`. */
static dns_request *create_request(gyre__dns_query *query) {
    gyre__ares_driver *driver = query->driver;
    bool is_full = driver->request_count >= MAX_REQUEST_COUNT;
    dns_request *request =
        is_full ? nullptr
                : gyre_buffer_pool_allocate(gyre_loop_buffers(driver->loop), sizeof *request);
    if (!request) {
        complete_query(query, (query_outcome){.state = GYRE__DNS_ABORTED,
                                              .error = is_full ? GYRE_EQUEUEFULL : -ENOMEM});
        return nullptr;
    }
    *request = (dns_request){.question = {request->name, query->type}, .driver = driver};
    gyre__list_init(&request->queries);
    attach_query(request, query);
    driver->request_count++;
    return request;
}

/* Older c-ares expires requests after every read, although their answers may be waiting on another
 * socket or later in a TCP stream, and it gives a TCP request only one round. After a stall of the
 * loop, such a timeout is not the server's fault. */
static bool should_resend(const dns_request *request, int timeout_count) {
    return (request->driver->is_reading || timeout_count < GYRE__DNS_ROUND_COUNT) &&
           request->resend_count < MAX_RESEND_COUNT && !gyre__list_is_empty(&request->queries);
}

static void send_request(dns_request *request);

static void on_response(void *arg, int status, int timeout_count, unsigned char *packet, int size) {
    dns_request *request = arg;
    if (status == ARES_ETIMEOUT && should_resend(request, timeout_count)) {
        request->resend_count++;
        send_request(request);
        return;
    }
    gyre__dns_record_set *records = nullptr;
    if (packet && (!status || status == ARES_ENODATA || status == ARES_ENOTFOUND)) {
        int error =
            gyre__dns_parse_response(packet, (size_t)size, request->question.type, &records);
        if (error) status = error == -ENOMEM ? ARES_ENOMEM : ARES_EBADRESP;
    }
    if (records)
        gyre__dns_cache_store(&request->driver->dns->cache, request->question, records,
                              request->send_time);
    complete_request(request, records ? get_answer_outcome(records)
                                      : get_failure_outcome(request->driver, status));
}

static void send_request(dns_request *request) {
    gyre__ares_driver *driver = request->driver;
    request->send_time = gyre__dns_get_time(driver->loop);
    driver->has_received_refusal = false; /* The flag refers to an earlier request. */
    ares_query(driver->channel, request->name, ns_c_in, (int)request->question.type, on_response,
               request);
}

/* A request is shared only during its first round. Later retransmissions are so far apart that a
 * new lookup could time out before the next, although the server has recovered. */
static dns_request *find_shareable_request(gyre__ares_driver *driver, gyre__dns_question question,
                                           gyre__dns_time now) {
    dns_request **node =
        (dns_request **)tfind(&question, &driver->shareable_requests, gyre__dns_compare_questions);
    if (!node) return nullptr;
    if (now.loop_time - (*node)->send_time.loop_time < gyre__dns_get_query_timeout(driver->dns))
        return *node;
    stop_sharing(*node);
    return nullptr;
}

/* tolower depends on the locale. */
static void copy_in_lower_case(char *destination, const char *source) {
    do *destination++ = (char)(*source >= 'A' && *source <= 'Z' ? *source - 'A' + 'a' : *source);
    while (*source++);
}

void gyre__dns_query_send(gyre__dns_query *query, const char *name) {
    gyre__ares_driver *driver = query->driver;
    char key[MAX_NAME_SIZE] = {};
    copy_in_lower_case(key, name);
    gyre__dns_question question = {key, query->type};
    gyre__dns_time now = gyre__dns_get_time(driver->loop);
    gyre__dns_record_set *records = gyre__dns_cache_find(&driver->dns->cache, question, now);
    if (records) {
        complete_query(query, get_answer_outcome(records));
        gyre__dns_record_set_release(records);
        return;
    }
    dns_request *request = find_shareable_request(driver, question, now);
    if (request) {
        attach_query(request, query);
        return;
    }
    request = create_request(query);
    if (!request) return;
    memcpy(request->name, key, sizeof key);
    request->is_shareable =
        tsearch(request, &driver->shareable_requests, gyre__dns_compare_questions) != nullptr;
    send_request(request);
}

static int get_family(ns_type type) {
    return type == ns_t_a ? AF_INET : AF_INET6;
}

/* Returns the number of addresses of `type`. With a null `addresses` it only counts them. */
static size_t copy_local_addresses(const struct ares_addrinfo *result, ns_type type,
                                   uint8_t *addresses) {
    size_t count = 0, size = gyre__dns_get_address_size(type);
    size_t offset = type == ns_t_a ? offsetof(struct sockaddr_in, sin_addr)
                                   : offsetof(struct sockaddr_in6, sin6_addr);
    for (const struct ares_addrinfo_node *node = result->nodes; node; node = node->ai_next) {
        if (node->ai_family != get_family(type)) continue;
        if (addresses) memcpy(addresses + count * size, (char *)node->ai_addr + offset, size);
        count++;
    }
    return count;
}

static void on_local_result(void *arg, int status, int, struct ares_addrinfo *result) {
    dns_request *request = arg;
    ns_type type = request->question.type;
    gyre__dns_record_set *records = nullptr;
    if (!status) {
        const char *name = result->cnames ? result->cnames->name : nullptr;
        records = gyre__dns_record_set_new(type, copy_local_addresses(result, type, nullptr),
                                           name ? name : request->name);
        if (records) copy_local_addresses(result, type, records->addresses);
    }
    if (result) ares_freeaddrinfo(result);
    complete_request(request,
                     records ? get_answer_outcome(records)
                             : get_failure_outcome(request->driver, status ? status : ARES_ENOMEM));
}

void gyre__dns_query_resolve_locally(gyre__dns_query *query, const char *host) {
    dns_request *request = create_request(query);
    if (!request) return;
    memcpy(request->name, host, strlen(host) + 1);
    struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT | ARES_AI_CANONNAME,
                                        .ai_family = get_family(query->type)};
    ares_getaddrinfo(query->driver->channel, host, nullptr, &hints, on_local_result, request);
}

void gyre__dns_query_resolve_to_loopback(gyre__dns_query *query) {
    const in_addr_t ipv4_loopback = htonl(INADDR_LOOPBACK);
    gyre__dns_record_set *records = gyre__dns_record_set_new(query->type, 1, "localhost");
    if (records)
        memcpy(records->addresses,
               query->type == ns_t_a ? (const void *)&ipv4_loopback : &in6addr_loopback,
               gyre__dns_get_address_size(query->type));
    complete_query(query, records ? get_answer_outcome(records)
                                  : get_failure_outcome(query->driver, ARES_ENOMEM));
    gyre__dns_record_set_release(records);
}

void gyre__dns_query_reset(gyre__dns_query *query) {
    if (gyre__list_is_linked(&query->link)) gyre__list_remove(&query->link);
    gyre__dns_record_set_release(query->result);
    *query = (gyre__dns_query){.driver = query->driver,
                               .type = query->type,
                               .on_completed = query->on_completed,
                               .arg = query->arg};
}

int gyre__dns_query_find_local(const gyre__dns_query *query, const char *host) {
    int family = get_family(query->type);
    if (inet_pton(family, host, &(struct in6_addr){}) == 1) return 0;
    struct hostent *entry = nullptr;
    errno = 0;
    int status = ares_gethostbyname_file(query->driver->channel, host, family, &entry);
    if (!status) ares_free_hostent(entry);
    if (status == ARES_ENOMEM) return -ENOMEM;
    if (status == ARES_EFILE && errno != ENOENT) return errno ? -errno : -EIO;
    return status ? GYRE_EHOSTNOTFOUND : 0;
}
