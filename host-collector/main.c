#include "base/command.h"
#include "cmd/commands.h"

static const struct command commands[] = {
    {"list", "list this host's VMs, with the state of their agents and vPMUs", list_command},
    {"attach", "put the agent into a running VM, with no reboot and no login", attach_command},
    {"detach", "remove what attach has added to a VM", detach_command},
    {"why", "say why something in a guest is slow, who is to blame, and what to try", why_command},
    {"doctor", "find the settings that make a VM slow, with the fix for each", doctor_command},
    {"stat", "count processes in guests, beside each VM's host-side totals and exits", stat_command},
    {"top", "watch every VM live", top_command},
    {"check", "say whether a guest's vPMU works, why not, and how to fix it", check_command},
    {"events", "list the events that a guest can count", events_command},
    {"profile", "sample stacks in a guest, and draw a flame graph", profile_command},
    {"record", "write a measurement to a file", record_command},
    {"report", "show a recording, on any machine", report_command},
    {"diff", "say what changed between two recordings", diff_command},
    {"serve", "serve metrics to Prometheus", serve_command},
};

int main(int argc, char **argv)
{
    static const struct option_hint hints[] = {
        {"kvm", "\"vmperf top\" shows exits live, \"vmperf stat\" counts them, and \"vmperf profile\" "
                "samples a guest"},
        {"script", "\"vmperf profile -o FILE.folded\" writes stacks as text"},
        {"sched", "\"vmperf why\" says what a guest's threads wait for"},
        {0},
    };
    const struct program program = {
        .hints = hints,
        .name = "vmperf",
        .about =
            "Measures KVM guests from both sides: their processes through vmperf-agent, and their steal and\n"
            "exits from the host.",
        .commands = commands,
        .command_count = ARRAY_COUNT(commands),
    };
    return command_dispatch(&program, argc, argv);
}
