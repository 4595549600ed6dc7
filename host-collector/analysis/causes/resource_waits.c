#include "analysis/causes/resource_waits.h"

#include <math.h>

#include "analysis/derived.h"
#include "analysis/exit_overhead.h"
#include "model/disks.h"

/* TCP waits at least this long before it sends a lost segment again, unless later ones show the loss. */
#define RETRANSMISSION_NS 200e6
#define MOST_OWED_NS 3e9
#define LEAST_DROPPED_SHARE 0.005
#define SATURATED_SHARE 0.85
/* With fewer requests and packets a second, a busy VMM is doing something else, such as a migration. */
#define LEAST_SATURATING_RATE 500
/* What the host's CPU may spend on a page that it brings back without sleeping, as from zram. */
#define MOST_NS_PER_PAGE 100e3
#define LEAST_PAGE_INS_PER_SECOND 10
/* The kernel forgets that some pages were evicted, so from this share on all reads are taken for refaults. */
#define TELLING_REFAULT_SHARE 0.5

static double or_zero(uint64_t quantity)
{
    return (double)quantity_or_zero(quantity);
}

static double at_most(double value, double most)
{
    return fmax(fmin(value, most), 0);
}

static double sum_of(const struct list *list, size_t figure)
{
    double sum = 0;
    VEC_EACH(row, list)
        sum += or_zero(row->figures[figure]);
    return sum;
}

static double exit_time_of(const struct vm_snapshot *vm, bool of_faults)
{
    double ns = 0;
    VEC_EACH(reason, &vm->exits.reasons)
        if (!exit_reason_is_idle(reason->name) && exit_reason_is_fault(reason->name) == of_faults)
            ns += or_zero(of_faults ? reason->time_ns : exit_time_without_stops(reason));
    return ns;
}

/* Where the vCPUs' sleep was not timed: each page is taken to have been one of the VM's reads on the host. */
static double time_of_page_ins(const struct vm_snapshot *vm)
{
    double ns = 0;
    VEC_EACH(device, &vm->host.storage)
        ns = fmax(ns, fmin(or_zero(vm->host.page_ins), or_zero(device->figures[DISK_READS])) *
                          derived_ratio(device->amount, MAX(disk_limit_usage(LIMIT_IOPS, device), 1)));
    return ns;
}

void resource_waits_of_paging(struct host_parts *parts, const struct vm_snapshot *vm)
{
    const struct host_snapshot *host = &vm->host;
    double in_exits = vm->has_exits && !(parts->paused > 0) ? (double)exit_blocked_ns(vm) : 0;
    double asleep = parts->span * MAX(vm->vm.vcpus, 1) - parts->ran - parts->contention - parts->quota;
    double slept =
        fmax(in_exits, host->vcpu_blocked_ns != UNMEASURED ? (double)host->vcpu_blocked_ns
                                                           : at_most(time_of_page_ins(vm), asleep));
    /* An older recording has no count of pages, and nothing else is likely to keep a vCPU asleep in a fault.
     */
    bool is_paging = host->page_ins > 0 || host->memory_limits.count > 0;
    parts->blocked = is_paging ? slept : in_exits;
    parts->paging = is_paging ? slept : 0;
    if (!is_paging || !vm->has_exits)
        return;
    double others = exit_time_of(vm, false);
    parts->paging_exits = at_most(exit_time_of(vm, true) - slept - parts->contention - parts->quota,
                                  fmin(parts->ran, fmax(slept, MOST_NS_PER_PAGE * or_zero(host->page_ins))));
    if (slept > 0)
        parts->exits = fmin(parts->exits, parts->paging_exits + others);
    parts->paging_exits = fmin(parts->paging_exits, parts->exits);
}

/* The share of the helpers' waiting that was neither for the VM's own threads nor for its quota. */
static double starved_ns(const struct vm_snapshot *vm, const struct list_row *thread)
{
    const struct host_snapshot *host = &vm->host;
    double wait = or_zero(thread->figures[THREAD_WAIT_NS]) - or_zero(host->throttled_ns), own = 0;
    if (!host->vmm_waited_for.is_measured)
        return fmax(wait - or_zero(host->vcpu_run_ns), 0);
    VEC_EACH(holder, &host->vmm_waited_for)
        own += holder->kind == ROW_OWN_VCPU || holder->kind == ROW_OWN_VMM ? (double)holder->amount : 0;
    double all = sum_of(&host->vmm_waited_for, 0);
    return all > 0 ? at_most(wait * (1 - own / all), all) : 0;
}

static double requests_and_packets(const struct vm_snapshot *vm)
{
    const struct host_snapshot *host = &vm->host;
    return fmax(sum_of(&host->storage, DISK_READS) + sum_of(&host->storage, DISK_WRITES),
                or_zero(vm->guest.disk_requests)) +
           sum_of(&host->interfaces, INTERFACE_TX_PACKETS);
}

const struct list_row *helper_that_is_behind(const struct vm_snapshot *vm, bool *is_saturated)
{
    const struct list_row *starved = NULL, *busiest = vm->host.vmm_threads.items;
    double work = requests_and_packets(vm);
    *is_saturated = vm->host.vmm_threads.count > 0 &&
                    derived_ratio(busiest->amount, vm->span_ns) >= SATURATED_SHARE &&
                    derived_per_second((uint64_t)fmin(work, 1e18), vm->span_ns) >= LEAST_SATURATING_RATE;
    VEC_EACH(thread, &vm->host.vmm_threads)
        if (work > 0 && starved_ns(vm, thread) > (starved ? starved_ns(vm, starved) : 0))
            starved = thread;
    return *is_saturated ? busiest : starved;
}

