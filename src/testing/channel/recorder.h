/* A handler that records, as text, the events that reach the end of a pipeline. */
#pragma once

#include "testing/channel/capture_buffer.h"
#include <gyre/pipeline.h>

typedef struct {
    gyre__capture_buffer event_log;
    void (*describe)(gyre_buffer *text, const gyre_message *message);
    bool join_reads;
    bool is_last_line_a_read;
} gyre__recorder;

/* `recorder` must outlive the pipeline. */
int gyre__recorder_add(gyre__recorder *recorder, gyre_channel *channel);

/* Moves the channel's recorder, if it has one, to the end of the pipeline. */
void gyre__recorder_move_last(gyre_channel *channel);
