#include "attach/attach.h"

#include <errno.h>

#include "attach/changes.h"
#include "attach/dialogue.h"
#include "attach/guest_install.h"
#include "attach/interrupt.h"
#include "attach/platform_steps.h"
#include "attach/vsock_device.h"
#include "base/command.h"
#include "base/log.h"
#include "base/text.h"

/* In the order in which they are taken. The device comes first, since most obstacles show there. */
enum attach_step {
    STEP_PLUG,
    STEP_CLEAR,
    STEP_COPY,
    STEP_START,
    STEP_WAIT,
    STEP_DEFINE,
    STEP_COUNT,
};

struct attachment {
    struct chosen_vm *vm;
    struct libvirt *libvirt;
    const struct attach_options *options;
    const struct install_kind *kind;

    struct libvirt_domain live;
    struct guest_state guest;
    bool is_connected;
    bool needs[STEP_COUNT];
    struct changes made; /* or may have been: each is noted before it is tried */
};

static int plan_definition(struct attachment *run, struct error *error)
{
    struct libvirt_domain definition;
    bool is_defined;
    if (libvirt_read_definition(run->libvirt, &definition, &is_defined, error) < 0)
        return -1;
    run->needs[STEP_DEFINE] = !definition.has_vsock;
    if (is_defined && !run->live.openstack_name[0])
        return 0;
    libvirt_set_fix(run->libvirt, "leave out --persistent, and attach again after each power cycle.");
    return error_set(error, "--persistent cannot work: %s",
                     is_defined ? "OpenStack Nova writes the VM's definition afresh at each start"
                                : "the domain is transient, so libvirt keeps no definition of it");
}

static int plan_agent(struct attachment *run, struct error *error)
{
    const struct guest_state *guest = &run->guest;
    bool is_persistent = run->options->is_persistent;
    if (qemu_ga_check_channel(run->libvirt, &run->live, error) < 0)
        return -1;
    /* Any command for the guest would taint the domain. */
    if (run->options->is_dry_run) {
        run->guest.has_systemd = run->needs[STEP_COPY] = run->needs[STEP_START] = true;
        return 0;
    }
    if (qemu_ga_inspect(run->libvirt, true, &run->guest, error) < 0)
        return -1;
    if (guest->other_agent_runs || (guest->own_agent_runs && (!is_persistent || guest->is_persistent)))
        return 0;
    if (guest_install_check(run->libvirt, guest, &run->options->binary, error) < 0)
        return -1;
    if (is_persistent && !guest->has_systemd) {
        libvirt_set_fix(
            run->libvirt,
            "leave out --persistent, or have the guest's own init system run \"vmperf-agent serve\".");
        return error_set(error, "--persistent needs systemd in the guest");
    }
    run->needs[STEP_CLEAR] = is_persistent ? guest->has_persistent_files : guest->has_transient_files;
    run->needs[STEP_COPY] = run->needs[STEP_START] = true;
    return 0;
}

static int plan(struct attachment *run, struct error *error)
{
    /* First, because it fixes the domain in the helper before anything is read from the guest. */
    if (libvirt_read_live(run->libvirt, &run->live, error) < 0)
        return -1;
    run->is_connected = chosen_vm_agent_answers(run->vm);
    run->needs[STEP_PLUG] = !run->live.has_vsock && !run->is_connected;
    run->needs[STEP_WAIT] = !run->is_connected;
    if (run->options->is_persistent && plan_definition(run, error) < 0)
        return -1;
    return run->is_connected && !run->options->is_persistent ? 0 : plan_agent(run, error);
}

/* An agent of ours that is running keeps the port, so the persistent one then starts at the next boot. */
static bool starts_now(const struct attachment *run)
{
    return !run->guest.own_agent_runs || (run->needs[STEP_CLEAR] && !run->guest.has_transient_files);
}

static void describe(const struct attachment *run, enum attach_step step, char *text, size_t size)
{
    const struct agent_binary *binary = &run->options->binary;
    if (step == STEP_PLUG)
        text_copy(text, size, "plug a vsock device into the running VM");
    else if (step == STEP_CLEAR)
        text_format(text, size, "remove what an earlier run has left in the guest's %s", run->kind->folder);
    else if (step == STEP_COPY)
        text_format(text, size, "copy %s (%.1f MB) to the guest's %s, through qemu-guest-agent", binary->path,
                    (double)binary->bytes.count / 1e6, run->kind->folder);
    else if (step == STEP_START && run->options->is_persistent)
        text_format(text, size, "check its SHA-256, and %s it as %s",
                    starts_now(run) ? "enable and start" : "enable", run->kind->unit);
    else if (step == STEP_START && run->guest.has_systemd)
        text_format(text, size, "check its SHA-256, and start it as the transient unit %s", run->kind->unit);
    else if (step == STEP_START)
        text_copy(text, size,
                  "check its SHA-256, and start it in the background, since the guest has no systemd");
    else if (step == STEP_WAIT)
        text_format(text, size, "wait until the agent%s answers",
                    run->needs[STEP_START] ? "" : " that is running in the guest");
    else
        text_copy(text, size, "add a vsock device to the VM's definition");
}

