#include "dns/search.h"

#include "dns/answer.h"
#include "dns/query.h"
#include <gyre/deadline.h>
#include <gyre/future.h>
#include <gyre/services.h>
#include <string.h>
#include <time.h>

/* Some servers drop AAAA queries, so a name without an A record waits a limited time for that
 * answer: briefly after NXDOMAIN, which covers every type, and otherwise long enough for a
 * retransmission. The reverse is unsafe, since other servers answer AAAA with NXDOMAIN (RFC 4074).
 */
static constexpr int64_t AAAA_TIMEOUT_AFTER_NXDOMAIN = GYRE_MS(50);
enum { AAAA_TIMEOUT_FACTOR = 2 };

enum { IPV6, IPV4, FAMILY_COUNT };

/* A failed search reports the error with the highest rank, as glibc does. */
typedef enum { NXDOMAIN_RANK = 1, FAILURE_RANK, NODATA_RANK, HOST_FIRST_RANK } error_rank;

typedef struct {
    gyre_promise *promise; /* may be null; shared by both for GYRE_ADDRESS_ANY */
    gyre__dns_query query; /* for the current name */
    error_rank rank;
    int error;
} family_state;

struct gyre__dns_search {
    gyre__ares_driver *driver;
    family_state families[FAMILY_COUNT];
    gyre__dns_name_iterator names;
    gyre_deadline aaaa_deadline;
    bool is_first_name, is_last_name;
    enum { SERVER_SOURCE, LOCAL_SOURCE, LOOPBACK_SOURCE } source; /* of the addresses */
    bool is_advancing;
    char host[GYRE_ADDRESS_TEXT_SIZE], name[GYRE_ADDRESS_TEXT_SIZE + 1];
};

static family_state *get_other_family(gyre__dns_search *self, const family_state *family) {
    return &self->families[family == self->families];
}

static bool has_pending_lookup(const family_state *family) {
    return family->promise &&
           gyre_future_status(gyre_promise_future(family->promise)) == GYRE_EPENDING;
}

static bool is_complete(const family_state *family) {
    return family->query.state > GYRE__DNS_PENDING;
}

/* Whether the family's query has a negative answer, which allows trying the next name. */
static bool is_negative(const family_state *family) {
    return is_complete(family) && family->query.state != GYRE__DNS_FOUND &&
           family->query.state != GYRE__DNS_ABORTED;
}

static bool is_final_name(const gyre__dns_search *self) {
    for (const family_state *family = self->families; family < self->families + FAMILY_COUNT;
         family++)
        if (is_complete(family) && !is_negative(family)) return true;
    return self->is_last_name;
}

static void record_error(const gyre__dns_search *self, family_state *family) {
    gyre__dns_query_state state = family->query.state;
    error_rank rank = self->is_first_name && self->names.is_host_first ? HOST_FIRST_RANK
                      : state == GYRE__DNS_NODATA                      ? NODATA_RANK
                      : state == GYRE__DNS_NXDOMAIN                    ? NXDOMAIN_RANK
                                                                       : FAILURE_RANK;
    if (rank <= family->rank) return;
    family->rank = rank;
    family->error = family->query.error;
}

/* For a family whose query of the final name is complete and has no address. */
static int get_error(gyre__dns_search *self, family_state *family) {
    const gyre__dns_query *other = &get_other_family(self, family)->query;
    if (!is_negative(family) || other->state == GYRE__DNS_FOUND) return family->query.error;
    if (other->state == GYRE__DNS_ABORTED) return other->error;
    record_error(self, family);
    return family->error;
}

/* Returns false if the families of `promise` have no address so far. */
static bool deliver_addresses(gyre__dns_search *self, gyre_promise *promise) {
    gyre__dns_record_set *results[FAMILY_COUNT] = {};
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        if (self->families[i].promise == promise) results[i] = self->families[i].query.result;
    if (!results[IPV6] && !results[IPV4]) return false;
    gyre__dns_deliver_answer(promise, gyre_loop_buffers(self->driver->loop),
                             &self->driver->rank_cache, results, FAMILY_COUNT);
    return true;
}

static void complete_lookup_if_ready(gyre__dns_search *self, family_state *family) {
    family_state *other = get_other_family(self, family);
    bool needs_other = other->promise == family->promise;
    if (!has_pending_lookup(family) || !is_complete(family) || (needs_other && !is_complete(other)))
        return;
    if (!is_final_name(self) || deliver_addresses(self, family->promise)) return;
    int error = get_error(self, family);
    if (needs_other && error == GYRE_EHOSTNOTFOUND) error = get_error(self, other);
    gyre_promise_fail(family->promise, error);
}

