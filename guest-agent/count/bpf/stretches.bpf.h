/*
 * Part of counting.bpf.c: reads the counters when a CPU changes accounts, within the budget.
 *
 * Over the budget, a CPU's stretches are taken in blocks of N, and the hardware counters are read for one
 * stretch of each block, chosen at random. That stretch stands for N. Since N is fixed before the block
 * starts, no pattern in the load can bias the estimate.
 */
#pragma once

INLINE void note_idle(const struct shared_control *control, struct shared_cpu *cpu, __u32 idle)
{
    if (idle == cpu->idle)
        return;
    cpu->idle = idle;
    if (!control->hardware_mask)
        return;
    __u64 now_ns = bpf_ktime_get_ns();
    if (idle && cpu->busy_since_ns)
        cpu->busy_ns += now_ns - cpu->busy_since_ns;
    cpu->busy_since_ns = idle ? 0 : now_ns;
}

/* The deeper the debt, the larger the block. So the size settles where reading costs what is earned. */
INLINE void start_block(const struct shared_control *control, struct shared_cpu *cpu, __u64 now_ns)
{
    __u64 busy_ns = cpu->busy_ns + (cpu->busy_since_ns ? now_ns - cpu->busy_since_ns : 0);
    __u64 least_ns = (now_ns - cpu->credited_ns) / LEAST_BUSY_DIVISOR;
    busy_ns = busy_ns > least_ns ? busy_ns : least_ns;
    cpu->busy_ns = 0;
    cpu->busy_since_ns = cpu->credited_ns = now_ns;

    __s64 most_ns = (__s64)((__u64)BURST_NS * control->budget / SHARED_BUDGET_UNIT);
    __s64 deepest_ns = -(__s64)cpu->read_ns * BLOCK_SIZE_MAX;
    __s64 credit_ns = cpu->credit_ns + (__s64)(busy_ns / 16 * control->budget / (SHARED_BUDGET_UNIT / 16));
    credit_ns = credit_ns > most_ns ? most_ns : credit_ns < deepest_ns ? deepest_ns : credit_ns;
    cpu->credit_ns = credit_ns;
    cpu->block_size = 1 + (credit_ns < 0 ? (__u64)-credit_ns / (cpu->read_ns + 1) : 0);
    cpu->block_position = 0;
    cpu->block_choice = cpu->block_size > 1 ? bpf_get_prandom_u32() % cpu->block_size : 0;
}

/* The weight of the stretch that an account starts now. */
GLOBAL __u32 choose_weight(__u32 reference, __u64 now_ns)
{
    WITH_STATE;
    const struct shared_account *account = account_at(reference);
    if (!account)
        return 0;
    __u32 reads = account->reads == SHARED_READ_DEFAULT ? control->default_reads : account->reads;
    if (reads != SHARED_READ_IN_BUDGET)
        return reads == SHARED_READ_ALWAYS;
    if (cpu->block_position >= cpu->block_size)
        start_block(control, cpu, now_ns);
    if (cpu->block_position++ != cpu->block_choice)
        return 0;
    cpu->credit_ns -= 2 * (__s64)cpu->read_ns;
    return cpu->block_size;
}

INLINE long read_counter(__u32 slot, struct bpf_perf_event_value *value)
{
    __u32 slots = settings.hardware_slots + settings.software_slots;
    __u32 index = bpf_get_smp_processor_id() * slots + slot;
    if (!settings.lacks_times)
        return bpf_perf_event_read_value(&counters, index, value, sizeof *value);
    /* Reading a pinned counter fails if it is not on the PMU. */
    value->counter = bpf_perf_event_read(&counters, index);
    value->enabled = value->running = bpf_ktime_get_ns();
    if ((__s64)value->counter >= 0)
        return 0;
    value->counter = 0;
    return -1;
}

enum {
    CURRENT,
    MACHINE
};

INLINE struct shared_stretch *stretch_of(struct shared_cpu *cpu, __u32 which)
{
    return which == MACHINE ? &cpu->machine : &cpu->current;
}

/*
 * The two functions below move one of a stretch's marks, and charge the difference to its account.
 *
 * Newer kernels can preempt a program outside the scheduler. If that happens during the read, the switch has
 * already moved the mark.
 */
GLOBAL int read_software(__u32 which, __u64 slot)
{
    volatile struct shared_cpu *cpu = element(&cpus, bpf_get_smp_processor_id());
    if (!cpu || slot >= settings.software_slots)
        return 0;
    struct shared_stretch *stretch = stretch_of((struct shared_cpu *)cpu, which);
    struct bpf_perf_event_value value;
    __u64 switches = cpu->switches, bit = 1ULL << slot;
    long failed = read_counter(settings.hardware_slots + slot, &value);
    if (cpu->switches != switches)
        return 0;
    __u64 mark = stretch->software[slot];
    struct shared_account *account =
        value.counter > mark && stretch->software_mask & bit ? account_at(stretch->account) : 0;
    if (account)
        ADD(account->words[SHARED_COUNTERS + settings.hardware_slots * SHARED_HARDWARE_WORDS + slot],
            value.counter - mark);
    stretch->software[slot] = value.counter;
    stretch->software_mask = failed ? stretch->software_mask & ~bit : stretch->software_mask | bit;
    return 0;
}

