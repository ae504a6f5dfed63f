/** @file
 * Typed messages, which travel through a pipeline beside plain bytes. */
#ifndef GYRE_MESSAGE_H
#define GYRE_MESSAGE_H

#include <gyre/buffer.h>

/** A message type is identified by the address of a static instance. Only `name` is required. */
typedef struct gyre_message_type {
    const char *name;
    /** Destroys an owned message. Any thread. */
    void (*destroy)(void *data);
    /** Returns an owned copy of a borrowed message, or a new reference to it; NULL if memory runs
     * out. It is required if messages of this type are ever passed from the stack. */
    void *(*keep)(void *data);
    /** Returns the message's size in bytes, which counts as queued output while it waits to be
     * written. */
    size_t (*size)(const void *data);
    void *reserved[2];
} gyre_message_type;

/** Data and its type. Each function or callback that takes a message states who owns it. */
typedef struct gyre_message {
    const gyre_message_type *type;
    void *data;
} gyre_message;

/** The type of a message whose data is a gyre_buffer. */
GYRE_API const gyre_message_type gyre_buffer_type;

/** Pairs data with its type. It copies nothing, and takes no reference. */
static inline gyre_message gyre_message_of(const gyre_message_type *type, void *data) {
    gyre_message message = {type, data};
    return message;
}

/** Returns the data of a borrowed message, which the caller then owns, or NULL if memory runs out.
 * If the type has no `keep`, this moves the data out of `message`, which must then not be passed
 * on. */
GYRE_API void *gyre_message_keep(gyre_message *message);

/** Destroys an owned message. Any thread. Null data is ignored. */
GYRE_API void gyre_message_destroy(gyre_message message);

/** Returns the result of the type's `size` function, or 0 if it has none. Any thread. */
GYRE_API size_t gyre_message_size(gyre_message message);

#endif
