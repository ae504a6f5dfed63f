/* One file that has been at the followed path, and how much of it has been printed. */
#ifndef TAIL_SOURCE_H
#define TAIL_SOURCE_H

#include <gyre/file.h>

enum { ALL_LINES = -1, OVERLAP_SIZE = 256 };

typedef struct source {
    struct source *older, *newer;
    gyre_file *file;
    int initial_line_count; /* or ALL_LINES */
    uint64_t device, inode;
    int64_t offset; /* of the first byte that has not been consumed */
    /* The bytes before `offset`. Each read includes them again, which reveals a truncation even if
     * the file has since grown to its old size. */
    uint8_t overlap[OVERLAP_SIZE];
    size_t overlap_size;
    gyre_buffer *chunk;        /* read and not yet consumed, or NULL */
    gyre_buffer *partial_line; /* consumed, and waiting for its newline */
    int64_t last_activity_time;
} source;

typedef enum { SOURCE_IDLE, SOURCE_AT_END, SOURCE_HAS_MORE, SOURCE_TRUNCATED } source_progress;

/* Takes ownership of `file`. */
source *create_source(gyre_file *file, int initial_line_count);
void free_source(source *self);

/* A gyre_file_call_fn that identifies the file of the source `arg`, and finds its first line. */
int examine_source(void *arg, int fd, gyre_value *result);

/* Starts to read the next `chunk`. */
int read_chunk(source *self, gyre_future **future);

/* Appends the complete lines of `chunk` to `output`. */
source_progress consume_chunk(source *self, gyre_buffer *output);

/* Appends the partial line, if there is one, and a newline to `output`. */
void flush_partial_line(source *self, gyre_buffer *output);

#endif
