/* Finds the boundaries between the events of a `text/event-stream` body. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Zeroed at the start of the body. */
typedef struct {
    bool is_in_line, is_in_event, follows_carriage_return;
} gyre__web_event_scanner;

static inline bool gyre__web_is_between_events(const gyre__web_event_scanner *self) {
    return !self->is_in_line && !self->is_in_event;
}

/* Returns the offset of the last boundary in `bytes`, or 0 if there is none. A line ends with CR,
 * LF or CRLF, and an event with an empty line. A comment or `retry` does not start an event. */
static inline size_t gyre__web_scan_events(gyre__web_event_scanner *self, const uint8_t *bytes,
                                           size_t size) {
    size_t boundary_offset = 0;
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = bytes[i];
        if (byte != '\r' && byte != '\n') {
            self->is_in_event |= !self->is_in_line && byte != ':' && byte != 'r';
            self->is_in_line = true;
        } else if (byte == '\r' || !self->follows_carriage_return) {
            self->is_in_event &= self->is_in_line;
            self->is_in_line = false;
        }
        self->follows_carriage_return = byte == '\r';
        if (gyre__web_is_between_events(self)) boundary_offset = i + 1;
    }
    return boundary_offset;
}
