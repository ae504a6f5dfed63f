#include "testing/sim/net/delay_line.h"

typedef struct {
    int64_t expiry_time;
    size_t byte_count;
} delay_entry;

void gyre__sim_delay_line_add(gyre__sim_delay_line *line, size_t byte_count, int64_t delay) {
    if (!byte_count || (!delay && !line->byte_count)) return;
    delay_entry entry = {gyre_time_after(gyre__sim.now, delay), byte_count};
    gyre__sim_byte_queue_append(&line->entries, &entry, sizeof entry);
    line->byte_count += byte_count;
}

int64_t gyre__sim_delay_line_get_expiry(gyre__sim_delay_line *line) {
    while (line->byte_count) {
        delay_entry oldest;
        memcpy(&oldest, gyre__sim_byte_queue_peek(&line->entries), sizeof oldest);
        if (oldest.expiry_time > gyre__sim.now) return oldest.expiry_time;
        gyre__sim_byte_queue_consume(&line->entries, sizeof oldest);
        line->byte_count -= oldest.byte_count;
    }
    return GYRE_FOREVER;
}

size_t gyre__sim_delay_line_get_size(gyre__sim_delay_line *line) {
    gyre__sim_delay_line_get_expiry(line);
    return line->byte_count;
}

void gyre__sim_delay_line_clear(gyre__sim_delay_line *line) {
    free(line->entries.memory);
    *line = (gyre__sim_delay_line){};
}
