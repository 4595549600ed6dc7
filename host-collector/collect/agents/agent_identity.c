#include "collect/agents/agent_identity.h"

#include "base/text.h"
#include "wire/timeline_codec.h"

bool agent_identity_is_verifiable(struct guest *guest)
{
    return guest->has_host_side && beacons_are_visible(fleet_beacons(guest->fleet));
}

/* No proof either way. That is no fault, unless the address itself is in doubt. */
static void proceed_unverified(struct guest *guest)
{
    if (guest->address >= 0 || guest->vm.vsock != VM_VSOCK_CONTESTED) {
        link_admit(guest->link);
        return;
    }
    char detail[256];
    TEXT_FORMAT(
        detail,
        "another VM claims CID %u too, and the agent there did not prove which it is in; if this one has "
        "it, pass --agent pid:%u=vsock:%u",
        guest->vm.cid, guest->vm.identity.pid, guest->vm.cid);
    guest->dial_failed = true;
    link_fail(guest->link, AGENT_UNREACHABLE, detail);
}

/* A beacon from a process that is no known VM, such as a VMM's helper, convicts nobody. */
static const struct vm_process *find_sender(const struct guest *guest)
{
    VEC_EACH(vm, fleet_host_vms(guest->fleet))
        if (beacon_probe_came_from(&guest->probe, vm->identity.pid))
            return vm;
    return NULL;
}

static void on_probe(void *context, const struct error *failure)
{
    struct guest *guest = context;
    if (failure && failure->code)
        return;
    const struct vm_process *sender = failure ? NULL : find_sender(guest);
    if (!sender) {
        proceed_unverified(guest);
    } else if (beacon_probe_came_from(&guest->probe, guest->vm.identity.pid)) {
        link_admit(guest->link);
    } else {
        char detail[256];
        TEXT_FORMAT(detail, "its beacon came from %s (pid %u)", sender->identity.name, sender->identity.pid);
        link_fail(guest->link, AGENT_MISMATCH, detail);
    }
}

void agent_identity_verify(void *context)
{
    struct guest *guest = context;
    guest->probe.done = on_probe;
    guest->probe.context = guest;
    if (!link_offers(guest->link, METHOD_BEACON) || !agent_identity_is_verifiable(guest) ||
        beacon_probe_send(&guest->probe, fleet_beacons(guest->fleet), guest->link, false) < 0)
        proceed_unverified(guest);
}