/* An interface that the guest has not brought up drops every broadcast, and nobody waits for those. */
const struct list_row *interface_that_drops(const struct vm_snapshot *vm)
{
    VEC_EACH(interface, &vm->host.interfaces)
        if (interface->figures[INTERFACE_RX_PACKETS] > 0 && interface->figures[INTERFACE_TX_PACKETS] > 0 &&
            derived_ratio(interface->amount, interface->figures[INTERFACE_RX_PACKETS]) >= LEAST_DROPPED_SHARE)
            return interface;
    return NULL;
}

/*
 * A rate can match a limit by chance, as one that was lifted through the monitor. The guest knows if it
 * waited. Without it, the pages that the host reads back cannot be told from the requests of the VM's disks.
 */
static double time_at_limit(const struct vm_snapshot *vm)
{
    double ns = 0;
    VEC_EACH(limit, &vm->host.disk_limits)
        ns = fmax(ns, or_zero(limit->figures[LIMIT_REACHED_NS]));
    if (!vm->has_guest || !vm->guest.disks.is_measured)
        return or_zero(vm->host.page_ins) > 0 ? 0 : ns;
    const struct list_row *disk = disks_find_slowest(&vm->guest.disks);
    return disk ? fmin(fmax((double)disk->amount, or_zero(disk->figures[DISK_BUSY_NS])), ns) : 0;
}

/* For how long the VM had a request that the host had not completed. */
static double outstanding_ns(const struct vm_snapshot *vm)
{
    double ns = time_at_limit(vm);
    VEC_EACH(quota, &vm->host.io_quotas)
        ns = fmax(ns, (double)quota->amount);
    VEC_EACH(disk, &vm->host.storage)
        ns = fmax(ns, fmin((double)disk->amount + or_zero(disk->figures[DISK_STUCK_NS]),
                           or_zero(disk->figures[DISK_BUSY_NS])));
    return ns;
}

void resource_waits_of_devices(struct host_parts *parts, const struct vm_snapshot *vm, double *owed_ns)
{
    double awake = parts->span - parts->paused;
    double idle = at_most(
        awake * MAX(vm->vm.vcpus, 1) - parts->ran - parts->contention - parts->quota - parts->blocked, awake);
    bool is_saturated;
    const struct list_row *helper = helper_that_is_behind(vm, &is_saturated),
                          *interface = interface_that_drops(vm);
    if (helper)
        idle -= parts->vmm = at_most(is_saturated ? (double)helper->amount : starved_ns(vm, helper), idle);
    idle -= parts->disk = at_most(outstanding_ns(vm) - parts->paging, idle);
    /* The stalls that a burst of drops causes go on after it. */
    double owed = fmin(*owed_ns + (interface ? RETRANSMISSION_NS * (double)interface->amount : 0),
                       MOST_OWED_NS + awake);
    parts->network = at_most(owed, idle);
    *owed_ns = fmax(owed - parts->span, 0);
}

/* Of what the guest's disks read. */
static double share_of_refaults(const struct vm_snapshot *vm)
{
    double reads = sum_of(&vm->guest.disks, DISK_READ_BYTES);
    return vm->guest.memory_holders.count
               ? at_most(or_zero(vm->guest.refault_bytes) / fmax(TELLING_REFAULT_SHARE * reads, 1), 1)
               : 0;
}

double resource_waits_for_evicted(const struct vm_snapshot *vm)
{
    const struct list_row *disk = disks_find_slowest(&vm->guest.disks);
    if (!disk)
        return 0;
    double reads = derived_ratio(disk->figures[DISK_READS], disk_limit_usage(LIMIT_IOPS, disk));
    return reads > 0 ? reads * share_of_refaults(vm) * or_zero(disk->figures[DISK_BUSY_NS]) : 0;
}

/* The share of its waits for a disk in which it waited for what the guest had evicted. */
static double share_for_evicted(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    double read = or_zero(target->read_bytes), all = read + or_zero(target->write_bytes);
    return (all > 0 ? read / all : target->memory_limits.count > 0) * share_of_refaults(vm);
}

static bool is_over_memory_high(const struct target_snapshot *target)
{
    VEC_EACH(limit, &target->memory_limits)
        if (limit->figures[MEMORY_HIGH_BYTES] != UNMEASURED)
            return true;
    return false;
}

struct target_waits resource_waits_of_target(const struct vm_snapshot *vm,
                                             const struct target_snapshot *target,
                                             const struct host_parts *host, double io_ns, double ran_ns)
{
    double for_evicted = share_for_evicted(vm, target), blocked = or_zero(target->blocked_ns);
    struct target_waits waits = {.disk = (1 - for_evicted) * io_ns, .guest_memory = for_evicted * io_ns};
    const struct list_row *disk = disks_find_slowest(&vm->guest.disks);
    double disk_busy = disk ? or_zero(disk->figures[DISK_BUSY_NS]) : 0;
    if (is_over_memory_high(target) || for_evicted > 0.5)
        waits.guest_memory += blocked;
    else if (vm->has_host && derived_per_second(vm->host.page_ins, vm->span_ns) >= LEAST_PAGE_INS_PER_SECOND)
        waits.host_memory = blocked; /* the guest puts a task to sleep for an asynchronous page fault */
    else if (target->io_quotas.count > 0 ||
             (disk && disk_busy >= SATURATED_SHARE * (double)vm->guest.span_ns))
        waits.disk += blocked;
    if (for_evicted > 0.5 || target->memory_limits.count > 0)
        waits.reclaim = at_most(or_zero(vm->guest.memory_stall_ns) - waits.guest_memory,
                                fmin(or_zero(target->kernel_ns), ran_ns));
    waits.vmm = host->vmm > 0 ? waits.disk * host->vmm / fmax(disk_busy, host->vmm) : 0;
    waits.disk -= waits.vmm;
    return waits;
}
