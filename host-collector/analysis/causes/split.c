#include "analysis/causes/split.h"

#include <math.h>

#include "analysis/causes/guest_queue.h"
#include "analysis/causes/resource_waits.h"
#include "analysis/causes/service_waits.h"
#include "analysis/derived.h"
#include "analysis/exit_overhead.h"
#include "analysis/figures.h"

/* What an exit is taken to cost where exits were counted and not timed. */
#define ASSUMED_EXIT_NS 2000.0
/* The guest says which exits vmperf caused. Unless this run counts hardware events there, it is believed for
 * at most this share of the vCPUs' run time. */
#define MOST_OWN_EXITS_SHARE 0.1
/* With less activity than this, no vCPU has run. */
#define SILENT_CPUS 1e-4
/* Discovery takes up to this long to see a pause. */
#define PAUSE_SEEN_AFTER_NS 3e9
/* The host's run time can exceed the guest's busy time by this many CPUs without any polling. */
#define BUSY_SLACK_CPUS 0.1

static double or_zero(uint64_t quantity)
{
    return (double)quantity_or_zero(quantity);
}

static double clamp(double value, double most)
{
    return fmax(fmin(value, most), 0);
}

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

static void set(struct delays *delays, enum cause_id id, double ns, bool is_estimate)
{
    delays->is_measured[id] = true;
    delays->ns[id] = (uint64_t)clamp(ns, (double)QUANTITY_MAX / 2);
    delays->estimate_ns[id] = is_estimate ? delays->ns[id] : 0;
}

static double usual_cpus(const struct splitter *splitter)
{
    return fmax(splitter->recent_cpus[0], splitter->recent_cpus[1]);
}

/* A question to the agent wakes a vCPU of any VM that runs. */
static bool ignores_question(const struct vm_snapshot *vm)
{
    return vm->targets.count > 0 && vm->targets.items[0].incomplete == INCOMPLETE_AGENT_LATE;
}

/*
 * The VM's state says that there is a pause, but late. Its length is the time in which the vCPUs were silent,
 * if they were otherwise as active as before it. So the result can include a part of the last intervals.
 */
static double find_pause(struct splitter *splitter, const struct vm_snapshot *vm, double active)
{
    double span = (double)vm->span_ns, usual = usual_cpus(splitter);
    bool is_silent = active <= SILENT_CPUS * span;
    double room = clamp(span - active / (usual > 0 ? usual : MAX(vm->vm.vcpus, 1)), span);
    bool is_paused = vm->vm.state == VM_STATE_PAUSED || (is_silent && ignores_question(vm));
    if (is_paused || splitter->is_in_pause) {
        room += splitter->unexplained_ns;
        splitter->unexplained_ns = 0;
        splitter->is_in_pause = is_paused && is_silent;
        return room;
    }
    splitter->unexplained_ns =
        fmin((is_silent ? splitter->unexplained_ns : 0) + (usual > 0 ? room : 0), PAUSE_SEEN_AFTER_NS);
    if (!is_silent) {
        splitter->recent_cpus[1] = splitter->recent_cpus[0];
        splitter->recent_cpus[0] = ratio(active, span);
    }
    return 0;
}

static double exit_time(const struct vm_snapshot *vm)
{
    struct exit_overhead overhead = exit_overhead_of(vm);
    return overhead.time_ns == UNMEASURED || vm->exits.lost
               ? ASSUMED_EXIT_NS * (double)(overhead.count + vm->exits.lost)
               : (double)overhead.time_ns;
}

static bool counts_hardware_events(const struct vm_snapshot *vm)
{
    VEC_EACH(target, &vm->targets)
        VEC_EACH(event, &target->events)
            if (event->meaning.hardware)
                return true;
    return false;
}

static double find_exits(const struct vm_snapshot *vm, double ran)
{
    double exits = exit_time(vm);
    if (vm->has_guest && quantity_or_zero(vm->guest.overhead_exits) > 0 && !counts_hardware_events(vm)) {
        struct vm_snapshot alone = *vm;
        alone.has_guest = false;
        exits = fmax(exits, exit_time(&alone) - MOST_OWN_EXITS_SHARE * ran);
    }
    return fmin(exits, ran);
}

