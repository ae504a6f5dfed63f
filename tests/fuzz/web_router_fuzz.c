/* Compares the router with a naive model, which tests every route against the decoded segments.
 *
 * The input is a count, two bytes for each route, two for the prefix of a middleware, one for the
 * method, and the path. A byte of the path above 127 stands for a segment that patterns use. */
#include "fuzz.h"

#include <ctype.h>
#include <gyre/web_router.h>

enum { MAX_ROUTES = 15, MAX_PATH_SIZE = 400 };
enum { LITERAL_COUNT = 5, EMPTY = LITERAL_COUNT - 1, PARAMETER, WILDCARD };

static const char *const METHODS[] = {"GET", "HEAD", "PUT", ""};
static const char *const LITERALS[] = {"a", "b", "x-longer-literal", "y-longer-literal", ""};

typedef struct {
    const char *method;
    int kinds[4], count;
    char text[128];
} model_pattern;

typedef struct {
    char segments[MAX_PATH_SIZE][MAX_PATH_SIZE];
    int count;
} model_path;

static const model_pattern *actual_route;
static bool has_middleware_run;
static char actual_values[4][MAX_PATH_SIZE];

static model_pattern read_pattern(gyre_cursor *input, bool is_prefix) {
    int bits = fuzz_read_byte(input);
    bits |= fuzz_read_byte(input) << 8;
    model_pattern pattern = {.method = is_prefix ? "" : METHODS[bits & 3]};
    char *end = stpcpy(stpcpy(pattern.text, pattern.method), *pattern.method ? " " : "");
    for (int i = 0, count = 1 + (bits >> 2 & 3); i < count; i++) {
        int kind = (bits >> (4 + 3 * i) & 7) % (WILDCARD + 1);
        if (is_prefix && (kind == EMPTY || kind == WILDCARD)) kind = 0;
        pattern.kinds[pattern.count++] = kind;
        end += kind < LITERAL_COUNT ? sprintf(end, "/%s", LITERALS[kind])
                                    : sprintf(end, "/{%d%s}", i, kind == WILDCARD ? "..." : "");
        if (kind == EMPTY || kind == WILDCARD) break;
    }
    return pattern;
}

static void read_path(gyre_cursor *input, char text[static MAX_PATH_SIZE]) {
    char *end = text;
    for (int byte; (byte = fuzz_read_byte(input)) && end < text + MAX_PATH_SIZE - 32;) {
        if (end == text || byte > 127) *end++ = '/';
        if (byte > 127)
            end = stpcpy(end, LITERALS[byte % LITERAL_COUNT]);
        else if (isgraph(byte) && byte != '?' && byte != '#')
            *end++ = (char)byte;
    }
    stpcpy(end, end == text ? "/" : "");
}

/* Returns false if the path must be rejected. */
static bool decode_path(const char *text, model_path *path) {
    for (path->count = 0; *text++ == '/';) {
        char *start = path->segments[path->count++], *end = start;
        for (; *text && *text != '/'; text++) {
            if (*text == '\\') return false;
            *end = *text;
            if (*text == '%') {
                if (!isxdigit(text[1]) || !isxdigit(text[2])) return false;
                *end = (char)strtol((char[]){text[1], text[2], 0}, nullptr, 16);
                if (!*end || *end == '/') return false;
                text += 2;
            }
            end++;
        }
        *end = '\0';
        if (!strcmp(start, ".") || !strcmp(start, "..") || (!*start && *text)) return false;
    }
    return true;
}

static bool matches_path(const model_pattern *pattern, const model_path *path, bool is_prefix) {
    for (int i = 0; i < pattern->count; i++) {
        int kind = pattern->kinds[i];
        if (kind == WILDCARD) return true;
        if (i == path->count) return false;
        if (kind == PARAMETER ? !*path->segments[i]
                              : strcmp(LITERALS[kind], path->segments[i]) != 0)
            return false;
    }
    return is_prefix || pattern->count == path->count;
}

/* Returns a number that is lower for the route that precedes, or -1 for another method. */
static int compute_rank(const model_pattern *pattern, const char *method) {
    int rank = 0;
    for (int i = 0; i < 4; i++)
        rank = 3 * rank + (pattern->kinds[i] > EMPTY ? pattern->kinds[i] - EMPTY : 0);
    if (!strcmp(pattern->method, method)) return 3 * rank;
    if (!strcmp(pattern->method, "GET") && !strcmp(method, "HEAD")) return 3 * rank + 1;
    return *pattern->method ? -1 : 3 * rank + 2;
}