static int wait_for_agent(struct attachment *run, struct error *error)
{
    if (chosen_vm_await_agent(run->vm, error) == 0)
        return 0;
    if (error->code)
        return -1;
    char log[300] = "";
    if (run->needs[STEP_START])
        guest_install_read_log(run->libvirt, run->kind, log, sizeof log);
    libvirt_set_fix(
        run->libvirt,
        "the guest needs Linux 5.10 or later, with PCI hot-plug and the module vmw_vsock_virtio_transport.\n"
        "If it is only slow, give it longer, as in --timeout 5m.%s%s",
        log[0] ? "\nThe agent's last messages: " : "", log);
    return -1;
}

static int take(struct attachment *run, enum attach_step step, struct error *error)
{
    bool *made = run->made.has;
    switch (step) {
    case STEP_PLUG:
        made[CHANGE_LIVE_DEVICE] = true;
        return vsock_device_plug(run->libvirt, &run->live, error);
    case STEP_CLEAR:
        return guest_install_remove(run->libvirt, run->kind, error);
    case STEP_COPY:
        made[run->options->is_persistent ? CHANGE_PERSISTENT_AGENT : CHANGE_TRANSIENT_AGENT] = true;
        return guest_install_copy(run->libvirt, run->kind, &run->options->binary, error);
    case STEP_START:
        return guest_install_start(run->libvirt, run->kind, &run->options->binary, starts_now(run), error);
    case STEP_WAIT:
        return wait_for_agent(run, error);
    default:
        made[CHANGE_DEFINED_DEVICE] = true;
        return vsock_device_define(run->libvirt, error);
    }
}

/* Prints the steps. With `takes_them`, it takes each one after printing it. */
static int go_through_steps(struct attachment *run, bool takes_them, struct error *error)
{
    int count = 0, number = 0;
    for (enum attach_step step = 0; step < STEP_COUNT; step++)
        count += run->needs[step];
    for (enum attach_step step = 0; step < STEP_COUNT; step++) {
        if (!run->needs[step])
            continue;
        char text[PATH_MAX + 200];
        describe(run, step, text, sizeof text);
        if (takes_them)
            dialogue_say("[%d/%d] %s", ++number, count, text);
        else
            dialogue_say("  %d. %s", ++number, text);
        if (takes_them && (take(run, step, error) < 0 || interrupt_check(error) < 0))
            return -1;
    }
    return 0;
}

static void say_how_to_measure(const struct attachment *run, const char *news)
{
    dialogue_say("%s: %s\n  vmperf stat --vm %s -n PROCESS", run->libvirt->vm.identity.name, news,
                 run->libvirt->vm_word);
}

static int undo(struct attachment *run, const struct error *error)
{
    dialogue_fail(run->libvirt, error);
    if (error->code == EINTR)
        log_message("undoing what was done; another Ctrl-C stops at once");
    /* A device that libvirt has refused was never there. */
    struct libvirt_domain live;
    struct error ignored;
    if (run->made.has[CHANGE_LIVE_DEVICE] && error->code != ETIMEDOUT &&
        libvirt_read_live(run->libvirt, &live, &ignored) == 0)
        run->made.has[CHANGE_LIVE_DEVICE] = live.vsock_is_own;
    if (changes_remove(run->libvirt, &run->made))
        log_message("%s: nothing that this run added is left", run->libvirt->vm.identity.name);
    return STATUS_FAILED;
}

static int advise(struct attachment *run)
{
    if (chosen_vm_agent_answers(run->vm)) {
        say_how_to_measure(run, "its agent is connected already. To measure, run:");
        return STATUS_OK;
    }
    log_message("%s: the system's libvirt does not manage this VM, so vmperf cannot change it. Take these "
                "steps by hand.",
                run->libvirt->vm.identity.name);
    platform_steps_print(stdout, run->vm->guest, run->options->binary.path);
    return STATUS_FAILED;
}

int attach_run(struct chosen_vm *vm, const struct attach_options *options)
{
    struct attachment run = {vm, &vm->libvirt, options,
                             .kind = options->is_persistent ? &install_persistent : &install_transient};
    struct error error;
    if (dialogue_check_access(run.libvirt, &error) < 0)
        return dialogue_fail(run.libvirt, &error);
    if (vm->guest->vm.manager != VM_MANAGER_LIBVIRT)
        return advise(&run);
    if (plan(&run, &error) < 0)
        return dialogue_fail(run.libvirt, &error);
    if (options->is_persistent && run.guest.other_agent_runs)
        dialogue_say("The guest has an agent of its own. Whether that starts at boot is left as it is.");
    if (!memchr(run.needs, true, sizeof run.needs)) {
        say_how_to_measure(&run,
                           "its agent is connected already, so there is nothing to do. To measure, run:");
        return STATUS_OK;
    }

    dialogue_say("To attach to %s, vmperf will:", run.libvirt->vm.identity.name);
    go_through_steps(&run, false, &error);
    int status;
    if (!dialogue_confirm(options, &status))
        return status;
    if (go_through_steps(&run, true, &error) < 0)
        return undo(&run, &error);
    say_how_to_measure(&run, "its agent is connected. To measure, and to undo this, run:");
    dialogue_say("  vmperf detach %s", run.libvirt->vm_word);
    return STATUS_OK;
}