/* Polling in the guest, and polling that the host does not report, look like work from outside. */
static double without_idle_polling(const struct vm_snapshot *vm, double ran)
{
    double busy = figure_rate(FIGURE_guest_busy_ns, vm, NULL) * (double)vm->span_ns;
    bool is_in_step = fabs(derived_ratio(vm->guest.span_ns, vm->span_ns) - 1) < 0.1;
    return is_in_step && ran > busy + BUSY_SLACK_CPUS * (double)vm->span_ns ? busy : ran;
}

static struct host_parts split_host(struct splitter *splitter, const struct vm_snapshot *vm)
{
    const struct host_snapshot *host = &vm->host;
    double run = or_zero(host->vcpu_run_ns), wait = or_zero(host->vcpu_wait_ns);
    struct host_parts parts = {.span = (double)vm->span_ns,
                               .ran = run - clamp(or_zero(host->halt_poll_ns), run)};
    parts.quota = host->waited_for.is_measured ? 0 : or_zero(host->throttled_ns);
    VEC_EACH(holder, &host->waited_for) {
        parts.quota += holder->kind == ROW_QUOTA ? (double)holder->amount : 0;
        parts.behind_siblings += holder->kind == ROW_OWN_VCPU ? (double)holder->amount : 0;
    }
    parts.quota = fmin(parts.quota, wait);
    parts.contention = wait - parts.quota;
    parts.paused = find_pause(splitter, vm, run + wait);
    parts.exits = vm->has_exits ? find_exits(vm, parts.ran) : 0;
    resource_waits_of_paging(&parts, vm);
    parts.ran = parts.exits + without_idle_polling(vm, parts.ran - parts.exits);
    resource_waits_of_devices(&parts, vm, &splitter->owed_to_drops_ns);
    return parts;
}

static void set_vm_delays(struct vm_snapshot *vm, const struct host_parts *parts, double active_cpus)
{
    const struct host_snapshot *host = &vm->host;
    struct delays *delays = &vm->delays;
    bool may_be_sleep = quantity_or_zero(host->vcpu_wait_estimate_ns) > 0;
    delays->span_ns = vm->span_ns;
    set(delays, CAUSE_own_work, parts->ran - parts->exits,
        host->halt_poll_ns == UNMEASURED || parts->exits > parts->ran / 20);
    set(delays, CAUSE_host_contention, parts->contention, may_be_sleep);
    if (host->throttled_ns != UNMEASURED)
        set(delays, CAUSE_host_throttled, parts->quota, false);
    /* The tracepoints are inside the host, so they miss the CPU's own switch there and back. */
    if (vm->has_exits)
        set(delays, CAUSE_exits, parts->exits + parts->blocked - parts->paging - parts->paging_exits, true);
    if (host->vcpu_blocked_ns != UNMEASURED || parts->paging > 0 || host->page_ins == 0 ||
        (vm->exits.reasons.count > 0 && vm->exits.reasons.items[0].time_ns != UNMEASURED))
        set(delays, CAUSE_host_memory, parts->paging + parts->paging_exits, true);
    if (host->vmm_threads.is_measured)
        set(delays, CAUSE_vmm, parts->vmm, true);
    if (host->storage.is_measured || parts->disk > 0)
        set(delays, CAUSE_io_wait, parts->disk, true);
    if (host->interfaces.is_measured)
        set(delays, CAUSE_network, parts->network, true);
    if (vm->vm.state != VM_STATE_UNKNOWN)
        set(delays, CAUSE_paused, parts->paused * fmax(active_cpus, 1),
            fabs(parts->paused - parts->span) > 0.05 * parts->span);
}

/* Where the guest's busy time went, as shares of it; and the waits of its vCPUs that it took for idle time.
 */
struct guest_view {
    double busy;
    double ran, stolen, blocked;
    double waking;
};

