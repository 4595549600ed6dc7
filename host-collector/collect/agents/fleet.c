#include "collect/agents/fleet.h"

#include "analysis/vm_match.h"
#include "base/map.h"
#include "base/scope.h"
#include "base/text.h"
#include "collect/agents/agent_identity.h"

enum {
    FOLLOWED_MAX = 8
};

struct fleet {
    struct fleet_options options;
    const struct vm_filter *filter;
    struct beacons *beacons;

    bool is_scanning, has_scanned;
    uint64_t generation; /* of `host_vms`, which the broker sends again only when they have changed */
    vm_process_vec host_vms;
    size_t hidden, followed;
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
    VEC_EACH(agent, &filter->agents)
        if (!agent->only_locates && agent_is_for(filter, agent, vm))
            return true;
    return !vm_filter_is_set(filter);
}

static bool needs_discovery(const struct vm_filter *filter)
{
    VEC_EACH(agent, &filter->agents)
        if (agent->vm[0] || agent->address.kind == ADDRESS_VSOCK)
            return true;
    return filter->vms.count || !vm_filter_is_set(filter);
}

static void finish_dial(struct guest *guest, int fd, const struct error *failure)
{
    uint32_t hybrid_port = guest->vm.vsock == VM_VSOCK_HYBRID ? ADDRESS_DEFAULT_PORT : 0;
    if (guest->address >= 0) {
        const struct address *address = &guest->fleet->filter->agents.items[guest->address].address;
        hybrid_port = address->kind == ADDRESS_HYBRID ? address->port : 0;
    }
    guest->dial_failed = fd < 0;
    guest->lacks_source_port = fd < 0 && failure->code == EADDRINUSE;
    link_dialled(guest->link, fd, hybrid_port, failure);
}

static void on_dialled(void *context, struct broker_message *reply, const struct error *failure)
{
    finish_dial(context, reply ? scope_take_fd(&reply->fds.items[0]) : -1, failure);
}

