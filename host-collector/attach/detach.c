/* What `attach` has added is known from the VM itself: the device by its alias, and the agent by its folder.
 */
#include "attach/attach.h"
#include "attach/changes.h"
#include "attach/dialogue.h"
#include "attach/qemu_ga.h"
#include "base/command.h"
#include "base/log.h"

static int find_devices(struct libvirt *libvirt, struct libvirt_domain *live, struct changes *changes,
                        struct error *error)
{
    struct libvirt_domain definition;
    bool is_defined;
    if (libvirt_read_live(libvirt, live, error) < 0 ||
        libvirt_read_definition(libvirt, &definition, &is_defined, error) < 0)
        return -1;
    changes->has[CHANGE_LIVE_DEVICE] = live->vsock_is_own;
    changes->has[CHANGE_DEFINED_DEVICE] = definition.vsock_is_own;
    return 0;
}

/* Returns false, having said why, if the guest could not be asked. */
static bool find_agents(struct libvirt *libvirt, const struct libvirt_domain *live, struct changes *changes)
{
    if (!live->has_guest_agent_channel)
        return true; /* then nothing was ever copied in */
    struct guest_state guest;
    struct error error;
    if (qemu_ga_check_channel(libvirt, live, &error) < 0 ||
        qemu_ga_inspect(libvirt, false, &guest, &error) < 0) {
        log_message("%s: %s", libvirt->vm.identity.name, error.text);
        for (enum change change = CHANGE_PERSISTENT_AGENT; change <= CHANGE_TRANSIENT_AGENT; change++)
            log_message("%s: this may be left: %s", libvirt->vm.identity.name, change_describe(change));
        log_message("when qemu-guest-agent works, run this again: vmperf detach %s", libvirt->vm_word);
        return false;
    }
    changes->has[CHANGE_PERSISTENT_AGENT] = guest.has_persistent_files;
    changes->has[CHANGE_TRANSIENT_AGENT] = guest.has_transient_files;
    return true;
}

int detach_run(struct chosen_vm *vm, const struct attach_options *options)
{
    struct libvirt *libvirt = &vm->libvirt;
    const char *name = libvirt->vm.identity.name;
    struct libvirt_domain live;
    struct changes changes = {0};
    struct error error;
    if (dialogue_check_access(libvirt, &error) < 0)
        return dialogue_fail(libvirt, &error);
    if (libvirt->vm.manager != VM_MANAGER_LIBVIRT) {
        dialogue_say(
            "%s: the system's libvirt does not manage this VM, so vmperf attach has added nothing to it.",
            name);
        return STATUS_OK;
    }
    if (find_devices(libvirt, &live, &changes, &error) < 0)
        return dialogue_fail(libvirt, &error);
    /* Any command for the guest would taint the domain. */
    if (options->is_dry_run && live.has_guest_agent_channel)
        changes.has[CHANGE_PERSISTENT_AGENT] = changes.has[CHANGE_TRANSIENT_AGENT] = true;
    bool knows_guest = options->is_dry_run || find_agents(libvirt, &live, &changes);
    if (changes_are_empty(&changes)) {
        if (knows_guest)
            dialogue_say("%s: it has nothing that vmperf attach added.", name);
        return knows_guest ? STATUS_OK : STATUS_FAILED;
    }

    dialogue_say("To detach from %s, vmperf will:", name);
    int number = 0, status;
    for (enum change change = 0; change < CHANGE_COUNT; change++) {
        if (changes.has[change])
            dialogue_say("  %d. remove %s", ++number, change_describe(change));
    }
    if (!dialogue_confirm(options, &status))
        return status;
    if (!changes_remove(libvirt, &changes) || !knows_guest)
        return STATUS_FAILED;
    dialogue_say("%s: all that vmperf attach added is removed.", name);
    return STATUS_OK;
}