static struct guest_view view_from_guest(const struct vm_snapshot *vm, const struct target_snapshot *target,
                                         const struct host_parts *host)
{
    double cpu = (double)target->cpu_ns, wait = host->contention + host->quota;
    bool knows_busy = vm->has_guest && vm->guest.guest_busy_ns != UNMEASURED;
    struct guest_view view = {
        .busy = fmax(knows_busy ? (double)vm->guest.guest_busy_ns : host->ran + wait + host->blocked, cpu)};
    if (!(host->span > 0)) {
        view.stolen = clamp(ratio(or_zero(target->stolen_ns), cpu), 1);
        view.ran = 1 - view.stolen;
        view.waking =
            vm->has_guest ? fmax(or_zero(vm->guest.guest_steal_ns) - view.stolen * view.busy, 0) : 0;
        return view;
    }
    /* The two sides read at different moments, so the guest's span can be the longer one. */
    double ran = host->ran * fmax(ratio((double)target->span_ns, host->span), 1);
    double stolen = clamp(view.busy - ran, wait);
    view.ran = view.busy > 0 ? fmin(ran / view.busy, 1) : 1;
    view.stolen = ratio(stolen, view.busy);
    view.blocked = ratio(clamp(view.busy - ran - stolen, host->blocked), view.busy);
    view.waking = wait - stolen;
    return view;
}

/* A stopped process stops its idle threads too, so it counts for as many as were active, and for one at
 * least. */
static void weigh_stop(struct target_snapshot *target)
{
    struct delays *delays = &target->delays;
    double span = (double)target->span_ns, threads = fmax(or_zero(target->threads), 1);
    double stopped = clamp((double)delays->ns[CAUSE_stopped] / threads, span);
    double active = (double)(delays_active_ns(delays) - delays->ns[CAUSE_stopped]);
    if (stopped > 0)
        set(delays, CAUSE_stopped, stopped * fmax(clamp(ratio(active, span - stopped), threads), 1),
            threads > 1 || delays_is_estimate(delays, CAUSE_stopped));
}

static void take_figures(const struct vm_snapshot *vm, struct target_snapshot *target)
{
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++) {
        const struct cause_type *type = &cause_table[id];
        uint64_t ns = type->has_figure ? figure_value(&figure_table[type->figure], vm, target) : UNMEASURED;
        if (ns != UNMEASURED)
            set(&target->delays, id, (double)ns, ns && figure_is_estimate(type->figure, vm, target));
    }
}

/* An older agent gives 0 for steal that it could not place, and does not say so. */
static bool has_exact_steal(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    return vm->has_guest && vm->guest.guest_steal_ns != UNMEASURED &&
           quantity_or_zero(target->stolen_ns) > 0 && !figure_is_estimate(FIGURE_stolen_ns, vm, target);
}

/*
 * While a vCPU waits for a host CPU, so do the thread that is on it and those in its run queue. If it is only
 * waking up, the guest sees a thread that is queued on an idle CPU or still waits for its I/O, or sees
 * nothing. Returns the host's part of all that, and takes it out of the guest's causes.
 */
static double split_waits(const struct vm_snapshot *vm, struct target_snapshot *target,
                          const struct host_parts *host, const struct guest_view *view, double *stolen)
{
    struct delays *delays = &target->delays;
    double part = ratio((double)target->cpu_ns, view->busy), waking = view->waking;
    double wait = host->contention + host->quota;
    *stolen = view->stolen * (double)target->cpu_ns;
    if (has_exact_steal(vm, target) && host->span > 0) {
        *stolen = fmin((double)target->stolen_ns, wait);
        waking = fmin(waking, wait - *stolen);
    }
    struct guest_queue queue = guest_queue_of(vm, target);
    double on_idle = fmin(queue.on_idle_cpu + queue.unexplained, waking);
    double on_idle_left = 1 - ratio(on_idle, queue.on_idle_cpu + queue.unexplained);
    double in_io =
        (double)delays->ns[CAUSE_io_wait] * clamp(ratio(wait, host->span * MAX(vm->vm.vcpus, 1)), 1);
    if (delays->is_measured[CAUSE_io_wait])
        set(delays, CAUSE_io_wait, (double)delays->ns[CAUSE_io_wait] - in_io,
            delays_is_estimate(delays, CAUSE_io_wait) || in_io > (double)delays->ns[CAUSE_io_wait] / 20);
    if (target->queued_ns != UNMEASURED) {
        bool is_estimate = view->ran < 0.95 || figure_is_estimate(FIGURE_queued_ns, vm, target);
        set(delays, CAUSE_guest_contention, queue.contention * view->ran,
            is_estimate || queue.contention < 0.95 * (double)target->queued_ns);
        set(delays, CAUSE_scheduling, queue.ordinary * view->ran + queue.on_idle_cpu * on_idle_left, true);
        set(delays, CAUSE_not_enough_evidence, queue.unexplained * on_idle_left * view->ran, false);
    }
    double behind_others = queue.contention + queue.ordinary + queue.unexplained * on_idle_left;
    /* While a vCPU waits for another of the same VM, the guest's busy processes are mostly on that other one.
     */
    double unseen = fmin(waking, fmax(wait - host->behind_siblings, 0));
    return behind_others * view->stolen + fmax((host->span > 0 ? unseen : waking) * part, on_idle + in_io);
}