static void select_next_name(gyre__dns_search *self) {
    gyre_deadline_stop(&self->aaaa_deadline);
    for (size_t i = 0; i < FAMILY_COUNT; i++) gyre__dns_query_reset(&self->families[i].query);
    gyre__dns_get_next_name(&self->names, self->name);
    gyre__dns_name_iterator lookahead = self->names;
    self->is_last_name = !gyre__dns_get_next_name(&lookahead, (char[sizeof self->name]){});
}

/* Requires negative answers for both families. As in glibc, REFUSED skips the remaining domains. */
static void skip_name(gyre__dns_search *self) {
    bool is_refused = !(self->is_first_name && self->names.is_host_first);
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        record_error(self, &self->families[i]);
        is_refused &= self->families[i].query.state == GYRE__DNS_REFUSED;
    }
    self->is_first_name = false;
    if (is_refused) self->names.remaining_domains = "";
    if (is_refused && !self->names.is_host_pending)
        self->is_last_name = true;
    else
        select_next_name(self);
}

static void start_aaaa_deadline(gyre__dns_search *self) {
    bool is_nxdomain = self->families[IPV4].query.state == GYRE__DNS_NXDOMAIN;
    int64_t timeout = is_nxdomain
                          ? AAAA_TIMEOUT_AFTER_NXDOMAIN
                          : AAAA_TIMEOUT_FACTOR * gyre__dns_get_query_timeout(self->driver->dns);
    if (!gyre_deadline_is_active(&self->aaaa_deadline))
        gyre_deadline_start(&self->aaaa_deadline, timeout);
}

/* Returns true if the state changed, so that another step is needed. */
static bool run_search_step(gyre__dns_search *self) {
    family_state *ipv6 = &self->families[IPV6], *ipv4 = &self->families[IPV4];
    complete_lookup_if_ready(self, ipv6);
    complete_lookup_if_ready(self, ipv4);
    if (!has_pending_lookup(ipv6) && !has_pending_lookup(ipv4)) return false;
    bool is_final = is_final_name(self);
    for (family_state *family = self->families; family < self->families + FAMILY_COUNT; family++) {
        bool decides_name = !is_final && is_negative(get_other_family(self, family));
        if (family->query.state != GYRE__DNS_UNSENT ||
            !(has_pending_lookup(family) || decides_name))
            continue;
        if (self->source == LOCAL_SOURCE)
            gyre__dns_query_resolve_locally(&family->query, self->host);
        else if (self->source == LOOPBACK_SOURCE)
            gyre__dns_query_resolve_to_loopback(&family->query);
        else
            gyre__dns_query_send(&family->query, self->name);
        return true;
    }
    if (is_final || !is_negative(ipv4)) return false;
    if (!is_negative(ipv6)) {
        start_aaaa_deadline(self);
        return false;
    }
    skip_name(self);
    return true;
}

/* A query can complete inside a step. The outer call then processes the result. */
static void advance_search(void *arg) {
    gyre__dns_search *self = arg;
    if (self->is_advancing) return;
    self->is_advancing = true;
    while (run_search_step(self)) {
    }
    self->is_advancing = false;
}

static void on_aaaa_deadline(void *arg, int status) {
    gyre__dns_search *self = arg;
    if (status || is_final_name(self)) return;
    gyre__dns_query *query = &self->families[IPV6].query;
    gyre__dns_query_reset(query);
    query->state = self->families[IPV4].query.state;
    query->error = self->families[IPV4].query.error;
    advance_search(self);
    gyre__ares_driver_cancel_if_failed(self->driver);
}

/* Returns false only if `host` is neither an IP address nor in /etc/hosts. */
static bool may_be_local(gyre__dns_search *self) {
    const char *host = self->host;
    return strchr(host, ':') || !host[strspn(host, "0123456789.")] ||
           gyre__dns_hosts_file_may_contain(&self->driver->hosts_file, "/etc/hosts", host,
                                            time(nullptr));
}

/* RFC 6761, section 6.3. */
static bool is_localhost_name(const char *host) {
    constexpr size_t LABEL_LENGTH = sizeof "localhost" - 1;
    size_t length = strlen(host);
    if (length && host[length - 1] == '.') length--;
    if (length < LABEL_LENGTH) return false;
    const char *label = host + length - LABEL_LENGTH;
    return strncasecmp(label, "localhost", LABEL_LENGTH) == 0 &&
           (label == host || label[-1] == '.');
}

static void fail_query(gyre__dns_query *query, int error) {
    query->state = error == GYRE_EHOSTNOTFOUND ? GYRE__DNS_NODATA : GYRE__DNS_ABORTED;
    query->error = error;
}

