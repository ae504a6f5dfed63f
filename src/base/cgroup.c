/* The file formats are those of cgroups(7), proc(5) and the kernel's admin-guide/cgroup-v2. */
#include "base/cgroup.h"

#include "util/math.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *gyre__cgroup_path_prefix = "";

/* Returns the limit that the cgroup at `directory` sets by itself, or INT64_MAX. */
typedef int64_t limit_reader(const char *directory);

static FILE *open_file(const char *directory, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s%s/%s", gyre__cgroup_path_prefix, directory, name);
    return length > 0 && length < PATH_MAX ? fopen(path, "re") : nullptr;
}

/* Returns the positive number at `index` in the file's first line. "max", -1 and a missing file all
 * mean no limit, and give INT64_MAX. */
static int64_t read_number(const char *directory, const char *name, int index) {
    FILE *file = open_file(directory, name);
    if (!file) return INT64_MAX;
    char line[64], *cursor = fgets(line, sizeof line, file);
    (void)fclose(file);
    int64_t number = 0;
    for (int i = 0; cursor && i <= index; i++) number = strtoll(cursor, &cursor, 10);
    return number > 0 ? number : INT64_MAX;
}

static int64_t read_v1_memory_limit(const char *directory) {
    int64_t limit = read_number(directory, "memory.limit_in_bytes", 0);
    /* No limit reads as INT64_MAX rounded down to a page. */
    return limit > INT64_MAX / 2 ? INT64_MAX : limit;
}

static int64_t read_v2_memory_limit(const char *directory) {
    /* Above memory.high the kernel throttles the process, and above memory.max it kills it. */
    return GYRE__MIN(read_number(directory, "memory.max", 0),
                     read_number(directory, "memory.high", 0));
}

static int64_t convert_quota_to_cpus(int64_t quota, int64_t period) {
    return quota == INT64_MAX || period == INT64_MAX ? INT64_MAX : (quota - 1) / period + 1;
}

static int64_t read_v1_cpu_limit(const char *directory) {
    return convert_quota_to_cpus(read_number(directory, "cpu.cfs_quota_us", 0),
                                 read_number(directory, "cpu.cfs_period_us", 0));
}

static int64_t read_v2_cpu_limit(const char *directory) {
    return convert_quota_to_cpus(read_number(directory, "cpu.max", 0),
                                 read_number(directory, "cpu.max", 1));
}

/* Overwrites the commas in `list`. */
static bool contains_item(char *list, const char *item) {
    while (list)
        if (strcmp(strsep(&list, ","), item) == 0) return true;
    return false;
}

/* Copies the process's cgroup to `path`, from a line "ID:CONTROLLERS:PATH". */
static bool find_cgroup(const char *controller, char path[static PATH_MAX]) {
    FILE *file = open_file("/proc/self", "cgroup");
    if (!file) return false;
    char *line = nullptr;
    size_t capacity = 0;
    bool found = false;
    while (!found && getline(&line, &capacity, file) > 0) {
        char *cursor = line;
        strsep(&cursor, ":");
        char *controllers = strsep(&cursor, ":");
        found = cursor && contains_item(controllers, controller ? controller : "") &&
                snprintf(path, PATH_MAX, "%s", strsep(&cursor, "\n")) < PATH_MAX;
    }
    free(line);
    (void)fclose(file);
    return found;
}

/* mountinfo writes a space, tab, newline or backslash in a path as an octal escape. */
static void unescape_path(char *path) {
    const char *input = path;
    while (*input) {
        bool is_escape = *input == '\\' && strspn(input + 1, "01234567") >= 3;
        *path++ =
            is_escape ? (char)((input[1] & 3) << 6 | (input[2] & 7) << 3 | (input[3] & 7)) : *input;
        input += is_escape ? 4 : 1;
    }
    *path = '\0';
}

/* Parses "ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS" in place.
 * Returns false unless it is a mount of the hierarchy of `controller`. */
static bool parse_mount(char *line, const char *controller, char **root, char **mount_point) {
    char *cursor = strstr(line, " - ");
    if (!cursor) return false;
    cursor += strlen(" - ");
    if (strcmp(strsep(&cursor, " "), controller ? "cgroup" : "cgroup2") != 0) return false;
    strsep(&cursor, " ");
    if (controller && !contains_item(strsep(&cursor, "\n"), controller)) return false;
    for (int i = 0; i < 4; i++) *root = strsep(&line, " ");
    *mount_point = strsep(&line, " ");
    if (!*mount_point) return false;
    unescape_path(*root);
    unescape_path(*mount_point);
    return true;
}

/* Returns `path` relative to `root`, as "" or "/a/b", or NULL if `path` is not below `root`. */
static const char *get_relative_path(const char *path, const char *root) {
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(path, root, length) != 0) return nullptr;
    path += length;
    /* A cgroup outside the process's cgroup namespace begins with "/..". */
    bool is_outside = strcmp(path, "/..") == 0 || strncmp(path, "/../", 4) == 0;
    if (is_outside || (*path && *path != '/')) return nullptr;
    return strcmp(path, "/") == 0 ? "" : path;
}

static int64_t read_limit_with_ancestors(const char *mount_point, const char *relative_path,
                                         limit_reader *read_limit) {
    char directory[PATH_MAX];
    if (snprintf(directory, sizeof directory, "%s%s", mount_point, relative_path) >= PATH_MAX)
        return INT64_MAX;
    int64_t limit = read_limit(directory);
    for (char *slash; (slash = strrchr(directory + strlen(mount_point), '/'));) {
        *slash = '\0';
        limit = GYRE__MIN(limit, read_limit(directory));
    }
    return limit;
}

/* `controller` selects a v1 hierarchy, and NULL the v2 hierarchy. Reads all its mounts, since one
 * may expose more ancestors than another. */
static int64_t read_hierarchy_limit(const char *controller, limit_reader *read_limit) {
    char path[PATH_MAX];
    FILE *file = find_cgroup(controller, path) ? open_file("/proc/self", "mountinfo") : nullptr;
    if (!file) return INT64_MAX;
    char *line = nullptr, *root = nullptr, *mount_point = nullptr;
    size_t capacity = 0;
    int64_t limit = INT64_MAX;
    while (getline(&line, &capacity, file) > 0) {
        if (!parse_mount(line, controller, &root, &mount_point)) continue;
        const char *relative_path = get_relative_path(path, root);
        if (relative_path)
            limit =
                GYRE__MIN(limit, read_limit_with_ancestors(mount_point, relative_path, read_limit));
    }
    free(line);
    (void)fclose(file);
    return limit;
}

int64_t gyre__cgroup_get_memory_limit() {
    return GYRE__MIN(read_hierarchy_limit("memory", read_v1_memory_limit),
                     read_hierarchy_limit(nullptr, read_v2_memory_limit));
}

int64_t gyre__cgroup_get_cpu_limit() {
    return GYRE__MIN(read_hierarchy_limit("cpu", read_v1_cpu_limit),
                     read_hierarchy_limit(nullptr, read_v2_cpu_limit));
}
