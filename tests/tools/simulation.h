/*
 * A made-up host that gives samples, one a second. Its sizes are those of a busy Intel host: 12 frequent exit
 * reasons and 6 rare ones, each with times that spread over several doublings, and no count that repeats.
 */
#pragma once

#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "model/sample.h"
#include "support/random.h"

#define SIMULATION_START_NS (UINT64_C(1798189200) * NS_PER_SECOND) /* 2026-12-25T09:00:00Z */
#define SIMULATION_VCPUS 4
#define SIMULATION_HOSTILE_NAME "=cmd|'</script><img src=x onerror=document.title=1>\"\x1b[2J\xff"

struct simulation_options {
    double vms, targets, seed;
    double noise;      /* of each target's work, as a share of it */
    double stickiness; /* the correlation of that noise from one interval to the next */
    /* Of the first VM: factors on its first target's work and IPC, its steal, and further cpuid exits a
     * second. */
    double work, ipc, steal, cpuid;
    double queued;           /* its first target waits for this many CPUs, behind updatedb */
    double neighbour;        /* a flag: its steal is attributed, to the second VM */
    double spike_at;         /* in the interval that ends here, the first VM has 90% steal */
    double gap_from, gap_to; /* its agent is lost for these seconds */
    double no_host, no_vpmu; /* flags */
    double multiplexed;      /* a flag: hardware events have a counter for half of the time */
    double hostile;          /* a flag: every name is SIMULATION_HOSTILE_NAME and a number */
    double spike_seconds;    /* the spike goes on for this many more intervals */
    double as_served;        /* a flag: only what `serve` measures by default */
    double flood;            /* a flag: the first VM's guest invents long names without end */
    double tick_seconds;
};

static const struct simulation_options simulation_defaults = {
    .vms = 2, .targets = 3, .seed = 1, .noise = 0.05, .work = 1, .ipc = 1, .steal = 0.004, .tick_seconds = 1};

static const struct {
    const char *name;
    double rate, typical_ns, spread; /* the spread is in buckets */
} simulated_reasons[] = {
    {"msr_write", 9000, 1200, 2},
    {"hlt", 3000, 150000, 7},
    {"external_interrupt", 1500, 2500, 3},
    {"preemption_timer", 900, 1100, 2},
    {"ept_misconfig", 700, 3500, 3},
    {"pause_instruction", 300, 1800, 3},
    {"interrupt_window", 250, 800, 1.5},
    {"io_instruction", 60, 9000, 3},
    {"ept_violation", 40, 14000, 4},
    {"msr_read", 30, 900, 1.5},
    {"cpuid", 25, 700, 1.5},
    {"eoi_induced", 20, 1500, 2},
    {"exception_nmi", 0.5, 4000, 2},
    {"vmcall", 0.3, 2000, 2},
    {"apic_write", 0.2, 1500, 2},
    {"cr_access", 0.1, 1200, 2},
    {"dr_access", 0.05, 900, 2},
    {"xsetbv", 0.02, 900, 2},
};

struct simulated_vm {
    struct guest_reading guest;
    struct host_reading host;
    struct exits exits;
    double wobble[WATCH_TARGETS_MAX];
};

struct simulation {
    struct simulation_options options;
    struct random random;
    struct simulated_vm *vms;
    struct sample sample;
    uint64_t ticks;
};

/* Near enough to a standard normal, and quick. */
static inline double simulation_normal(struct simulation *simulation)
{
    uint64_t bits = random_next(&simulation->random);
    double sum = (double)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    return (sum / 0x10000 - 2) * sqrt(3);
}

static inline uint64_t simulation_about(struct simulation *simulation, double mean)
{
    if (mean < 1)
        return random_chance(&simulation->random, mean);
    return (uint64_t)fmax(0, mean + 0.5 + simulation_normal(simulation) * (sqrt(mean) + 0.01 * mean));
}

static inline void simulation_name(const struct simulation *simulation, char *name, size_t size,
                                   const char *usual, size_t number)
{
    text_format(name, size, "%s", usual);
    if (simulation->options.hostile)
        text_format(name, size, "%s%zu", SIMULATION_HOSTILE_NAME, number);
}

