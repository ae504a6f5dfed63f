#include "os/process/environment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t count_strings(const char *const *strings) {
    size_t count = 0;
    while (strings && strings[count]) count++;
    return count;
}

/* Returns whether one of `changes` sets or removes the name of `variable`. */
static bool is_overridden(const char *variable, const char *const *changes) {
    size_t name_size = strcspn(variable, "=");
    for (; changes && *changes; changes++)
        if (strcspn(*changes, "=") == name_size && !memcmp(*changes, variable, name_size))
            return true;
    return false;
}

int gyre__environment_init(gyre__environment *self, gyre_buffer_pool *pool,
                           const gyre_process_options *options) {
    const char *const *changes = options->environment;
    *self = (gyre__environment){.variables = environ, .pool = pool};
    if (environ && !changes && !options->clear_environment) return 0;
    size_t inherited_count =
        options->clear_environment ? 0 : count_strings((const char *const *)environ);
    size_t change_count = count_strings(changes), count = 0;
    self->allocated_size = (inherited_count + change_count + 1) * sizeof(char *);
    self->variables = (char **)gyre_buffer_pool_allocate(pool, self->allocated_size);
    if (!self->variables) return -ENOMEM;
    for (size_t i = 0; i < inherited_count; i++)
        if (!is_overridden(environ[i], changes)) self->variables[count++] = environ[i];
    for (size_t i = 0; changes && i < change_count; i++)
        if (strchr(changes[i], '=') && !is_overridden(changes[i], changes + i + 1))
            self->variables[count++] = (char *)changes[i];
    self->variables[count] = nullptr;
    return 0;
}

void gyre__environment_destroy(gyre__environment *self) {
    if (self->allocated_size)
        gyre_buffer_pool_free(self->pool, (void *)self->variables, self->allocated_size);
}

const char *gyre__environment_get_search_path(const gyre__environment *self) {
    static constexpr char prefix[] = "PATH=";
    for (char **variable = self->variables; *variable; variable++)
        if (!strncmp(*variable, prefix, strlen(prefix))) return *variable + strlen(prefix);
    const char *parent_path = getenv("PATH");
    return parent_path ? parent_path : "/usr/local/bin:/usr/bin:/bin";
}
