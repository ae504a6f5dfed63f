#include "commands.h"

#include "reply.h"

#include <gyre/loop.h>
#include <stdckdint.h>
#include <stdio.h>
#include <strings.h>

enum { MS_PER_SECOND = 1000, MAX_QUOTED_SIZE = 128 };

#define REPLY_NO_MEMORY "-OOM command not allowed when memory has run out\r\n"

/* Returns the "%.*s" precision that quotes at most `limit` bytes of `argument` in an error
 * reply. */
static int get_quoted_size(kv_slice argument, size_t limit) {
    return (int)(argument.size < limit ? argument.size : limit);
}

/* parse_integer and parse_expiry write an error reply before they return false. */
static bool parse_integer(gyre_context *client, kv_slice argument, int64_t *value) {
    if (slice_to_integer(argument, value)) return true;
    reply_error(client, "value is not an integer or out of range");
    return false;
}

typedef struct ttl_argument {
    kv_slice amount;
    int64_t unit_ms;
} ttl_argument;

static bool parse_expiry(gyre_context *client, const kv_store *store, ttl_argument ttl,
                         int64_t min_amount, const char *command, int64_t *expiry) {
    int64_t amount;
    if (!parse_integer(client, ttl.amount, &amount)) return false;
    if (amount >= min_amount && !ckd_mul(expiry, amount, ttl.unit_ms) &&
        !ckd_add(expiry, *expiry, store_get_time(store)))
        return true;
    reply_error(client, "invalid expire time in '%s' command", command);
    return false;
}

static void run_get(gyre_context *client, kv_store *store, kv_request *request) {
    const kv_entry *entry = store_find(store, request_next_argument(request));
    if (entry)
        reply_bulk(client, entry_get_value(entry));
    else
        reply_encoded(client, REPLY_NULL);
}

typedef struct set_options {
    bool if_absent, if_present;
    ttl_argument ttl; /* unit_ms is 0 if there is no TTL. */
} set_options;

static bool parse_set_options(kv_request *request, set_options *options) {
    while (request->remaining_count) {
        kv_slice argument = request_next_argument(request);
        int64_t unit_ms = slice_matches_keyword(argument, "ex")
                              ? MS_PER_SECOND
                              : slice_matches_keyword(argument, "px");
        if (slice_matches_keyword(argument, "nx"))
            options->if_absent = true;
        else if (slice_matches_keyword(argument, "xx"))
            options->if_present = true;
        else if (unit_ms && request->remaining_count &&
                 (!options->ttl.unit_ms || options->ttl.unit_ms == unit_ms))
            options->ttl = (ttl_argument){request_next_argument(request), unit_ms};
        else
            return false;
    }
    return !(options->if_absent && options->if_present);
}

static void run_set(gyre_context *client, kv_store *store, kv_request *request) {
    kv_slice key = request_next_argument(request);
    kv_slice value = request_next_argument(request);
    set_options options = {};
    if (!parse_set_options(request, &options)) {
        reply_error(client, "syntax error");
        return;
    }
    int64_t expiry = NO_EXPIRY_TIME;
    if (options.ttl.unit_ms && !parse_expiry(client, store, options.ttl, 1, "set", &expiry)) return;

    if ((options.if_absent && store_find(store, key)) ||
        (options.if_present && !store_find(store, key)))
        reply_encoded(client, REPLY_NULL);
    else if (store_set(store, key, value, expiry))
        reply_encoded(client, REPLY_OK);
    else
        reply_encoded(client, REPLY_NO_MEMORY);
}

static void run_incr(gyre_context *client, kv_store *store, kv_request *request) {
    kv_slice key = request_next_argument(request);
    const kv_entry *entry = store_find(store, key);
    int64_t value = 0;
    if (entry && !parse_integer(client, entry_get_value(entry), &value)) return;

    char digits[MAX_INTEGER_SIZE];
    int64_t expiry = entry ? store_get_expiry(store, entry) : NO_EXPIRY_TIME;
    if (value == INT64_MAX)
        reply_error(client, "increment or decrement would overflow");
    else if (store_set(store, key, format_integer(value + 1, digits + MAX_INTEGER_SIZE), expiry))
        reply_integer(client, value + 1);
    else
        reply_encoded(client, REPLY_NO_MEMORY);
}

static void run_del(gyre_context *client, kv_store *store, kv_request *request) {
    int64_t removed_count = 0;
    while (request->remaining_count) {
        kv_entry *entry = store_find(store, request_next_argument(request));
        if (!entry) continue;
        store_remove(store, entry);
        removed_count++;
    }
    reply_integer(client, removed_count);
}

static void run_expire(gyre_context *client, kv_store *store, kv_request *request) {
    kv_slice key = request_next_argument(request);
    ttl_argument ttl = {request_next_argument(request), MS_PER_SECOND};
    int64_t expiry;
    if (!parse_expiry(client, store, ttl, INT64_MIN, "expire", &expiry)) return;

    kv_entry *entry = store_find(store, key);
    if (!entry) {
        reply_integer(client, 0);
    } else if (expiry <= store_get_time(store)) {
        store_remove(store, entry);
        reply_integer(client, 1);
    } else if (store_set_expiry(store, entry, expiry)) {
        reply_integer(client, 1);
    } else {
        reply_encoded(client, REPLY_NO_MEMORY);
    }
}