GLOBAL int read_hardware(__u32 which, __u64 slot, __u64 length_ns)
{
    volatile struct shared_cpu *cpu = element(&cpus, bpf_get_smp_processor_id());
    if (!cpu || slot >= settings.hardware_slots)
        return 0;
    struct shared_stretch *stretch = stretch_of((struct shared_cpu *)cpu, which);
    struct bpf_perf_event_value value;
    __u64 switches = cpu->switches, bit = 1ULL << slot;
    long failed = read_counter(slot, &value);
    if (cpu->switches != switches)
        return 0;
    cpu->hardware_reads += !failed;
    struct shared_mark mark = stretch->hardware[slot];
    __u64 enabled_ns = value.enabled - mark.enabled_ns, running_ns = value.running - mark.running_ns;
    __u64 was_valid = stretch->hardware_mask & bit;
    stretch->hardware[slot] = (struct shared_mark){value.counter, value.enabled, value.running};
    stretch->hardware_mask = failed ? stretch->hardware_mask & ~bit : stretch->hardware_mask | bit;

    struct shared_account *account = stretch->weight ? account_at(stretch->account) : 0;
    if (!account)
        return 0;
    __u64 *words = &account->words[SHARED_COUNTERS + slot * SHARED_HARDWARE_WORDS];
    if (failed || !was_valid || !running_ns || value.counter < mark.count) {
        ADD(words[SHARED_LOST_NS], length_ns);
        return 0;
    }
    __u64 count = value.counter - mark.count, others = stretch->weight - 1;
    ADD(words[SHARED_RAW], count);
    ADD(words[SHARED_EXTRA], count * others);
    ADD(words[SHARED_EXTRA_PRODUCTS], count * length_ns / SHARED_PRODUCT_UNIT * others);
    /* The share is in parts of 2^16, and the length in 16 ns, so that an hour does not overflow. */
    if (running_ns < enabled_ns)
        ADD(words[SHARED_LOST_NS], length_ns / 16 * (((enabled_ns - running_ns) << 16) / enabled_ns) >> 12);
    return 0;
}

GLOBAL int read_all_software(__u32 which, __u64 slots)
{
    for (__u64 slot = 0; slot < settings.software_slots && slots >> slot; slot++)
        read_software(which, slot);
    return 0;
}

GLOBAL int read_all_hardware(__u32 which, __u64 slots, __u64 length_ns)
{
    for (__u64 slot = 0; slot < settings.hardware_slots && slots >> slot; slot++)
        read_hardware(which, slot, length_ns);
    return 0;
}

/* Follows the low end of what reading takes, since the host can take the CPU away in the middle of it. */
INLINE void note_reading_time(struct shared_cpu *cpu, __u64 taken_ns)
{
    __u64 most_ns = cpu->read_ns + cpu->read_ns / 16 + 1;
    cpu->read_ns = cpu->read_ns && taken_ns > most_ns ? most_ns : taken_ns;
    cpu->own_ns += cpu->read_ns;
}

/* Charges the stretch that ends now, and starts one for `reference`. Reading time belongs to neither. */
GLOBAL int next_stretch(__u32 which, __u32 reference, __u64 now_ns)
{
    WITH_STATE;
    struct shared_stretch *stretch = stretch_of(cpu, which);
    __u32 weight = reference && control->hardware_mask ? choose_weight(reference, now_ns) : 0;
    struct shared_account *account = account_at(stretch->account);
    __u64 length_ns = now_ns - stretch->since_ns;
    stretch->since_ns = now_ns;
    if (account && (__s64)length_ns > 0) {
        ADD(account->words[SHARED_CPU_NS], length_ns);
        ADD(account->words[SHARED_SWITCHES], stretch->switches);
        __u64 others = stretch->weight - 1;
        if (!stretch->weight) {
            ADD(account->words[SHARED_SKIPPED], 1);
            ADD(account->words[SHARED_SKIPPED_NS], length_ns);
        } else if (others) {
            ADD(account->words[SHARED_EXTRA_STRETCHES], others);
            ADD(account->words[SHARED_EXTRA_NS], length_ns * others);
            ADD(account->words[SHARED_EXTRA_SQUARES], length_ns * length_ns / SHARED_PRODUCT_UNIT * others);
        }
    }
    stretch->switches = 0;
    if (weight | stretch->weight) {
        __u64 start_ns = bpf_ktime_get_ns();
        read_all_hardware(which, control->hardware_mask, length_ns);
        __u64 taken_ns = bpf_ktime_get_ns() - start_ns;
        note_reading_time(cpu, taken_ns);
        stretch->since_ns += taken_ns;
    }
    read_all_software(which, control->software_mask);
    stretch->account = reference;
    stretch->weight = weight;
    return 0;
}
