#include <gyre/message.h>

static void destroy_buffer(void *buffer) {
    gyre_buffer_release(buffer);
}

static void *keep_buffer(void *buffer) {
    return gyre_buffer_keep(buffer);
}

static size_t get_buffer_size(const void *buffer) {
    return gyre_buffer_size(buffer);
}

const gyre_message_type gyre_buffer_type = {
    .name = "bytes", .destroy = destroy_buffer, .keep = keep_buffer, .size = get_buffer_size};

void *gyre_message_keep(gyre_message *message) {
    void *data = message->data;
    if (data && message->type->keep) return message->type->keep(data);
    message->data = nullptr;
    return data;
}

void gyre_message_destroy(gyre_message message) {
    if (message.data && message.type->destroy) message.type->destroy(message.data);
}

size_t gyre_message_size(gyre_message message) {
    return message.data && message.type->size ? message.type->size(message.data) : 0;
}
