/* A loop has few attachments, so they are a singly linked list, newest first. */
#include "base/allocator.h"
#include "executor/loop/thread.h"

struct gyre__attachment {
    struct gyre__attachment *next;
    const void *key;
    void *value;
    void (*destroy)(void *value);
};

/* Returns the link to the attachment with `key`, or the null link that ends the list. */
static struct gyre__attachment **find_link(gyre_loop *loop, const void *key) {
    struct gyre__attachment **link = &loop->attachments;
    while (*link && (*link)->key != key) link = &(*link)->next;
    return link;
}

static void free_attachment(gyre_loop *loop, struct gyre__attachment **link) {
    struct gyre__attachment *attachment = *link;
    *link = attachment->next;
    gyre__free(&loop->options.allocator, attachment, sizeof *attachment);
}

int gyre_loop_add_attachment(gyre_loop *loop, const void *key, void *value,
                             void (*destroy)(void *value)) {
    if (!key || !value) return -EINVAL;
    int error = gyre__loop_check_can_start(loop, GYRE__LOOP_CLOSING, __func__);
    if (error) return error;
    if (*find_link(loop, key)) return -EEXIST;
    struct gyre__attachment *attachment =
        gyre__allocate(&loop->options.allocator, sizeof *attachment);
    if (!attachment) return -ENOMEM;
    *attachment = (struct gyre__attachment){loop->attachments, key, value, destroy};
    loop->attachments = attachment;
    return 0;
}

void *gyre_loop_get_attachment(gyre_loop *loop, const void *key) {
    if (gyre__loop_check_thread(loop, __func__)) return nullptr;
    const struct gyre__attachment *attachment = *find_link(loop, key);
    return attachment ? attachment->value : nullptr;
}

int gyre_loop_remove_attachment(gyre_loop *loop, const void *key) {
    int error = gyre__loop_check_can_stop(loop, __func__);
    if (error) return error;
    struct gyre__attachment **link = find_link(loop, key);
    if (!*link) return -ENOENT;
    free_attachment(loop, link);
    return 0;
}

void gyre__loop_destroy_newest_attachment(gyre_loop *loop) {
    struct gyre__attachment newest = *loop->attachments;
    free_attachment(loop, &loop->attachments);
    if (newest.destroy) newest.destroy(newest.value);
}