static void dial(void *context)
{
    struct guest *guest = context;
    const struct fleet_options *options = &guest->fleet->options;
    struct broker_request request = broker_request_for(REQUEST_DIAL_VM, &guest->vm);
    if (guest->address >= 0)
        request = (struct broker_request){REQUEST_DIAL_ADDRESS, .index = (uint32_t)guest->address};

    if (guest->is_local)
        finish_dial(guest, scope_take_fd(options->local_agent), &(struct error){.text = "it has ended"});
    else if (guest->gone) /* its CID may be another VM's by now */
        finish_dial(guest, -1, &(struct error){.text = "the VM has ended"});
    else
        broker_send(options->broker, request, on_dialled, guest);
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
        guest->link = link_create(guest->fleet->options.loop,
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

/* --vm leaves out the other guests of the settings file, as it does the host's other VMs. */
static bool is_left_out(const struct vm_filter *filter, const struct agent_option *agent)
{
    struct vm_identity guest = {0};
    TEXT_COPY(guest.name, agent->vm);
    TEXT_FORMAT(guest.id, "agent-%s", agent->vm);
    VEC_EACH(pattern, &filter->vms)
        if (vm_match(*pattern, &guest))
            return false;
    return agent->only_locates && filter->vms.count;
}

/* An --agent that is for no VM of this host stands for a guest of its own. */
static void add_lone_agents(struct fleet *fleet)
{
    const struct vm_filter *filter = fleet->filter;
    if (filter->local)
        add_guest_without_host_side(fleet, "local", -1);
    VEC_EACH(agent, &filter->agents) {
        bool taken = (!agent->vm[0] && pattern_of(filter, agent)) || is_left_out(filter, agent);
        VEC_EACH(vm, &fleet->host_vms)
            taken |= agent_is_for(filter, agent, vm);
        char address[ADDRESS_TEXT_SIZE];
        if (!taken)
            add_guest_without_host_side(fleet,
                                        agent->vm[0] ? agent->vm : address_format(&agent->address, address),
                                        (int)(agent - filter->agents.items));
    }
}

static void add_vm(struct fleet *fleet, const struct vm_process *vm, bool is_followed)
{
    int address = address_for(fleet->filter, vm);
    VEC_EACH(other, &fleet->guests)
        if (address >= 0 && (*other)->address == address && !(*other)->has_host_side)
            (*other)->gone = true;
    add_guest(fleet, &(struct guest){
                         .vm = *vm, .has_host_side = true, .is_followed = is_followed, .address = address});
}

static bool has_guest(const struct fleet *fleet, const struct vm_process *vm)
{
    VEC_EACH(guest, &fleet->guests)
        if ((*guest)->vm.identity.pid == vm->identity.pid)
            return true;
    return false;
}

void fleet_follow(struct fleet *fleet, uint64_t mac)
{
    VEC_EACH(vm, &fleet->host_vms) {
        if (vm_has_mac(&vm->identity, mac) && fleet->followed < FOLLOWED_MAX && !has_guest(fleet, vm)) {
            fleet->followed++;
            add_vm(fleet, vm, true);
        }
    }
}

/* An address that two VMs claim says nothing about either. */
static void assign_macs(vm_process_vec *vms)
{
    struct map claims = {0};
    VEC_EACH(vm, vms)
        CONFIG_EACH(nic, vm->config.nics)
            map_put(&claims, nic->mac, map_get(&claims, nic->mac) ? (void *)vms : nic);
    VEC_EACH(vm, vms) {
        size_t count = 0;
        CONFIG_EACH(nic, vm->config.nics)
            if (nic->mac && map_get(&claims, nic->mac) == nic && count < VM_MACS_MAX)
                vm->identity.macs[count++] = nic->mac;
    }
    map_deinit(&claims);
}

static void follow_host_vms(struct fleet *fleet)
{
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
        bool has_moved = vm->vsock != guest->vm.vsock || vm->cid != guest->vm.cid;
        guest->vm = *vm;
        if (has_moved && guest->link && guest->address < 0)
            link_dial_now(guest->link);
        start_link_if_possible(guest);
    }
    VEC_EACH(vm, &fleet->host_vms)
        if (map_get(&unclaimed, vm->identity.pid) && is_chosen(fleet->filter, vm))
            add_vm(fleet, vm, false);
    map_deinit(&unclaimed);
    if (!fleet->has_scanned)
        add_lone_agents(fleet);
    fleet->has_scanned = true;
}

static void take_scan(struct fleet *fleet, const byte_vec *reply)
{
    struct scan_reply head;
    memcpy(&head, reply->items, sizeof head);
    fleet->hidden = head.hidden;
    if (head.generation == fleet->generation)
        return;
    fleet->generation = head.generation;
    fleet->host_vms.count = 0;
    for (size_t at = sizeof head; at < reply->count; at += sizeof(struct vm_process))
        memcpy(VEC_ADD(&fleet->host_vms), reply->items + at, sizeof(struct vm_process));
    assign_macs(&fleet->host_vms);
}

static void finish_scan(struct fleet *fleet, const struct error *failure)
{
    fleet->is_scanning = false;
    if (!failure)
        follow_host_vms(fleet);
    fleet->options.hooks.scanned(fleet->options.hooks.context, failure);
}

static void on_beacons_tried(void *context)
{
    finish_scan(context, NULL);
}

static bool may_reach_an_agent(const struct fleet *fleet)
{
    VEC_EACH(vm, &fleet->host_vms)
        if ((vm->vsock != VM_VSOCK_NONE && vm->vsock != VM_VSOCK_HIDDEN) || fleet->filter->agents.count)
            return true;
    return false;
}

/* Beacons prove which VM an agent is in, so they must be visible before the first one is dialled. */
static void on_scanned(void *context, struct broker_message *reply, const struct error *failure)
{
    struct fleet *fleet = context;
    if (reply)
        take_scan(fleet, &reply->data);
    if (!reply || !may_reach_an_agent(fleet) || !beacons_open(fleet->beacons, on_beacons_tried, fleet))
        finish_scan(fleet, failure);
}

void fleet_scan(struct fleet *fleet)
{
    if (fleet->is_scanning)
        return;
    fleet->is_scanning = true;
    const struct broker_request request = {REQUEST_SCAN, .value = fleet->generation};
    if (needs_discovery(fleet->filter))
        broker_send(fleet->options.broker, request, on_scanned, fleet);
    else
        on_scanned(fleet, NULL, NULL);
}

static void remove_guest(struct fleet *fleet, size_t index)
{
    struct guest *guest = fleet->guests.items[index];
    if (fleet->options.hooks.removed)
        fleet->options.hooks.removed(fleet->options.hooks.context, guest);
    broker_forget(fleet->options.broker, guest);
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
    if (!fleet->hidden || (only_lone_agents && vm_filter_is_set(fleet->filter)))
        return NULL;
    return "VMs may be missing, because inspecting other users' processes requires root (CAP_SYS_PTRACE and "
           "CAP_DAC_READ_SEARCH)";
}

void fleet_plan(struct broker_plan *plan, const struct vm_filter *filter)
{
    plan->allows[REQUEST_SCAN] = plan->allows[REQUEST_DIAL_VM] = needs_discovery(filter);
    plan->allows[REQUEST_DIAL_ADDRESS] = filter->agents.count > 0;
    VEC_EACH(agent, &filter->agents)
        VEC_PUSH(&plan->addresses, agent->address);
    if (needs_discovery(filter))
        beacons_plan(plan);
}

struct fleet *fleet_create(const struct fleet_options *options)
{
    struct fleet *fleet = NEW(struct fleet);
    fleet->options = *options;
    fleet->filter = options->filter;
    fleet->beacons = beacons_create(options->broker);
    return fleet;
}

void fleet_destroy(struct fleet *fleet)
{
    if (!fleet)
        return;
    broker_forget(fleet->options.broker, fleet);
    while (fleet->guests.count)
        remove_guest(fleet, fleet->guests.count - 1);
    beacons_destroy(fleet->beacons);
    VEC_FREE(&fleet->guests);
    VEC_FREE(&fleet->host_vms);
    free(fleet);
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