static inline void simulation_add_guest(const struct simulation *simulation, struct guest_reading *guest)
{
    static const char *const names[] = {"nginx", "postgres", "redis-server", "java", "node"};
    guest->epoch = 1;
    event_specs_parse(&guest->events, simulation->options.as_served ? "task-clock" : WATCH_DEFAULT_EVENTS,
                      NULL);
    for (size_t number = 0; number < (size_t)simulation->options.targets; number++) {
        struct target_reading *target = VEC_ADD(&guest->targets);
        *target = (struct target_reading){
            .selector = number, .processes = 3, .threads = 9, .matched = true, .method = COUNTING_SHARED};
        char usual[32];
        TEXT_FORMAT(usual, "worker%zu", number);
        simulation_name(simulation, target->name, sizeof target->name, number < 5 ? names[number] : usual,
                        number);
        for (size_t event = 0; event < guest->events.count; event++)
            VEC_ADD(&target->events)->status =
                event >= 3 && simulation->options.no_vpmu ? EVENT_NOT_SUPPORTED : EVENT_COUNTED;
    }
}

static inline void simulation_add_vm(struct simulation *simulation, size_t number)
{
    struct simulated_vm *vm = &simulation->vms[number];
    struct vm_sample *sample = VEC_ADD(&simulation->sample.vms);
    char usual[32];
    TEXT_FORMAT(usual, "web%zu", number + 1);
    simulation_name(simulation, sample->vm.name, sizeof sample->vm.name, usual, number);
    TEXT_FORMAT(sample->vm.uuid, "5e1f0000-0000-4000-8000-%012zu", number + 1);
    TEXT_COPY(sample->vm.id, sample->vm.uuid);
    sample->vpmu = (struct vpmu_state){VPMU_WORKING, "", SIMULATION_START_NS};
    if (simulation->options.no_vpmu)
        sample->vpmu = (struct vpmu_state){VPMU_ABSENT, "vmm-pmu-off", SIMULATION_START_NS};
    simulation_add_guest(simulation, &vm->guest);
    for (size_t i = 0; i < vm->guest.targets.count; i++)
        vm->wobble[i] = simulation_normal(simulation);
    if (simulation->options.no_host)
        return;

    TEXT_COPY(sample->vm.exe, "/usr/bin/kvm");
    sample->vm.pid = 1001 + number;
    sample->vm.vcpus = SIMULATION_VCPUS;
    sample->host = &vm->host;
    vm->host.waited_for.is_measured = simulation->options.neighbour;
    sample->exits = &vm->exits;
    figures_clear_named(SOURCE_HOST, &vm->host);
    vm->host.throttled_ns = vm->exits.clock_error_ns = UNMEASURED;
    if (!simulation->options.as_served) {
        *VEC_ADD(&vm->host.events) = (struct host_event_reading){.name = "cycles"};
        *VEC_ADD(&vm->host.events) = (struct host_event_reading){.name = "instructions"};
    }
    for (size_t i = 0; i < ARRAY_COUNT(simulated_reasons); i++) {
        struct exit_reason *reason = VEC_ADD(&vm->exits.reasons);
        TEXT_COPY(reason->name, simulated_reasons[i].name);
        if (simulation->options.as_served)
            reason->time_ns = UNMEASURED;
        else
            reason->histogram = memory_allocate(EXIT_BUCKETS, sizeof *reason->histogram);
    }
}

static inline void simulation_init(struct simulation *simulation, struct simulation_options options)
{
    *simulation = (struct simulation){.options = options, .random = random_seeded((uint64_t)options.seed)};
    simulation->vms = memory_allocate((size_t)options.vms, sizeof *simulation->vms);
    for (size_t number = 0; number < (size_t)options.vms; number++)
        simulation_add_vm(simulation, number);
}

static inline void simulation_deinit(struct simulation *simulation)
{
    for (size_t number = 0; number < simulation->sample.vms.count; number++) {
        guest_reading_deinit(&simulation->vms[number].guest);
        VEC_FREE(&simulation->vms[number].host.events);
        lists_release(simulation->vms[number].host.lists, HOST_LIST_COUNT);
        exits_deinit(&simulation->vms[number].exits);
    }
    free(simulation->vms);
    VEC_FREE(&simulation->sample.vms);
}

static inline void simulation_count(struct simulation *simulation, struct reading *reading, double amount,
                                    double cpu_ns, bool shared)
{
    if (reading->status != EVENT_COUNTED)
        return;
    uint64_t value = simulation_about(simulation, amount);
    uint64_t enabled_ns = (uint64_t)cpu_ns + random_below(&simulation->random, 20000);
    reading->enabled_ns += enabled_ns;
    reading->running_ns += enabled_ns >> shared;
    reading->raw += value >> shared;
    reading->scaled += value;
}

