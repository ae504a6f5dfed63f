/* gyre_pipe_open and gyre_pipe_adopt. */
#include "channel/close.h"
#include "channel/registry.h"
#include "transport/pipe/pipe_channel.h"
#include <fcntl.h>
#include <gyre/pipe.h>

typedef struct {
    const char *function;
    int input_fd, output_fd;
    bool is_owner;
    const gyre_channel_options *options;
    size_t size, handler_size;
} open_request;

static int resolve_options(gyre_loop *loop, const open_request *request,
                           gyre__channel_options *resolved) {
    gyre__validator validator = {.function = request->function};
    gyre_channel_options options;
    gyre__copy_options(&validator, &options, sizeof options, request->options, request->size);
    if (!options.stall_timeout) options.stall_timeout = GYRE_FOREVER;
    if (!options.linger) options.linger = GYRE_OFF;
    /* A filter on the standard streams needs a server's back-pressure, but not its drain delay. */
    gyre__channel_resolve_options(&validator, resolved, &options, sizeof options,
                                  request->handler_size, !request->is_owner);
    resolved->is_accepted = false;
    return gyre__validator_report(&validator, loop);
}

static int create_channel(gyre_loop *loop, const open_request *request, gyre_channel **channel) {
    gyre__channel_options options;
    int error = gyre__loop_check_thread(loop, request->function);
    if (!error) error = resolve_options(loop, request, &options);
    if (error) return error;
    if ((request->input_fd < 0 && request->output_fd < 0) ||
        gyre__descriptor_check_access(request->input_fd, O_RDONLY) ||
        gyre__descriptor_check_access(request->output_fd, O_WRONLY))
        return -EBADF;
    gyre__channel_config *config = gyre__channel_config_new(loop, &gyre__pipe_transport, &options);
    if (!config) return -ENOMEM;
    error = gyre__channel_new(config, channel);
    gyre__channel_config_release(config);
    if (error) return error;
    error = gyre__pipe_channel_attach(*channel, request->input_fd, request->output_fd,
                                      request->is_owner);
    if (error) gyre__channel_terminate(*channel, error, false);
    return error;
}

static bool is_open(int fd) {
    return fcntl(fd, F_GETFD) >= 0;
}

static int open_channel(gyre_loop *loop, const open_request *request, gyre_channel **channel) {
    /* A number that is not open now may soon belong to another thread's file. */
    bool owns_input = request->is_owner && request->input_fd >= 0 && is_open(request->input_fd);
    bool owns_output = request->is_owner && request->output_fd >= 0 &&
                       request->output_fd != request->input_fd && is_open(request->output_fd);
    gyre_channel *new_channel = nullptr;
    int error = create_channel(loop, request, &new_channel);
    if (owns_input) gyre__descriptor_discard(request->input_fd);
    if (owns_output) gyre__descriptor_discard(request->output_fd);
    if (!error) error = gyre__channel_set_up(new_channel);
    if (!error && channel) *channel = gyre_channel_retain(new_channel);
    return error;
}

int gyre_pipe_open_sized(gyre_loop *loop, int input_fd, int output_fd,
                         const gyre_channel_options *options, size_t size, size_t handler_size,
                         gyre_channel **channel) {
    open_request request = {"gyre_pipe_open", input_fd, output_fd,   false,
                            options,          size,     handler_size};
    return open_channel(loop, &request, channel);
}

int gyre_pipe_adopt_sized(gyre_loop *loop, int input_fd, int output_fd,
                          const gyre_channel_options *options, size_t size, size_t handler_size,
                          gyre_channel **channel) {
    open_request request = {"gyre_pipe_adopt", input_fd, output_fd,   true,
                            options,           size,     handler_size};
    return open_channel(loop, &request, channel);
}
