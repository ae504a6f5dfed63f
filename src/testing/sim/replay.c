#include "testing/sim/replay.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static constexpr char WHITESPACE[] = " \t\r\n";
static constexpr char CRASH_MESSAGE[] =
    "the process terminated during a simulation; to replay it: ";
enum { COMMAND_SIZE = 896, SIGNAL_STACK_SIZE = 64 << 10 };

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*)
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_set_death_callback(void (*)());

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
enum { FATAL_SIGNAL_COUNT = sizeof fatal_signals / sizeof *fatal_signals };

static struct sigaction previous_actions[FATAL_SIGNAL_COUNT];
static bool has_installed_signal_stack;
static char arguments[COMMAND_SIZE], command[COMMAND_SIZE + 32];

static bool parse_number(const char **text, uint64_t *number) {
    char *end = nullptr;
    *text += strspn(*text, WHITESPACE);
    if (!isdigit((unsigned char)**text)) return false;
    errno = 0;
    *number = strtoull(*text, &end, 10);
    *text = end + strspn(end, WHITESPACE);
    return errno == 0;
}

bool gyre__sim_parse_seeds(const char *text, gyre_sim_options *options, bool *is_replay) {
    uint64_t first_seed = 0, last_seed = 0;
    *is_replay = false;
    if (!text[strspn(text, WHITESPACE)]) return true;
    if (!parse_number(&text, &first_seed)) return false;
    *is_replay = *text != '-';
    if (*is_replay) {
        last_seed = first_seed;
    } else {
        text++;
        if (!parse_number(&text, &last_seed)) return false;
    }
    options->first_seed = first_seed;
    options->seeds = last_seed - first_seed + 1;
    return !*text && first_seed <= last_seed && options->seeds;
}

static void write_quoted(FILE *output, const char *argument) {
    static const char safe_characters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:,";
    bool is_shell_safe = *argument && !argument[strspn(argument, safe_characters)];
    (void)fputs(is_shell_safe ? " " : " '", output);
    for (; *argument; argument++) {
        if (*argument == '\'') (void)fputs("'\\'", output);
        (void)fputc(iscntrl((unsigned char)*argument) ? '?' : *argument, output);
        if (*argument == '\'') (void)fputc('\'', output);
    }
    if (!is_shell_safe) (void)fputc('\'', output);
}

/* Stores the shell-quoted command line in `arguments`, with the program's absolute path. It
 * includes GYRE_TRACK_LEAKS, because leak tracking disables memory caches and so changes the
 * run. */
static void read_command_line() {
    FILE *input = fopen("/proc/self/cmdline", "re");
    FILE *output = fmemopen(arguments, sizeof arguments - 1, "w");
    char *program = realpath("/proc/self/exe", nullptr), *argument = nullptr;
    const char *tracks_leaks = secure_getenv("GYRE_TRACK_LEAKS");
    size_t size = 0;
    if (output && tracks_leaks && strcmp(tracks_leaks, "1") == 0)
        (void)fputs(" GYRE_TRACK_LEAKS=1", output);
    if (output) write_quoted(output, program ? program : program_invocation_name);
    for (size_t i = 0; input && output && getdelim(&argument, &size, '\0', input) > 0; i++)
        if (i) write_quoted(output, argument);
    free(argument);
    free(program);
    if (input) (void)fclose(input);
    if (output) (void)fclose(output);
}

static void print_replay_command() {
    if (!*command) return;
    (void)!write(STDERR_FILENO, CRASH_MESSAGE, strlen(CRASH_MESSAGE));
    (void)!write(STDERR_FILENO, command, strlen(command));
    (void)!write(STDERR_FILENO, "\n", 1);
    *command = '\0';
}

static void restore_signal_actions() {
    for (size_t i = 0; i < FATAL_SIGNAL_COUNT; i++)
        sigaction(fatal_signals[i], &previous_actions[i], nullptr);
}

static void on_fatal_signal(int signal_number, siginfo_t *info, void *) {
    print_replay_command();
    restore_signal_actions();
    /* A hardware fault recurs when the handler returns. A signal that was sent must be raised
     * again. */
    if (info->si_code <= 0) (void)raise(signal_number);
}

static void install_exit_handlers() {
    (void)atexit(print_replay_command);
    if (__sanitizer_set_death_callback) __sanitizer_set_death_callback(print_replay_command);
}

void gyre__sim_install_crash_handlers() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static char stack[SIGNAL_STACK_SIZE]; /* lets the handler run after a stack overflow */
    pthread_once(&once, install_exit_handlers);
    read_command_line();
    stack_t current_stack;
    has_installed_signal_stack =
        sigaltstack(nullptr, &current_stack) == 0 && current_stack.ss_flags & SS_DISABLE &&
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, nullptr) == 0;
    struct sigaction action = {.sa_sigaction = on_fatal_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; i < FATAL_SIGNAL_COUNT; i++)
        sigaction(fatal_signals[i], &action, &previous_actions[i]);
}

const char *gyre__sim_prepare_replay_command(uint64_t seed) {
    (void)snprintf(command, sizeof command, "GYRE_SEED=%" PRIu64 "%s", seed, arguments);
    return command;
}

void gyre__sim_remove_crash_handlers() {
    *command = '\0';
    restore_signal_actions();
    if (has_installed_signal_stack) sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, nullptr);
}
