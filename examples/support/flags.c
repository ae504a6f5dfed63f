#include "flags.h"

#include "check.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static constexpr int USAGE_ERROR = 2;
static constexpr int HELP_COLUMN = 18;

int parse_number(const char *name, const char *text, int min, int max) {
    char *end;
    long long number = strtoll(text, &end, 10);
    if (end == text || *end || isspace((unsigned char)*text) || number < min || number > max)
        exit_with_error(USAGE_ERROR, "%s takes a number from %d to %d, not '%s'", name, min, max,
                        text);
    return (int)number;
}

gyre_address parse_address(const char *name, const char *text) {
    gyre_address address;
    const char *reason;
    if (!text) exit_with_error(USAGE_ERROR, "%s is required (try --help)", name);
    if (gyre_address_parse(&address, text, &reason) < 0)
        exit_with_error(USAGE_ERROR, "%s: '%s' is not an address: %s", name, text, reason);
    return address;
}

static const flag *find_operand(const flag *table) {
    for (const flag *entry = table; entry && entry->name; entry++)
        if (entry->name[0] != '-') return entry;
    return nullptr;
}

static void print_flags(const flag *table) {
    for (const flag *entry = table; entry && entry->name; entry++) {
        int width = printf("  %s", entry->name);
        if (entry->name[0] == '-') width += printf(entry->number ? " N" : " TEXT");
        printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", entry->help);
    }
}

[[noreturn]] static void print_help_and_exit(const char *summary, const flag *main_flags,
                                             const flag *extra_flags) {
    const flag *operand = find_operand(main_flags);
    printf("usage: %s [OPTION]...", program_invocation_short_name);
    if (operand) printf(" %s", operand->name);
    printf("\n%s\n\n", summary);
    print_flags(main_flags);
    print_flags(extra_flags);
    printf("%-*s print this help and exit\n", HELP_COLUMN, "  --help");
    _exit(fflush(stdout) == 0 ? 0 : 1);
}

static const flag *find_flag(const flag *table, const char *name, size_t name_length) {
    for (const flag *entry = table; entry && entry->name; entry++)
        if (strlen(entry->name) == name_length && memcmp(entry->name, name, name_length) == 0)
            return entry;
    return nullptr;
}

void parse_flags(int argc, char **argv, const char *summary, const flag *main_flags,
                 const flag *extra_flags) {
    const flag *operand = find_operand(main_flags);
    for (int i = 1; i < argc; i++) {
        const char *argument = argv[i];
        if (strcmp(argument, "--help") == 0) print_help_and_exit(summary, main_flags, extra_flags);
        if (operand && argument[0] != '-') {
            if (*operand->text)
                exit_with_error(USAGE_ERROR, "only one %s is allowed", operand->name);
            *operand->text = argument;
            continue;
        }

        size_t name_length = strcspn(argument, "=");
        const flag *match = find_flag(main_flags, argument, name_length);
        if (!match) match = find_flag(extra_flags, argument, name_length);
        if (!match) exit_with_error(USAGE_ERROR, "unknown option '%s' (try --help)", argument);

        const char *value = argument[name_length] == '=' ? argument + name_length + 1 : argv[++i];
        if (!value) exit_with_error(USAGE_ERROR, "%s needs a value", match->name);
        if (match->number)
            *match->number = parse_number(match->name, value, match->min, match->max);
        else
            *match->text = value;
    }
}
