#include "tail/source.h"

#include "support/check.h"
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_SIZE = 64 << 10,
    /* A longer line is printed in parts, between which another file's lines can appear. */
    MAX_PARTIAL_LINE_SIZE = 1 << 20
};

source *create_source(gyre_file *file, int initial_line_count) {
    source *self = malloc(sizeof *self);
    gyre_buffer *partial_line = gyre_buffer_new(nullptr, 0);
    if (!self || !partial_line) exit_with_error(1, "out of memory");
    *self = (source){
        .file = file, .initial_line_count = initial_line_count, .partial_line = partial_line};
    return self;
}

void free_source(source *self) {
    gyre_file_release(self->file);
    gyre_buffer_release(self->chunk);
    gyre_buffer_release(self->partial_line);
    free(self);
}

/* Returns the offset of the last `line_count` lines, or an error. */
static int64_t find_last_lines(int fd, int64_t file_size, int line_count) {
    if (line_count == 0) return file_size;
    char bytes[4096];
    /* A newline in the last byte starts no line. */
    for (int64_t end = file_size - 1; end > 0;) {
        int64_t start = end > (int64_t)sizeof bytes ? end - (int64_t)sizeof bytes : 0;
        ssize_t size = pread(fd, bytes, (size_t)(end - start), start);
        if (size < 0) return -errno;
        for (; size > 0; size--)
            if (bytes[size - 1] == '\n' && --line_count == 0) return start + size;
        end = start;
    }
    return 0;
}

int examine_source(void *arg, int fd, gyre_value *) {
    source *self = arg;
    struct stat status;
    if (fstat(fd, &status) != 0) return -errno;
    if (S_ISDIR(status.st_mode)) return -EISDIR;
    self->device = status.st_dev;
    self->inode = status.st_ino;
    if (self->initial_line_count == ALL_LINES) return 0;
    self->offset = find_last_lines(fd, status.st_size, self->initial_line_count);
    if (self->offset < 0) return (int)self->offset;
    self->overlap_size = self->offset < OVERLAP_SIZE ? (size_t)self->offset : OVERLAP_SIZE;
    off_t overlap_offset = self->offset - (off_t)self->overlap_size;
    return pread(fd, self->overlap, self->overlap_size, overlap_offset) < 0 ? -errno : 0;
}

int read_chunk(source *self, gyre_future **future) {
    return gyre_file_read_at(self->file, self->offset - (int64_t)self->overlap_size, READ_SIZE,
                             future);
}

static void append_bytes(gyre_buffer *buffer, const void *bytes, size_t size) {
    exit_on_error(gyre_buffer_append(buffer, bytes, size), "buffer a line");
}

static void move_partial_line(source *self, gyre_buffer *output) {
    append_bytes(output, gyre_buffer_data(self->partial_line),
                 gyre_buffer_size(self->partial_line));
    gyre_buffer_narrow(self->partial_line, 0, 0);
}

void flush_partial_line(source *self, gyre_buffer *output) {
    if (gyre_buffer_size(self->partial_line) == 0) return;
    move_partial_line(self, output);
    append_bytes(output, "\n", 1);
}

source_progress consume_chunk(source *self, gyre_buffer *output) {
    const uint8_t *start = gyre_buffer_data(self->chunk);
    size_t chunk_size = gyre_buffer_size(self->chunk);
    if (chunk_size < self->overlap_size || memcmp(start, self->overlap, self->overlap_size) != 0) {
        flush_partial_line(self, output);
        self->offset = 0;
        self->overlap_size = 0;
        return SOURCE_TRUNCATED;
    }
    const uint8_t *end = start + chunk_size;
    start += self->overlap_size;
    if (start == end) return SOURCE_IDLE;
    self->offset += end - start;
    self->overlap_size = chunk_size < OVERLAP_SIZE ? chunk_size : OVERLAP_SIZE;
    memcpy(self->overlap, end - self->overlap_size, self->overlap_size);

    const uint8_t *newline = memrchr(start, '\n', (size_t)(end - start));
    if (newline || gyre_buffer_size(self->partial_line) > MAX_PARTIAL_LINE_SIZE)
        move_partial_line(self, output);
    const uint8_t *rest = newline ? newline + 1 : start;
    append_bytes(output, start, (size_t)(rest - start));
    append_bytes(self->partial_line, rest, (size_t)(end - rest));
    return chunk_size == READ_SIZE ? SOURCE_HAS_MORE : SOURCE_AT_END;
}
