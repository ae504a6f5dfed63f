/* Formats the access log. The request's part of a line is formatted from its head, and the rest
 * when the exchange finishes. */
#include "util/validator.h"
#include "web/middleware/log_writer.h"
#include <fcntl.h>
#include <gyre/address.h>
#include <gyre/loop.h>
#include <gyre/wall_timer.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The sizes at which escaped text is truncated. A line fits in PIPE_BUF. */
enum { MAX_HOST_SIZE = 128, MAX_METHOD_SIZE = 32, MAX_TARGET_SIZE = 2560, MAX_FIELD_SIZE = 512 };
enum { MAX_LINE_SIZE = 4096, MAX_ERROR_NAME_SIZE = 40 };

/* nginx's status for a request that ended without a response. */
static constexpr int NO_RESPONSE_STATUS = 499;

typedef struct {
    gyre__web_log_writer *writer;
    bool omits_query;
} access_log;

typedef struct {
    const access_log *log;
    char *text; /* the line without the status and size, which belong at `status_offset` */
    size_t size, status_offset;
    int64_t start_time;
} log_entry;

/* The `append` functions return the new end. This one appends at most `max_size` + 7 bytes, all of
 * them printable ASCII, so that a client cannot forge a line, a column or a terminal sequence. */
static char *append_escaped(char *end, gyre_http_text text, size_t max_size) {
    if (!text.size) return stpcpy(end, "-");
    const char *limit = end + max_size;
    for (size_t i = 0; i < text.size; i++) {
        if (end >= limit) return stpcpy(end, "...");
        uint8_t byte = (uint8_t)text.data[i];
        if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\') {
            *end++ = (char)byte;
        } else {
            end = stpcpy(end, "\\x");
            *end++ = "0123456789ABCDEF"[byte >> 4];
            *end++ = "0123456789ABCDEF"[byte & 15];
        }
    }
    return end;
}

static char *append_number(char *end, uint64_t number, size_t min_digits) {
    char digits[20];
    size_t count = 0;
    for (; number || count < min_digits; number /= 10) digits[count++] = (char)('0' + number % 10);
    while (count) *end++ = digits[--count];
    return end;
}

static char *append_url(char *end, const access_log *log, gyre_http_text url, size_t max_size) {
    const char *query = log->omits_query && url.size ? memchr(url.data, '?', url.size) : nullptr;
    if (query) url.size = (size_t)(query - url.data);
    return append_escaped(end, url, max_size);
}

static char *append_time(char *end) {
    static thread_local time_t cached_second = -1;
    static thread_local char cached_text[64];
    time_t second = gyre_get_wall_time() / GYRE_SECONDS(1);
    struct tm parts;
    if (second != cached_second && gmtime_r(&second, &parts)) {
        /* Not strftime, whose month names depend on the locale. */
        (void)snprintf(cached_text, sizeof cached_text, "%02d/%.3s/%d:%02d:%02d:%02d +0000",
                       parts.tm_mday,
                       &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * (size_t)parts.tm_mon],
                       parts.tm_year + 1900, parts.tm_hour, parts.tm_min, parts.tm_sec);
        cached_second = second;
    }
    return stpcpy(end, cached_text);
}

/* Appends the columns before the request line. */
static char *append_client(char *end, gyre_channel *channel) {
    gyre_address address;
    char host[GYRE_ADDRESS_TEXT_SIZE] = "";
    if (!gyre_channel_peer_address(channel, &address)) gyre_address_host(&address, host);
    /* The client chooses the name of its Unix socket, and this column has no quotes. */
    for (char *space = host; (space = strchr(space, ' '));) *space = '?';
    end = append_escaped(end, (gyre_http_text)GYRE_HTTP_TEXT(host), MAX_HOST_SIZE);
    return stpcpy(append_time(stpcpy(end, " - - [")), "] ");
}

static char *append_request_line(char *end, const access_log *log,
                                 const gyre_http_message *request) {
    end = append_escaped(stpcpy(end, "\""), request->method, MAX_METHOD_SIZE);
    end = append_url(stpcpy(end, " "), log, request->target, MAX_TARGET_SIZE);
    return stpcpy(end, request->major_version == 2 ? " HTTP/2.0\" "
                       : request->minor_version    ? " HTTP/1.1\" "
                                                   : " HTTP/1.0\" ");
}

static char *append_fields(char *end, const access_log *log, gyre_http_fields fields) {
    end = append_url(stpcpy(end, " \""), log, gyre_http_find(fields, "referer"), MAX_FIELD_SIZE);
    end =
        append_escaped(stpcpy(end, "\" \""), gyre_http_find(fields, "user-agent"), MAX_FIELD_SIZE);
    return stpcpy(end, "\" ");
}

