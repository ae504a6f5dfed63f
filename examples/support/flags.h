/* Command-line flags, written `--name VALUE` or `--name=VALUE`. */
#ifndef SUPPORT_FLAGS_H
#define SUPPORT_FLAGS_H

#include <gyre/address.h>

/* Set either `text` or `number` to the variable that receives the value. The variable is unchanged
 * if the flag is absent. A table of flags ends with `{}`.
 *
 * A `name` without dashes declares a positional argument, which must use `text` and be in
 * `main_flags`. */
typedef struct flag {
    const char *name; /* Includes the dashes. */
    const char *help;
    const char **text;
    int *number;
    int min, max;
} flag;

/* Parses `argv` with both tables, either of which may be NULL. Exits with status 0 after --help,
 * and with status 2 after a one-line usage error. */
void parse_flags(int argc, char **argv, const char *summary, const flag *main_flags,
                 const flag *extra_flags);

/* Parses `text` as an integer from `min` to `max`, or exits with a usage error about flag
 * `name`. */
int parse_number(const char *name, const char *text, int min, int max);

/* Parses `text` as an address, or exits with a usage error about flag `name`. A NULL `text` is
 * reported as a missing required flag. */
gyre_address parse_address(const char *name, const char *text);

#endif
