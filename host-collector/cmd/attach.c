/* vmperf attach and vmperf detach: the only commands that change a VM. */
#include "attach/attach.h"

#include "base/clock.h"
#include "base/command.h"
#include "base/options.h"
#include "base/parse.h"
#include "cmd/commands.h"
#include "cmd/runtime.h"

#define DEFAULT_TIMEOUT_NS (60 * NS_PER_SECOND)

enum {
    OPTION_DRY_RUN,
    OPTION_YES,
    OPTION_TIMEOUT,
    OPTION_PERSISTENT,
    OPTION_AGENT_BINARY,
};

static const struct option_spec common_specs[] = {
    {OPTION_DRY_RUN, 0, "dry-run", NULL, "print the steps, and change nothing"},
    {OPTION_YES, 'y', "yes", NULL, "do not ask before taking the steps"},
    {OPTION_TIMEOUT, 0, "timeout", "DURATION",
     "how long to wait for each answer of libvirt or of the guest\n(default 60s)"},
    {0},
};

static const struct option_spec attach_specs[] = {
    {OPTION_PERSISTENT, 0, "persistent", NULL,
     "keep the agent and the device across reboots and power cycles"},
    {OPTION_AGENT_BINARY, 0, "agent-binary", "FILE",
     "the static vmperf-agent to copy (default: the one that was\ninstalled with vmperf)"},
    {0},
};

struct attach_invocation {
    struct attach_options options;
    const char *agent_path; /* or NULL */
    struct chosen_vm vm;
    struct runtime runtime;
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct attach_invocation *run = target;
    run->options.is_dry_run |= id == OPTION_DRY_RUN;
    run->options.is_confirmed |= id == OPTION_YES;
    run->options.is_persistent |= id == OPTION_PERSISTENT;
    run->agent_path = id == OPTION_AGENT_BINARY ? value : run->agent_path;
    if (id != OPTION_TIMEOUT)
        return 0;
    if (parse_duration(value, &run->vm.libvirt.timeout_ns, error) < 0)
        return -1;
    bool is_in_range =
        run->vm.libvirt.timeout_ns >= NS_PER_SECOND && run->vm.libvirt.timeout_ns <= 3600 * NS_PER_SECOND;
    return is_in_range ? 0 : error_set(error, "--timeout must be from 1s to 1h");
}

static int change_vm(struct attach_invocation *run, const char *pattern, bool attaches)
{
    struct runtime *runtime = &run->runtime;
    struct error error;
    chosen_vm_plan(&run->vm, pattern, &runtime->plan);
    if ((attaches && agent_binary_load(&run->options.binary, run->agent_path, &error) < 0) ||
        runtime_start(runtime, NULL, false, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    if (chosen_vm_find(&run->vm, &runtime->loop, runtime->broker, &error) < 0)
        return command_fail(error.code ? STATUS_FAILED : STATUS_USAGE, &error);
    return attaches ? attach_run(&run->vm, &run->options) : detach_run(&run->vm, &run->options);
}

/* `options` has the command's own help. */
static int run_command(struct options options, bool attaches, int argc, char **argv)
{
    struct attach_invocation run = {.vm.libvirt.timeout_ns = DEFAULT_TIMEOUT_NS};
    const struct option_group groups[] = {
        {"Options", common_specs, apply_option, &run},
        {"The agent", attach_specs, apply_option, &run},
    };
    options.groups = groups;
    options.group_count = attaches ? 2 : 1;
    options.least_operands = options.most_operands = 1;
    int status;
    if (options_parse(&options, argc, argv, &status))
        status = change_vm(&run, options.operands[0], attaches);
    chosen_vm_deinit(&run.vm);
    runtime_deinit(&run.runtime);
    agent_binary_deinit(&run.options.binary);
    return status;
}

int attach_command(int argc, char **argv)
{
    const struct options options = {
        .usage = "vmperf attach VM [--dry-run] [--yes] [--persistent]",
        .about = "Puts vmperf-agent into a running libvirt guest, with no reboot and no login. It plugs in a "
                 "vsock device\n"
                 "if there is none, copies the agent in through qemu-guest-agent, starts it, and waits until "
                 "it answers.\n"
                 "It prints its steps and asks first. After a failure or Ctrl-C it undoes them. For a VM "
                 "that libvirt\n"
                 "does not manage, it prints the steps to take by hand. VM is a name, or id:ID, uuid:UUID or "
                 "pid:PID.",
        .examples = "  vmperf attach web1                     until the guest reboots\n"
                    "  vmperf attach web1 --persistent --yes  for good, without asking",
    };
    return run_command(options, true, argc, argv);
}

int detach_command(int argc, char **argv)
{
    const struct options options = {
        .usage = "vmperf detach VM [--dry-run] [--yes]",
        .about = "Removes what vmperf attach has added to a running VM, and nothing that was there before. "
                 "It prints its\n"
                 "steps and asks first.",
    };
    return run_command(options, false, argc, argv);
}
