/* A program as a table of commands, which also makes its help. */
#pragma once

#include "base/error.h"
#include "base/options.h"

enum exit_status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
};

struct command {
    const char *name;
    const char *summary;
    int (*run)(int argc, char **argv); /* argv[0] is the command's name; returns the exit status */
};

struct program {
    const char *name;
    const char *about;
    const struct command *commands;
    size_t command_count;
    const struct option_hint *hints; /* for the commands of other tools; it ends with a zeroed entry */
};

int command_dispatch(const struct program *program, int argc, char **argv);

/* Prints the error and returns `status`. */
int command_fail(enum exit_status status, const struct error *error);

/* Such as "1.2.3". */
const char *command_version(void);

/* Flushes standard output. If that fails, so does the command, when it ends. */
void command_flush_output(void);