/* It draws no random numbers. */
static inline void simulation_split_time(const struct simulation *simulation, struct target_reading *target,
                                         double cpu_ns, double queued)
{
    target->stolen_ns += (uint64_t)(cpu_ns * simulation_defaults.steal);
    target->running_ns = target->cpu_ns - target->stolen_ns;
    target->queued_ns += (uint64_t)(cpu_ns / 100 + queued * 1e9);
    target->waited_for.is_measured = true;
    struct list_row rival = {ROW_GUEST_PROCESS, 4242, .amount = (uint64_t)(queued * 1e9)};
    simulation_name(simulation, rival.name, sizeof rival.name, "updatedb", 9);
    if (queued > 0)
        list_add(&target->waited_for, &rival, LIST_ROWS_MAX);
}

/* About 200 writes a second, of 0.1 ms each. It draws no random numbers. */
static inline void simulation_use_disk(struct list *disks, const char *name, uint64_t span_ns)
{
    uint64_t writes = 190 + span_ns % 21, busy_ns = (writes / 10 + span_ns % 3) * NS_PER_MS;
    struct list_row row = {
        ROW_DEVICE,
        .figures = {
            busy_ns, [DISK_WRITES] = writes, [DISK_WRITE_BYTES] = 8192 * writes, [DISK_BUSY_NS] = busy_ns,
            [DISK_ALL_REQUESTS] = writes, [DISK_ALL_BYTES] = 8192 * writes, [DISK_DEPTH] = 256}};
    TEXT_COPY(row.name, name);
    list_add(disks, &row, LIST_ROWS_MAX);
    disks->is_measured = true;
}

static inline void simulation_flood(struct simulation *simulation, struct list *list)
{
    for (list->count = 0; list->count < LIST_ROWS_MAX;) {
        struct list_row *row = VEC_ADD(list);
        *row = (struct list_row){ROW_GUEST_PROCESS, list->count, .amount = NS_PER_MS};
        for (size_t i = 0; i < 7; i++)
            TEXT_APPEND(row->name, "%016llx", (unsigned long long)random_next(&simulation->random));
    }
}

/* Returns the CPU time of its targets. */
static inline double simulation_run_guest(struct simulation *simulation, struct simulated_vm *vm,
                                          uint64_t span_ns)
{
    const struct simulation_options *options = &simulation->options;
    double all_ns = 0;
    span_ns += random_below(&simulation->random, 200000) - 100000;
    vm->guest.time_ns += span_ns;
    for (size_t i = 0; i < vm->guest.targets.count; i++) {
        struct target_reading *target = &vm->guest.targets.items[i];
        bool special = vm == simulation->vms && i == 0;
        vm->wobble[i] = options->stickiness * vm->wobble[i] +
                        sqrt(1 - options->stickiness * options->stickiness) * simulation_normal(simulation);
        double work = (special ? options->work : 1) * fmax(0.01, 1 + options->noise * vm->wobble[i]);
        double cpu_ns = 0.6e9 / (double)(i + 1) * work;
        double ipc = (special ? options->ipc : 1) * (1.6 - 0.25 * (double)(i % 5));
        const double amounts[] = {cpu_ns, cpu_ns * 4e-6, cpu_ns * 1e-6, cpu_ns * 3, cpu_ns * 3 * ipc};
        for (size_t event = 0; event < target->events.count; event++)
            simulation_count(simulation, &target->events.items[event], amounts[event], cpu_ns,
                             event >= 3 && options->multiplexed);
        target->watched_ns += span_ns + random_below(&simulation->random, 20000);
        target->cpu_ns += (uint64_t)cpu_ns;
        simulation_split_time(simulation, target, cpu_ns, special ? options->queued : 0);
        if (options->flood && vm == simulation->vms)
            simulation_flood(simulation, &target->waited_for);
        all_ns += cpu_ns;
    }
    vm->guest.guest_busy_ns += (uint64_t)(all_ns + 5e7);
    vm->guest.guest_idle_ns += (uint64_t)fmax(SIMULATION_VCPUS * (double)span_ns - all_ns - 5e7, 0);
    simulation_use_disk(&vm->guest.disks, "vda", span_ns);
    vm->guest.disk_requests = vm->guest.disks.items->figures[DISK_WRITES];
    vm->guest.disk_bytes = vm->guest.disks.items->figures[DISK_WRITE_BYTES];
    vm->guest.disk_wait_ns = vm->guest.disks.items->amount;
    vm->guest.overhead_guest_ns += (uint64_t)(all_ns / 200);
    return all_ns;
}

