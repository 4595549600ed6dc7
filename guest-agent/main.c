#include "base/command.h"
#include "check/check.h"
#include "serve.h"

static const struct command commands[] = {
    {"serve", "count this guest's processes for vmperf on its host", agent_serve_command},
    {"check", "say whether hardware counters work here, why not, and how to fix it", agent_check_command},
};

int main(int argc, char **argv)
{
    const struct program program = {
        .name = "vmperf-agent",
        .about = "The guest's half of vmperf.",
        .commands = commands,
        .command_count = ARRAY_COUNT(commands),
    };
    return command_dispatch(&program, argc, argv);
}