static void set_host_causes(const struct vm_snapshot *vm, struct target_snapshot *target,
                            const struct host_parts *host, double waited, bool is_estimate)
{
    double quota_share = ratio(host->quota, host->contention + host->quota);
    if (host->span > 0 || target->stolen_ns != UNMEASURED)
        set(&target->delays, CAUSE_host_contention, waited * (1 - quota_share),
            is_estimate || delays_is_estimate(&vm->delays, CAUSE_host_contention));
    if (vm->delays.is_measured[CAUSE_host_throttled] || host->quota > 0)
        set(&target->delays, CAUSE_host_throttled, waited * quota_share, is_estimate);
}

/* Takes the other causes out of its wait for I/O and its running time. `paging` is the vCPUs' own wait. */
static void set_resource_causes(const struct vm_snapshot *vm, struct target_snapshot *target,
                                const struct host_parts *host, double paging, double part)
{
    struct delays *delays = &target->delays;
    double io = (double)delays->ns[CAUSE_io_wait], ran = (double)delays->ns[CAUSE_own_work];
    struct target_waits waits = resource_waits_of_target(vm, target, host, io, ran);
    if (delays->is_measured[CAUSE_io_wait])
        set(delays, CAUSE_io_wait, waits.disk,
            delays_is_estimate(delays, CAUSE_io_wait) || fabs(waits.disk - io) > io / 20);
    set(delays, CAUSE_own_work, ran - waits.reclaim,
        delays_is_estimate(delays, CAUSE_own_work) || waits.reclaim > ran / 20);
    if (target->blocked_ns != UNMEASURED && vm->guest.memory_holders.is_measured)
        set(delays, CAUSE_guest_memory, waits.guest_memory + waits.reclaim, true);
    else if (vm->guest.memory_holders.count > 0) /* a guest that is short of memory cannot load BPF */
        set(delays, CAUSE_guest_memory,
            delays->is_measured[CAUSE_io_wait]
                ? waits.guest_memory
                : clamp(part * resource_waits_for_evicted(vm),
                        (double)target->span_ns - (double)delays_active_ns(delays)),
            true);
    if (vm->delays.is_measured[CAUSE_host_memory] || waits.host_memory > 0)
        set(delays, CAUSE_host_memory, paging + waits.host_memory, true);
    if (vm->delays.is_measured[CAUSE_vmm] || waits.vmm > 0)
        set(delays, CAUSE_vmm, waits.vmm, true);
    if (vm->delays.is_measured[CAUSE_network])
        set(delays, CAUSE_network,
            clamp(host->network * part, (double)target->span_ns - (double)delays_active_ns(delays)), true);
}

