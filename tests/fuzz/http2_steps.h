/* The input of the HTTP/2 targets is a series of steps, so that most mutations leave the frames
 * intact. A step is an opcode, two argument bytes, a size byte, and that many bytes of payload. For
 * a frame, the opcode is its type and the arguments are its flags and its stream. */
#pragma once

#include "fuzz.h"
#include <gyre/http2.h>
#include <gyre/http_message.h>
#include <gyre/task.h>

enum {
    STEP_RAW_BYTES = 11, /* Lower opcodes are frames; 10 is an unknown type. */
    STEP_LARGE_DATA,     /* Sends `flags` % 8 DATA frames of the maximum size. */
    STEP_ADVANCE_CLOCK,
    STEP_ACCEPT_OUTPUT,
    STEP_DRAIN,
    STEP_APPLICATION, /* This and the rest belong to the target. */
    STEP_COUNT = 24
};
enum { FRAME_HEADER_SIZE = 9, MAX_FRAME_SIZE = 16384 };

typedef struct {
    int opcode, flags, stream;
    const uint8_t *payload;
    size_t size;
} fuzz_step;

static const uint8_t ZEROS[8 * MAX_FRAME_SIZE];

static inline gyre_http2_options make_http2_options(int setting_bits) {
    return (gyre_http2_options){.max_streams = setting_bits & 3,
                                .initial_window = setting_bits & 4 ? 65535 : 0,
                                .max_resets = setting_bits & 8,
                                .max_control_frames = setting_bits & 16};
}

static inline gyre_http_limits make_limits(int setting_bits) {
    return setting_bits & 32 ? (gyre_http_limits){.field_bytes = 256, .field_count = 6, .body = 100}
                             : (gyre_http_limits){};
}

static inline bool read_step(gyre_cursor *input, fuzz_step *step) {
    step->opcode = fuzz_read_byte(input) % STEP_COUNT;
    step->flags = fuzz_read_byte(input);
    step->stream = fuzz_read_byte(input);
    step->size = (size_t)fuzz_read_byte(input);
    step->payload = gyre_cursor_bytes(input, step->size);
    return !input->error;
}

static inline void feed_frame(gyre_test_channel *test, fuzz_step step) {
    uint8_t frame[FRAME_HEADER_SIZE + MAX_FRAME_SIZE];
    const uint8_t header[FRAME_HEADER_SIZE] = {[1] = (uint8_t)(step.size >> 8),
                                               [2] = (uint8_t)step.size,
                                               [3] = (uint8_t)step.opcode,
                                               [4] = (uint8_t)step.flags,
                                               [8] = (uint8_t)step.stream};
    memcpy(frame, header, sizeof header);
    if (step.size) memcpy(frame + sizeof header, step.payload, step.size);
    gyre_test_channel_feed(test, frame, sizeof header + step.size);
}

/* Applies a step below STEP_APPLICATION. */
static inline void apply_peer_step(gyre_test_channel *test, fuzz_step step) {
    if (step.opcode < STEP_RAW_BYTES) {
        feed_frame(test, step);
    } else if (step.opcode == STEP_RAW_BYTES) {
        if (step.size) gyre_test_channel_feed(test, step.payload, step.size);
    } else if (step.opcode == STEP_LARGE_DATA) {
        fuzz_step data = {.stream = step.stream, .payload = ZEROS, .size = MAX_FRAME_SIZE};
        for (int i = 0; i < step.flags % 8; i++) feed_frame(test, data);
    } else if (step.opcode == STEP_ADVANCE_CLOCK) {
        gyre_test_channel_advance(test, GYRE_MS(step.flags * step.flags));
    } else if (step.opcode == STEP_ACCEPT_OUTPUT) {
        gyre_test_channel_accept(test, step.flags == 255 ? SIZE_MAX : (size_t)step.flags);
    } else {
        gyre_test_channel_drain(test);
    }
}

/* `apply_application_step` runs on the loop, and its argument is the fuzz_step. */
static inline void apply_steps(gyre_test_channel *test, gyre_cursor input,
                               gyre_task_fn apply_application_step) {
    gyre_loop *loop = gyre_channel_loop(gyre_test_channel_get(test));
    for (fuzz_step step; read_step(&input, &step); gyre_test_channel_run(test))
        if (step.opcode < STEP_APPLICATION)
            apply_peer_step(test, step);
        else
            gyre_loop_submit(loop, apply_application_step, &step);
}

/* A proxy can copy text that passes this into an HTTP/1.1 message. */
static inline void check_text(gyre_http_text text, const char *forbidden_bytes) {
    for (size_t i = 0; i < text.size; i++)
        fuzz_assert(!strchr(forbidden_bytes, text.data[i]), "text has no NUL or forbidden byte");
}

static inline void check_fields(gyre_http_fields fields) {
    for (size_t i = 0; i < fields.count; i++) {
        fuzz_assert(fields.items[i].name.size, "a name is not empty");
        check_text(fields.items[i].name, "\r\n\t :ABCDEFGHIJKLMNOPQRSTUVWXYZ");
        check_text(fields.items[i].value, "\r\n");
    }
    fuzz_assert(!gyre_http_find(fields, "transfer-encoding").data &&
                    !gyre_http_find(fields, "connection").data,
                "no field is specific to a connection");
}

/* The state of a received body. */
typedef struct {
    int64_t declared_size, received_bytes;
    bool is_paused, has_ended;
} body_state;

static inline void check_body_part(body_state *body, const gyre_buffer *data) {
    fuzz_assert(!body->is_paused && !body->has_ended,
                "no data arrives in a pause or after the end");
    body->received_bytes += (int64_t)gyre_buffer_size(data);
    fuzz_assert(body->declared_size < 0 || body->received_bytes <= body->declared_size,
                "a body does not exceed its declared length");
}

static inline void check_body_end(body_state *body, gyre_http_fields trailers) {
    fuzz_assert(!body->is_paused && !body->has_ended, "a body ends once, and not in a pause");
    fuzz_assert(body->declared_size < 0 || body->received_bytes == body->declared_size,
                "a complete body has its declared length");
    check_fields(trailers);
    body->has_ended = true;
}
