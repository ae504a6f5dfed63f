/* The types of span_recorder.h that the loop's structure embeds. */
#pragma once

#include <gyre/types.h>
#include <pthread.h>
#include <stdatomic.h>

enum { GYRE__MAX_SPAN_DEPTH = 16, GYRE__LABEL_WORD_COUNT = 4 };

typedef enum {
    /* The loop's own work, which may contain any number of callbacks. */
    GYRE__SPAN_TURN,
    GYRE__SPAN_SLEEP,
    GYRE__SPAN_IO,
    GYRE__SPAN_INTERNAL,
    /* One callback each. */
    GYRE__SPAN_TASK,
    GYRE__SPAN_CALL,
    GYRE__SPAN_TIMER,
    GYRE__SPAN_LISTENER,
    GYRE__SPAN_WATCHER,
    GYRE__SPAN_SIGNAL,
    GYRE__SPAN_HANDLER,
    GYRE__SPAN_CALLBACK,
} gyre__span_kind;

/* An interval of a loop's work. */
typedef struct {
    gyre__span_kind kind;
    uintptr_t function; /* or 0 */
    int64_t start, end; /* recorded only while tracing; otherwise GYRE_FOREVER */
    union {
        char text[GYRE__LABEL_WORD_COUNT * sizeof(uint64_t)]; /* copied: a handler may be freed */
        uint64_t words[GYRE__LABEL_WORD_COUNT];
    } label;
} gyre__span;

/* A span in progress, which other threads can read. */
typedef struct {
    _Atomic uint64_t serial; /* 0 while the span is unused or being written */
    _Atomic gyre__span_kind kind;
    _Atomic uintptr_t function;
    _Atomic int64_t start;
    _Atomic uint64_t label[GYRE__LABEL_WORD_COUNT];
} gyre__open_span;

/* A ring buffer of the most recently finished spans. */
typedef struct {
    gyre__span *spans;
    size_t capacity;
    uint64_t written_count;
} gyre__span_ring;

typedef struct {
    atomic_uint observer_count;
    _Atomic(gyre__span_ring *) ring; /* null unless tracing */
    pthread_mutex_t lock;            /* guards changes of `ring`, and its contents */

    /* Written by the loop's thread. */
    _Atomic uint64_t last_serial;
    size_t depth; /* may exceed GYRE__MAX_SPAN_DEPTH; deeper spans are not recorded */
    gyre__open_span open_spans[GYRE__MAX_SPAN_DEPTH];
} gyre__span_recorder;
