#include "profile/oncpu/sampling.h"

#include <sched.h>
#include <sys/sysinfo.h>
#include <time.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "perf/counter.h"
#include "profile/oncpu/cycles_probe.h"
#include "profile/unwind/registers.h"
#include "system/pmu_counters.h"

enum {
    RECORD_SIZE_WITHOUT_STACK = 1536,
    RING_SIZE_USUAL = 256 << 10,
    RING_SIZE_MAX = 8 << 20,
    RING_SIZE_MIN = 16 << 10,
    /* An event other than cycles may be this many times rarer, or a little more frequent. */
    EVENT_RARITY_MAX = 1 << 14,
    EVENTS_PER_CYCLE_MAX = 16,
    PERIOD_MIN = 100,
};

static int open_any(const struct perf_encoding *encoding, pid_t thread, int cpu)
{
    int fd = -1;
    errno = ENOENT;
    for (size_t i = 0; i < encoding->count && fd < 0; i++)
        fd = perf_open(&encoding->attrs[i], thread, cpu, -1, 0);
    /* Some PMUs outside the cores refuse every exclude flag. */
    if (fd < 0 && errno == EINVAL && encoding->count == 1 && encoding->attrs[0].type >= PERF_TYPE_MAX) {
        struct perf_event_attr attr = encoding->attrs[0];
        attr.exclude_guest = false;
        fd = perf_open(&attr, thread, cpu, -1, 0);
    }
    return fd;
}

int sampling_open(const struct sampling_config *sampling, pid_t thread, int cpu)
{
    return open_any(&sampling->encoding, thread, cpu);
}

size_t sampling_record_size(const struct sampling_config *sampling)
{
    return RECORD_SIZE_WITHOUT_STACK + sampling->setup.stack_size;
}

static void ask_for_stacks(struct perf_event_attr *attr, const struct profile_setup *setup)
{
    attr->freq = true;
    attr->sample_freq = setup->frequency;
    attr->sample_type =
        PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN;
    if (setup->stack_size) {
        attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attr->sample_regs_user = REGISTERS_SAMPLED;
        attr->sample_stack_user = setup->stack_size;
    }
    /* On a host with the mediated vPMU, an event that also counts guests keeps VMs from starting. */
    attr->exclude_guest = true;
    attr->exclude_callchain_kernel = attr->exclude_kernel;
    attr->sample_id_all = attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = true;
    /* Records from all CPUs are sorted by time, and the default clock can differ between CPUs. */
    attr->use_clockid = true;
    attr->clockid = CLOCK_MONOTONIC;
}

static bool opens(const struct sampling_config *sampling, pid_t thread)
{
    AUTO_CLOSE int fd = sampling_open(sampling, thread, MAX(sched_getcpu(), 0));
    return fd >= 0;
}

static bool is_denial(int code)
{
    return perf_status_of_errno(code) == EVENT_DENIED;
}

/* Uses the widest scope that is permitted: all tasks, then single tasks, then only their user space. */
static int find_scope(struct sampling_config *sampling, struct notices *notes, struct error *error)
{
    struct perf_encoding *encoding = &sampling->encoding;
    sampling->whole_machine = opens(sampling, -1);
    if (sampling->whole_machine)
        return 0;
    if (is_denial(errno)) {
        for (size_t i = 0; i < encoding->count; i++)
            encoding->attrs[i].inherit = true;
        if (opens(sampling, 0))
            return 0;
    }
    if (is_denial(errno) && !encoding->attrs[0].exclude_user) {
        for (size_t i = 0; i < encoding->count; i++) {
            struct perf_event_attr *attr = &encoding->attrs[i];
            attr->exclude_kernel = attr->exclude_hv = attr->exclude_callchain_kernel = true;
        }
        if (opens(sampling, 0)) {
            notices_say(notes,
                        "user stacks only: time in the kernel is left out, since sampling it needs root");
            return 0;
        }
    }
    return error_set(error, "cannot sample %s: %s", sampling->setup.event, perf_explain_errno(errno));
}

static uint32_t allowed_frequency(uint32_t wanted, struct notices *notes)
{
    int64_t most;
    if (!file_read_number(&most, "/proc/sys/kernel/perf_event_max_sample_rate") || most <= 0)
        most = PROFILE_FREQUENCY_MAX;
    most = MIN(most, PROFILE_FREQUENCY_MAX);
    if (wanted <= most)
        return wanted;
    notices_say(notes,
                "sampling at %d Hz, not %u: that is the most that kernel.perf_event_max_sample_rate allows",
                (int)most, wanted);
    return (uint32_t)most;
}

/*
 * In frequency mode, the kernel stops and reprograms the counter at every timer tick, which in a guest is
 * about six exits. So a hardware event gets a fixed period. That of cycles is known in advance; for other
 * events it is tuned while sampling, which inherited events do not allow.
 */
