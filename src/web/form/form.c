#include "web/form/form.h"

#include "web/form/syntax.h"
#include <string.h>

static constexpr size_t NO_OFFSET = SIZE_MAX;

typedef struct {
    gyre_web_form_field field;
    size_t name_offset, value_offset, filename_offset, type_offset;
    gyre__web_upload *upload;
} form_entry;

static size_t count_entries(const gyre_web_form *self) {
    return self ? gyre_buffer_size(self->entries) / sizeof(form_entry) : 0;
}

static form_entry *get_entries(const gyre_web_form *self) {
    return (form_entry *)(void *)gyre_buffer_edit(self->entries);
}

static size_t get_allocation_size(const char *directory) {
    return sizeof(gyre_web_form) + strlen(directory) + 1;
}

gyre_web_form *gyre__web_form_new(gyre_buffer_pool *buffers, const gyre_web_form_options *options) {
    const char *directory = options->directory ? options->directory : "";
    gyre_web_form *self = gyre_buffer_pool_allocate(buffers, get_allocation_size(directory));
    if (!self) return nullptr;
    *self = (gyre_web_form){.buffers = buffers,
                            .strings = gyre_buffer_new(buffers, 256),
                            .entries = gyre_buffer_new(buffers, 4 * sizeof(form_entry)),
                            .max_memory_size = (size_t)options->max_memory_size,
                            .pool = *directory ? gyre_pool_retain_weak(options->pool) : nullptr};
    gyre__refcount_init(&self->ref_count, 1);
    memcpy(self->directory, directory, strlen(directory) + 1);
    if (self->strings && self->entries) return self;
    gyre_web_form_release(self);
    return nullptr;
}

static void free_form(void *arg) {
    gyre_web_form *self = arg;
    while (self->uploads) {
        gyre__web_upload *upload = self->uploads;
        self->uploads = upload->next;
        gyre__web_upload_free(self->buffers, upload);
    }
    gyre_buffer_release(self->strings);
    gyre_buffer_release(self->entries);
    gyre_buffer_pool_free(self->buffers, self, get_allocation_size(self->directory));
}

gyre_web_form *gyre_web_form_retain(gyre_web_form *form) {
    gyre__refcount_increment(&form->ref_count);
    return form;
}

void gyre_web_form_release(gyre_web_form *form) {
    if (!form || !gyre__refcount_decrement(&form->ref_count)) return;
    gyre_pool *pool = form->pool;
    if (form->uploads)
        gyre_pool_submit_cleanup(pool, &form->cleanup, free_form, form);
    else
        free_form(form);
    gyre_pool_release_weak(pool);
}

size_t gyre__web_form_get_memory_size(const gyre_web_form *form) {
    return gyre_buffer_size(form->strings) + gyre_buffer_size(form->entries);
}

/* Building. */

/* Terminators are exempt from the limit, so that a value of exactly `max_memory_size` minus its
 * name is accepted in either encoding. There are at most four for each field. */
static int append_terminator(gyre_web_form *self) {
    self->max_memory_size++;
    return gyre_buffer_append(self->strings, "", 1);
}

int gyre__web_form_append_value(gyre_web_form *form, gyre_http_text bytes) {
    if (bytes.size > form->max_memory_size - gyre_buffer_size(form->strings)) return -EMSGSIZE;
    return gyre_buffer_append(form->strings, bytes.data, bytes.size);
}

static int append_string(gyre_web_form *self, const char *string, size_t *offset) {
    *offset = string ? gyre_buffer_size(self->strings) : NO_OFFSET;
    if (!string) return 0;
    int error = gyre__web_form_append_value(self, (gyre_http_text)GYRE_HTTP_TEXT(string));
    return error ? error : append_terminator(self);
}

/* `*decoded` is valid until the next append. */
static int append_decoded(gyre_web_form *self, gyre_http_text text, size_t *offset,
                          gyre_http_text *decoded) {
    *offset = gyre_buffer_size(self->strings);
    uint8_t *added = nullptr;
    int error = gyre_buffer_extend(self->strings, text.size + 1, &added);
    if (error) return error;
    *decoded = (gyre_http_text){(char *)added, gyre__web_decode_percent(text, ' ', (char *)added)};
    added[decoded->size] = '\0';
    return gyre_buffer_narrow(self->strings, 0, *offset + decoded->size + 1);
}

