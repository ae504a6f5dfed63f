/* Reading cgroup limits, from fake /proc and /sys trees. */
#include "base/cgroup.h"
#include "support/test.h"
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char root_directory[PATH_MAX];

static int create_root_directory(void **) {
    const char *parent = getenv("TMPDIR");
    (void)snprintf(root_directory, sizeof root_directory, "%s/gyre-cgroup-XXXXXX",
                   parent ? parent : P_tmpdir);
    gyre__cgroup_path_prefix = root_directory;
    return mkdtemp(root_directory) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

static int remove_root_directory(void **) {
    return nftw(root_directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void write_file(const char *relative_path, const char *text) {
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s%s", root_directory, relative_path);
    for (char *slash = path + strlen(root_directory); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_ok(fclose(file));
}

static void assert_limits(int64_t expected_cpu_count, int64_t expected_bytes) {
    assert_int_equal(gyre__cgroup_get_cpu_limit(), expected_cpu_count);
    assert_int_equal(gyre__cgroup_get_memory_limit(), expected_bytes);
}

static void mount_v2(const char *cgroup_line) {
    write_file("/proc/self/cgroup", cgroup_line);
    write_file("/proc/self/mountinfo", "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
                                       "30 21 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
}

static void missing_or_malformed_files_mean_no_limit(void **) {
    assert_limits(INT64_MAX, INT64_MAX);
    write_file("/proc/self/cgroup", "\n:\n1:cpu,memory:/\n0::/\n");
    write_file("/proc/self/mountinfo", "\n - \n - cgroup\n - cgroup2\n1 - cgroup x cpu\n");
    assert_limits(INT64_MAX, INT64_MAX);
    mount_v2("0::/\n");
    write_file("/cg/cpu.max", "100000 0\n");
    write_file("/cg/memory.max", "");
    assert_limits(INT64_MAX, INT64_MAX);
}

static void v2_takes_the_smallest_limit_of_the_cgroup_and_its_ancestors(void **) {
    mount_v2("0::/a:b/c\n");
    write_file("/cg/a:b/c/cpu.max", "max 100000\n");
    write_file("/cg/a:b/c/memory.max", "max\n");
    write_file("/cg/sibling/cpu.max", "1000 100000\n");
    assert_limits(INT64_MAX, INT64_MAX);
    write_file("/cg/a:b/c/cpu.max", "400000 100000\n");
    write_file("/cg/a:b/c/memory.max", "8589934592\n");
    assert_limits(4, 8589934592);
    write_file("/cg/a:b/cpu.max", "125000 50000\n");
    write_file("/cg/a:b/memory.high", "4096\n");
    assert_limits(3, 4096);
}

static void a_cgroup_namespace_has_its_limits_at_the_mount_point(void **) {
    mount_v2("0::/\n");
    write_file("/cg/cpu.max", "5000 100000\n");
    write_file("/cg/memory.max", "8192\n");
    assert_limits(1, 8192);
    mount_v2("0::/../outside\n");
    assert_limits(INT64_MAX, INT64_MAX);
}

static void v1_reads_the_hierarchy_of_each_controller(void **) {
    write_file("/proc/self/cgroup", "5:cpuset:/x\n4:memory:/m/n\n2:cpuacct,cpu:/c\n0::/\n");
    write_file("/proc/self/mountinfo", "31 1 0:1 / /set rw - cgroup cgroup rw,cpuset\n"
                                       "32 1 0:2 / /c\\040pu rw - cgroup cgroup rw,cpuacct,cpu\n"
                                       "33 1 0:3 / /memory rw - cgroup cgroup rw,memory\n"
                                       "34 1 0:4 / /unified rw - cgroup2 cgroup2 rw\n");
    write_file("/c pu/c/cpu.cfs_quota_us", "-1\n");
    write_file("/c pu/c/cpu.cfs_period_us", "100000\n");
    write_file("/memory/m/n/memory.limit_in_bytes", "9223372036854771712\n");
    assert_limits(INT64_MAX, INT64_MAX);
    write_file("/c pu/c/cpu.cfs_quota_us", "200000\n");
    write_file("/memory/m/memory.limit_in_bytes", "1048576\n");
    assert_limits(2, 1048576);
}

static void a_container_may_have_its_own_cgroup_as_the_root_of_the_mount(void **) {
    write_file("/proc/self/mountinfo",
               "33 1 0:3 /docker/ab /memory ro - cgroup cgroup rw,memory\n");
    write_file("/memory/memory.limit_in_bytes", "8192\n");
    write_file("/memory/child/memory.limit_in_bytes", "4096\n");
    write_file("/proc/self/cgroup", "4:memory:/docker/ab\n");
    assert_limits(INT64_MAX, 8192);
    write_file("/proc/self/cgroup", "4:memory:/docker/ab/child\n");
    assert_limits(INT64_MAX, 4096);
    write_file("/proc/self/cgroup", "4:memory:/docker/abc\n");
    assert_limits(INT64_MAX, INT64_MAX);
}

static void a_default_group_has_no_more_loops_than_the_cpu_quota(void **) {
    gyre_group *group = nullptr;
    mount_v2("0::/\n");
    write_file("/cg/cpu.max", "100000 100000\n");
    assert_ok(gyre_group_new(nullptr, &group));
    size_t loop_count = gyre_group_size(group);
    assert_ok(gyre_group_free(group));
    assert_int_equal(loop_count, 1);
}

#define cgroup_test(test)                                                                          \
    cmocka_unit_test_setup_teardown(test, create_root_directory, remove_root_directory)

int main() {
    const struct CMUnitTest tests[] = {
        cgroup_test(missing_or_malformed_files_mean_no_limit),
        cgroup_test(v2_takes_the_smallest_limit_of_the_cgroup_and_its_ancestors),
        cgroup_test(a_cgroup_namespace_has_its_limits_at_the_mount_point),
        cgroup_test(v1_reads_the_hierarchy_of_each_controller),
        cgroup_test(a_container_may_have_its_own_cgroup_as_the_root_of_the_mount),
        cgroup_test(a_default_group_has_no_more_loops_than_the_cpu_quota),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
