/* The C library's getaddrinfo and getnameinfo, on a pool. The calling thread fills in a job, a
 * thread of the pool reads it, and the future's first listener frees it. That listener cannot run
 * during the job, since a job that has started cannot be cancelled. */
#include "dns/resolver.h"
#include <gyre/future.h>
#include <gyre/pool.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *host, *service; /* in `text`, or null */
    struct addrinfo hints;
    bool has_hints;
    char text[];
} address_job;

typedef struct {
    gyre_address address;
    int flags;
} name_job;

typedef struct {
    gyre_dns_name_info info; /* first, so that its address is that of the allocation */
    char host[NI_MAXHOST], service[NI_MAXSERV];
} name_result;

static int convert_error(int status) {
    switch (status) {
    case 0:
        return 0;
    case EAI_NONAME:
    case EAI_NODATA:
    case EAI_ADDRFAMILY:
        return GYRE_EHOSTNOTFOUND;
    case EAI_SERVICE:
        return -ENOENT;
    case EAI_BADFLAGS:
        return -EINVAL;
    case EAI_FAMILY:
        return -EAFNOSUPPORT;
    case EAI_SOCKTYPE:
        return -ESOCKTNOSUPPORT;
    case EAI_MEMORY:
        return -ENOMEM;
    case EAI_SYSTEM:
        return errno ? -errno : GYRE_EDNS;
    default:
        return GYRE_EDNS;
    }
}

static void free_job(void *job, gyre_future *) {
    free(job);
}

/* Takes ownership of `job`. */
static int submit_job(gyre_pool *pool, gyre_loop *loop, gyre_call_fn fn, void *job,
                      gyre_future **found) {
    gyre_future *future = nullptr;
    int error = gyre_pool_submit(pool, loop, fn, job, &future);
    if (error) {
        free(job);
        return error;
    }
    gyre_future_listen(future, free_job, job); /* The first listener cannot fail. */
    *found = future;
    return 0;
}

static void free_address_info(void *list) {
    freeaddrinfo(list);
}

static int run_getaddrinfo(void *arg, gyre_value *result) {
    const address_job *job = arg;
    struct addrinfo *list = nullptr;
    int error = convert_error(
        getaddrinfo(job->host, job->service, job->has_hints ? &job->hints : nullptr, &list));
    if (!error) *result = (gyre_value){list, free_address_info};
    return error;
}

int gyre_dns_call_getaddrinfo(gyre_pool *pool, gyre_loop *loop, const char *host,
                              const char *service, const struct addrinfo *hints,
                              gyre_future **found) {
    if (!pool || (!host && !service)) return -EINVAL;
    size_t host_size = host ? strlen(host) + 1 : 0,
           service_size = service ? strlen(service) + 1 : 0;
    address_job *job = calloc(1, sizeof *job + host_size + service_size);
    if (!job) return -ENOMEM;
    if (host) job->host = memcpy(job->text, host, host_size);
    if (service) job->service = memcpy(job->text + host_size, service, service_size);
    if (hints) job->hints = *hints;
    job->has_hints = hints != nullptr;
    return submit_job(pool, loop, run_getaddrinfo, job, found);
}

static int run_getnameinfo(void *arg, gyre_value *result) {
    const name_job *job = arg;
    name_result *names = malloc(sizeof *names);
    if (!names) return -ENOMEM;
    names->info = (gyre_dns_name_info){names->host, names->service};
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(&job->address, &size);
    int error = convert_error(getnameinfo(name, size, names->host, sizeof names->host,
                                          names->service, sizeof names->service, job->flags));
    if (error)
        free(names);
    else
        *result = (gyre_value){names, free};
    return error;
}

int gyre_dns_call_getnameinfo(gyre_pool *pool, gyre_loop *loop, const gyre_address *address,
                              int flags, gyre_future **found) {
    if (!pool || !gyre__dns_is_ip_address(address)) return -EINVAL;
    name_job *job = malloc(sizeof *job);
    if (!job) return -ENOMEM;
    *job = (name_job){*address, flags};
    return submit_job(pool, loop, run_getnameinfo, job, found);
}