static int add_encoded_field(gyre_web_form *self, gyre_http_text text) {
    form_entry entry = {.filename_offset = NO_OFFSET, .type_offset = NO_OFFSET};
    gyre_http_text name, value;
    int error = append_decoded(self, gyre__web_take_until(&text, '='), &entry.name_offset, &name);
    if (error) return error;
    /* As a C string, the name would equal a different one. */
    if (memchr(name.data, '\0', name.size)) return GYRE_EMALFORMED;
    error = append_decoded(self, text, &entry.value_offset, &value);
    if (error) return error;
    entry.field.size = value.size;
    return gyre_buffer_append(self->entries, &entry, sizeof entry);
}

int gyre__web_form_add_encoded(gyre_web_form *form, gyre_http_text text, int64_t max_fields) {
    int error = 0;
    while (!error && text.size) {
        gyre_http_text field = gyre__web_take_until(&text, '&');
        if (field.size) error = max_fields-- ? add_encoded_field(form, field) : -E2BIG;
    }
    return error;
}

int gyre__web_form_begin_field(gyre_web_form *form, const gyre_web_part *part,
                               gyre__web_upload **upload) {
    form_entry entry = {};
    const char *type = strcmp(part->content_type, "text/plain") ? part->content_type : nullptr;
    int error = append_string(form, part->name, &entry.name_offset);
    if (!error) error = append_string(form, part->filename, &entry.filename_offset);
    if (!error) error = append_string(form, type, &entry.type_offset);
    if (error) return error;
    entry.value_offset = gyre_buffer_size(form->strings);
    if (part->filename && form->pool) {
        entry.upload = gyre__web_upload_new(form->buffers, form->directory);
        if (!entry.upload) return -ENOMEM;
        entry.upload->next = form->uploads;
        entry.value_offset = NO_OFFSET;
        form->uploads = entry.upload;
    }
    *upload = entry.upload;
    return gyre_buffer_append(form->entries, &entry, sizeof entry);
}

int gyre__web_form_end_field(gyre_web_form *form, uint64_t size) {
    get_entries(form)[count_entries(form) - 1].field.size = size;
    return append_terminator(form);
}

static const char *get_string(const gyre_web_form *self, size_t offset) {
    return offset == NO_OFFSET ? nullptr : (const char *)gyre_buffer_data(self->strings) + offset;
}

void gyre__web_form_seal(gyre_web_form *form) {
    for (size_t index = 0; index < count_entries(form); index++) {
        form_entry *entry = &get_entries(form)[index];
        const char *type = get_string(form, entry->type_offset);
        entry->field.name = get_string(form, entry->name_offset);
        entry->field.value = get_string(form, entry->value_offset);
        entry->field.filename = get_string(form, entry->filename_offset);
        entry->field.content_type = type ? type : "text/plain";
        entry->field.path = entry->upload ? entry->upload->path : nullptr;
    }
}

/* Reading. */

const gyre_web_form_field *gyre_web_form_get_field(const gyre_web_form *form, size_t index) {
    if (index >= count_entries(form)) return nullptr;
    return &((const form_entry *)(const void *)gyre_buffer_data(form->entries))[index].field;
}

const gyre_web_form_field *gyre_web_form_find_field(const gyre_web_form *form, const char *name) {
    for (size_t index = 0;; index++) {
        const gyre_web_form_field *field = gyre_web_form_get_field(form, index);
        if (!field || !strcmp(field->name, name)) return field;
    }
}

const char *gyre_web_form_get_text(const gyre_web_form *form, const char *name) {
    const gyre_web_form_field *field = gyre_web_form_find_field(form, name);
    return field && !field->filename && strlen(field->value) == field->size ? field->value
                                                                            : nullptr;
}

const char *gyre_web_form_keep_file(const gyre_web_form_field *field) {
    if (!field || !field->path) return nullptr;
    static_assert(offsetof(form_entry, field) == 0);
    /* Relaxed: see gyre__web_upload_free. */
    atomic_store_explicit(&((const form_entry *)field)->upload->is_kept, true,
                          memory_order_relaxed);
    return field->path;
}
