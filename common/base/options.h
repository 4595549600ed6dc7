/*
 * Command lines, from tables that also make the help. getopt_long is not used because it takes any
 * abbreviation, and each one would have to keep working when flags are added.
 */
#pragma once

#include "base/error.h"

struct option_spec {
    int id;
    char letter;          /* or 0 */
    const char *name;     /* without the dashes, or NULL */
    const char *argument; /* its name in the help, or NULL if it takes none */
    const char *help;     /* may have several lines; NULL ends the table */
};

struct option_group {
    const char *title;
    const struct option_spec *specs;
    /* Called in the order typed. `value` points into argv, or is NULL for a flag without one. */
    int (*apply)(void *target, int id, const char *value, struct error *error);
    void *target;
};

/* What to tell someone who types a flag of another tool. A NULL flag ends the table. */
struct option_hint {
    const char *flag; /* with its dashes */
    const char *advice;
};

/* The advice for `flag`, or NULL. `hints` may be NULL. */
const char *option_hint_find(const struct option_hint *hints, const char *flag);

#define OPTIONS_OPERANDS_MAX 4

struct options {
    const char *usage; /* "vmperf list [--json]" */
    const char *about;
    const char *examples; /* or NULL */
    const struct option_group *groups;
    size_t group_count;
    const struct option_hint *hints; /* or NULL */
    size_t least_operands, most_operands;
    bool takes_command;

    /* Filled by options_parse. */
    const char *operands[OPTIONS_OPERANDS_MAX];
    size_t operand_count;
    char **command; /* what follows "--", terminated by NULL; or NULL */
};

/* Returns true to go on. Otherwise it has printed the help or an error, and `*status` is the exit status. */
bool options_parse(struct options *options, int argc, char **argv, int *status);
