/* vfork copies no page tables, so its cost does not depend on the parent's size. posix_spawn would
 * do the same, but cannot set the parent-death signal or the user, or say which step failed.
 *
 * Until the exec, the child runs in the parent's memory, beside the parent's other threads. So the
 * functions up to run_child only make system calls, and write only to their own stack. */
#include "os/process/launch.h"

#include "os/process/environment.h"
#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <gyre/services.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum {
    STEP_CREATE,
    STEP_GROUP,
    STEP_DESCRIPTORS,
    STEP_USER,
    STEP_DIRECTORY,
    STEP_EXECUTE
} launch_step;

typedef struct {
    launch_step step;
    int error;
} launch_failure;

typedef struct {
    const gyre_process_options *options;
    const int *stdio_fds;
    char **variables;
    const char *search_path;
    pid_t parent_pid;
    int report_fd;               /* the child writes a launch_failure here */
    volatile bool shares_memory; /* the child sets it, so the parent sees it only after a vfork */
} launch_request;

/* The C library's functions refuse the two signals that it reserves, which can be ignored too. */
static void reset_signals() {
    const unsigned long zeroes[8] = {}; /* SIG_DFL or an empty set, in every kernel's layout */
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, zeroes, nullptr, NSIG / CHAR_BIT);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, zeroes, nullptr, NSIG / CHAR_BIT);
}

static int enter_group(gyre_process_group group) {
    if (group == GYRE_PROCESS_NEW_GROUP) return setpgid(0, 0);
    return group == GYRE_PROCESS_NEW_SESSION && setsid() < 0 ? -1 : 0;
}

/* For kernels before 5.11, and sandboxes that refuse close_range. */
static void set_close_on_exec_individually(int first_fd) {
    int directory_fd = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory_fd < 0) {
        for (long fd = first_fd, end = sysconf(_SC_OPEN_MAX); fd < end; fd++)
            fcntl((int)fd, F_SETFD, FD_CLOEXEC);
        return;
    }
    alignas(struct dirent64) char entries[2048];
    for (ssize_t size = 0; (size = getdents64(directory_fd, entries, sizeof entries)) > 0;) {
        for (const char *entry = entries; entry < entries + size;
             entry += ((const struct dirent64 *)entry)->d_reclen) {
            long fd = strtol(entry + offsetof(struct dirent64, d_name), nullptr, 10);
            if (fd >= first_fd) fcntl((int)fd, F_SETFD, FD_CLOEXEC);
        }
    }
}

/* Returns a descriptor for the file of `fd` that is not below `first_free_fd`, or -1. */
static int move_above_targets(int fd, int first_free_fd) {
    return fd < 0 || fd >= first_free_fd ? fd : fcntl(fd, F_DUPFD_CLOEXEC, first_free_fd);
}

static int install_descriptors(const launch_request *request, int *report_fd) {
    int count = GYRE__STDIO_COUNT + (int)request->options->extra_fd_count;
    int sources[GYRE__MAX_CHILD_FD_COUNT];
    /* A source may have the number of another's target, so all move out of that range first. */
    int moved_report_fd = move_above_targets(*report_fd, count);
    if (moved_report_fd < 0) return -1;
    *report_fd = moved_report_fd;
    for (int target = 0; target < count; target++) {
        int fd = target < GYRE__STDIO_COUNT
                     ? request->stdio_fds[target]
                     : request->options->extra_fds[target - GYRE__STDIO_COUNT];
        if (fd == GYRE__CHILD_FD_NULL) fd = open("/dev/null", O_RDWR | O_CLOEXEC);
        sources[target] =
            fd == GYRE__CHILD_FD_MERGED ? STDOUT_FILENO : move_above_targets(fd, count);
        if (sources[target] < 0) return -1;
    }
    for (int target = 0; target < count; target++)
        if (dup2(sources[target], target) < 0) return -1;
    if (close_range((unsigned)count, UINT_MAX, CLOSE_RANGE_CLOEXEC))
        set_close_on_exec_individually(count);
    return 0;
}

static int change_user(const gyre_process_options *options) {
    /* Only a process that keeps its user may keep its supplementary groups. */
    if (setgroups(0, nullptr) && options->user_id != geteuid()) return -1;
    return setresgid(options->group_id, options->group_id, options->group_id)
               ? -1
               : setresuid(options->user_id, options->user_id, options->user_id);
}

/* Sets errno. Unlike execvp, it never passes a file of an unknown format to a shell. */
static void execute_program(const launch_request *request) {
    const char *program = request->options->program;
    char *const *arguments = (char *const *)request->options->arguments;
    if (!*program || strchr(program, '/')) {
        execve(program, arguments, request->variables);
        return;
    }
    int error = ENOENT;
    size_t program_size = strlen(program) + 1;
    for (const char *start = request->search_path, *end = nullptr; start;
         start = *end ? end + 1 : nullptr) {
        end = strchrnul(start, ':');
        char path[PATH_MAX];
        if ((size_t)(end - start) + 1 + program_size > sizeof path) continue;
        char *name = mempcpy(path, start, (size_t)(end - start));
        if (end > start) *name++ = '/'; /* An empty entry is the working directory. */
        memcpy(name, program, program_size);
        execve(path, arguments, request->variables);
        if (errno == EACCES)
            error = EACCES;
        else if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != ESTALE)
            return;
    }
    errno = error;
}

