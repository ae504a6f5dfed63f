/* Lines that another thread writes to a pipe. */
#include "harness.h"
#include "os_fixtures.h"
#include "workloads.h"

#include <gyre/framing.h>

static int input_fd;
static line_totals totals;

static void on_line(gyre_context *, gyre_buffer *line) {
    count_line(&totals, gyre_buffer_size(line));
}

static void on_closed(gyre_context *, gyre_close_cause, int error) {
    exit_on_error(error, "read from a pipe");
    signal_finished();
}

static int set_up_reader(gyre_channel *channel, void *) {
    static const gyre_handler line_counter = {
        .name = "line counter", .read = on_line, .closed = on_closed};
    int error = gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE});
    return error ? error : gyre_pipeline_add(channel, &line_counter, nullptr);
}

static void open_reader(void *, int) {
    exit_on_error(gyre_pipe_adopt(loop, input_fd, -1,
                                  &(gyre_channel_options){.setup = set_up_reader}, nullptr),
                  "adopt a pipe");
}

double measure_pipe_lines() {
    static line_writer writer;
    input_fd = start_line_writer(&writer);
    submit_task(loop, open_reader);
    wait_until_finished();
    return join_line_writer(&writer, &totals);
}
