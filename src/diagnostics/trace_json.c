#include "diagnostics/trace_json.h"

#include "diagnostics/escape.h"
#include <inttypes.h>
#include <unistd.h>

static constexpr int MAX_PROBE_COUNT = 16;

/* A symbol lookup reads an ELF file, and a trace repeats a few functions. The cache is a hash table
 * with linear probing, which overwrites an entry after MAX_PROBE_COUNT probes. */
static const gyre__symbol *find_cached_symbol(gyre__trace_json *json, uintptr_t address) {
    size_t index =
        (size_t)(address * UINT64_C(0x9e3779b97f4a7c15) >> 32) % GYRE__SYMBOL_CACHE_CAPACITY;
    for (int probe_count = 0; json->cache[index].address != address; probe_count++) {
        if (json->cache[index].address && probe_count < MAX_PROBE_COUNT) {
            index = (index + 1) % GYRE__SYMBOL_CACHE_CAPACITY;
            continue;
        }
        json->cache[index].address = address;
        gyre__symbol_find(address, &json->cache[index].symbol);
    }
    return &json->cache[index].symbol;
}

/* `value` must not be longer than the longest string of a gyre__symbol. */
static void print_string(const gyre__trace_json *json, const char *prefix, const char *value) {
    char escaped[GYRE__ESCAPED_SIZE(sizeof((gyre__symbol *)0)->location)];
    (void)fprintf(json->file, "%s\"%s\"", prefix, gyre__escape_string(value, escaped));
}

/* Prints `time` in microseconds. Avoids %f, whose decimal point depends on the locale. */
static void print_time(const gyre__trace_json *json, const char *key, int64_t time) {
    uint64_t magnitude = time < 0 ? -(uint64_t)time : (uint64_t)time;
    (void)fprintf(json->file, ",\"%s\":%s%" PRIu64 ".%03" PRIu64, key, time < 0 ? "-" : "",
                  magnitude / 1000, magnitude % 1000);
}

static void begin_event(const gyre__trace_json *json, const char *separator, char phase) {
    (void)fprintf(json->file, "%s\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%zu", separator, phase,
                  json->pid, json->loop_count);
}

void gyre__trace_json_begin(gyre__trace_json *json) {
    json->pid = getpid();
    (void)fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", json->file);
}

void gyre__trace_json_begin_loop(gyre__trace_json *json, const gyre_loop *loop,
                                 uint64_t overwritten_count) {
    json->loop_count++;
    begin_event(json, json->loop_count > 1 ? "," : "", 'M');
    print_string(json, ",\"name\":\"thread_name\",\"args\":{\"name\":", gyre_loop_name(loop));
    (void)fprintf(json->file, ",\"overwritten\":%" PRIu64 "}}", overwritten_count);
}

void gyre__trace_json_write_span(gyre__trace_json *json, const gyre__span *span) {
    const gyre__symbol *symbol =
        span->function ? find_cached_symbol(json, span->function) : nullptr;
    const char *kind = gyre__span_kind_get_name(span->kind), *label = span->label.text;
    begin_event(json, ",", span->end == GYRE_FOREVER ? 'B' : 'X');
    print_string(json, ",\"cat\":", kind);
    print_string(json, ",\"name\":",
                 symbol     ? gyre__symbol_get_label(symbol)
                 : label[0] ? label
                            : kind);
    print_time(json, "ts", span->start);
    if (span->end != GYRE_FOREVER) print_time(json, "dur", span->end - span->start);
    if (symbol) {
        print_string(json, ",\"args\":{\"place\":", symbol->location);
        if (label[0]) print_string(json, ",\"label\":", label);
        (void)fputc('}', json->file);
    }
    (void)fputc('}', json->file);
}

void gyre__trace_json_end(gyre__trace_json *json) {
    (void)fputs("\n]}\n", json->file);
}
