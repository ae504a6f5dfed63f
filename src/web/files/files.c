/* The options and the lifetime of a gyre_web_files. */
#include "web/files/files.h"

#include "util/validator.h"
#include "web/files/lookup.h"
#include "web/files/path.h"
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void validate_field_value(gyre__validator *validator, const char *name,
                                 gyre_http_text value) {
    for (size_t index = 0; index < value.size; index++)
        if ((uint8_t)value.data[index] < ' ' || value.data[index] == '\x7f')
            gyre__validator_fail(validator, "%s has a control character at offset %zu", name,
                                 index);
}

static void validate_options(gyre__validator *validator, const gyre_web_files_options *options) {
    gyre__validate_not_null(validator, "root", options->root);
    gyre__validate_not_null(validator, "pool", options->pool);
    gyre__validate_range(validator, "max_staleness", options->max_staleness, 0, INT64_MAX, "");
    if (options->root && !*options->root)
        gyre__validator_fail(validator, "root is empty; expected the path of a directory");
    if (strlen(options->index) > NAME_MAX || strchr(options->index, '/') ||
        gyre__web_check_file_path(options->index, true))
        gyre__validator_fail(validator, "index is \"%s\"; expected a file name without a slash",
                             options->index);
    if (strlen(options->fallback) >= PATH_MAX || gyre__web_check_file_path(options->fallback, true))
        gyre__validator_fail(validator,
                             "fallback is \"%s\"; expected a relative path without dot segments",
                             options->fallback);
    validate_field_value(validator, "cache_control",
                         (gyre_http_text)GYRE_HTTP_TEXT(options->cache_control));
    for (size_t index = 0; index < options->content_types.count; index++) {
        gyre_http_field entry = options->content_types.items[index];
        if (!entry.name.size || memchr(entry.name.data, '.', entry.name.size) || !entry.value.size)
            gyre__validator_fail(validator,
                                 "content_types[%zu] is invalid; expected an extension without a "
                                 "dot, and a type",
                                 index);
        validate_field_value(validator, "a type in content_types", entry.value);
    }
}

/* Symlinks stay unresolved, so that a deployment can swap them. */
static char *create_absolute_path(const char *path) {
    if (*path == '/') return strdup(path);
    char *directory = getcwd(nullptr, 0), *result = nullptr;
    if (!directory || asprintf(&result, "%s/%s", directory, path) < 0) result = nullptr;
    free(directory);
    return result;
}

static gyre_http_text copy_text(char **storage, gyre_http_text text) {
    gyre_http_text copy = {memcpy(*storage, text.data, text.size), text.size};
    *storage += text.size + 1;
    return copy;
}

/* Returns the entries and their NUL-terminated text in one allocation. */
static gyre_http_field *copy_content_types(gyre_http_fields types) {
    size_t size = 1;
    for (size_t index = 0; index < types.count; index++)
        size +=
            sizeof *types.items + types.items[index].name.size + types.items[index].value.size + 2;
    gyre_http_field *copy = calloc(1, size);
    if (!copy) return nullptr;
    char *storage = (char *)(copy + types.count);
    for (size_t index = 0; index < types.count; index++) {
        copy[index].name = copy_text(&storage, types.items[index].name);
        copy[index].value = copy_text(&storage, types.items[index].value);
    }
    return copy;
}

static int create_files(const gyre_web_files_options *options, const char *function,
                        gyre_web_files **files) {
    static _Atomic uint64_t next_id;
    gyre_web_files *self = calloc(1, sizeof *self + GYRE__WEB_PROTECTED_VERSION_COUNT *
                                                        sizeof *self->protected_versions);
    if (!self) return -ENOMEM;
    /* Relaxed: only the uniqueness of the value matters. */
    *self = (gyre_web_files){.id = atomic_fetch_add_explicit(&next_id, 1, memory_order_relaxed),
                             .pool = gyre_pool_retain_weak(options->pool),
                             .index = strdup(options->index),
                             .fallback = strdup(options->fallback),
                             .cache_control = strdup(options->cache_control),
                             .content_types = copy_content_types(options->content_types),
                             .content_type_count = options->content_types.count,
                             .max_staleness = options->max_staleness,
                             .assumes_no_overwrites = options->assumes_no_overwrites,
                             .trusts_modification_time = options->trusts_modification_time,
                             .serves_precompressed = options->serves_precompressed,
                             .serves_dotfiles = options->serves_dotfiles};
    gyre__refcount_init(&self->ref_count, 1);
    int error = -ENOMEM;
    if (self->index && self->fallback && self->cache_control && self->content_types) {
        self->root = create_absolute_path(options->root);
        error = self->root ? gyre__web_examine_root(self) : -errno;
    }
    if (!error) {
        *files = self;
        return 0;
    }
    gyre_log(options->logger, "gyre", GYRE_LOG_ERROR, "%s: cannot open the root \"%s\": %s",
             function, options->root, gyre_strerror(error));
    gyre_web_files_free(self);
    return error;
}

static int validate_and_create_files(const char *function, const gyre_web_files_options *original,
                                     size_t size, gyre_logger default_logger,
                                     gyre_web_files **files) {
    gyre__validator validator = {.function = function};
    gyre_web_files_options options;
    gyre__copy_options(&validator, &options, sizeof options, original, size);
    if (!options.index) options.index = "index.html";
    if (!options.fallback) options.fallback = "";
    if (!options.cache_control) options.cache_control = "no-cache";
    if (!options.logger.write) options.logger = default_logger;
    validate_options(&validator, &options);
    int error = gyre__validator_report_to_logger(&validator, options.logger, "gyre");
    return error ? error : create_files(&options, function, files);
}

int gyre_web_files_new_sized(const gyre_web_files_options *options, size_t size,
                             gyre_web_files **files) {
    return validate_and_create_files("gyre_web_files_new", options, size, (gyre_logger){}, files);
}

void gyre_web_files_free(gyre_web_files *files) {
    if (!files || !gyre__refcount_decrement(&files->ref_count)) return;
    gyre_pool_release_weak(files->pool);
    free(files->root);
    free(files->index);
    free(files->fallback);
    free(files->cache_control);
    free(files->content_types);
    free(files);
}

static void destroy_files(void *files) {
    gyre_web_files_free(files);
}

int gyre_web_add_files_sized(gyre_web_router *router, const char *pattern,
                             const gyre_web_files_options *options, size_t size) {
    gyre_web_files *files = nullptr;
    int error = validate_and_create_files("gyre_web_add_files", options, size,
                                          gyre_web_router_get_logger(router), &files);
    if (error) return gyre_web_router_fail(router, error);
    return gyre_web_router_add(
        router, pattern,
        &(gyre_web_route){.request = gyre_web_files_serve, .arg = files, .destroy = destroy_files});
}