static void split_target(const struct vm_snapshot *vm, struct target_snapshot *target,
                         const struct host_parts *host)
{
    struct delays *delays = &target->delays;
    struct guest_view view = view_from_guest(vm, target, host);
    double cpu = (double)target->cpu_ns, part = ratio(cpu, view.busy), stolen;
    take_figures(vm, target);
    double unseen = split_waits(vm, target, host, &view, &stolen);
    bool is_exact = has_exact_steal(vm, target);
    set_host_causes(vm, target, host, stolen + unseen, !is_exact || unseen > stolen / 10);

    double ran = is_exact ? fmin(cpu - (double)target->stolen_ns, view.ran * view.busy) : view.ran * cpu;
    const struct target_exits *own_exits = exits_find_target(&vm->exits, target->name);
    /* The agent's exits are not among those that are divided, so its time gets no part of them. */
    double busy_without_agent = fmax(view.busy - or_zero(vm->guest.overhead_guest_ns), cpu);
    double part_of_exits =
        own_exits ? ratio((double)exit_reasons_total(&own_exits->reasons), (double)vm->exits.total)
                  : ratio(cpu, vm->has_guest ? busy_without_agent : view.busy);
    double exits = clamp(host->exits * part_of_exits, ran);
    double blocked = view.blocked * (cpu + or_zero(target->queued_ns));
    double paging =
        blocked * ratio(host->paging, host->blocked) + exits * ratio(host->paging_exits, host->exits);
    if (vm->delays.is_measured[CAUSE_exits])
        set(delays, CAUSE_exits, exits + blocked - paging, true);
    set(delays, CAUSE_own_work, ran - exits, exits > ran / 20 || (!is_exact && ran < 0.95 * cpu));
    set_resource_causes(vm, target, host, paging, part);
    weigh_stop(target);

    /* The guest's clock usually stands still during a pause. */
    double span = fmax((double)target->span_ns, fmin(host->span, (double)target->span_ns + host->paused));
    double active_cpus = ratio((double)delays_active_ns(delays), span - host->paused);
    if (vm->delays.is_measured[CAUSE_paused])
        set(delays, CAUSE_paused,
            cpu > 0 ? host->paused * fmax(fmin(active_cpus, or_zero(target->threads)), 1) : 0, true);
    delays->span_ns = (uint64_t)span;
    service_waits_split(target);
}

static void add_parts(struct host_parts *sum, const struct host_parts *part, double factor)
{
    sum->span += factor * (part->span - part->paused) + part->paused;
    sum->ran += factor * part->ran;
    sum->exits += factor * part->exits;
    sum->blocked += factor * part->blocked;
    sum->contention += factor * part->contention;
    sum->paging += factor * part->paging;
    sum->paging_exits += factor * part->paging_exits;
    sum->vmm += factor * part->vmm;
    sum->network += factor * part->network;
    sum->behind_siblings += factor * part->behind_siblings;
    sum->quota += factor * part->quota;
    sum->paused += part->paused;
}

/* The guest's first reading can cover much less than the time for which the host has waited for it. */
static struct host_parts host_parts_for(const struct host_parts *pending, const struct vm_snapshot *vm,
                                        const struct target_snapshot *target)
{
    struct host_parts parts = {0};
    double guest_span = fmax((double)target->span_ns, vm->has_guest ? or_zero(vm->guest.span_ns) : 0);
    double running = pending->span - pending->paused;
    add_parts(&parts, pending, running > 2 * guest_span ? guest_span / running : 1);
    return parts;
}

void splitter_advance(struct splitter *splitter, struct vm_snapshot *interval)
{
    interval->delays = (struct delays){0};
    if (vm_snapshot_timed_ns(interval) != UNMEASURED && interval->host.vcpu_wait_ns != UNMEASURED) {
        struct host_parts parts = split_host(splitter, interval);
        set_vm_delays(interval, &parts, usual_cpus(splitter));
        add_parts(&splitter->pending, &parts, 1);
    }
    bool was_read = false;
    VEC_EACH(target, &interval->targets) {
        target->delays = (struct delays){0};
        if (target->span_ns == UNMEASURED || target->cpu_ns == UNMEASURED)
            continue;
        struct host_parts host = host_parts_for(&splitter->pending, interval, target);
        split_target(interval, target, &host);
        was_read = true;
    }
    if (was_read || interval->agent != AGENT_CONNECTED)
        splitter->pending = (struct host_parts){0};
}