/* Returns 0 if `host` is local, GYRE_EHOSTNOTFOUND if it is not, or the error of /etc/hosts. Fails
 * the query of each requested family that has no local address. An entry in /etc/hosts overrides
 * DNS for both families, even if the entry has only one. */
static int find_local_name(gyre__dns_search *self) {
    int result = GYRE_EHOSTNOTFOUND;
    for (family_state *family = self->families; family < self->families + FAMILY_COUNT; family++) {
        if (!family->promise) continue;
        int error = gyre__dns_query_find_local(&family->query, self->host);
        if (error) fail_query(&family->query, error);
        if (result && error != GYRE_EHOSTNOTFOUND) result = error;
    }
    for (family_state *family = self->families; family < self->families + FAMILY_COUNT; family++)
        if (result == GYRE_EHOSTNOTFOUND && !family->promise)
            result = gyre__dns_query_find_local(&family->query, self->host);
    return result;
}

/* Returns true if no name server is needed. */
static bool select_local_name(gyre__dns_search *self) {
    int error = may_be_local(self) ? find_local_name(self) : GYRE_EHOSTNOTFOUND;
    if (!error)
        self->source = LOCAL_SOURCE;
    else if (is_localhost_name(self->host))
        self->source = LOOPBACK_SOURCE;
    for (size_t i = 0; error && i < FAMILY_COUNT; i++) {
        gyre__dns_query_reset(&self->families[i].query);
        if (error != GYRE_EHOSTNOTFOUND && self->source == SERVER_SOURCE)
            fail_query(&self->families[i].query, error);
    }
    self->is_last_name = error != GYRE_EHOSTNOTFOUND || self->source != SERVER_SOURCE;
    return self->is_last_name;
}

static gyre__dns_search *create_search(gyre__ares_driver *driver, const char *host) {
    gyre__dns_search *self =
        gyre_buffer_pool_allocate(gyre_loop_buffers(driver->loop), sizeof *self);
    if (!self) return nullptr;
    *self = (gyre__dns_search){.driver = driver, .is_first_name = true};
    memcpy(self->host, host, strlen(host) + 1);
    self->names = gyre__dns_iterate_names(&driver->search_list, self->host);
    gyre_deadline_init_on_loop(&self->aaaa_deadline, driver->loop, on_aaaa_deadline, self);
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        self->families[i].query = (gyre__dns_query){.driver = driver,
                                                    .type = i == IPV6 ? ns_t_aaaa : ns_t_a,
                                                    .on_completed = advance_search,
                                                    .arg = self};
    return self;
}

int gyre__dns_search_add_lookup(gyre__ares_driver *driver, const char *host,
                                gyre_address_kind family, gyre_promise *promise,
                                gyre__dns_search **search) {
    bool needs_ipv6 = family != GYRE_ADDRESS_IPV4, needs_ipv4 = family != GYRE_ADDRESS_IPV6;
    gyre__dns_search *self = driver->shareable_search;
    bool is_shared = self && strcmp(self->host, host) == 0 &&
                     !(needs_ipv6 && self->families[IPV6].promise) &&
                     !(needs_ipv4 && self->families[IPV4].promise);
    if (!is_shared && !(self = create_search(driver, host))) return -ENOMEM;
    if (needs_ipv6) self->families[IPV6].promise = promise;
    if (needs_ipv4) self->families[IPV4].promise = promise;
    driver->shareable_search = nullptr;
    if (!is_shared && !select_local_name(self)) {
        select_next_name(self);
        driver->shareable_search = self;
    }
    *search = self;
    advance_search(self);
    gyre__ares_driver_cancel_if_failed(driver);
    return 0;
}

void gyre__dns_search_expire(gyre__dns_search *search, gyre_promise *promise) {
    if (!deliver_addresses(search, promise)) gyre_promise_fail(promise, GYRE_EDNS);
}

void gyre__dns_search_remove_lookup(gyre__dns_search *search, gyre_promise *promise) {
    family_state *families = search->families;
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        if (families[i].promise == promise) families[i].promise = nullptr;
    if (families[IPV6].promise || families[IPV4].promise) return;
    gyre__ares_driver *driver = search->driver;
    if (driver->shareable_search == search) driver->shareable_search = nullptr;
    gyre_deadline_stop(&search->aaaa_deadline);
    for (size_t i = 0; i < FAMILY_COUNT; i++) gyre__dns_query_reset(&families[i].query);
    gyre_buffer_pool_free(gyre_loop_buffers(driver->loop), search, sizeof *search);
}
