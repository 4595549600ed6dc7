#include "collect/agents/fleet.h"

#include "analysis/vm_match.h"
#include "base/map.h"
#include "base/scope.h"
#include "base/text.h"
#include "collect/agents/agent_identity.h"
#include "io/loop.h"
#include "privsep/local_agent.h"

struct fleet {
    struct fleet_options options;
    const struct vm_filter *filter;
    size_t first_address; /* the place of the first --agent in the plan */
    struct local_agent local;
    struct broker *broker;
    struct beacons *beacons;
    uv_loop_t loop;
    bool scanned;
    vm_process_vec host_vms;
    size_t hidden;
    VEC(struct guest *) guests;
};

/* The value that says which VM an --agent is for: its own, or that of a lone --vm; else NULL. */
static const char *pattern_of(const struct vm_filter *filter, const struct agent_option *agent)
{
    if (agent->vm[0])
        return agent->vm;
    return filter->vms.count == 1 && filter->agents.count == 1 ? filter->vms.items[0] : NULL;
}

static bool agent_is_for(const struct vm_filter *filter, const struct agent_option *agent,
                         const struct vm_process *vm)
{
    const char *pattern = pattern_of(filter, agent);
    if (pattern)
        return vm_match(pattern, &vm->identity);
    return agent->address.kind == ADDRESS_VSOCK && vm->vsock == VM_VSOCK_VHOST &&
           vm->cid == agent->address.cid;
}

static int address_for(const struct vm_filter *filter, const struct vm_process *vm)
{
    VEC_EACH(agent, &filter->agents)
        if (agent_is_for(filter, agent, vm))
            return (int)(agent - filter->agents.items);
    return -1;
}

static bool is_chosen(const struct vm_filter *filter, const struct vm_process *vm)
{
    VEC_EACH(pattern, &filter->vms)
        if (vm_match(*pattern, &vm->identity))
            return true;
    return !vm_filter_is_set(filter) || address_for(filter, vm) >= 0;
}

static bool needs_discovery(const struct vm_filter *filter)
{
    VEC_EACH(agent, &filter->agents)
        if (agent->vm[0] || agent->address.kind == ADDRESS_VSOCK)
            return true;
    return filter->vms.count || !vm_filter_is_set(filter);
}

static int dial(void *context, uint32_t *hybrid_port, struct error *error)
{
    struct guest *guest = context;
    struct fleet *fleet = guest->fleet;
    int fd;
    if (guest->is_local) {
        fd = scope_take_fd(&fleet->local.fd);
    } else if (guest->gone) {
        /* Its CID may be another VM's by now. */
        fd = error_set(error, "the VM has ended");
    } else if (guest->address >= 0) {
        const struct address *address = &fleet->filter->agents.items[guest->address].address;
        *hybrid_port = address->kind == ADDRESS_HYBRID ? address->port : 0;
        fd = broker_dial_address(fleet->broker, fleet->first_address + (size_t)guest->address, error);
    } else {
        *hybrid_port = guest->vm.vsock == VM_VSOCK_HYBRID ? ADDRESS_DEFAULT_PORT : 0;
        fd = broker_dial_vm(fleet->broker, guest->vm.identity.pid, error);
    }
    guest->dial_failed = fd < 0;
    return fd;
}

static void on_link_changed(void *context)
{
    struct guest *guest = context;
    const struct fleet_hooks *hooks = &guest->fleet->options.hooks;
    guest->settled = true;
    if (hooks->changed)
        hooks->changed(hooks->context, guest);
}

static void start_link_if_possible(struct guest *guest)
{
    bool dialable = guest->is_local || guest->address >= 0 || guest->vm.vsock == VM_VSOCK_VHOST ||
                    guest->vm.vsock == VM_VSOCK_HYBRID ||
                    (guest->vm.vsock == VM_VSOCK_CONTESTED && agent_identity_is_verifiable(guest));
    if (dialable && !guest->link)
        guest->link = link_create(&guest->fleet->loop,
                                  &(struct link_hooks){guest, dial, on_link_changed, agent_identity_verify},
                                  guest->fleet->options.redial && !guest->is_local);
}

