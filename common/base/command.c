#include "base/command.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"

static void print_usage(const struct program *program, FILE *out)
{
    fprintf(out, "usage: %s COMMAND [OPTION...]\n\n%s\n\nCommands:\n", program->name, program->about);
    for (size_t i = 0; i < program->command_count; i++)
        fprintf(out, "  %-9s %s\n", program->commands[i].name, program->commands[i].summary);
    fprintf(out, "\n\"%s COMMAND --help\" describes one; \"%s --version\" gives the version.\n",
            program->name, program->name);
}

static int run(const struct program *program, int argc, char **argv)
{
    if (argc < 2) {
        print_usage(program, stderr);
        return STATUS_USAGE;
    }
    if (text_equal(argv[1], "--help") || text_equal(argv[1], "-h") || text_equal(argv[1], "help")) {
        print_usage(program, stdout);
        return STATUS_OK;
    }
    if (text_equal(argv[1], "--version")) {
        printf("%s %s\n", program->name, command_version());
        return STATUS_OK;
    }
    struct text_nearest nearest = {.typed = argv[1]};
    for (size_t i = 0; i < program->command_count; i++) {
        if (text_equal(argv[1], program->commands[i].name))
            return program->commands[i].run(argc - 1, argv + 1);
        text_nearest_offer(&nearest, program->commands[i].name);
    }
    const char *advice = option_hint_find(program->hints, argv[1]);
    if (advice)
        log_message("there is no command \"%s\": %s", argv[1], advice);
    else if (argv[1][0] == '-')
        log_message("a command must come before \"%s\"; see \"%s --help\"", argv[1], program->name);
    else
        log_message("unknown command \"%s\"; the nearest is \"%s\"", argv[1], nearest.best);
    return STATUS_USAGE;
}

/* Why standard output first failed. A failed flush drops its bytes, so the next one succeeds. */
static int output_failure;

void command_flush_output(void)
{
    if (fflush(stdout) != 0 && !output_failure)
        output_failure = errno;
}

int command_dispatch(const struct program *program, int argc, char **argv)
{
    /* A peer that has gone is an error of the write, not the end of the program. */
    signal(SIGPIPE, SIG_IGN);
    int status = run(program, argc, argv);
    command_flush_output();
    if (output_failure && output_failure != EPIPE && status == STATUS_OK) {
        log_message("cannot write to standard output: %s", strerror(output_failure));
        return STATUS_FAILED;
    }
    return status;
}

int command_fail(enum exit_status status, const struct error *error)
{
    log_message("%s", error->text);
    return (int)status;
}

const char *command_version(void)
{
    return VMPERF_VERSION;
}
