/* What there is to say about a guest's agent. */
#include "base/text.h"
#include "collect/agents/fleet.h"

enum agent_status guest_agent_status(const struct guest *guest)
{
    if (guest->link)
        return link_status(guest->link);
    return guest->vm.vsock == VM_VSOCK_NONE ? AGENT_NO_VSOCK : AGENT_UNREACHABLE;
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
                    "its command line does not say where its vsock is.\n"
                    "  fix: pass --agent VM=vsock:CID, or --agent VM=hybrid:PATH");
    } else if (text_equal(vm->vmm, "firecracker") || text_equal(vm->vmm, "cloud-hypervisor")) {
        text_format(text, size,
                    "it has no vsock device, so its processes cannot be counted.\n"
                    "  fix: start it with one, and run \"vmperf-agent serve --any-host-port\" in the guest.");
    } else {
        text_format(text, size,
                    "it has no vsock device, so its processes cannot be counted.\n"
                    "  fix: add one, and run \"vmperf-agent serve\" in the guest.\n"
                    "    QEMU:    -device vhost-vsock-pci,guest-cid=N   (N from 3 up, unique on this host)\n"
                    "    libvirt: <vsock model='virtio'><cid auto='yes'/></vsock>");
    }
}

void guest_explain_agent(const struct guest *guest, char *text, size_t size)
{
    if (!guest->link) {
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
            text_append(text, size,
                        "\n  fix: copy vmperf-agent into the guest, and run \"vmperf-agent serve\" as root.");
    }
}