/* Returns the time that the exits other than idle ones took. */
static inline double simulation_run_exits(struct simulation *simulation, struct simulated_vm *vm, double load)
{
    double busy_ns = 0;
    for (size_t i = 0; i < ARRAY_COUNT(simulated_reasons); i++) {
        struct exit_reason *reason = &vm->exits.reasons.items[i];
        double rate = simulated_reasons[i].rate * load, spread = simulated_reasons[i].spread;
        if (vm == simulation->vms && text_equal(reason->name, "cpuid"))
            rate += simulation->options.cpuid;
        if (!reason->histogram) {
            uint64_t gained = simulation_about(simulation, rate);
            reason->count += gained;
            vm->exits.total += gained;
            continue;
        }
        int middle = (int)exit_bucket_of((uint64_t)simulated_reasons[i].typical_ns),
            reach = (int)(3.5 * spread);
        uint64_t count = 0;
        for (int step = -reach; step <= reach; step++) {
            double share = exp(-step * step / (2 * spread * spread)) / (spread * sqrt(2 * M_PI));
            uint64_t gained = simulation_about(simulation, rate * share);
            reason->histogram[MAX(middle + step, 0)] += gained;
            count += gained;
        }
        uint64_t time_ns = simulation_about(simulation, (double)count * simulated_reasons[i].typical_ns);
        reason->count += count;
        reason->time_ns += time_ns;
        vm->exits.total += count;
        busy_ns += exit_reason_is_idle(reason->name) ? 0 : (double)time_ns;
    }
    return busy_ns;
}

static inline void simulation_run_vm(struct simulation *simulation, struct simulated_vm *vm, uint64_t span_ns)
{
    const struct simulation_options *options = &simulation->options;
    double guest_ns = simulation_run_guest(simulation, vm, span_ns) + 5e7;
    if (options->no_host)
        return;
    double exit_ns = simulation_run_exits(simulation, vm, guest_ns / 1.2e9), run_ns = guest_ns + exit_ns;
    double steal = vm != simulation->vms ? simulation_defaults.steal
                   : (double)simulation->ticks >= options->spike_at &&
                           (double)simulation->ticks <= options->spike_at + options->spike_seconds
                       ? 0.9
                       : options->steal * (1 + 0.05 * simulation_normal(simulation));
    vm->host.vcpu_run_ns += (uint64_t)run_ns;
    vm->host.vcpu_wait_ns += (uint64_t)(SIMULATION_VCPUS * steal * (double)span_ns);
    if (options->neighbour && vm == simulation->vms) {
        struct list_row holder = {ROW_VM, 1002,
                                  .amount = (uint64_t)(SIMULATION_VCPUS * steal * (double)span_ns)};
        TEXT_COPY(holder.name, simulation->sample.vms.items[1].vm.name);
        list_add(&vm->host.waited_for, &holder, LIST_ROWS_MAX);
    }
    simulation_use_disk(&vm->host.storage, "nvme0n1", span_ns);
    vm->host.vmm_run_ns += simulation_about(simulation, 2e7);
    for (size_t i = 0; i < vm->host.events.count; i++) {
        simulation_count(simulation, &vm->host.events.items[i].guest, guest_ns * (i ? 4.2 : 3), run_ns,
                         false);
        simulation_count(simulation, &vm->host.events.items[i].host, exit_ns * (i ? 2 : 3), run_ns, false);
    }
}

/* The first is the baseline. */
static inline const struct sample *simulation_next(struct simulation *simulation)
{
    const struct simulation_options *options = &simulation->options;
    struct sample *sample = &simulation->sample;
    uint64_t before_ns = sample->elapsed_ns;
    if (simulation->ticks)
        sample->elapsed_ns = simulation->ticks * (uint64_t)options->tick_seconds * NS_PER_SECOND +
                             random_below(&simulation->random, 400000);
    sample->wall_ns = SIMULATION_START_NS + sample->elapsed_ns;
    for (size_t number = 0; number < sample->vms.count; number++) {
        struct simulated_vm *vm = &simulation->vms[number];
        if (simulation->ticks)
            simulation_run_vm(simulation, vm, sample->elapsed_ns - before_ns);
        double second = (double)simulation->ticks;
        bool lost = number == 0 && second > options->gap_from && second < options->gap_to;
        bool back = number == 0 && second == options->gap_to && second > 0;
        vm->guest.epoch += back;
        sample->vms.items[number].guest = lost ? NULL : &vm->guest;
        sample->vms.items[number].agent = lost ? AGENT_LOST : AGENT_CONNECTED;
    }
    simulation->ticks++;
    return sample;
}
