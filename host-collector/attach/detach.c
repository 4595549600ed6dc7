/* What `attach` has added is known from the VM itself: the device by its alias, and the agent by its folder.
 */
#include "attach/attach.h"
#include "attach/changes.h"
#include "attach/dialogue.h"
#include "attach/qemu_ga.h"
#include "base/command.h"
#include "base/log.h"

static int find_devices(struct virsh *virsh, struct libvirt_domain *live, struct changes *changes,
                        struct error *error)
{
    struct libvirt_domain definition;
    bool is_defined;
    if (virsh_read_live(virsh, live, error) < 0 ||
        virsh_read_definition(virsh, &definition, &is_defined, error) < 0)
        return -1;
    changes->has[CHANGE_LIVE_DEVICE] = live->vsock_is_own;
    changes->has[CHANGE_DEFINED_DEVICE] = definition.vsock_is_own;
    return 0;
}

/* Returns false, having said why, if the guest could not be asked. */
static bool find_agents(struct virsh *virsh, const struct libvirt_domain *live, struct changes *changes)
{
    if (!live->has_guest_agent_channel)
        return true; /* then nothing was ever copied in */
    struct guest_state guest;
    struct error error;
    if (qemu_ga_check_channel(virsh, live, &error) < 0 || qemu_ga_inspect(virsh, false, &guest, &error) < 0) {
        log_message("%s: %s", virsh->vm.identity.name, error.text);
        for (enum change change = CHANGE_PERSISTENT_AGENT; change <= CHANGE_TRANSIENT_AGENT; change++)
            log_message("%s: this may be left: %s", virsh->vm.identity.name, change_describe(change));
        log_message("when qemu-guest-agent works, run this again: vmperf detach %s", virsh->vm_word);
        return false;
    }
    changes->has[CHANGE_PERSISTENT_AGENT] = guest.has_persistent_files;
    changes->has[CHANGE_TRANSIENT_AGENT] = guest.has_transient_files;
    return true;
}

int detach_run(struct chosen_vm *vm, const struct attach_options *options)
{
    struct virsh *virsh = &vm->virsh;
    const char *name = virsh->vm.identity.name;
    struct libvirt_domain live;
    struct changes changes = {0};
    struct error error;
    if (dialogue_check_access(virsh, &error) < 0)
        return dialogue_fail(virsh, &error);
    if (virsh->vm.manager != VM_MANAGER_LIBVIRT) {
        dialogue_say(
            "%s: the system's libvirt does not manage this VM, so vmperf attach has added nothing to it.",
            name);
        return STATUS_OK;
    }
    if (find_devices(virsh, &live, &changes, &error) < 0)
        return dialogue_fail(virsh, &error);
    bool knows_guest = find_agents(virsh, &live, &changes);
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
    if (!changes_remove(virsh, &changes) || !knows_guest)
        return STATUS_FAILED;
    dialogue_say("%s: all that vmperf attach added is removed.", name);
    return STATUS_OK;
}