static void write_entry(const log_entry *entry, int status, uint64_t size, int64_t duration,
                        int error) {
    char line[MAX_LINE_SIZE];
    char *end = mempcpy(line, entry->text, entry->status_offset);
    end = append_number(end, (uint64_t)(status ? status : NO_RESPONSE_STATUS), 1);
    end = append_number(stpcpy(end, " "), size, 1);
    end = mempcpy(end, entry->text + entry->status_offset, entry->size - entry->status_offset);
    uint64_t milliseconds = (uint64_t)(duration / GYRE_MS(1));
    end = append_number(end, milliseconds / 1000, 1);
    end = append_number(stpcpy(end, "."), milliseconds % 1000, 3);
    const char *name = error ? gyre_errname(error) : "";
    end =
        append_escaped(stpcpy(end, " "), (gyre_http_text)GYRE_HTTP_TEXT(name), MAX_ERROR_NAME_SIZE);
    *end++ = '\n';
    gyre__web_log_writer_append(entry->log->writer, line, (size_t)(end - line));
}

static void finish_entry(gyre_http_filter_context *context, int error) {
    const log_entry *entry = gyre_http_filter_get_state(context);
    const gyre_http_exchange *exchange = gyre_http_filter_get_exchange(context);
    gyre_loop *loop = gyre_channel_loop(gyre_http_exchange_channel(exchange));
    if (!entry->text) return;
    write_entry(entry, gyre_http_get_status(exchange), gyre_http_get_sent_size(exchange),
                gyre_loop_now(loop) - entry->start_time, error);
    gyre_buffer_pool_free(gyre_loop_buffers(loop), entry->text, entry->size);
}

static void start_entry(void *arg, gyre_http_exchange *exchange, const gyre_http_message *request) {
    static const gyre_http_filter filter = {.state_size = sizeof(log_entry),
                                            .finished = finish_entry};
    const access_log *log = arg;
    gyre_channel *channel = gyre_http_exchange_channel(exchange);
    gyre_loop *loop = gyre_channel_loop(channel);
    char text[MAX_LINE_SIZE];
    char *status_position = append_request_line(append_client(text, channel), log, request);
    size_t size = (size_t)(append_fields(status_position, log, request->fields) - text);

    gyre_http_filter_context *context;
    char *copy = gyre_http_add_filter(exchange, &filter, &context)
                     ? nullptr
                     : gyre_buffer_pool_allocate(gyre_loop_buffers(loop), size);
    if (copy)
        *(log_entry *)gyre_http_filter_get_state(context) =
            (log_entry){.log = log,
                        .text = memcpy(copy, text, size),
                        .size = size,
                        .status_offset = (size_t)(status_position - text),
                        .start_time = gyre_loop_now(loop)};
    else
        gyre__web_log_writer_append(log->writer, nullptr, 0);
    gyre_web_continue(exchange);
}

static void log_rejection(void *log, gyre_channel *channel, int status, int error) {
    char text[MAX_LINE_SIZE];
    char *status_position = stpcpy(append_client(text, channel), "\"-\" ");
    char *end = append_fields(status_position, log, (gyre_http_fields){});
    write_entry(&(log_entry){.log = log,
                             .text = text,
                             .size = (size_t)(end - text),
                             .status_offset = (size_t)(status_position - text)},
                status, 0, 0, error);
}

static void free_log(void *arg) {
    access_log *log = arg;
    gyre__web_log_writer_free(log->writer);
    free(log);
}

int gyre_web_use_access_log_sized(gyre_web_router *router, const char *scope,
                                  const gyre_web_access_log_options *options, size_t size) {
    gyre__validator validator = {.function = "gyre_web_use_access_log"};
    gyre_web_access_log_options copy;
    gyre__copy_options(&validator, &copy, sizeof copy, options, size);
    GYRE__RESOLVE_OPTION(&validator, &copy, buffer_size, 4 << 20, 16 << 10, 1 << 30);
    GYRE__RESOLVE_TIMEOUT(&validator, &copy, close_timeout, GYRE_SECONDS(5));
    if (!copy.fd) copy.fd = 1;
    int flags = fcntl(copy.fd, F_GETFL);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
        gyre__validator_fail(&validator, "fd is %d; expected a descriptor that is open for writing",
                             copy.fd);
    gyre_logger logger = gyre_web_router_get_logger(router);
    if (gyre__validator_report_to_logger(&validator, logger, "gyre"))
        return gyre_web_router_fail(router, -EINVAL);
    access_log *log = malloc(sizeof *log);
    int error = log ? gyre__web_log_writer_new(&copy, logger, &log->writer) : -ENOMEM;
    if (error) {
        free(log);
        return gyre_web_router_fail(router, error);
    }
    log->omits_query = copy.omits_query;
    return gyre_web_router_use(
        router, scope,
        &(gyre_web_middleware){
            .head = start_entry, .arg = log, .destroy = free_log, .rejected = log_rejection});
}
