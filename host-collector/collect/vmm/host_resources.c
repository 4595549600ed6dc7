#include "collect/vmm/host_resources.h"

#include "base/clock.h"

/* A survey lists a VM's devices again only after this long. */
#define LISTING_NS (5 * NS_PER_SECOND)
/* The search for the holders of memory reads a file of every process. */
#define SEARCH_NS (5 * NS_PER_SECOND)

void host_resources_plan(struct broker_plan *plan)
{
    plan->allows[REQUEST_LIST_DEVICES] = plan->allows[REQUEST_FIND_MEMORY_HOLDERS] =
        plan->allows[REQUEST_LOAD_STORAGE_PROGRAM] = plan->allows[REQUEST_TAKE_STORAGE_USE] =
            plan->allows[REQUEST_SCAN];
}

void host_resources_deinit(struct host_resources *host)
{
    broker_forget(host->broker, host);
    host_machine_deinit(&host->machine);
    map_deinit(&host->vms);
}

void host_resources_take_use(struct host_resources *host, const byte_vec *reply)
{
    for (size_t at = 0; at < reply->count; at += sizeof(struct storage_use)) {
        struct storage_use use;
        memcpy(&use, reply->items + at, sizeof use);
        struct vm_resources *vm = map_get(&host->vms, use.user.id);
        if (host_machine_add_use(&host->machine, &use) && vm)
            VEC_PUSH(&vm->devices.uses, use);
    }
}

void host_resources_charge(struct host_resources *host, const struct vcpu_wait *wait)
{
    struct vm_resources *vm = map_get(&host->vms, wait->vmm);
    if (vm && wait->kind == WAIT_OF_HELPER)
        vmm_helpers_charge(&vm->helpers, wait->holder);
    else if (vm)
        vm->blocked_ns += wait->holder.amount;
}

/* Without it the VMs' `storage` is null, and `why` says so. */
static void on_program(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    ((struct host_resources *)context)->counts_requests = reply != NULL;
}

static void on_devices(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    if (reply)
        vm_devices_follow(&((struct vm_resources *)context)->devices, &reply->data);
}

static void list_devices(struct vm_resources *vm)
{
    vm->listed_ns = clock_monotonic_ns();
    broker_send(vm->host->broker, host_vmm_request(vm->vmm, REQUEST_LIST_DEVICES), on_devices, vm);
}

void vm_resources_init(struct vm_resources *vm, struct host_resources *host, const struct host_vmm *vmm)
{
    *vm = (struct vm_resources){.host = host, .vmm = vmm};
    map_put(&host->vms, vmm->pid, vm);
    if (!host->has_asked_for_program)
        broker_send(host->broker, (struct broker_request){.kind = REQUEST_LOAD_STORAGE_PROGRAM}, on_program,
                    host);
    host->has_asked_for_program = true;
    list_devices(vm);
}

void vm_resources_deinit(struct vm_resources *vm)
{
    broker_forget(vm->host->broker, vm);
    if (map_get(&vm->host->vms, vm->vmm->pid) == vm)
        map_remove(&vm->host->vms, vm->vmm->pid);
    vm_devices_deinit(&vm->devices);
    vm_memory_deinit(&vm->memory);
    vmm_helpers_deinit(&vm->helpers);
}

void vm_resources_follow(struct vm_resources *vm, const struct host_survey *survey,
                         const struct cgroup_mount *mount, int tasks)
{
    vm_memory_follow(&vm->memory, survey, mount, tasks);
    vmm_helpers_follow(&vm->helpers, survey, tasks);
    if (clock_monotonic_ns() - vm->listed_ns >= LISTING_NS)
        list_devices(vm);
}

static void on_holders(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    struct host_resources *host = context;
    host->is_searching = false;
    if (reply)
        memcpy(host->machine.largest, reply->data.items, sizeof host->machine.largest);
}

/* The answer serves the ticks that follow. */
static void search_for_holders(struct host_resources *host)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (host->is_searching || (host->searched_ns && now_ns - host->searched_ns < SEARCH_NS))
        return;
    host->is_searching = true;
    host->searched_ns = now_ns;
    broker_send(host->broker, (struct broker_request){.kind = REQUEST_FIND_MEMORY_HOLDERS}, on_holders, host);
}

void vm_resources_read(struct vm_resources *vm, int tasks, struct host_reading *reading)
{
    struct host_resources *host = vm->host;
    struct host_machine *machine = &host->machine;
    if (machine->read_ns > host->searched_ns + SEARCH_NS + 2 * machine->span_ns)
        memset(machine->largest, 0, sizeof machine->largest);
    bool knows_blocked = reading->waited_for.is_measured && reading->vcpu_run_ns != UNMEASURED;
    reading->vcpu_blocked_ns = knows_blocked ? vm->blocked_ns : UNMEASURED;
    vm_devices_read(&vm->devices, machine, vm->vmm->pid, host->counts_requests, reading);
    vmm_helpers_read(&vm->helpers, tasks, machine->span_ns, reading);
    if (vm_memory_read(&vm->memory, machine, vm->vmm->pid, tasks, reading))
        search_for_holders(host);
}
