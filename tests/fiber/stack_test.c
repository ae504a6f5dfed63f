#include "fiber/fiber_fixture.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_resident(const void *address) {
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    unsigned char flags = 0;
    /* Fails if the page has been unmapped. */
    return !mincore((void *)((uintptr_t)address / page_size * page_size), 1, &flags) && flags & 1;
}

static int record_frame(void *frame, gyre_value *) {
    *(void **)frame = __builtin_frame_address(0);
    return gyre_fiber_yield();
}

static void run_concurrently(void **frames, size_t count) {
    GYRE_SCOPE(scope, GYRE_FOREVER);
    for (size_t i = 0; i < count; i++)
        gyre_scope_spawn(&scope, record_frame, (void *)&frames[i], nullptr, nullptr);
    assert_ok(gyre_scope_end(&scope, 0));
}

static size_t count_resident(void **frames, size_t count) {
    size_t resident_count = 0;
    for (size_t i = 0; i < count; i++) resident_count += is_resident(frames[i]);
    return resident_count;
}

static void stacks_are_reused_and_only_unused_ones_lose_their_memory(void **) {
    enum { BURST_SIZE = HAS_SANITIZER ? 200 : 3000, STEADY_SIZE = 10 };
    static void *frames[BURST_SIZE];
    run_concurrently(frames, BURST_SIZE);
    assert_int_equal(count_resident(frames, BURST_SIZE), BURST_SIZE);
    for (int i = 0; i < 50; i++) {
        run_concurrently((void *[STEADY_SIZE]){}, STEADY_SIZE);
        assert_ok(gyre_fiber_sleep(GYRE_MS(100)));
    }
    assert_int_equal(count_resident(frames, BURST_SIZE), STEADY_SIZE);
    assert_ok(gyre_fiber_sleep(GYRE_SECONDS(5)));
    assert_int_equal(count_resident(frames, BURST_SIZE), 0);
}

static int fill_stack(void *size, gyre_value *) {
    volatile char *bytes = __builtin_alloca((size_t)size);
    for (size_t i = 0; i < (size_t)size; i += 512) bytes[i] = 1;
    int error = gyre_fiber_yield();
    return bytes[0] == 1 ? error : -EFAULT;
}

static void each_fiber_has_the_stack_size_that_it_asked_for(void **) {
    enum { MARGIN = 32 << 10 }; /* for the frames of gyre and a sanitizer */
    static const size_t sizes[] = {64 << 10, 1 << 20, 0, (2 << 20) + 1, 0};
    GYRE_SCOPE(scope, GYRE_FOREVER);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t used_size = (sizes[i] ? sizes[i] : 256 << 10) - MARGIN;
        gyre_scope_spawn(&scope, fill_stack, (void *)used_size,
                         &(gyre_fiber_options){.stack_size = sizes[i]}, nullptr);
    }
    assert_ok(gyre_scope_end(&scope, 0));
}

/* Makes the kernel reject MADV_GUARD_INSTALL as one before 6.13 does, and the mprotect of a guard
 * as it does at vm.max_map_count. */
static bool forbid_guards() {
    enum { GUARD_INSTALL = 102 };
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, GUARD_INSTALL, 0, 5),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PROT_NONE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOMEM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return !prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){COUNT_OF(filter), filter}, 0L, 0L);
}

enum { NO_SECCOMP = 1 };

/* The filter applies to this thread only. */
static int spawn_without_guards(void *loop) {
    if (!forbid_guards()) return NO_SECCOMP;
    /* No earlier test has left a stack of this size. */
    return gyre_fiber_spawn(loop, fill_stack, (void *)1,
                            &(gyre_fiber_options){.stack_size = 16 << 20}, nullptr);
}

static void a_spawn_without_a_guard_fails_and_names_the_limit(void **state) {
    loop_fixture *fixture = *state;
    int result =
        run_on_new_thread(spawn_without_guards, start_manual_loop(fixture, (gyre_loop_options){}));
    if (result == NO_SECCOMP) skip();
    assert_status(result, -ENOMEM);
    assert_true(log_contains(&fixture->log, "raise vm.max_map_count"));
}

int main() {
    const struct CMUnitTest tests[] = {
        virtual_time_fiber_test(stacks_are_reused_and_only_unused_ones_lose_their_memory),
        fiber_test(each_fiber_has_the_stack_size_that_it_asked_for),
        loop_test(a_spawn_without_a_guard_fails_and_names_the_limit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