/* Returns only on failure, with errno set. */
static launch_step prepare_and_execute(const launch_request *request, int *report_fd) {
    const gyre_process_options *options = request->options;
    if (enter_group(options->group)) return STEP_GROUP;
    if (install_descriptors(request, report_fd)) return STEP_DESCRIPTORS;
    /* Fails without any effect unless the input is a terminal that has no session. */
    if (options->group == GYRE_PROCESS_NEW_SESSION) ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    if (options->change_user && change_user(options)) return STEP_USER;
    if (options->directory && chdir(options->directory)) return STEP_DIRECTORY;
    /* After change_user, which would clear the setting. The parent may have died already. */
    if (!options->detached && !prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() != request->parent_pid)
        _exit(EXIT_FAILURE);
    reset_signals();
    execute_program(request);
    return STEP_EXECUTE;
}

[[noreturn, gnu::noinline]] static void run_child(launch_request *request) {
    request->shares_memory = true;
    int report_fd = request->report_fd;
    launch_step step = prepare_and_execute(request, &report_fd);
    launch_failure failure = {step, -errno};
    (void)!write(report_fd, &failure, sizeof failure);
    syscall(SYS_exit_group, EXIT_FAILURE); /* ThreadSanitizer's _exit would flush stdio. */
    unreachable();
}

/* Returns the child's process ID or an error. */
[[gnu::noinline]] static pid_t create_child(launch_request *request) {
    /* A change of user in shared memory would make the parent undumpable, and the C library would
     * apply it to the parent's threads. */
    // NOLINTBEGIN(clang-analyzer-*fork, bugprone-unsafe-functions, cert-msc24-c, cert-msc33-c)
    pid_t pid = request->options->change_user ? fork() : vfork();
    if (pid == 0) run_child(request);
    // NOLINTEND(clang-analyzer-*fork, bugprone-unsafe-functions, cert-msc24-c, cert-msc33-c)
    return pid < 0 ? -errno : pid;
}

/* A vfork returns after the exec or the report. A fork, which Valgrind and ThreadSanitizer also
 * substitute for vfork, must wait for the pipe. */
static launch_failure read_report(const launch_request *request, int fd) {
    launch_failure failure = {};
    while (!request->shares_memory &&
           poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) < 0 && errno == EINTR)
        continue;
    return read(fd, &failure, sizeof failure) == sizeof failure ? failure : (launch_failure){};
}

static launch_failure launch_child(launch_request *request, pid_t *pid) {
    int report_fds[2];
    if (pipe2(report_fds, O_CLOEXEC | O_NONBLOCK)) return (launch_failure){STEP_CREATE, -errno};
    request->report_fd = report_fds[1];
    /* The parent's signal handlers must not run in the child. */
    sigset_t all_signals, old_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &old_mask);
    *pid = create_child(request);
    pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
    close(report_fds[1]);
    launch_failure failure =
        *pid < 0 ? (launch_failure){STEP_CREATE, *pid} : read_report(request, report_fds[0]);
    close(report_fds[0]);
    while (failure.error && *pid > 0 && waitpid(*pid, nullptr, 0) < 0 && errno == EINTR) continue;
    return failure;
}

static void log_failure(gyre_loop *loop, const gyre_process_options *options,
                        launch_failure failure) {
    static const char *const descriptions[] = {[STEP_CREATE] = "create a process for",
                                               [STEP_GROUP] = "create a process group for",
                                               [STEP_DESCRIPTORS] = "pass descriptors to",
                                               [STEP_USER] = "change the user of",
                                               [STEP_EXECUTE] = "execute"};
    if (failure.step == STEP_DIRECTORY)
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR,
                              "cannot enter the directory \"%.200s\" for \"%.200s\": %s",
                              options->directory, options->program, gyre_strerror(failure.error));
    else
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR, "cannot %s \"%.300s\": %s",
                              descriptions[failure.step], options->program,
                              gyre_strerror(failure.error));
}

pid_t gyre__process_launch(gyre_loop *loop, const gyre_process_options *options,
                           const int stdio_fds[static GYRE__STDIO_COUNT]) {
    gyre__environment environment;
    int error = gyre__environment_init(&environment, gyre_loop_buffers(loop), options);
    if (error) return error;
    launch_request request = {.options = options,
                              .stdio_fds = stdio_fds,
                              .variables = environment.variables,
                              .search_path = gyre__environment_get_search_path(&environment),
                              .parent_pid = getpid()};
    pid_t pid = -1;
    launch_failure failure = launch_child(&request, &pid);
    gyre__environment_destroy(&environment);
    if (failure.error) log_failure(loop, options, failure);
    return failure.error ? failure.error : pid;
}
