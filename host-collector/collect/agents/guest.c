/* What there is to say about a guest's agent. */
#include "analysis/vm_match.h"
#include "base/text.h"
#include "collect/agents/fleet.h"

enum agent_status guest_agent_status(const struct guest *guest)
{
    if (guest->link)
        return link_status(guest->link);
    return guest->vm.vsock == VM_VSOCK_NONE ? AGENT_NO_VSOCK : AGENT_UNREACHABLE;
}

void guest_shell_word(const struct guest *guest, char word[VM_NAME_SIZE])
{
    const struct vm_identity *identity = &guest->vm.identity;
    bool is_usable = text_is_shell_word(identity->name);
    VEC_EACH(other, fleet_host_vms(guest->fleet))
        is_usable = is_usable &&
                    (other->identity.pid == identity->pid || !vm_match(identity->name, &other->identity));
    if (is_usable)
        text_copy(word, VM_NAME_SIZE, identity->name);
    else
        text_format(word, VM_NAME_SIZE, "pid:%u", identity->pid);
}

/* `by_hand` is the fix for a VM that `attach` cannot change. */
static void append_fix(const struct guest *guest, const char *by_hand, char *text, size_t size)
{
    char word[VM_NAME_SIZE];
    guest_shell_word(guest, word);
    if (guest->vm.manager == VM_MANAGER_LIBVIRT) {
        text_append(text, size, "\n  fix: run \"sudo vmperf attach %s\". It needs no reboot and no login.",
                    word);
        return;
    }
    text_append(text, size, "\n  fix: %s", by_hand);
    if (guest->has_host_side)
        text_append(text, size, "\n  \"sudo vmperf attach %s\" prints the exact steps for this VM.", word);
}

static void explain_no_link(const struct guest *guest, char *text, size_t size)
{
    const struct vm_process *vm = &guest->vm;
    if (vm->vsock == VM_VSOCK_CONTESTED) {
        text_format(text, size,
                    "another VM claims its CID, %u, too, so neither is dialled.\n"
                    "  fix: if this one has it, pass --agent pid:%u=vsock:%u",
                    vm->cid, vm->identity.pid, vm->cid);
    } else if (vm->vsock == VM_VSOCK_HIDDEN) {
        text_format(text, size,
                    "neither its command line nor its VMM says where its vsock is.\n"
                    "  fix: pass --agent VM=vsock:CID, or --agent VM=hybrid:PATH");
    } else {
        bool is_hybrid = text_equal(vm->vmm, "firecracker") || text_equal(vm->vmm, "cloud-hypervisor");
        text_copy(text, size, "it has no vsock device, so its processes cannot be counted.");
        append_fix(
            guest,
            is_hybrid
                ? "start it with one, and run \"vmperf-agent serve --any-host-port\" in the guest."
                : "add one, and run \"vmperf-agent serve\" in the guest.\n"
                  "    QEMU:    -device vhost-vsock-pci,guest-cid=N   (N from 3 up, unique on this host)\n"
                  "    libvirt: <vsock model='virtio'><cid auto='yes'/></vsock>",
            text, size);
    }
}

void guest_explain_agent(const struct guest *guest, char *text, size_t size)
{
    if (guest->vm.identity.state == VM_STATE_PAUSED && guest_agent_status(guest) != AGENT_CONNECTED) {
        text_copy(text, size, "the VM is paused, so no agent in it can answer.");
        return;
    }
    if (!guest->link || (guest->has_host_side && guest->dial_failed && guest->address < 0 &&
                         guest->vm.vsock == VM_VSOCK_NONE)) {
        explain_no_link(guest, text, size);
        return;
    }
    const char *detail = link_detail(guest->link);
    switch (link_status(guest->link)) {
    case AGENT_CONNECTED:
        text_copy(text, size, "the agent is connected.");
        break;
    case AGENT_REFUSED:
        text_format(text, size, "the agent refused: %s.", detail);
        break;
    case AGENT_INCOMPATIBLE:
        text_format(text, size, "what answers is not an agent that this vmperf can use: %s.", detail);
        break;
    case AGENT_MISMATCH:
        text_format(text, size, "the agent that answers is in another VM: %s.", detail);
        break;
    case AGENT_LOST:
        text_format(text, size, "lost the agent: %s.", detail);
        break;
    default:
        text_format(text, size, "no agent answers: %s.", detail);
        if (!guest->is_local && !guest->dial_failed)
            append_fix(guest, "copy vmperf-agent into the guest, and run \"vmperf-agent serve\" as root.",
                       text, size);
    }
}