static void record_route(void *pattern, gyre_http_exchange *exchange,
                         const gyre_http_message *request) {
    actual_route = pattern;
    for (int i = 0; i < 4; i++)
        gyre_web_get_parameter(exchange, request, (char[]){(char)('0' + i), 0}, actual_values[i],
                               MAX_PATH_SIZE);
    gyre_http_respond_text(exchange, 200, "");
}

static void record_middleware(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    has_middleware_run = true;
    gyre_web_continue(exchange);
}

static void check_parameters(const model_pattern *route, const model_path *path) {
    for (int i = 0; i < route->count; i++) {
        char expected[MAX_PATH_SIZE] = "", *end = expected;
        if (route->kinds[i] == PARAMETER) stpcpy(expected, path->segments[i]);
        for (int j = i; route->kinds[i] == WILDCARD && j < path->count; j++)
            end = stpcpy(stpcpy(end, j > i ? "/" : ""), path->segments[j]);
        fuzz_assert(!strcmp(expected, actual_values[i]), "a parameter has the model's value");
    }
}

/* Frees `router`, and returns the status. */
static long send_request(gyre_web_router *router, const char *method, const char *path) {
    gyre_http_service service = {};
    gyre_test_channel *test;
    char text[MAX_PATH_SIZE + 64];
    fuzz_assert(!gyre_web_router_build(router, &service), "the router is built");
    fuzz_assert(!gyre_test_channel_new(
                    &(gyre_test_options){.setup = gyre_http_serve, .arg = &service}, &test),
                "the channel is created");
    actual_route = nullptr;
    has_middleware_run = false;
    snprintf(text, sizeof text, "%s %s HTTP/1.1\r\nHost: a\r\n\r\n", method, path);
    gyre_test_channel_feed_text(test, text);
    long status = strtol(gyre_test_channel_output(test, nullptr) + strlen("HTTP/1.1"), nullptr, 10);
    gyre_test_channel_free(test);
    gyre_web_router_free(router);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    gyre_web_router *router;
    fuzz_assert(!gyre_web_router_new(nullptr, &router), "the router is created");
    model_pattern routes[MAX_ROUTES];
    int route_count = 0;
    for (int remaining = fuzz_read_byte(&input) % (MAX_ROUTES + 1); remaining; remaining--) {
        model_pattern *route = &routes[route_count];
        *route = read_pattern(&input, false);
        bool is_duplicate = false;
        for (int i = 0; i < route_count; i++) is_duplicate |= !strcmp(routes[i].text, route->text);
        if (is_duplicate) continue;
        route_count++;
        gyre_web_router_add(router, route->text,
                            &(gyre_web_route){.request = record_route, .arg = route});
    }
    model_pattern prefix = read_pattern(&input, true);
    gyre_web_router_use(router, prefix.text, &(gyre_web_middleware){.head = record_middleware});
    const char *method = METHODS[fuzz_read_byte(&input) % 3];
    char text[MAX_PATH_SIZE];
    read_path(&input, text);
    long status = send_request(router, method, text);

    static model_path path;
    if (!decode_path(text, &path)) {
        fuzz_assert(status == 400 && !actual_route, "an ambiguous path is rejected");
        return 0;
    }
    const model_pattern *expected_route = nullptr;
    bool has_path = false;
    for (int i = 0; i < route_count; i++) {
        if (!matches_path(&routes[i], &path, false)) continue;
        has_path = true;
        int rank = compute_rank(&routes[i], method);
        if (rank >= 0 && (!expected_route || rank < compute_rank(expected_route, method)))
            expected_route = &routes[i];
    }
    fuzz_assert(actual_route == expected_route, "the router selects the model's route");
    fuzz_assert(status == (expected_route ? 200
                           : has_path     ? 405
                                          : 404),
                "the status is the model's");
    fuzz_assert(has_middleware_run == matches_path(&prefix, &path, true),
                "middleware runs for exactly the paths below its prefix");
    if (expected_route) check_parameters(expected_route, &path);
    return 0;
}