static void fix_period(struct sampling_config *sampling)
{
    const struct perf_event_attr *first = &sampling->encoding.attrs[0];
    uint64_t generic = first->config & PERF_HW_EVENT_MASK;
    bool is_cycles = first->type == PERF_TYPE_HARDWARE &&
                     (generic == PERF_COUNT_HW_CPU_CYCLES || generic == PERF_COUNT_HW_REF_CPU_CYCLES);
    if (!is_cycles && !sampling->whole_machine)
        return;
    /* An odd period is less likely to keep in step with a loop. */
    uint64_t period = MAX(cycles_per_second() / sampling->setup.frequency, (uint64_t)PERIOD_MIN) | 1;
    for (size_t i = 0; i < sampling->encoding.count; i++) {
        sampling->encoding.attrs[i].freq = false;
        sampling->encoding.attrs[i].sample_period = period;
    }
    if (is_cycles)
        sampling->setup.period = period;
    else
        sampling->tuner = (struct period_tuner){sampling->setup.frequency, period,
                                                MAX(period / EVENT_RARITY_MAX, (uint64_t)PERIOD_MIN),
                                                period * EVENTS_PER_CYCLE_MAX, 0};
}

/* Room for a quarter of a second. It is 0 if there is not enough memory for a few records. */
static size_t choose_ring_size(const struct sampling_config *sampling, size_t rings_size_max)
{
    size_t record = sampling_record_size(sampling);
    size_t wanted = MAX(sampling->setup.frequency * record / 4, (size_t)RING_SIZE_USUAL);
    size_t allowed = MIN(rings_size_max / (size_t)get_nprocs(), (size_t)RING_SIZE_MAX);
    size_t size = RING_SIZE_MIN;
    while (size < wanted && 2 * size <= allowed)
        size *= 2;
    return size <= allowed && size >= SAMPLING_RING_RECORDS_MIN * record ? size : 0;
}

/* A BPF program decides which switches are sampled, and writes to this event. */
static int choose_off_cpu(struct sampling_config *sampling, struct error *error)
{
    TEXT_COPY(sampling->setup.event, "off-cpu");
    struct perf_event_attr *attr = &sampling->encoding.attrs[sampling->encoding.count++];
    *attr = (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_BPF_OUTPUT};
    ask_for_stacks(attr, &sampling->setup);
    attr->freq = false;
    attr->sample_period = 1;
    attr->sample_type |= PERF_SAMPLE_RAW;
    sampling->whole_machine = opens(sampling, -1);
    if (sampling->whole_machine)
        return 0;
    if (is_denial(errno))
        return error_set(error, "--off-cpu traces the scheduler, which needs root");
    return error_set(error, "--off-cpu cannot work here: %s", perf_explain_errno(errno));
}

int sampling_choose(struct sampling_config *sampling, const char *name, const struct profile_options *options,
                    size_t rings_size_max, struct notices *notes, struct error *error)
{
    *sampling = (struct sampling_config){
        .setup = {.frequency = allowed_frequency(options->frequency, notes),
                  .stack_size = options->call_graph == CALL_GRAPH_FP ? 0 : options->stack_size,
                  .off_cpu = options->off_cpu}};
    if (!(sampling->ring_size = choose_ring_size(sampling, rings_size_max)))
        return error_set(error,
                         "the agent has too little memory available to copy stacks on %d CPUs: try "
                         "--call-graph fp",
                         get_nprocs());
    if (options->off_cpu)
        return choose_off_cpu(sampling, error);
    /* A hardware event could take the place of one that is counting, and the guest would not be told. */
    bool has_counter = !pmu_counters_limits().general || !pmu_counters_are_crowded(1);
    if (!name && !has_counter)
        notices_say(notes,
                    "cycles cannot be sampled, because counts are using all of the vPMU's working counters");
    if (!name)
        name = has_counter && cycles_give_samples() ? "cycles" : "cpu-clock";
    TEXT_COPY(sampling->setup.event, name);
    if (perf_encode(name, &sampling->encoding, error) < 0)
        return -1;
    if (sampling->encoding.hardware && !has_counter)
        return error_set(
            error, "cannot sample %s: counts are using all of the vPMU's working counters; use cpu-clock",
            name);
    if (sampling->encoding.tool)
        return error_set(error, "%s cannot be sampled; use cpu-clock", name);
    for (size_t i = 0; i < sampling->encoding.count; i++)
        sampling->encoding.attrs[i].precise_ip = sampling->encoding.precise_ip;
    for (size_t i = 0; i < sampling->encoding.count; i++)
        ask_for_stacks(&sampling->encoding.attrs[i], &sampling->setup);
    if (perf_attr_is_clock(&sampling->encoding.attrs[0]))
        sampling->setup.period_ns = NS_PER_SECOND / sampling->setup.frequency;
    if (find_scope(sampling, notes, error) < 0)
        return -1;
    if (sampling->encoding.hardware)
        fix_period(sampling);
    return 0;
}
