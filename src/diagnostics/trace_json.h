/* Spans in Chrome's trace event format. Each loop is a thread of one process. */
#pragma once

#include "base/symbolizer.h"
#include "executor/instrumentation/span_recorder.h"
#include <stdio.h>

enum { GYRE__SYMBOL_CACHE_CAPACITY = 1024 };

/* The caller zeroes the struct and sets `file`. A write error sets the error flag of `file`. */
typedef struct {
    FILE *file;
    int pid;
    size_t loop_count; /* also the `tid` of the current loop */
    struct {
        uintptr_t address;
        gyre__symbol symbol;
    } cache[GYRE__SYMBOL_CACHE_CAPACITY];
} gyre__trace_json;

void gyre__trace_json_begin(gyre__trace_json *json);

/* Starts the spans of `loop`. `overwritten_count` is the number of older spans that were lost. */
void gyre__trace_json_begin_loop(gyre__trace_json *json, const gyre_loop *loop,
                                 uint64_t overwritten_count);
void gyre__trace_json_write_span(gyre__trace_json *json, const gyre__span *span);

void gyre__trace_json_end(gyre__trace_json *json);