static void add_guest(struct fleet *fleet, const struct guest *model)
{
    struct guest *guest = memory_copy(model, sizeof *guest);
    guest->fleet = fleet;
    VEC_PUSH(&fleet->guests, guest);
    start_link_if_possible(guest);
    if (fleet->options.hooks.added)
        fleet->options.hooks.added(fleet->options.hooks.context, guest);
    if (!guest->link)
        on_link_changed(guest);
}

static void add_guest_without_host_side(struct fleet *fleet, const char *name, int address)
{
    struct guest guest = {.is_local = address < 0, .address = address};
    struct vm_identity *identity = &guest.vm.identity;
    TEXT_CLEAN(identity->name, name);
    if (!TEXT_FORMAT(identity->id, "%s%s", guest.is_local ? "" : "agent-", identity->name))
        TEXT_FORMAT(identity->id, "agent-%016llx",
                    (unsigned long long)map_hash(MAP_HASH_START, name, strlen(name)));
    add_guest(fleet, &guest);
}

/* An --agent that is for no VM of this host stands for a guest of its own. */
static void add_lone_agents(struct fleet *fleet)
{
    const struct vm_filter *filter = fleet->filter;
    if (filter->local)
        add_guest_without_host_side(fleet, "local", -1);
    VEC_EACH(agent, &filter->agents) {
        bool taken = !agent->vm[0] && pattern_of(filter, agent);
        VEC_EACH(vm, &fleet->host_vms)
            taken |= agent_is_for(filter, agent, vm);
        char address[ADDRESS_TEXT_SIZE];
        if (!taken)
            add_guest_without_host_side(fleet,
                                        agent->vm[0] ? agent->vm : address_format(&agent->address, address),
                                        (int)(agent - filter->agents.items));
    }
}

static void add_vm(struct fleet *fleet, const struct vm_process *vm)
{
    int address = address_for(fleet->filter, vm);
    VEC_EACH(other, &fleet->guests)
        if (address >= 0 && (*other)->address == address && !(*other)->has_host_side)
            (*other)->gone = true;
    add_guest(fleet, &(struct guest){.vm = *vm, .has_host_side = true, .address = address});
}

int fleet_scan(struct fleet *fleet, struct error *error)
{
    if (fleet->options.plan->discover &&
        broker_scan(fleet->broker, &fleet->host_vms, &fleet->hidden, error) < 0)
        return -1;
    struct map unclaimed = {0};
    VEC_EACH(vm, &fleet->host_vms)
        map_put(&unclaimed, vm->identity.pid, vm);
    VEC_EACH(slot, &fleet->guests) {
        struct guest *guest = *slot;
        if (!guest->has_host_side || guest->gone)
            continue;
        const struct vm_process *vm = map_get(&unclaimed, guest->vm.identity.pid);
        guest->gone = !vm || vm->start_ticks != guest->vm.start_ticks;
        if (guest->gone)
            continue;
        map_remove(&unclaimed, vm->identity.pid);
        guest->vm = *vm;
        start_link_if_possible(guest);
    }
    VEC_EACH(vm, &fleet->host_vms)
        if (map_get(&unclaimed, vm->identity.pid) && is_chosen(fleet->filter, vm))
            add_vm(fleet, vm);
    map_deinit(&unclaimed);
    if (!fleet->scanned)
        add_lone_agents(fleet);
    fleet->scanned = true;
    return 0;
}

static void remove_guest(struct fleet *fleet, size_t index)
{
    struct guest *guest = fleet->guests.items[index];
    if (fleet->options.hooks.removed)
        fleet->options.hooks.removed(fleet->options.hooks.context, guest);
    beacon_probe_deinit(&guest->probe);
    link_destroy(guest->link);
    VEC_REMOVE(&fleet->guests, index);
    free(guest);
}

void fleet_sweep(struct fleet *fleet)
{
    for (size_t i = fleet->guests.count; i-- > 0;)
        if (fleet->guests.items[i]->gone)
            remove_guest(fleet, i);
}

