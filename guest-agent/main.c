#include "base/command.h"
#include "base/text.h"
#include "check/check.h"
#include "serve.h"
#include "symbols/child.h"

static const struct command commands[] = {
    {"serve", "count this guest's processes for vmperf on its host", agent_serve_command},
    {"check", "test the hardware counters here, and explain how to fix any problem", agent_check_command},
};

int main(int argc, char **argv)
{
    if (argc == 3 && text_equal(argv[1], SYMBOL_CHILD_ARGUMENT))
        symbol_child_run(argv[2]);
    const struct program program = {
        .name = "vmperf-agent",
        .about = "The part of vmperf that runs inside a guest.",
        .commands = commands,
        .command_count = ARRAY_COUNT(commands),
    };
    return command_dispatch(&program, argc, argv);
}