static void run_ttl(gyre_context *client, kv_store *store, kv_request *request) {
    enum { TTL_NO_EXPIRY = -1, TTL_NO_KEY = -2 };
    const kv_entry *entry = store_find(store, request_next_argument(request));
    if (!entry || store_get_expiry(store, entry) == NO_EXPIRY_TIME) {
        reply_integer(client, entry ? TTL_NO_EXPIRY : TTL_NO_KEY);
        return;
    }
    int64_t remaining_ms = store_get_expiry(store, entry) - store_get_time(store);
    reply_integer(client, remaining_ms / MS_PER_SECOND +
                              (remaining_ms % MS_PER_SECOND >= MS_PER_SECOND / 2));
}

static void run_dbsize(gyre_context *client, kv_store *store, kv_request *) {
    reply_integer(client, (int64_t)store_get_key_count(store));
}

static void run_echo(gyre_context *client, kv_store *, kv_request *request) {
    reply_bulk(client, request_next_argument(request));
}

static void run_ping(gyre_context *client, kv_store *store, kv_request *request) {
    if (request->remaining_count)
        run_echo(client, store, request);
    else
        reply_encoded(client, "+PONG\r\n");
}

static void run_quit(gyre_context *client, kv_store *, kv_request *) {
    reply_encoded(client, REPLY_OK);
    gyre_channel_close(gyre_context_channel(client));
}

/* COMMAND: redis-cli requests the command documentation, and accepts an empty reply. */
static void run_command_docs(gyre_context *client, kv_store *, kv_request *) {
    reply_encoded(client, REPLY_EMPTY_ARRAY);
}

/* CONFIG GET: redis-benchmark requests the persistence settings. */
static void run_config(gyre_context *client, kv_store *, kv_request *request) {
    kv_slice subcommand = request_next_argument(request);
    if (!slice_matches_keyword(subcommand, "get")) {
        reply_error(client, "unknown subcommand '%.*s'. Try CONFIG HELP.",
                    get_quoted_size(subcommand, MAX_QUOTED_SIZE), subcommand.bytes);
        return;
    }
    bool save = false;
    bool append_only = false;
    while (request->remaining_count) {
        kv_slice name = request_next_argument(request);
        save |= slice_matches_keyword(name, "save");
        append_only |= slice_matches_keyword(name, "appendonly");
    }
    reply_array(client, 2 * ((size_t)save + append_only));
    if (save) reply_encoded(client, "$4\r\nsave\r\n$0\r\n\r\n");
    if (append_only) reply_encoded(client, "$10\r\nappendonly\r\n$2\r\nno\r\n");
}

/* Prevents cross-protocol scripting: a web page can make a browser send an HTTP request to this
 * port, and the lines of its body would run as commands. */
static bool is_http_request(kv_slice name) {
    return slice_matches_keyword(name, "post") ||
           (name.size == 5 && strncasecmp(name.bytes, "host:", 5) == 0);
}

static void reject_unknown_command(gyre_context *client, kv_slice name, kv_request *request) {
    if (is_http_request(name)) {
        gyre_channel_close(gyre_context_channel(client));
        return;
    }
    char arguments[MAX_QUOTED_SIZE + sizeof "'' "] = "";
    for (size_t length = 0; request->remaining_count && length < MAX_QUOTED_SIZE;
         length = strlen(arguments)) {
        kv_slice argument = request_next_argument(request);
        (void)snprintf(arguments + length, sizeof arguments - length, "'%.*s' ",
                       get_quoted_size(argument, MAX_QUOTED_SIZE - length), argument.bytes);
    }
    reply_error(client, "unknown command '%.*s', with args beginning with: %s",
                get_quoted_size(name, MAX_QUOTED_SIZE), name.bytes, arguments);
}

/* Searched linearly, so the most frequent commands come first. */
static const struct command {
    const char *name;
    size_t min_arguments, max_arguments;
    void (*run)(gyre_context *client, kv_store *store, kv_request *request);
} commands[] = {
    {"get", 1, 1, run_get},
    {"set", 2, SIZE_MAX, run_set},
    {"incr", 1, 1, run_incr},
    {"del", 1, SIZE_MAX, run_del},
    {"expire", 2, 2, run_expire},
    {"ttl", 1, 1, run_ttl},
    {"ping", 0, 1, run_ping},
    {"echo", 1, 1, run_echo},
    {"dbsize", 0, 0, run_dbsize},
    {"quit", 0, SIZE_MAX, run_quit},
    {"command", 0, SIZE_MAX, run_command_docs},
    {"config", 1, SIZE_MAX, run_config},
    {},
};

void run_command(gyre_context *client, kv_store *store, kv_request *request) {
    kv_slice name = request_next_argument(request);
    const struct command *command = commands;
    while (command->name && !slice_matches_keyword(name, command->name)) command++;

    if (!command->name) {
        reject_unknown_command(client, name, request);
    } else if (request->remaining_count < command->min_arguments ||
               request->remaining_count > command->max_arguments) {
        reply_error(client, "wrong number of arguments for '%s' command", command->name);
    } else {
        store_lock(store, gyre_loop_now(gyre_context_loop(client)));
        command->run(client, store, request);
        store_unlock(store);
    }
}