static int check_pattern(const struct fleet *fleet, const char *pattern, struct error *error)
{
    struct vm_search search = {.pattern = pattern};
    VEC_EACH(vm, &fleet->host_vms)
        vm_search_offer(&search, &vm->identity);
    VEC_EACH(guest, &fleet->guests)
        if (!(*guest)->has_host_side && !(*guest)->gone)
            vm_search_offer(&search, &(*guest)->vm.identity);
    return vm_search_finish(&search, error);
}

int fleet_check_choice(const struct fleet *fleet, struct error *error)
{
    const struct vm_filter *filter = fleet->filter;
    VEC_EACH(pattern, &filter->vms)
        if (check_pattern(fleet, *pattern, error) < 0)
            return -1;
    VEC_EACH(agent, &filter->agents) {
        size_t vms = 0;
        VEC_EACH(vm, &fleet->host_vms)
            vms += agent_is_for(filter, agent, vm);
        if (vms > 1)
            return error_set(
                error, "\"%s\" matches %zu VMs, and one agent is in only one; write --agent pid:PID=ADDRESS",
                pattern_of(filter, agent), vms);
    }
    VEC_EACH(guest, &fleet->guests)
        if (!(*guest)->gone)
            return 0;
    error_set(error, "no KVM VM was found on this machine; to measure its own processes, use --local");
    if (error)
        error->code = ESRCH;
    return -1;
}

const char *fleet_visibility_warning(const struct fleet *fleet)
{
    bool only_lone_agents =
        fleet->filter->agents.count && !fleet->filter->vms.count && !fleet->host_vms.count;
    if (!fleet->hidden || only_lone_agents)
        return NULL;
    return "other users' processes cannot be looked into without root (CAP_SYS_PTRACE and "
           "CAP_DAC_READ_SEARCH), "
           "so VMs may be missing";
}

struct fleet *fleet_create(const struct fleet_options *options, struct error *error)
{
    struct fleet *fleet = NEW(struct fleet);
    fleet->options = *options;
    fleet->filter = options->filter;
    options->plan->discover |= needs_discovery(fleet->filter);
    fleet->first_address = options->plan->addresses.count;
    VEC_EACH(agent, &fleet->filter->agents)
        VEC_PUSH(&options->plan->addresses, agent->address);
    fleet->beacons = beacons_create(options->plan);
    if (!fleet->filter->local || local_agent_start(&fleet->local, error) == 0)
        fleet->broker = broker_create(options->plan, error);
    int result = fleet->broker ? uv_loop_init(&fleet->loop) : 0;
    if (fleet->broker && result == 0)
        return fleet;
    if (result < 0)
        error_errno(error, -result, "cannot make an event loop");
    broker_destroy(fleet->broker);
    local_agent_stop(&fleet->local);
    beacons_destroy(fleet->beacons);
    free(fleet);
    return NULL;
}

void fleet_close_guests(struct fleet *fleet)
{
    while (fleet->guests.count)
        remove_guest(fleet, fleet->guests.count - 1);
}

void fleet_destroy(struct fleet *fleet)
{
    if (!fleet)
        return;
    fleet_close_guests(fleet);
    beacons_destroy(fleet->beacons);
    loop_finish(&fleet->loop);
    broker_destroy(fleet->broker);
    local_agent_stop(&fleet->local);
    VEC_FREE(&fleet->guests);
    VEC_FREE(&fleet->host_vms);
    free(fleet);
}

uv_loop_t *fleet_loop(struct fleet *fleet)
{
    return &fleet->loop;
}

struct broker *fleet_broker(struct fleet *fleet)
{
    return fleet->broker;
}

struct beacons *fleet_beacons(struct fleet *fleet)
{
    return fleet->beacons;
}

const vm_process_vec *fleet_host_vms(const struct fleet *fleet)
{
    return &fleet->host_vms;
}

size_t fleet_count(const struct fleet *fleet)
{
    return fleet->guests.count;
}

struct guest *fleet_guest(const struct fleet *fleet, size_t index)
{
    return fleet->guests.items[index];
}
